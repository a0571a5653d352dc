"""Small systems whose solutions are known in closed form."""

from functools import partial

import numpy as np

from leastwise.kit import NonlinearProblem
from leastwise_problems.float_warnings import suppress_warnings
from leastwise_problems.mgh.variable_size import rosenbrock
from leastwise_problems.references.planting import Planted
from leastwise_problems.references.sensitivity import make_reference


def make_tangent_circle() -> Planted:
    """A double root at (1, 1): an error δ along the tangent leaves a residual of δ², so half the digits are lost."""
    problem = NonlinearProblem(
        lambda x: np.array([x @ x - 2, x.sum() - 2]), [3, 0.5], lambda x: np.array([2 * x, [1, 1]])
    )
    return suppress_warnings(problem), partial(make_reference, problem, np.ones(2), 0.0, attainable=7.8)


def make_sphere_and_plane() -> Planted:
    normal = np.arange(1.0, 5)
    problem = NonlinearProblem(
        lambda x: np.array([x @ x - 4, normal @ x - 10]), [3, -1, 2, 5], lambda x: np.array([2 * x, normal])
    )
    return suppress_warnings(problem), partial(make_reference, problem, np.ones(4), 0.0, unique=False)


def make_bounded_rosenbrock() -> Planted:
    problem = rosenbrock(2).replace(bounds=([-2, -1], [0.5, 2]))
    return suppress_warnings(problem), partial(make_reference, problem, np.array([0.5, 0.25]), 0.125)

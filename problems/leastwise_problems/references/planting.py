"""Nonlinear fits with a planted solution: the minimiser is chosen first, and the data are constructed from it.

x is stationary when Jᵀψ(r) = 0 in its free entries, where ψ(r) = r ρ′(r²) is the influence function. So the
target residuals are corrected by a vector in the range of J, and then subtracted from the model to give the data.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise.kit import Case, NonlinearProblem, Problem, Reference, compute_cost
from leastwise.linalg import Array
from leastwise_problems.float_warnings import suppress_warnings
from leastwise_problems.references.sensitivity import make_reference

Planted = tuple[Problem, Callable[[], Reference]]

_PINV_RCOND = 1e-13  # Above the rounding error of the scaled JᵀJ, so that the null space of a redundant model is cut.
_PASS_COUNT = 3  # For the linear loss the first pass is the projection, and the others refine it.
_ROBUST_PASS_COUNT = 100  # For a robust loss the passes converge only linearly.

# ρ′(z), for z = (r / f_scale)².
_LOSS_DERIVATIVES: dict[str, Callable[[Array], Any]] = {
    "linear": lambda z: 1.0,
    "soft_l1": lambda z: 1 / np.sqrt(1 + z),
    "huber": lambda z: 1 / np.sqrt(np.maximum(z, 1)),
    "cauchy": lambda z: 1 / (1 + z),
    "arctan": lambda z: 1 / (1 + z * z),
}


def make_planted_case(name: str, kind: str, make: Callable[[], Planted], tags: str, source: str) -> Case:
    """A case whose problem and reference are built together."""
    source += "; answer by construction"
    build, answer = partial(_build_problem, make), partial(_build_reference, make)
    return Case(name, kind, build, answer, tags=tags.split(), source=source)


def _build_problem(make: Callable[[], Planted]) -> Problem:
    return make()[0]


def _build_reference(make: Callable[[], Planted]) -> Reference:
    return make()[1]()


def plant_solution(model: NonlinearProblem, solution: Any, target: Array, **fields: Any) -> Planted:
    """The fit of `model.fun` that is stationary at `solution`, with residuals near `target`; and its reference.

    Under a robust loss, the entries of `target` beyond `f_scale` are outliers, and are not corrected.
    """
    assert model.jac is not None
    x, r = np.array(solution, dtype=float), target.copy()
    J = model.jac(x)
    if model.bounds is not None:
        J = J[:, (model.bounds[0] < x) & (x < model.bounds[1])]
    J = J / np.linalg.norm(J, axis=0)
    robust = model.loss != "linear"
    inlier_J = J * (np.abs(r) < model.f_scale)[:, None] if robust else J
    inverse = np.linalg.pinv(np.real(inlier_J.conj().T @ inlier_J), rcond=_PINV_RCOND)
    for _ in range(_ROBUST_PASS_COUNT if robust else _PASS_COUNT):
        influence = r * _LOSS_DERIVATIVES[model.loss](np.abs(r / model.f_scale) ** 2)
        r -= inlier_J @ (inverse @ np.real(influence @ J.conj()))
    y = model.fun(x) - r
    problem = suppress_warnings(model.replace(fun=lambda p: model.fun(p) - y, hess=None))

    def build_reference() -> Reference:
        reference = make_reference(problem, x, compute_cost(problem, x, residual=r), **fields)
        # Rounding the data perturbs the minimiser by about the error of a backward-stable solver.
        return dataclasses.replace(reference, digits=reference.attainable)

    return problem, build_reference

"""Suppresses floating-point warnings: a model may overflow at a trial point, which the solver must handle."""

import numpy as np

from leastwise.kit import NonlinearProblem


def suppress_warnings(problem: NonlinearProblem) -> NonlinearProblem:
    """The same problem, returning infinities and NaNs without a warning."""
    ignore_errors = np.errstate(all="ignore")
    return problem.replace(fun=ignore_errors(problem.fun), jac=problem.jac and ignore_errors(problem.jac))

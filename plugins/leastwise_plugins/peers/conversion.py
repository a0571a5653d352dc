"""Conversions between SciPy's conventions and ours."""

from typing import Any

import numpy as np

from leastwise.kit import Status, UnsupportedError
from leastwise.linalg import Bounds


def convert_status(code: int) -> Status:
    """The `status` of `least_squares` or `lsq_linear`, as a `Status`."""
    return Status.CONVERGED if code > 0 else Status.BUDGET_EXHAUSTED if code == 0 else Status.STALLED


def convert_bounds(bounds: Bounds | None) -> tuple[Any, Any]:
    """Bounds in SciPy's form, which requires lower < upper."""
    lower, upper = bounds or (-np.inf, np.inf)
    if len(equal := np.flatnonzero(lower == upper)):
        raise UnsupportedError(f"SciPy does not take equal bounds, as x[{equal[0]}] has. Use method='auto'.")
    return lower, upper

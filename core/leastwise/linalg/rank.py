"""The one tolerance that determines numerical rank."""

import math

from leastwise.base.arrays import EPS
from leastwise.compiler.kernels import jitable

_ERROR_MARGIN = 10.0  # A stated error is an estimate, and a null vector combines the errors of several columns.


@jitable
def compute_rank_tolerance(m: int, n: int, relative_error: float = 0.0) -> float:
    """How far error alone can move a unit column of an m × n matrix out of the span of those that it depends on.

    Each reflection adds about 2ε, each dot product ε times the square root of its length, and the data their own
    `relative_error`.
    """
    return EPS * (4 + 2 * min(m, n) + math.sqrt(max(m, n))) + _ERROR_MARGIN * relative_error

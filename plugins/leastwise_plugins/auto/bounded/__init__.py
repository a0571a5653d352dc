"""The default for bounded linear problems: one compiled Lawson-Hanson solve if A is small, else block pivoting."""

from functools import partial
from typing import Any

from leastwise.kit import LinearProblem, Result, require_options
from leastwise_plugins.auto.bounded.small import solve_small
from leastwise_plugins.auto.bounded.stiff import solve_stiff_bounded
from leastwise_plugins.bounded import block_pivoting
from leastwise_plugins.bounded.lawson_hanson import solve_by_qr
from leastwise_plugins.bounded.result import parse_max_iter

_OPTIONS = frozenset({"max_iter"})
_MAX_SMALL_ENTRIES = 30_000  # Up to this A.size, block pivoting's calls from Python cost more than they save.
_MAX_SMALL_WIDE_ENTRIES = 60_000  # The same for m < n, where it also has to select working sets.


def solve(problem: LinearProblem, *, max_iter: int | None = None, **unknown: Any) -> Result:
    if unknown:
        require_options("auto", unknown, _OPTIONS)
    A = problem.A
    limit = parse_max_iter(max_iter, n := A.shape[-1])
    if problem.b.ndim == 1 and n * n <= A.size <= _MAX_SMALL_ENTRIES and (result := solve_small(problem, limit)):
        return result
    return solve_stiff_bounded(partial(_solve_by_size, limit=limit), problem, limit)


def _solve_by_size(problem: LinearProblem, limit: int) -> Result:
    m, n = problem.A.shape[-2:]
    if problem.b.ndim == 1 and m * n <= (_MAX_SMALL_ENTRIES if m >= n else _MAX_SMALL_WIDE_ENTRIES):
        return solve_by_qr(problem, limit)
    return block_pivoting.solve(problem, max_iter=limit)

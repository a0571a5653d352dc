"""Solve a problem in blocks. A solver is given only the n × n problem that it reduces to."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.base.errors import InputTypeError, UnsupportedError
from leastwise.linalg.block import Factor
from leastwise.linalg.reduction import undo_permutation
from leastwise.linear.backend_solve import reduce_with_checks
from leastwise.linear.blocks.equations import Equations
from leastwise.linear.blocks.source import FAN_IN, BlockBackend, Blocks
from leastwise.linear.blocks.wide import solve_wide
from leastwise.linear.transforms import Solve, extract_result, match_rhs_shape
from leastwise.problem.descriptors import Backend, Policy, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Result
from leastwise.registry.calls import get_policy
from leastwise.registry.validation import require_options

_MAX_WIDE_IN_MEMORY = 2**20  # Entries. A wide matrix of at most 8 MB is solved fastest in memory.
_MAX_UNCHECKED_ENTRIES = 2**24  # 128 MB fit on any machine, so psutil need not be imported.


def solve_in_blocks(
    problem: LinearProblem, algorithm: Solver | Backend, options: dict[str, Any], solve_linear: Callable[..., Result]
) -> Result:
    """Reduce A where it resides, then call `solve_linear`. The option `residual` requests or omits Ax − b."""
    policy, options, shape = get_policy(), dict(options), tuple(problem.A.shape)
    reader = policy.select_block_reader(problem.A, problem.bounds, problem.weights, problem.ridge, algorithm.name)
    assert reader is not None
    blocks, reducer = reader(problem.A, problem.b, problem.weights), None
    if isinstance(algorithm, Backend) and blocks.storage in algorithm.takes:
        if isinstance(algorithm, BlockBackend):
            blocks = algorithm.split(blocks.A, blocks.b, blocks.weights)
        elif blocks.weights is None and not (problem.ridge or blocks.is_complex):
            reducer = algorithm
        algorithm = replace(algorithm, reduce=policy.select_backend(None).reduce)  # The reduced problem is in memory.
    with_residual = _pop_flag(options, "residual")
    solve = partial(solve_linear, algorithm=algorithm, options=options)
    if len(shape) == 3 or shape[0] < shape[1] or 0 in (*shape, *blocks.b.shape):
        is_basic_stack = len(shape) == 3 and problem.bounds is None and not problem.ridge
        result = policy.solve_block_stack(blocks, options, solve) if is_basic_stack and algorithm is policy else None
        result = result or _solve_not_tall(problem, blocks, solve, options)
        return _convert_result(blocks, result.replace(residual=None) if with_residual is False else result)
    equations = Equations(blocks, problem.ridge)
    _require_memory(f"A has {shape[1]} columns, so its factors", _count_entries(equations.m, equations.n, equations.k))
    with np.errstate(all="ignore"):
        if problem.bounds is None and isinstance(algorithm, Policy):
            require_options(algorithm.name, options, frozenset({"refine", "residual"}))
            result = algorithm.solve_blocks(equations, _pop_flag(options, "refine"))
        else:
            factor = _reduce_by_backend(reducer, equations) if reducer else policy.reduce_blocks(equations)
            result = _solve_reduced_problem(problem, equations, factor, solve)
        cost = np.ldexp(np.ravel(result.cost), -2 * equations.exponent)
    result = result.replace(residual=None, backend=reducer.name if reducer else blocks.name or result.backend)
    result = extract_result(result, 0) if blocks.is_complex else result
    fields = {"cost": cost}
    if with_residual or (with_residual is None and math.prod(shape) * equations.k <= blocks.residual_entry_limit):
        fields["residual"] = equations.compute_residuals(result.x.reshape(shape[1], -1).T).T
    return _convert_result(blocks, result.replace(**match_rhs_shape(blocks.b, **fields)))


def _reduce_by_backend(backend: Backend, equations: Equations) -> Factor:
    """Compute the factor by a backend that takes these arrays as they are."""
    R, c, rho, permutation = reduce_with_checks(backend, equations.blocks.A, equations.blocks.b)[:4]
    if not (np.isfinite(R).all() and np.isfinite(c).all()):
        equations.require_finite()
    R = undo_permutation(R, permutation)
    return Factor(R, c.reshape(len(R), equations.k), np.broadcast_to(rho, equations.k), equations.m)


def _solve_reduced_problem(problem: LinearProblem, equations: Equations, factor: Factor, solve: Solve) -> Result:
    # The row 0·x ≈ ρ preserves the residual norm, which the cost and every error estimate need.
    zeros = np.zeros((max(1, equations.n - len(factor.R)), equations.n))
    A, B = np.concatenate([factor.R, zeros]), np.vstack([factor.C, factor.rho, np.zeros((len(zeros) - 1, equations.k))])
    result = solve(problem.with_data(A, B[:, 0] if problem.b.ndim == 1 else B))
    if hasattr(result, "dual"):  # Optional, even for a bounded solver.
        result = result.replace(dual=np.ldexp(result.dual, -2 * equations.exponent))
    # `rank` and `cond` may be derived lazily from x and the residual, which are about to be replaced.
    return result.replace(rank=result.rank, cond=result.cond, backend=equations.backend.name)


def _solve_not_tall(problem: LinearProblem, blocks: Blocks, solve: Solve, options: dict[str, Any]) -> Result:
    """Solve a large wide problem by blocks of columns where that is safe, and any other in memory."""
    A, entry_count = blocks.A, math.prod(blocks.A.shape)
    is_supported = A.ndim == 2 and problem.bounds is None and not blocks.is_complex and 0 not in blocks.b.shape
    if is_supported and entry_count > _MAX_WIDE_IN_MEMORY and not options.get("refine"):
        _require_memory(f"A has {A.shape[0]} rows, so its factors", _count_entries(A.shape[1], A.shape[0], 1))
        with np.errstate(all="ignore"):
            if result := solve_wide(blocks, problem.ridge, solve):
                return result
    if not (isinstance(A, np.ndarray) and A.dtype == np.float64):
        kind = "a stack" if A.ndim == 3 else "a wide matrix that is ill-conditioned, complex, bounded or to be refined"
        _require_memory(f"A is {kind}, which is solved in memory. Its copies", 2 * entry_count)
    A, b, weights = (None if v is None else np.asarray(blocks.load_array(v)) for v in (A, blocks.b, blocks.weights))
    return solve(LinearProblem.make_unchecked(A, b, problem.bounds, weights, problem.ridge))


def _convert_result(blocks: Blocks, result: Result) -> Result:
    arrays = {name: getattr(result, name, None) for name in ("x", "residual", "dual", "positive_set")}
    converted = {name: blocks.convert_output(array) for name, array in arrays.items() if array is not None}
    return result.replace(rank=result.rank, cond=result.cond, **converted)


def _pop_flag(options: dict[str, Any], name: str) -> bool | None:
    value = options.pop(name, None)
    if not (value is None or isinstance(value, bool | np.bool_)):
        raise InputTypeError(f"{name} must be True, False or None, not {value!r}")
    return None if value is None else bool(value)


def _count_entries(m: int, n: int, k: int) -> int:
    """Count the entries of the triangles that are merged at one time, and of their stack."""
    return 2 * min(m, FAN_IN * n) * (n + k)


def _require_memory(subject: str, entry_count: int) -> None:
    if entry_count > _MAX_UNCHECKED_ENTRIES:
        import psutil

        if (size := 8 * entry_count) > (total := psutil.virtual_memory().total):
            raise UnsupportedError(f"{subject} need {size / 1e9:.3g} GB, and this machine has {total / 1e9:.3g} GB")

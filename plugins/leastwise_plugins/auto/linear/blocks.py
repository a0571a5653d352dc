"""The default solve of unbounded equations in blocks, under the same rules of accuracy as one in memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise import linalg
from leastwise.kit import Blocks, Equations, LinearProblem, Reduction, Result, Status
from leastwise.linalg import (
    EPS,
    MAX_EXPONENT,
    Array,
    Factor,
    Solution,
    compute_rank_tolerance,
    compute_row_norms,
    two_sum,
)
from leastwise_plugins.auto.linear.candidate import MAX_CHEAP_ENTRIES, MAX_UNREFINED_ERROR, Candidate, make_candidate
from leastwise_plugins.auto.linear.stiff import solve_by_row_pivoting
from leastwise_plugins.dense.normal_equations import factor_definite
from leastwise_plugins.distributed.stack import solve_members

_STIFF_RATIO = 1e4  # Between row sizes. Lower than in memory, since the column scales here are cruder.
_MAX_SCALE_BITS = 900  # A column's scale stays within 2⁹⁰⁰ of its norm, so that the scaled entries are finite.
_CONVERGED_ERROR = 2 * EPS  # Refinement that reached this leaves row pivoting nothing to gain.
_MAX_STACK_COLUMNS = 32  # Gram-Schmidt makes about 4n passes over a stack on a device, against one copy to the host.
_MAX_STACK_COND = 1e4  # Above this κε exceeds 1e-12, so a member needs the host's refinement and test for stiff rows.
_MAX_STACK_TERM_RATIO = 1e8  # The same limit for the smallest term of Ax, as in `Candidate.estimate_entry_error`.


def solve_blocks(equations: Equations, refine: bool | None) -> Result:
    """`refine` selects refinement in double-double; by default, where that is cheap or few digits are correct."""
    blocks = equations.blocks
    double_double = math.prod(blocks.A.shape) * equations.k <= MAX_CHEAP_ENTRIES if refine is None else refine
    if blocks.has_fast_products and not double_double and (best := _solve_by_cholesky(equations)):
        return best.to_result(blocks.b.ndim)
    factor, logarithms = equations.factor_blocks()
    best = _solve_factor(factor)
    scales = _find_stiff_scales(equations, best, logarithms)
    double_double |= refine is None and (best.error > MAX_UNREFINED_ERROR or scales is not None)
    if double_double and best.solution.rank == equations.n and best.solution.is_representable:
        best = _refine_candidate(equations, factor, best)
    if scales is not None and not (best.step_count and best.error < _CONVERGED_ERROR):
        best = _solve_by_row_bands(equations, best, scales) or best
    return best.to_result(blocks.b.ndim)


def solve_stack(blocks: Blocks, options: dict[str, Any], solve: Callable[[LinearProblem], Result]) -> Result | None:
    """Solve on the device, and `solve` only the members that fail there. None if the whole stack is for the host."""
    (count, m, n), refine, xp, to_device = blocks.A.shape, options.get("refine"), blocks.xp, blocks.convert_output
    is_unrefined = refine is False or (refine is None and count * m * n > MAX_CHEAP_ENTRIES)
    is_supported = count and 0 < n <= min(m, _MAX_STACK_COLUMNS) and blocks.weights is None and not blocks.is_complex
    if not (blocks.storage == "array-api" and is_supported and is_unrefined and options.keys() <= {"refine"}):
        return None
    with np.errstate(all="ignore"):
        slices = linalg.slice_rows(count, max(1, blocks.entries_per_block // (m * (n + 1))))
        parts = [solve_members(blocks, members, _MAX_STACK_COND, _MAX_STACK_TERM_RATIO) for members in slices]
    x, residual, summary = map(xp.concat, zip(*parts))
    costs, conds = blocks.load_array(summary).T.copy()
    fields = {"cost": costs, "cond": conds, "rank": np.full(count, n), "statuses": np.full(count, Status.CONVERGED)}
    if len(indices := np.flatnonzero(conds == 0)) == 0:
        return Result(x, residual=residual, method="auto", backend=blocks.name, route="mgs", **fields)
    A, b = (blocks.load_array(xp.take(array, to_device(indices), axis=0)) for array in (blocks.A, blocks.b))
    if not (np.isfinite(A).all() and np.isfinite(b).all()):
        return None  # So that the error gives the index in the whole stack.
    host, order = solve(LinearProblem.make_unchecked(A, b)), np.arange(count)
    order[indices] = count + np.arange(len(indices))
    for name, values in fields.items():
        values[indices] = getattr(host, name)
    for name, array in ("x", x), ("residual", residual):
        fields[name] = xp.take(xp.concat([array, to_device(getattr(host, name))]), to_device(order), axis=0)
    return host.replace(backend=blocks.name, route=f"mgs, then {host.route}", **fields)


def reduce_blocks(equations: Equations) -> Factor:
    """A small equivalent problem, whose rank a solver can determine without the number or sizes of the rows."""
    factor, logarithms = equations.factor_blocks()
    candidate = _solve_factor(factor)
    if candidate.solution.rank == equations.n:
        return factor
    scales = _find_stiff_scales(equations, candidate, logarithms)
    return _truncate_to_rank(factor) if scales is None else _compress_row_bands(equations, scales)


def _solve_factor(factor: Factor) -> Candidate:
    """The minimum-norm solution from the Householder factor alone."""
    solution = linalg.solve_reduced(Reduction(factor.R, factor.C), factor.row_count)
    route = "householder" if solution.rank == factor.R.shape[1] else "householder, shortest solution"
    norms = np.hypot(compute_row_norms(solution.X @ factor.R.T - factor.C.T), factor.rho)
    return make_candidate(solution, solution.X[:, :0], "householder", route, norms)


def _solve_by_cholesky(equations: Equations) -> Candidate | None:
    """The refined solution of the normal equations; None if κ²ε is too large for that, or the rows are stiff."""
    G, C, logarithms = equations.compute_normal_equations()
    norms, tolerance = np.sqrt(G.diagonal()), compute_rank_tolerance(equations.m, equations.n)
    if not (linalg.is_in_safe_range(norms) and (triangle := factor_definite(G, tolerance))):
        return None
    if not (linalg.is_in_safe_range(rhs_norms := compute_row_norms(C / norms)) and rhs_norms.all()):
        return None
    X, contraction = linalg.solve_seminormal(triangle, C), tolerance * triangle.cond * triangle.cond
    _, step_count = linalg.refine_solution(triangle, X, lambda _: equations.compute_gradient(X), contraction)
    solution, residual_norms = Solution(X, len(G), triangle.cond, triangle.norms), equations.compute_residual_norms(X)
    route = "normal-equations, refined in working precision"
    candidate = make_candidate(solution, X[:, :0], "normal-equations", route, residual_norms)
    is_accurate = np.isfinite(residual_norms).all() and _find_stiff_scales(equations, candidate, logarithms) is None
    return candidate._replace(step_count=step_count) if is_accurate else None


def _find_stiff_scales(equations: Equations, candidate: Candidate, logarithms: Array) -> Array | None:
    """The geometric mean of each column, if digits or rank were lost and the rows so scaled are stiff; else None."""
    if not candidate.needs_stiffness_test(equations.n):
        return None
    (sums, counts), norm_exponents = logarithms, np.frexp(candidate.solution.column_norms)[1]
    exponents = np.where(counts > 0, np.round(sums / np.maximum(counts, 1)), norm_exponents)
    scales = np.exp2(np.clip(np.maximum(exponents, norm_exponents - _MAX_SCALE_BITS), -MAX_EXPONENT, MAX_EXPONENT))
    return scales if linalg.has_wide_range(np.array(equations.find_row_size_range(scales)), _STIFF_RATIO) else None


def _compress_row_bands(equations: Equations, scales: Array) -> Factor:
    """At most n rows for each band of rows of similar size, so that no small row is combined with a large one."""
    R, C, rho, _ = zip(*map(_truncate_to_rank, equations.factor_row_bands(scales)))
    return Factor(np.concatenate(R), np.concatenate(C), np.hypot.reduce(rho), equations.m)


def _truncate_to_rank(factor: Factor) -> Factor:
    """As many rows as the rank, rotated at random to similar sizes, so that R is no longer triangular.

    The rank tolerance needs the original row count. Without it, the rounding error of dependent rows would pass it.
    """
    (k, n), triangle = factor.R.shape, linalg.scale_triangle(factor.R, triangular=False)
    tolerance = compute_rank_tolerance(factor.row_count, n)
    W, order, rank, _ = linalg.factor_rank_revealing(triangle.S, np.eye(k), tolerance, k)
    Q, rotation = W[n:], np.linalg.qr(np.random.default_rng(0).standard_normal((rank, rank)))[0]
    C = Q.T @ factor.C
    rho = np.hypot(factor.rho, compute_row_norms((factor.C - Q @ C).T)) if rank < k else factor.rho
    return Factor(rotation @ W[np.argsort(order)].T * triangle.norms, rotation @ C, rho, factor.row_count)


def _solve_by_row_bands(equations: Equations, current: Candidate, scales: Array) -> Candidate | None:
    factor = _compress_row_bands(equations, scales)
    current = current._replace(residual_norms=compute_row_norms(current.solution.X @ factor.R.T - factor.C.T))
    pivoted = solve_by_row_pivoting(LinearProblem(factor.R, factor.C), current, scales)
    return pivoted and pivoted._replace(residual_norms=np.hypot(pivoted.residual_norms, factor.rho))


def _refine_candidate(equations: Equations, factor: Factor, candidate: Candidate) -> Candidate:
    """Refine in double-double, with every column of A and b scaled to a norm near one.

    No block keeps its residual between passes, so x is carried in double-double instead.
    """
    S, norms, cond = linalg.scale_triangle(factor.R)
    column_shifts = np.clip(np.frexp(norms)[1], -MAX_EXPONENT, MAX_EXPONENT)
    rhs_shifts = np.clip(np.frexp(factor.compute_rhs_norms())[1], -MAX_EXPONENT, MAX_EXPONENT)
    X = np.ldexp(candidate.solution.X, column_shifts - rhs_shifts[:, None], order="C")
    high, low = np.zeros(X.shape), np.zeros(X.shape)

    def update_gradients(step: Array) -> Array:
        nonlocal high, low
        high, error = two_sum(high, step)
        high, low = two_sum(high, low + error)
        scales = np.ldexp(1.0, -column_shifts), np.ldexp(1.0, -rhs_shifts)
        return equations.compute_double_double_gradient(high, low, *scales)

    triangle = linalg.ScaledTriangle(S, np.ldexp(norms, -column_shifts), cond)
    contraction = compute_rank_tolerance(equations.m, equations.n) * cond
    _, step_count = linalg.refine_solution(triangle, X, update_gradients, contraction)
    X, is_representable = linalg.scale_by_exponents(X, rhs_shifts[:, None] - column_shifts)
    solution, error = candidate.solution._replace(X=X, is_representable=is_representable), EPS * (1 + candidate.error)
    route = "householder, refined in doubled precision"
    return candidate._replace(solution=solution, error=error, route=route, step_count=step_count, is_double_double=True)

"""Lawson and Hanson's active-set method, with bounds on both sides: `nnls` and `bvls`.

The outer loop frees the active variable with the largest dual violation. The inner loop moves towards the minimiser
over the free variables, making active any that meets a bound, until that minimiser is feasible. The cost decreases in
each pass, so no free set recurs. With the bounds [0, ∞) this is Algorithm NNLS of *Solving Least Squares Problems*,
chapter 23. `tableau` has the factorisation that it updates.

It starts from the feasible point nearest to zero. A variable may be active between its bounds, so an infinite or huge
bound is no special case. One with equal bounds has no dual violation, and so stays fixed.
"""

import math

import numpy as np

from leastwise.kit import LinearProblem, Result, Solver, kernel, lean
from leastwise.linalg import EPS, Array, dot
from leastwise_plugins.bounded.batch import solve_batch
from leastwise_plugins.bounded.optimality import (
    MAX_NORM,
    MIN_NORM,
    compute_dual_violation,
    compute_term_norm,
    is_stationary,
)
from leastwise_plugins.bounded.products import multiply_vector
from leastwise_plugins.bounded.result import (
    BUDGET_EXHAUSTED,
    CONVERGED,
    OUT_OF_RANGE,
    QR_ROUTE,
    STALLED,
    BoundedResult,
    get_status,
    parse_max_iter,
)
from leastwise_plugins.bounded.scaling import solve_rescaled
from leastwise_plugins.bounded.tableau import (
    ZERO,
    add_column_by_elimination,
    add_column_by_reflection,
    compute_column_norms,
    compute_distance,
    fill_tableau,
    multiply_columns,
    remove_column,
    solve_triangle,
    swap_columns,
)
from leastwise_plugins.dense.householder import reduce_by_householder

_MIN_QR_DISTANCE = 50 * EPS  # The book's: a unit column nearer than this to the span of the free ones is dependent.
MIN_GRAM_DISTANCE = 1e-6  # The same for AᵀA, which gives the squared distance: 1e-12 keeps about four digits.
MAX_GRAM_PASSES = 20  # After this many iterations for each variable on AᵀA, assume that rounding error causes a cycle.
_QR_MARGIN, _GRAM_MARGIN = 0.5, 0.1  # Empirical: larger rejects valid columns, and smaller lets x grow by cancellation.
_SAFE_GRAM_DISTANCE = 1e-3  # Above this, cancellation is unlikely, and its O(p²) test would dominate a Cholesky update.
_MIN_RELATIVE_STEP = 4 * EPS  # A shorter step, |wⱼ|/d², is within the rounding error of xⱼ.
_MIN_START_PIVOT = 0.02  # Empirical: below this, so many variables would leave that an all-free start does not pay.
_KKT_MARGIN = 200  # Over the duals' rounding error. It includes the dual of a column rejected by _MIN_QR_DISTANCE.
_MAX_KERNEL_ENTRIES = 20_000  # Above this, a tall matrix is reduced faster in blocks than inside the kernel.


@lean
def run_lawson_hanson(
    W: Array,
    G: Array | None,
    w: Array,
    norms: Array,
    lower: Array,
    upper: Array,
    x: Array,
    order: Array,
    p: int,
    initial_free: Array,
    tolerance: float,
    max_iter: int,
    z: Array,
) -> tuple[int, int]:
    """Take x from any feasible point to the solution.

    Returns the number of free variables, which come first in `order`, and the number of subproblems solved. If that
    exceeds `max_iter`, the iteration stopped early and x is the best point so far.

    Args:
        W: The tableau [A, b − Ax]; or, with G, a buffer for as many of its rows as A's rank.
        G: AᵀA, to update a Cholesky factor instead of a QR factorisation.
        w: A buffer for the duals. With G, they must be given, in `order`.
        norms: The norms of A's columns.
        order: The permutation of the columns, of which the first p are free already.
        initial_free: A mask of variables to free at once, whatever their duals. It is cleared.
        tolerance: A dual no greater than this, for a column of unit norm, counts as zero.
        z: Scratch, of length n + 1.
    """
    n, nit = len(x), 0
    for q in range(p, n):
        if initial_free[order[q]]:
            p += _try_free_variable(W, G, w, norms, x, order, p, q, initial_free, z)
    while True:
        feasible = p == 0
        while not feasible:
            nit += 1
            if nit > max_iter:
                return p, nit
            solve_triangle(W, p, n, z)
            feasible = step_to_first_bound(x, z, lower, upper, order, p) < 0
            for q in range(p - 1, -1, -1):
                j = order[q]
                if z[q] < x[j] == lower[j] or z[q] > x[j] == upper[j]:
                    _add_column_to_rhs(W, q, -x[j])
                    remove_column(W, order, p, q, w)
                    p -= 1
        if G is None:
            multiply_columns(W, p, len(W), n, p, w)
        violation, entered = math.inf, False
        while not entered:
            j, violation = _select_entering(w, norms, lower, upper, x, order, p, tolerance, violation)
            if j == n or p == len(W):
                return p, nit
            entered = _try_free_variable(W, G, w, norms, x, order, p, j, initial_free, z)
        p += 1


@lean
def _select_entering(
    w: Array, norms: Array, lower: Array, upper: Array, x: Array, order: Array, p: int, floor: float, ceiling: float
) -> tuple[int, float]:
    """The active column with the largest dual violation over its norm in (floor, ceiling), or n; and that ratio."""
    best = len(x)
    for q in range(p, len(x)):
        j = order[q]
        violation = compute_dual_violation(w[q], x[j], lower[j], upper[j]) / norms[j]
        if floor < violation < ceiling:
            best, floor = q, violation
    return best, floor


@lean
def _try_free_variable(
    W: Array, G: Array | None, w: Array, norms: Array, x: Array, order: Array, p: int, q: int, initial: Array, y: Array
) -> bool:
    """Free the variable in column q, unless the column is numerically dependent or the step is rounding error."""
    j, n = order[q], len(x)
    is_initial, initial[j] = initial[j], False
    d = compute_distance(W, G, order, p, q)
    # An initially free variable skips the test of its dual, so it must pass the stricter test of independence.
    min_distance = _MIN_QR_DISTANCE if G is None and not is_initial else MIN_GRAM_DISTANCE
    if p == len(W) or not d > min_distance * norms[j]:
        return False
    if not is_initial and abs(w[q]) <= _MIN_RELATIVE_STEP * d * d * abs(x[j]):
        return False
    if G is None or d < _SAFE_GRAM_DISTANCE * norms[j]:
        # The column's projection on the free columns is Σ yᵢaᵢ, and d has the rounding error of every term.
        solve_triangle(W, p, q, y)
        squares = 0.0
        for i in range(p):
            squares += (y[i] * norms[order[i]]) ** 2
        if d < (_QR_MARGIN if G is None else _GRAM_MARGIN) * min_distance * math.sqrt(squares):
            return False
    if G is None:
        swap_columns(W, len(W), order, w, p, q)
        add_column_by_reflection(W, p, d, y)
        if not is_initial:
            W[p, n] = w[p] / W[p, p]  # Equal up to rounding error, and gives the step the sign of the dual.
    else:
        swap_columns(W, p, order, w, p, q)
        add_column_by_elimination(W, G, order, p, d, w, y)
    _add_column_to_rhs(W, p, x[j])
    return True


@lean
def step_to_first_bound(x: Array, z: Array, lower: Array, upper: Array, order: Array, p: int) -> int:
    """Move x[order[:p]] towards z until one meets a bound. Returns its index in `order`, the last in a tie; or −1."""
    alpha, blocking = 1.0, -1
    for q in range(p):
        j = order[q]
        if z[q] < lower[j] or z[q] > upper[j]:
            ratio = (min(max(z[q], lower[j]), upper[j]) - x[j]) / (z[q] - x[j])
            if ratio <= alpha:
                alpha, blocking = ratio, q
    for q in range(p):
        j = order[q]
        target = z[q] if blocking == -1 or blocking == q else x[j] + alpha * (z[q] - x[j])
        x[j] = min(max(target, lower[j]), upper[j])
    return blocking


@lean
def _add_column_to_rhs(W: Array, q: int, factor: float) -> None:
    """Add `factor` times free column q to c."""
    if factor != 0.0:
        for i in range(q + 1):
            W[i, -1] += factor * W[i, q]


@kernel(reorder=True)
def _solve_compiled(
    A: Array,
    b: Array,
    lower: Array,
    upper: Array,
    start_free: bool,
    max_iter: int,
    x: Array,
    dual: Array,
    residual: Array,
    W: Array,
) -> tuple[int, int, float]:
    """Fill in x, the dual, the residual and the min(m, n) × (n + 1) tableau. Returns status, nit and cost.

    It starts from the feasible point nearest to x. If `start_free`, a tall, well-conditioned problem starts with
    every variable free.
    """
    m, n = A.shape
    order, initial_free = np.empty(n, np.intp), np.empty(n, np.bool_)
    norms, w, z = np.empty(n), np.empty(n), np.empty(n + 1)
    for j in range(n):
        order[j], x[j] = j, min(max(x[j], lower[j]), upper[j])
    _compute_residual(A, x, b, residual)
    fill_tableau(A, residual, W)
    in_range = compute_column_norms(W, norms)
    all_free = start_free and m > n
    for j in range(n):
        all_free = all_free and abs(W[j, j]) > _MIN_START_PIVOT * norms[j]
    for j in range(n):
        initial_free[j] = all_free or (x[j] != 0.0 and lower[j] < x[j] < upper[j])

    _, nit = run_lawson_hanson(W, None, w, norms, lower, upper, x, order, ZERO, initial_free, 0.0, max_iter, z)

    _compute_residual(A, x, b, residual)
    size = squares = 0.0
    for j in range(n):
        dual[j] = 0.0
        size += compute_term_norm(norms[j], x[j])
    for i in range(m):
        size += abs(b[i]) / math.sqrt(m)
        squares += residual[i] ** 2
        for j in range(n):
            dual[j] -= residual[i] * A[i, j]
    tolerance = _KKT_MARGIN * math.sqrt(m + n) * EPS * (size + math.sqrt(squares))
    status = CONVERGED if is_stationary(dual, x, lower, upper, norms, tolerance) else STALLED
    if nit > max_iter:
        status, nit = BUDGET_EXHAUSTED, max_iter
    if not (in_range and (size == 0.0 or MIN_NORM < size < MAX_NORM)):
        status += OUT_OF_RANGE
    return status, nit, 0.5 * squares


@kernel
def solve_members(
    A: Array, b: Array, lower: Array, upper: Array, start_free: bool, max_iter: int, outputs: tuple[Array, ...]
) -> None:
    """`_solve_compiled` along the first axis of b and of `solve_batch`'s outputs. A may have length 1 on that axis."""
    (_, m, n), (x, dual, residual, outcome) = A.shape, outputs
    W = np.empty((min(m, n), n + 1))
    for k in range(len(b)):
        outcome[k, 0], outcome[k, 1], outcome[k, 2] = _solve_compiled(
            A[k % len(A)], b[k], lower, upper, start_free, max_iter, x[k], dual[k], residual[k], W
        )


@kernel
def _compute_residual(A: Array, x: Array, b: Array, residual: Array) -> None:
    for i in range(len(b)):
        residual[i] = dot(A[i], x) - b[i]


def solve_by_qr(problem: LinearProblem, max_iter: int, start: Array | None = None, scaled: bool = False) -> Result:
    """Solve for one right-hand side, from the feasible point nearest to zero or from `start`, which is overwritten."""
    assert problem.bounds is not None
    A, b, (lower, upper) = problem.A, problem.b, problem.bounds
    m, n = A.shape
    if reduced := (m > n and m * n > _MAX_KERNEL_ENTRIES):
        A, b, m = *reduce_by_householder(A, b)[:2], n
    if not (A.flags.carray and b.flags.carray):  # Another layout would trigger another compilation.
        A, b = np.array(A, order="C"), np.array(b)
    x = np.zeros(n) if start is None else start
    dual, residual, W = np.empty(n), np.empty(m), np.empty((m if m < n else n, n + 1))
    code, nit, cost = _solve_compiled(A, b, lower, upper, False, max_iter, x, dual, residual, W)
    if code < OUT_OF_RANGE // 2:
        if not scaled:
            return solve_rescaled(lambda problem: solve_by_qr(problem, max_iter, scaled=True), problem)
        code -= OUT_OF_RANGE
    if reduced:
        from scipy.linalg.blas import ddot

        residual = multiply_vector(problem.A, x) - problem.b
        cost = 0.5 * ddot(residual, residual)
    return BoundedResult(x, cost, residual, get_status(code), route=QR_ROUTE, nit=nit, dual=dual, _tableau=W)


def solve(problem: LinearProblem, *, max_iter: int | None = None) -> Result:
    limit = parse_max_iter(max_iter, problem.A.shape[-1])
    if problem.b.ndim == 1:
        return solve_by_qr(problem, limit)
    return solve_batch(problem, limit, solve_members, solve_by_qr)


CAPABILITIES = frozenset({"rank-deficient", "wide", "multiple", "stacked", "unchecked"})
NNLS = Solver(
    "nnls",
    solve,
    kinds=("nonnegative",),
    takes=CAPABILITIES,
    summary="Lawson and Hanson's active-set method for x ≥ 0, updating one QR factorisation.",
    source="Lawson and Hanson, Solving Least Squares Problems (1974), chapter 23",
)
BVLS = Solver(
    "bvls",
    solve,
    kinds=("nonnegative", "bounded"),
    takes=CAPABILITIES,
    summary="Stark and Parker's active-set method for box bounds, updating one QR factorisation.",
    source="Stark and Parker, Computational Statistics 10 (1995)",
)

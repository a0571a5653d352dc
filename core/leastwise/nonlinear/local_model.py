"""From the factorised Jacobian to the `Model` that a step sees, and the solves that a step can ask of it.

These slots are all that reads R. The sparse driver replaces them.
"""

import math

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import lean, noinline_kernel, slot
from leastwise.linalg.qr import update_qr_row
from leastwise.linalg.unrolled import (
    MAX_SQUARABLE,
    MIN_SQUARABLE,
    copy_scaled,
    dot_unrolled,
    fill_vector,
    norm_unrolled,
    solve_upper,
    solve_upper_transposed,
)
from leastwise.nonlinear.state import Model, State, Workspace

# A step drops a column whose pivot is within the error of J. The margin is less than that of the reported rank, since
# a doubtful direction can still reduce the cost: `compute_rank_tolerance` here loses digits at singular solutions.
_ROUNDING_PER_ROW, _ERROR_MARGIN, _MAX_PIVOT_TOLERANCE = 8 * EPS, 4, 1e-7
_NULL_SPACE_DAMPING = 1e-8  # Relative to the smallest pivot. Its square, the bias in the step, is below ε.


@slot
def compute_column_norms(w: Workspace, s: State) -> None:
    """Find the norm of each column of J, and the cosine of its angle with r."""
    R, c, inverse_norm = w.R, w.c, 1.0 / s.residual_norm
    for j in range(len(c)):
        squares = product = 0.0
        for i in range(j + 1):
            squares += R[i, j] * R[i, j]
            product += R[i, j] * (c[i] * inverse_norm)
        norm = math.sqrt(squares)
        if not MIN_SQUARABLE < norm < MAX_SQUARABLE:
            norm = 0.0
            for i in range(j + 1):
                norm = math.hypot(norm, R[i, j])
        w.norms[j] = norm
        w.cosines[j] = product / norm if norm else 0.0


@slot
def build_reduced_model(w: Workspace, s: State) -> None:
    """Build the model in the free parameters, with its Gauss-Newton step, cosine and condition estimate."""
    model, free = w.model, w.free_scale
    R, c, row, n = model.R, model.c, model.u, len(free)
    for i in range(n):
        for j in range(i, n):
            R[i, j] = w.R[i, j] * free[j]
    copy_scaled(c, 1.0 / s.residual_norm, w.c)

    rounding_error = _ROUNDING_PER_ROW * math.sqrt(s.row_count + n)
    tolerance = max(rounding_error, min(_ERROR_MARGIN * s.jacobian_error, _MAX_PIVOT_TOLERANCE))
    rank_deficiency, min_sine, min_pivot = 0, 1.0, math.inf
    for j in range(n):
        norm = w.norms[j] * free[j]
        if norm and abs(R[j, j]) > tolerance * norm:
            min_sine, min_pivot = min(min_sine, abs(R[j, j]) / norm), min(min_pivot, abs(R[j, j]))
            continue
        # Column j adds nothing to the range, so rotate the equation in row j into the later rows.
        for k in range(n):
            row[k] = R[j, k] if k > j else 0.0
            R[j, k] = 0.0
        beta, c[j] = c[j], 0.0
        update_qr_row(R, c, row, beta)
        if norm:
            rank_deficiency += 1
        else:
            R[j, j] = 1.0
    s.rank_deficiency, s.condition_estimate, s.cosine = rank_deficiency, 1.0 / min_sine, norm_unrolled(c)
    if rank_deficiency:
        # The dependent rows are now exactly zero, so any damping selects the shortest solution.
        _append_damping(R, c, row, _NULL_SPACE_DAMPING * min_pivot)
    copy_scaled(model.gauss_newton, -1.0, c)
    solve_upper(R, model.gauss_newton)


@slot
@noinline_kernel
def solve_damped(model: Model, damping: float, p: Array) -> float:
    """Solve (RᵀR + λI)p = −g without forming RᵀR. Returns pᵀ(RᵀR + λI)⁻¹p, which is −½ d‖p‖²/dλ."""
    T, c, row = model.T, model.v, model.u
    for i in range(len(p)):
        copy_scaled(T[i], 1.0, model.R[i])
    copy_scaled(c, 1.0, model.c)
    if damping:
        _append_damping(T, c, row, math.sqrt(damping))
    copy_scaled(p, -1.0, c)
    solve_upper(T, p)
    copy_scaled(row, 1.0, p)
    solve_upper_transposed(T, row)
    return dot_unrolled(row, row)


@slot
def solve_normal_equations(model: Model, v: Array) -> None:
    """Overwrite v with (RᵀR + λI)⁻¹v, for the λ of the last `solve_damped`, whose factor it reuses."""
    solve_upper_transposed(model.T, v)
    solve_upper(model.T, v)


@slot
def compute_curvature(model: Model, p: Array) -> float:
    """‖Rp‖², the second derivative of the Gauss-Newton model along p."""
    total = 0.0
    for i in range(len(p)):
        entry = 0.0
        for j in range(i, len(p)):
            entry += model.R[i, j] * p[j]
        total += entry * entry
    return total


@lean
def _append_damping(R: Array, c: Array, row: Array, root: float) -> None:
    """Add the equations root·pⱼ ≈ 0."""
    for j in range(len(c)):
        fill_vector(row, 0.0)
        row[j] = root
        update_qr_row(R, c, row, 0.0)

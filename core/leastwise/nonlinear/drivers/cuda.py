"""Running the batch driver on a GPU, one fit to a thread, in two passes.

The first pass is the minimizer with its rare paths replaced by an abort. It then indexes no array by a variable, so its
state stays in registers. It lists the fits that it did not finish, and the second pass runs the whole minimizer on
those. Each is compiled once for a method and an n, and is linked with each formula.
"""

import math
from functools import cache
from typing import Any, cast

import numpy as np
from numba_cuda_mlir import cuda, types
from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

from leastwise.base.arrays import Array
from leastwise.compiler import functions
from leastwise.compiler.cuda import GPU, compile_function, declare_function, register_named_tuples
from leastwise.compiler.kernels import Kernel, lean, link
from leastwise.linalg.unrolled import MAX_SQUARABLE, MIN_SQUARABLE, compute_hypotenuse, fill_vector
from leastwise.nonlinear.convergence import check_convergence
from leastwise.nonlinear.drivers import batch as driver
from leastwise.nonlinear.drivers.batch import Batch, BatchOutput, CurveObjective, fit_one, get_slots
from leastwise.nonlinear.drivers.formula_kernels import FormulaKernels
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import MATRIX_COUNT, STATE, Model, State, Workspace, make_workspace

register_named_tuples(Batch, BatchOutput, CurveObjective, Model, Workspace)

_REAL, _VECTOR, _MATRIX, _COUNTS = types.float64, types.float64[::1], types.float64[:, ::1], types.int32[::1]
_CURVE = _MATRIX, _VECTOR, _VECTOR, _REAL, _REAL, _VECTOR
_SIGNATURES = {"row": _REAL(*_CURVE, types.int64, _VECTOR), "accumulate": _REAL(*_CURVE, _MATRIX, _VECTOR)}
_PASS_SIGNATURE = types.void(
    *(_REAL[:, :, ::1], _MATRIX, _MATRIX, _MATRIX, _VECTOR, _VECTOR, types.int64, _REAL, types.boolean),
    *(from_dtype(STATE)[::1], _MATRIX, _MATRIX, _VECTOR, types.int8[::1], _COUNTS, _COUNTS, _COUNTS, _COUNTS),
)
_row, _accumulate = (cast(Any, declare_function(*item)) for item in _SIGNATURES.items())

# `bind_globals` makes each of these a constant of the compiled code.
N = ROW_LENGTH = IS_FIRST_PASS = 0
callee: Any = None


@cache
def make_fit_kernel(parts: Parts, kernels: FormulaKernels, n: int, is_first_pass: bool) -> Any:
    """The kernel that launches `_run_pass` for a method and a formula."""
    slots = get_slots(parts) | {driver.evaluate_row: _evaluate_row, driver.accumulate_rows: _accumulate_rows}
    if is_first_pass:
        slots |= {check_convergence: _abort_probe, driver.reduce_by_rows: _abort_reduction}
        slots |= {driver.compute_norm_by_rows: _abort_norm, driver.compute_singular_errors: _abort_errors}
        slots[compute_hypotenuse] = _compute_unscaled_hypotenuse
    root = cast(Kernel, _run_pass).bind_globals(N=n, ROW_LENGTH=n + 3, IS_FIRST_PASS=is_first_pass)
    code = [compile_function(root, slots, "run_pass", _PASS_SIGNATURE)]
    library: dict[Any, Any] = {functions.pow: _call_pow}
    for name in ("exp", "log", "log1p", "sin", "cos", "tanh"):
        library[getattr(functions, name)] = cast(Kernel, _call_unary).bind_globals(callee=getattr(math, name))
    code += [compile_function(getattr(kernels, name), library, name, _SIGNATURES[name]) for name in _SIGNATURES]
    run_pass = declare_function("run_pass", _PASS_SIGNATURE, *code)
    return link(cast(Kernel, _launch_pass).bind_globals(callee=run_pass), {}, GPU)


@lean
def _launch_pass(
    X: Array, Y: Array, weights: Array, starts: Array, lower: Array, upper: Array,
    loss: int, f_scale: float, absolute_sigma: bool, settings: Array,
    x: Array, stderr: Array, cost: Array, status: Array, nit: Array, nfev: Array, pending: Array, count: Array,
) -> None:  # fmt: skip
    callee(
        X, Y, weights, starts, lower, upper, loss, f_scale, absolute_sigma, settings,
        x, stderr, cost, status, nit, nfev, pending, count,
    )  # fmt: skip


@lean
def _run_pass(
    X: Array, Y: Array, weights: Array, starts: Array, lower: Array, upper: Array,
    loss: int, f_scale: float, absolute_sigma: bool, settings: Array,
    x: Array, stderr: Array, cost: Array, status: Array, nit: Array, nfev: Array, pending: Array, count: Array,
) -> None:  # fmt: skip
    """The first `count[0]` entries of `pending` are the indices of the fits that the first pass did not finish."""
    # Each vector is allocated apart, since one whose address is taken would keep all of a shared array in memory.
    new, real = cuda.local.array, np.float64
    v: Any = (
        new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real),
        new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real),
        new(N, real), new(N, real), new(N, real), new(N, real), new(N, real), new(N, real),
    )  # fmt: skip
    M, G = new((MATRIX_COUNT, N, N), real), new((N, N), real)
    scratch = new(1, STATE, alignment=8), G, new(N, real), new(ROW_LENGTH, real)
    thread = cuda.grid(1)
    if thread >= (len(Y) if IS_FIRST_PASS else count[0]):
        return
    k = thread if IS_FIRST_PASS else pending[thread]
    _fill_with_zeros(M, G)
    batch = Batch(X, Y, weights, starts, lower, upper, loss, f_scale, absolute_sigma, 0, 0)
    output, attempts = BatchOutput(x, stderr, cost, status, nit, nfev), settings[:1] if IS_FIRST_PASS else settings
    if not fit_one(batch, k, make_workspace(v, M), attempts, scratch, output) and IS_FIRST_PASS:
        pending[cuda.atomic.add(count, 0, 1)] = k


@lean
def _fill_with_zeros(M: Array, G: Array) -> None:
    """Local memory is not initialised, and the minimizer relies on zeros below the diagonals."""
    for j in range(len(G)):
        fill_vector(G[j], 0.0)
        for i in range(len(M)):
            fill_vector(M[i][j], 0.0)


@lean
def _evaluate_row(curve: CurveObjective, curvature_floor: float, p: Array, i: int) -> float:
    return _row(curve.X, curve.y, curve.weights, curve.batch.f_scale, curvature_floor, p, i, curve.row_buffer)


@lean
def _accumulate_rows(curve: CurveObjective, curvature_floor: float, p: Array) -> float:
    return _accumulate(curve.X, curve.y, curve.weights, curve.batch.f_scale, curvature_floor, p, curve.G, curve.g)


@lean
def _abort_probe(curve: CurveObjective, w: Workspace, s: State) -> int:
    return 0


@lean
def _abort_reduction(curve: CurveObjective, w: Workspace, s: State) -> None:
    w.R[0, 0] = s.residual_norm = math.nan


@lean
def _abort_norm(curve: CurveObjective, w: Workspace) -> float:
    return math.nan


@lean
def _abort_errors(w: Workspace, s: State, errors: Array) -> int:
    fill_vector(errors, math.inf)
    return 0


@lean
def _compute_unscaled_hypotenuse(a: float, b: float) -> float:
    """Without the call of `hypot`, the loops of Givens rotations are short enough to be unrolled."""
    h = math.sqrt(a * a + b * b)
    return h if MIN_SQUARABLE < h < MAX_SQUARABLE or not (a or b) else math.nan


@lean
def _call_unary(x: float) -> float:
    return callee(x)


@lean
def _call_pow(base: float, exponent: float) -> float:
    return math.pow(base, exponent)

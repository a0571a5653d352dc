"""The batch driver: the minimizer's slots as kernels, and one fit from its data to its row of the output."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.addresses import call_address
from leastwise.compiler.kernels import lean, slot
from leastwise.linalg.covariance import compute_standard_errors
from leastwise.linalg.qr import update_qr_row
from leastwise.linalg.unrolled import (
    compute_hypotenuse,
    copy_scaled,
    fill_vector,
    norm_unrolled,
    solve_upper_transposed,
)
from leastwise.linalg.vectors import MIN_SAFE_SQUARE
from leastwise.nonlinear import interface
from leastwise.nonlinear.attempts import COST_TIE
from leastwise.nonlinear.convergence import is_diverging
from leastwise.nonlinear.interface import factor_gram
from leastwise.nonlinear.iteration import initialize_state
from leastwise.nonlinear.loss import LINEAR, POISSON, get_curvature_floor
from leastwise.nonlinear.minimizer import run_minimizer
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import BUDGET_EXHAUSTED, DIVERGED, NOT_FINITE, STOPPED, State, Workspace
from leastwise.registry.calls import get_policy


class Batch(NamedTuple):
    """A chunk of fits. An array whose first axis has length 1 is shared by them all."""

    X: Array
    """fits × predictors × points."""
    Y: Array
    weights: Array
    """1/σ, or 0 for a point that is left out."""
    starts: Array
    lower: Array
    """NaN for a parameter that is fixed at its start."""
    upper: Array
    loss: int
    f_scale: float
    absolute_sigma: bool
    row_address: int
    accumulate_address: int
    """The addresses of the formula's kernels."""


class BatchOutput(NamedTuple):
    x: Array
    stderr: Array
    cost: Array
    status: Array
    nit: Array
    nfev: Array


Runner = Callable[[Batch, Array, BatchOutput], None]
"""Fits a batch into the output, given the settings for each attempt."""
Scratch = tuple[Array, Array, Array, Array]  # An array of one state, and the G, g and row_buffer of `CurveObjective`.
_MAX_SCALED_ERROR = 1e8  # Of a unit column. A larger one needs the rank test of `compute_standard_errors`.


def allocate_output(count: int, n: int, empty: Callable[..., Any] = np.empty) -> BatchOutput:
    shapes = (count, n), (count, n), (count,), (count,), (count,), (count,)
    return BatchOutput(*map(empty, shapes, (np.float64, np.float64, np.float64, np.int8, np.int32, np.int32)))


class CurveObjective(NamedTuple):
    """The objective of one fit, with JᵀJ and Jᵀr at the last point evaluated, and a buffer for one row."""

    batch: Batch
    X: Array
    y: Array
    weights: Array
    G: Array
    g: Array
    row_buffer: Array


@slot
def evaluate_row(curve: CurveObjective, curvature_floor: float, p: Array, i: int) -> float:
    arguments = curve.X, curve.y, curve.weights, curve.batch.f_scale, curvature_floor, p, i, curve.row_buffer
    return call_address(curve.batch.row_address, arguments)


@slot
def accumulate_rows(curve: CurveObjective, curvature_floor: float, p: Array) -> float:
    arguments = curve.X, curve.y, curve.weights, curve.batch.f_scale, curvature_floor, p, curve.G, curve.g
    return call_address(curve.batch.accumulate_address, arguments)


@lean
def evaluate_trial(curve: CurveObjective, w: Workspace, s: State) -> float:
    """Nearly every trial is accepted, so JᵀJ and Jᵀr are accumulated in the same pass."""
    s.nfev += 1
    s.gram_is_current = 0
    loss, total = curve.batch.loss, accumulate_rows(curve, get_curvature_floor(s.cosine), w.trial)
    if loss != LINEAR:
        return math.sqrt(total) * (1.0 if loss == POISSON else curve.batch.f_scale)
    if total > MIN_SAFE_SQUARE and total != math.inf:
        return math.sqrt(total)
    return compute_norm_by_rows(curve, w)


@slot
def compute_norm_by_rows(curve: CurveObjective, w: Workspace) -> float:
    """The residual norm at `w.trial`, where its square underflows or overflows."""
    residual_norm = 0.0
    for i in range(len(curve.y)):
        evaluate_row(curve, 1.0, w.trial, i)
        residual_norm = compute_hypotenuse(residual_norm, curve.row_buffer[len(w.x)])
    return residual_norm


@lean
def record_step(curve: CurveObjective, w: Workspace, s: State) -> bool:
    s.gram_is_current = 1
    return s.nfev < s.budget


@lean
def linearize(curve: CurveObjective, w: Workspace, s: State) -> None:
    """From the accumulated JᵀJ where that is safe, and otherwise by Givens rotations, one row at a time."""
    if s.gram_is_current:
        for j in range(len(w.x)):
            copy_scaled(w.R[j], 1.0, curve.G[j])
        copy_scaled(w.c, 1.0, curve.g)
        if factor_gram(w.R, w.c, w.lower, w.upper):
            return
    reduce_by_rows(curve, w, s)


@slot
def reduce_by_rows(curve: CurveObjective, w: Workspace, s: State) -> None:
    n = len(w.x)
    for j in range(n):
        fill_vector(w.R[j], 0.0)
    fill_vector(w.c, 0.0)
    for i in range(len(curve.y)):
        evaluate_row(curve, get_curvature_floor(s.cosine), w.x, i)
        update_qr_row(w.R, w.c, curve.row_buffer, curve.row_buffer[n])


@lean
def evaluate_curvature(curve: CurveObjective, w: Workspace, s: State) -> None:
    n, row_buffer, curvature_floor = len(w.x), curve.row_buffer, get_curvature_floor(s.cosine)
    s.nfev += 1
    fill_vector(w.second_order, 0.0)
    for i in range(len(curve.y)):
        evaluate_row(curve, curvature_floor, w.probe, i)
        probe_residual = row_buffer[n + 2]
        evaluate_row(curve, curvature_floor, w.x, i)
        nonlinear_part = row_buffer[n + 1] * (probe_residual - row_buffer[n + 2])
        for j in range(n):
            nonlinear_part -= row_buffer[j] * (w.probe[j] - w.x[j])
        for j in range(n):
            w.second_order[j] += row_buffer[j] * (nonlinear_part / s.residual_norm)


def get_slots(parts: Parts) -> dict[Any, Any]:
    """The slots of `fit_one`, but for the two that call the formula."""
    return parts.slots | {
        interface.evaluate_trial: evaluate_trial,
        interface.linearize: linearize,
        interface.factor_gram: get_policy().select_gram_backend().factor_gram,
        interface.evaluate_curvature: evaluate_curvature,
        interface.record_step: record_step,
    }


@lean
def fit_one(batch: Batch, k: int, w: Workspace, settings: Array, scratch: Scratch, output: BatchOutput) -> bool:
    """Fit curve k with each of the settings until one succeeds and determines every parameter. Return if one did."""
    state, G, g, row_buffer = scratch
    X, weights = batch.X[_get_row_index(batch.X, k)], batch.weights[_get_row_index(batch.weights, k)]
    curve = CurveObjective(batch, X, batch.Y[k], weights, G, g, row_buffer)
    fill_vector(output.x[k], math.nan)
    fill_vector(output.stderr[k], math.nan)
    output.cost[k], output.status[k], output.nit[k], output.nfev[k] = math.nan, NOT_FINITE, 0, 0
    best_norm = math.inf
    for attempt in range(len(settings)):
        state[0] = settings[attempt]
        s = state[0]
        if not _initialize_fit(curve, batch.starts[_get_row_index(batch.starts, k)], w, s):
            return False
        status = run_minimizer(curve, w, s)
        if status == STOPPED:
            status = DIVERGED if is_diverging(w, s) else BUDGET_EXHAUSTED
        output.nit[k] += s.iterations
        output.nfev[k] += s.nfev
        # As in `select_best_result`, a success wins a tie with a failure. A norm has half the cost's relative change.
        if s.residual_norm <= best_norm * (1 + COST_TIE / 2 if status > 0 >= output.status[k] else 1 - COST_TIE / 2):
            best_norm, output.status[k] = s.residual_norm, status
            solved = _store_solution(batch, k, w, s, output) and status > 0
            if solved or not s.iterations:
                return solved
    return False


@lean
def _initialize_fit(curve: CurveObjective, start: Array, w: Workspace, s: State) -> bool:
    """Set the start, given a state that holds only the options. Returns whether the start and the data are valid."""
    batch, valid = curve.batch, True
    for j in range(len(w.x)):
        fixed = math.isnan(batch.lower[j])
        w.x[j] = w.trial[j] = start[j]
        w.lower[j], w.upper[j] = (start[j], start[j]) if fixed else (batch.lower[j], batch.upper[j])
        w.max_norms[j] = 0.0
        valid = valid and math.isfinite(start[j])
    point_count = 0
    for i in range(len(curve.y)):
        point_count += curve.weights[i] != 0.0
    s.row_count = point_count
    if batch.loss == POISSON:
        for i in range(len(curve.y)):
            valid = valid and curve.y[i] >= 0.0
    if not (valid and s.row_count):
        return False
    s.cosine, s.jacobian_error = 1.0, EPS
    initialize_state(w, s, evaluate_trial(curve, w, s))
    s.gram_is_current = 1
    return math.isfinite(s.residual_norm)


@lean
def _get_row_index(array: Array, k: int) -> int:
    return k if len(array) > 1 else 0


@lean
def _store_solution(batch: Batch, k: int, w: Workspace, s: State, output: BatchOutput) -> bool:
    """Write row k of the output, and return whether the data determine every parameter."""
    errors, determined = w.p, True
    rank = _compute_full_rank_errors(w, errors)
    dof = s.row_count - (rank if rank >= 0 else compute_singular_errors(w, s, errors))
    scale = 1.0 if batch.absolute_sigma else max(s.residual_norm, s.noise) / math.sqrt(dof) if dof > 0 else math.inf
    output.cost[k] = 0.5 * s.residual_norm * s.residual_norm
    for j in range(len(errors)):
        output.x[k, j] = w.x[j]
        is_finite = errors[j] < math.inf and scale < math.inf
        output.stderr[k, j] = 0.0 if w.lower[j] == w.upper[j] else scale * errors[j] if is_finite else math.inf
        determined = determined and (errors[j] < math.inf or w.lower[j] == w.upper[j])
    return determined


@lean
def _compute_full_rank_errors(w: Workspace, errors: Array) -> int:
    """Write the norms of the rows of R⁻¹. Return the rank, or −1 if R is too near singular for them to be errors."""
    full_rank, rank, T, u = True, len(errors), w.model.T, w.model.u
    for j in range(len(errors)):
        copy_scaled(T[j], 1.0, w.R[j])
        if w.lower[j] == w.upper[j] and not w.norms[j]:  # A fixed parameter has a zero row and column.
            T[j, j], rank = 1.0, rank - 1
    for j in range(len(errors)):
        fill_vector(u, 0.0)
        u[j] = 1.0
        solve_upper_transposed(T, u)
        errors[j] = norm_unrolled(u)
        full_rank = full_rank and (T[j, j] != w.R[j, j] or 0.5 < errors[j] * w.norms[j] < _MAX_SCALED_ERROR)
    return rank if full_rank else -1


@slot
def compute_singular_errors(w: Workspace, s: State, errors: Array) -> int:
    return compute_standard_errors(w.R, s.row_count, EPS, w.model.T, errors)

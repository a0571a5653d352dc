"""The driver that compiles the whole minimizer around a formula's tapes, for plain least squares.

It takes the same steps as the Python driver, without its ten microseconds for each. If JᵀJ is too ill-conditioned or
the cost has to be probed, it aborts, and the Python driver solves the problem from the start.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.addresses import call_address, get_address
from leastwise.compiler.kernels import lean, link, specialize
from leastwise.expression import tape
from leastwise.linalg.unrolled import copy_scaled, fill_vector
from leastwise.linalg.vectors import norm
from leastwise.nonlinear import interface
from leastwise.nonlinear.convergence import check_convergence
from leastwise.nonlinear.diagnostics import compute_diagnostics, make_history_from_rows
from leastwise.nonlinear.drivers.gram import MAX_KERNEL_COLUMNS, form_and_factor_gram
from leastwise.nonlinear.iteration import initialize_state
from leastwise.nonlinear.minimizer import run_minimizer
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import CONVERGED, MATRIX_COUNT, STATE, VECTOR_COUNT, State, Workspace, make_workspace
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import LazyValue, Result
from leastwise.registry.calls import get_policy

MAX_STEPS = 60  # Rows of the preallocated history. An ordinary fit takes under 20 steps.
MAX_JACOBIAN_ENTRIES = 2**23  # Compiled code does not handle Ctrl-C, so it must return within about a second.


class TapeObjective(NamedTuple):
    """A formula's tapes, the address of their interpreter, and the arrays that they fill."""

    address: int
    value: tape.Instructions
    gradient: tape.Instructions
    data: Array
    r: Array  # Two rows: the residuals at x and at the trial, which swap with each step.
    columns: Array
    history: Array  # A row for each accepted point: x, the residual norm and nfev.


def minimize_compiled(problem: NonlinearProblem, parts: Parts, s: State, budget: int) -> Result | None:
    """The result for a problem with a `formula`, or None if it needs the Python driver."""
    formula = problem.formula
    model, n, m = formula.model, len(problem.x0), formula.data.shape[1]
    is_unchanged = problem.fun == formula.compute_residual and problem.jac == formula.compute_jacobian
    is_small = len(model.parameters) == n <= min(MAX_KERNEL_COLUMNS, m) and m * n <= MAX_JACOBIAN_ENTRIES
    is_plain = problem.loss == "linear" and problem.jac_sparsity is None
    if not (is_unchanged and is_small and is_plain and parts.is_compilable):
        return None
    run, address, backend_name = _compile_loop(parts)
    r, history = np.empty((2, m)), np.empty((MAX_STEPS, n + 2))
    v, M = np.zeros((VECTOR_COUNT, n)), np.zeros((MATRIX_COUNT, n, n))
    tapes = model.value_tape.instructions, model.gradient_tape.instructions
    objective = TapeObjective(address, *tapes, formula.data, r, np.empty((n, m)), history)
    lower, upper = problem.bounds or (problem.x0[:0],) * 2
    if not (nfev := run(objective, problem.x0, lower, upper, v, M, s.base, budget)):
        return None
    nit, fields = int(s["iterations"]), compute_diagnostics(problem, M[0], m, EPS)
    fields["history"], fields["njev"] = LazyValue(make_history_from_rows, history[: nit + 1]), int(s["njev"])
    fields["method"], fields["backend"], residual_norm = parts.name, backend_name, float(history[nit, n])
    return Result(v[0], 0.5 * residual_norm * residual_norm, r[nit % 2], nit=nit, nfev=nfev, is_regular=True, **fields)


@lru_cache(maxsize=256)
def _compile_loop(parts: Parts) -> tuple[Callable[..., int], int, str]:
    vector, matrix, backend = np.zeros(2), np.zeros((2, 2)), get_policy().select_gram_backend()
    instructions = tape.Instructions(matrix.astype(np.uint32), 0, 0, vector)
    address = get_address(link(tape.run_tape, {}), *instructions, vector, matrix, matrix, 0)
    slots: dict[Any, Any] = {
        interface.evaluate_trial: _evaluate_trial,
        interface.linearize: _linearize,
        interface.factor_gram: backend.factor_gram,
        interface.evaluate_curvature: _evaluate_curvature,
        interface.record_step: _record_step,
        check_convergence: _abort,
    }
    objective = TapeObjective(address, instructions, instructions, matrix, matrix, matrix, matrix)
    example = objective, vector, vector, vector, matrix, np.zeros((2, 2, 2)), np.zeros(1, STATE), 0
    return specialize(link(_run_loop, parts.slots | slots), *example), address, backend.name


@lean
def _run_loop(
    objective: TapeObjective, x0: Array, lower: Array, upper: Array, v: Array, M: Array, states: Array, budget: int
) -> int:
    """Return nfev, or 0 after aborting. `lower` and `upper` are empty if there are no bounds."""
    w, s = make_workspace(v, M), states[0]
    for j in range(len(x0)):
        w.x[j] = w.trial[j] = x0[j]
        w.lower[j], w.upper[j] = (lower[j], upper[j]) if len(lower) else (-math.inf, math.inf)
    s.row_count, s.jacobian_error, s.iterations = objective.r.shape[1], EPS, -1
    residual_norm = _evaluate_trial(objective, w, s)
    s.iterations = 0
    initialize_state(w, s, residual_norm)
    started = math.isfinite(residual_norm) and _record_step(objective, w, s)
    return s.nfev if started and run_minimizer(objective, w, s) == CONVERGED and s.nfev <= budget else 0


@lean
def _run_tape(objective: TapeObjective, t: tape.Instructions, p: Array, out: Array) -> None:
    for first in range(0, out.shape[1], tape.MAX_POINTS_PER_CALL):
        call_address(
            objective.address, (t.code, t.setup_length, t.row_count, t.constants, p, objective.data, out, first)
        )


@lean
def _evaluate_residual(objective: TapeObjective, p: Array, s: State) -> int:
    """Evaluate into the row of `objective.r` that is not the residual at x, and return its index."""
    row = (s.iterations + 1) % 2
    s.nfev += 1
    _run_tape(objective, objective.value, p, objective.r[row : row + 1])
    return row


@lean
def _evaluate_trial(objective: TapeObjective, w: Workspace, s: State) -> float:
    return norm(objective.r[_evaluate_residual(objective, w.trial, s)])


@lean
def _record_step(objective: TapeObjective, w: Workspace, s: State) -> bool:
    n, point = len(w.x), objective.history[s.iterations]
    copy_scaled(point[:n], 1.0, w.x)
    point[n], point[n + 1] = s.residual_norm, s.nfev
    return s.iterations + 1 < MAX_STEPS


@lean
def _linearize(objective: TapeObjective, w: Workspace, s: State) -> None:
    s.njev += 1
    _run_tape(objective, objective.gradient, w.x, objective.columns)
    if not form_and_factor_gram(objective.columns, True, objective.r[s.iterations % 2], w.R, w.c, w.lower, w.upper):
        w.R[0, 0] = s.residual_norm = math.nan


@lean
def _evaluate_curvature(objective: TapeObjective, w: Workspace, s: State) -> None:
    probe_residual = objective.r[_evaluate_residual(objective, w.probe, s)]
    residual, columns = objective.r[s.iterations % 2], objective.columns
    fill_vector(w.second_order, 0.0)
    for i in range(len(residual)):
        nonlinear_part = probe_residual[i] - residual[i]
        for j in range(len(w.x)):
            nonlinear_part -= columns[j, i] * (w.probe[j] - w.x[j])
        for j in range(len(w.x)):
            w.second_order[j] += columns[j, i] * (nonlinear_part * (1.0 / s.residual_norm))


@lean
def _abort(objective: TapeObjective, w: Workspace, s: State) -> int:
    return 0  # Any value but CONVERGED.

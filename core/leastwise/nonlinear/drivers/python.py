"""The driver that runs the minimizer in Python around a user's functions, and builds the result."""

from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean, link, slot, specialize
from leastwise.nonlinear import interface
from leastwise.nonlinear.convergence import check_convergence, is_diverging, is_stationary
from leastwise.nonlinear.diagnostics import compute_diagnostics, make_history
from leastwise.nonlinear.drivers.compiled import minimize_compiled
from leastwise.nonlinear.drivers.exact_hessian import linearize_with_hessian
from leastwise.nonlinear.drivers.objective import Objective, allocate_workspace
from leastwise.nonlinear.drivers.sparse import SparseObjective, can_stay_sparse
from leastwise.nonlinear.evaluator import Evaluator, OutOfBudget
from leastwise.nonlinear.iteration import compute_trial_step, evaluate_step, initialize_state, update_model
from leastwise.nonlinear.minimizer import run_minimizer
from leastwise.nonlinear.options import get_default_budget, make_state, validate_option, wrap_callback
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import STATE, State, Workspace
from leastwise.nonlinear.step_correction import correct_trial, set_probe_point
from leastwise.problem.descriptors import Backend
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import LazyValue, Result, Status

_STATUSES = {int(status): status for status in Status}
_Loop = tuple[Callable[..., None], Callable[..., int]]  # `initialize_state` and `run_minimizer`, linked.


def minimize(
    problem: NonlinearProblem,
    parts: Parts,
    *,
    backend: Backend | None = None,
    max_nfev: int | None = None,
    callback: Callable[..., Any] | None = None,
    ftol: float | None = None,
    **options: float,
) -> Result:
    """Solve a problem by the minimizer with these parts."""
    s = make_state(parts, options)
    evaluator = Evaluator(problem, get_default_budget(problem, parts) if max_nfev is None else max_nfev)
    if problem.formula and backend is None and callback is None and ftol is None:
        if result := minimize_compiled(problem, parts, s, evaluator.max_nfev):
            return result
        s = make_state(parts, options)
    objective = Objective(evaluator, backend, None if callback is None else wrap_callback(callback))
    s["row_count"] = m = len(objective.r)
    if ftol is not None:
        objective.ftol = validate_option("ftol", ftol)
    # The storage of J is known only once jac is called, so call it before allocating any n × n matrix.
    J = objective.first_jacobian = evaluator.jacobian(problem.x0) if problem.jac else None
    is_sparse = problem.jac_sparsity is not None if J is None else type(J) is not np.ndarray
    if (is_sparse or (backend and backend.damped)) and can_stay_sparse(parts, backend, (m, len(problem.x0)), J):
        objective, w = SparseObjective(objective, parts), allocate_workspace(problem, matrices=False)
        status = _run_loop(objective, w, s, _link_loop(parts, objective.get_slots()))
        status, message = objective.verify_status(status, w, s)
        fields: dict[str, Any] = {"message": message, "nit": int(s["iterations"])}
    else:
        w = allocate_workspace(problem)
        status = _run_loop(objective, w, s, _link_dense_loop(parts))
        fields = compute_diagnostics(problem, w.R, m, float(s["jacobian_error"]))
        fields["nit"] = len(objective.history) - 1
    fields["history"], fields["is_regular"] = LazyValue(make_history, objective.history), not s["probed_cost"]
    return evaluator.result(w.x, status, objective.r, method=parts.name, backend=objective.backend_name, **fields)


def _run_loop(objective: Objective, w: Workspace, s: State, loop: _Loop) -> Status:
    initialize, run = loop
    initialize(w, s, objective.residual_norm)
    try:
        status = _STATUSES[run(objective, w, s)]
        return objective.stop_status if status is Status.STOPPED else status
    except OutOfBudget:
        if objective.evaluator.nfev < objective.evaluator.max_nfev:  # It comes from a solve nested in the user's fun.
            raise
        return Status.DIVERGED if is_diverging(w, s) else Status.BUDGET_EXHAUSTED


@lru_cache(maxsize=256)
def _link_dense_loop(parts: Parts) -> _Loop:
    return _link_loop(parts, {})


def _link_loop(parts: Parts, overrides: dict[Any, Callable[..., Any]]) -> _Loop:
    """Link the method's parts and `Objective`'s methods. The steps between two evaluations stay compiled."""
    method_slots = parts.slots | overrides
    slots = method_slots | {
        interface.evaluate_trial: Objective.evaluate_trial,
        interface.record_step: Objective.record_step,
        interface.refine_jacobian: Objective.refine_jacobian,
        interface.linearize: linearize_with_hessian if parts.needs_hessian else Objective.linearize,
        interface.evaluate_curvature: Objective.evaluate_curvature,
        evaluate_step: _make_entry_point(evaluate_step, method_slots, takes_norm=True),
    }
    steps: list[Callable[..., Any]] = [update_model, compute_trial_step, is_stationary]
    if interface.correct_step in slots:
        steps += [set_probe_point, correct_trial]
    else:
        slots[interface.correct_step] = lambda objective, w, s: None
    slots |= {step: _make_entry_point(step, method_slots) for step in steps} | overrides
    slots[check_convergence] = np.errstate(all="ignore")(link(check_convergence, slots))  # Distant probes overflow.
    return _make_entry_point(initialize_state, {}, takes_norm=True), link(run_minimizer, slots)


def _make_entry_point(step: Callable[..., Any], slots: dict[Any, Any], takes_norm: bool = False) -> Callable[..., Any]:
    """A step for Python to call. It passes the state's array, which numba unboxes five times as fast as a record."""
    linked = link(_call_with_norm if takes_norm else _call_with_state, slots | {_call_slot: step})
    if isinstance(linked, FunctionType):
        return link(step, slots)
    example = allocate_workspace(NonlinearProblem(abs, [0.0])), np.zeros(1, STATE)
    if takes_norm:
        with_norm = specialize(linked, *example, 0.0)
        return lambda w, s, residual_norm: with_norm(w, s.base, residual_norm)
    with_state = specialize(linked, *example)
    return lambda w, s: with_state(w, s.base)


@slot
def _call_slot(*arguments: Any) -> Any:
    """The step that an entry point calls."""


@lean
def _call_with_state(w: Workspace, states: Array) -> Any:
    return _call_slot(w, states[0])


@lean
def _call_with_norm(w: Workspace, states: Array, residual_norm: float) -> Any:
    return _call_slot(w, states[0], residual_norm)

"""The main loop of every method. It runs as plain Python around a user's function, and compiled for a formula."""

from typing import Any

from leastwise.compiler.kernels import lean
from leastwise.nonlinear.convergence import check_convergence, is_stationary
from leastwise.nonlinear.interface import correct_step, evaluate_trial, linearize, record_step, refine_jacobian
from leastwise.nonlinear.iteration import compute_trial_step, evaluate_step, update_model
from leastwise.nonlinear.outcomes import ACCEPTED, FINAL_ACCEPTED, NO_PROGRESS, PROPOSED, RESTART, SEARCHING
from leastwise.nonlinear.state import CONVERGED, NOT_FINITE, STOPPED, State, Workspace


@lean
def run_minimizer(objective: Any, w: Workspace, s: State) -> int:
    """Improve `w.x` until a stopping condition holds, and return the value of its `Status`."""
    while True:
        linearize(objective, w, s)
        outcome = update_model(w, s)
        while outcome == SEARCHING:
            outcome = compute_trial_step(w, s)
            if outcome == PROPOSED:
                correct_step(objective, w, s)
                outcome = evaluate_step(w, s, evaluate_trial(objective, w, s))
        if outcome == NOT_FINITE:
            return outcome
        if (outcome == ACCEPTED or outcome == FINAL_ACCEPTED) and not record_step(objective, w, s):  # noqa: SIM109
            return STOPPED
        if outcome == ACCEPTED or refine_jacobian(objective, w, s, outcome == NO_PROGRESS):
            continue
        if is_stationary(w, s):
            return CONVERGED
        outcome = check_convergence(objective, w, s)
        if outcome == ACCEPTED and not record_step(objective, w, s):
            return STOPPED
        if outcome != ACCEPTED and outcome != RESTART:
            return outcome

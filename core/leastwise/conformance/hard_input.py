"""Checks on valid but difficult input: declared capabilities must work, and the others must fail explicitly."""

import numpy as np

from leastwise.base.arrays import Array
from leastwise.conformance.framework import Check, Selector, Subject, define_check, expect, format_array
from leastwise.conformance.trials import Trial, select_trials
from leastwise.problem.linear import LinearProblem

_DEGENERATE_TOPICS = ("rank-deficiency", "zero-columns", "wide")


def _make_check(name: str, summary: str, select_items: Selector | None = None) -> Check:
    """The check that each selected sample is solved; by default, those of the topic `name`."""
    return Check(name, "hard input", summary, select_items or select_trials(name), Trial.expect_solvable)


def _list_storage_trials(subject: Subject) -> list[Trial]:
    return [
        Trial(trial.target, trial.sample, storage)
        for storage, kinds in (("sparse", ("linear", "nonnegative", "nonlinear")), ("operator", ("linear",)))
        for trial in select_trials("basic", "bounds", *_DEGENERATE_TOPICS, kinds=kinds)(subject)
        if storage in trial.target.takes
    ]


check_rank_deficiency = _make_check(
    "rank-deficiency", "With `rank-deficient`, dependent columns are solved, with minimum norm in a linear problem."
)
check_zero_columns = _make_check("zero-columns", "With `rank-deficient`, a matrix with a zero column is solved.")
check_wide = _make_check("wide", "With `wide`, fewer equations than unknowns are solved.")
check_complex = _make_check("complex", "With `complex`, complex data are solved.")
check_storage = _make_check(
    "storage", "With `sparse` or `operator`, a matrix or a Jacobian of that type is solved.", _list_storage_trials
)
check_small_shapes = _make_check("small-shapes", "One unknown, one equation and a square system are solved.")
check_extreme_scales = _make_check(
    "extreme-scales", "Residuals near 1e±100, and linear unknowns in any units, are solved. Other scales may fail."
)
check_nan_at_trial = _make_check("nan-at-trial", "NaN or infinity at a trial point does not end the solve.")


@define_check("hard input", select_trials("start-at-optimum"))
def check_start_at_optimum(trial: Trial) -> None:
    """A start at the solution, or b = 0, is a success."""
    trial.expect_success()


@define_check("hard input", select_trials("basic", one_per_kind=True))
def check_nan_in_data(trial: Trial) -> None:
    """NaN in A, in b or in the residual at the start raises a `ValueError`, or gives a failure: never a success."""
    problem = trial.problem
    if isinstance(problem, LinearProblem):
        variants = {
            "A[3, 0]": LinearProblem.make_unchecked(_insert_nan(problem.A), problem.b, problem.bounds),
            "b[3]": LinearProblem.make_unchecked(problem.A, _insert_nan(problem.b), problem.bounds),
        }
    else:
        variants = {"residual[3]": problem.replace(fun=lambda x: _insert_nan(problem.fun(x)))}
    for entry, variant in variants.items():
        trial.variation = f"{entry} is NaN"
        try:
            result = trial.solve(variant)
        except np.linalg.LinAlgError:  # A ValueError, but one that does not name the cause.
            raise
        except ValueError:
            continue
        expect(not result.success, "an error or a failure", f"success at x = {format_array(result.x)}")


@define_check("hard input", select_trials(*_DEGENERATE_TOPICS, "complex", "bounds", "losses", supported=False))
def check_refusals(trial: Trial) -> None:
    """Input that needs an undeclared capability gets an `UnsupportedError`, a failure status or a correct solution."""
    trial.expect_no_false_success()


def _insert_nan(array: Array) -> Array:
    copy = array.copy()
    copy[(3, 0)[: array.ndim]] = np.nan
    return copy

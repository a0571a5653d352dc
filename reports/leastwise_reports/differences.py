"""What changed between two comparisons."""

from typing import NamedTuple

from leastwise import InputError
from leastwise_reports.records import FilePath, Run
from leastwise_reports.results import Results, load_results

_VERDICT_SCORES = {"solved": 4, "other-minimum": 3, "failed": 2, "not-applicable": 2}
_VERDICT_SCORES |= {"timed-out": 1, "crashed": 1, "false-success": 0}  # All worse than a reported failure.


class Change(NamedTuple):
    """A run whose verdict or digits changed."""

    before: Run
    after: Run
    worse: bool


def diff(before: Results | FilePath, after: Results | FilePath, *, tolerance: float = 0.5) -> list[Change]:
    """The runs in both whose verdict changed for better or worse, or whose digits moved by more than `tolerance`."""
    if not 0 <= tolerance <= 100:
        raise InputError(f"tolerance must be from 0 to 100 digits, not {tolerance}")
    old, new = index_runs(before), index_runs(after)
    if not (pairs := [(old[key], new[key]) for key in old if key in new]):
        raise InputError("the two comparisons have no run in common")
    changes = []
    for old_run, new_run in pairs:
        score_change = _VERDICT_SCORES[new_run.verdict] - _VERDICT_SCORES[old_run.verdict]
        if score_change or abs(new_run.digits - old_run.digits) > tolerance:
            changes.append(Change(old_run, new_run, score_change < 0 or new_run.digits < old_run.digits - tolerance))
    return changes


def index_runs(results: Results | FilePath) -> dict[tuple[str, str], Run]:
    """The runs, keyed by (problem, label)."""
    runs = (results if isinstance(results, Results) else load_results(results)).runs
    return {(run.problem, run.label): run for run in runs}

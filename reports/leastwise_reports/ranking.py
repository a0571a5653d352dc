"""Ranking the solvers on each kind of problem, and summarising the ranking in sentences."""

from collections import Counter
from dataclasses import dataclass
from itertools import starmap
from statistics import fmean, geometric_mean, median

from leastwise_reports.records import MIN_SECONDS, Run, group_runs

KIND_TITLES = {"linear": "Linear", "nonnegative": "Non-negative", "bounded": "Bounded linear", "nonlinear": "Nonlinear"}
_MIN_EXTRA_DIGITS = 0.1  # A smaller difference in mean digits would not show in the table.
_MIN_SOLVED_FRACTION = 0.9  # Of the first solver's count; a solver that solves fewer is not compared for speed.
_MIN_SPEEDUP = 1.2  # A smaller speedup is within the noise of the timings.


@dataclass(frozen=True)
class Standing:
    """One solver's statistics on one kind of problem.

    Attributes:
        label: The solver.
        runs: The problems to which it applied.
        verdicts: How many of them ended in each verdict.
        digits: Mean correct digits over all of them.
        evaluations: Median calls of the residual and its derivatives, on those that it solved.
        seconds: Median time on those that it solved.
    """

    label: str
    runs: int
    verdicts: Counter[str]
    digits: float
    evaluations: float | None
    seconds: float | None


class Ranking:
    """The solvers' standings on one kind of problem, best first, and the runs that they come from."""

    def __init__(self, kind: str, runs: list[Run]) -> None:
        self.kind, self.title, self.runs = kind, KIND_TITLES[kind], runs
        self.runs_by_label, solver_counts = group_runs(runs), Counter(run.problem for run in runs)
        self.problem_count = len(solver_counts)
        # Problems that most solvers support count first, so that sparse ones do not offset failures on dense ones.
        majority = len(self.runs_by_label) / 2
        common_runs = (run for run in runs if solver_counts[run.problem] > majority)
        common_solved = Counter(run.label for run in common_runs if run.verdict == "solved")

        def make_sort_key(s: Standing) -> tuple[float, ...]:
            solved, false_successes = s.verdicts["solved"], s.verdicts["false-success"]
            return -common_solved[s.label], -solved, false_successes, -round(s.digits, 1), s.seconds or 0

        self.standings = sorted(starmap(_compute_standing, self.runs_by_label.items()), key=make_sort_key)


def summarize_ranking(ranking: Ranking) -> list[str]:
    """Sentences on the first solver, its closest alternatives, and the false successes, crashes and timeouts."""
    standings, first, problem_count = ranking.standings, ranking.standings[0], ranking.problem_count
    solved = first.verdicts["solved"]
    if not solved:
        sentences = ["No solver solves any of these problems."]
    else:
        digits = f"{first.digits:.1f} correct digits on average"
        sentences = [f"{first.label} ranks first: it solves {solved} of {problem_count}, with {digits}."]
        most_accurate = max(standings, key=lambda s: s.digits * s.runs)
        if most_accurate.digits >= first.digits + _MIN_EXTRA_DIGITS:
            sentences.append(f"{most_accurate.label} has more digits on average: {most_accurate.digits:.1f}.")
        sentences += _describe_faster_solver(ranking)
        if unsolved := problem_count - len({run.problem for run in ranking.runs if run.verdict == "solved"}):
            sentences.append(f"No solver solves {unsolved} of the problems.")
    for verdict, heading in (("false-success", "False successes"), ("crashed", "Crashes"), ("timed-out", "Time-outs")):
        counts = +Counter({s.label: s.verdicts[verdict] for s in standings})
        if counts:
            others = f", and {len(counts) - 4} more solvers" if len(counts) > 5 else ""
            listed = ", ".join(f"{label} {count}" for label, count in counts.most_common(4 if others else 5))
            sentences.append(f"{heading}: {listed}{others}.")
        elif verdict == "false-success":
            sentences.append("No solver reports a false success.")
    return sentences


def _describe_faster_solver(ranking: Ranking) -> list[str]:
    """The fastest of the solvers that solve nearly as many as the first, if it is clearly faster."""
    first, *others = ranking.standings
    times = {
        label: {run.problem: run.seconds for run in group if run.verdict == "solved" and run.seconds >= MIN_SECONDS}
        for label, group in ranking.runs_by_label.items()
    }
    speedups = {
        other.label: geometric_mean(times[first.label][name] / times[other.label][name] for name in shared)
        for other in others
        if other.verdicts["solved"] >= _MIN_SOLVED_FRACTION * first.verdicts["solved"]
        and (shared := times[first.label].keys() & times[other.label].keys())
    }
    label = max(speedups, key=speedups.__getitem__, default=None)
    if label is None or speedups[label] < _MIN_SPEEDUP:
        return []
    return [f"{label} solves {len(times[label])} and is {speedups[label]:.1f} times as fast on those that both solve."]


def _compute_standing(label: str, runs: list[Run]) -> Standing:
    solved = [run for run in runs if run.verdict == "solved"]
    calls = [run.nfev + (run.njev or 0) + (run.nhev or 0) for run in solved if run.nfev is not None]
    evaluations, seconds = median(calls) if calls else None, median(run.seconds for run in solved) if solved else None
    verdicts: Counter[str] = Counter(run.verdict for run in runs)
    return Standing(label, len(runs), verdicts, fmean(run.digits for run in runs), evaluations, seconds)

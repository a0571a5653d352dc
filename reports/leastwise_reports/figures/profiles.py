"""Performance profiles (Dolan and Moré, 2002), data profiles (Moré and Wild, 2009), and digits against time."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median

import numpy as np

from leastwise_reports.figures.chart import Chart, Styles
from leastwise_reports.ranking import Ranking
from leastwise_reports.records import MIN_SECONDS, ProblemInfo, count_equivalent_evaluations, group_runs
from leastwise_reports.tables import format_duration

Costs = dict[str, dict[str, float]]
"""The time or evaluations by solver label and then by the name of each problem solved."""


def make_charts(ranking: Ranking, problems: dict[str, ProblemInfo], styles: Styles) -> Iterator[Chart]:
    """The profiles of one kind of problem."""
    kind, title, problem_count = ranking.kind, ranking.title, ranking.problem_count
    solved = group_runs(run for run in ranking.runs if run.verdict == "solved")
    times = {label: {run.problem: max(run.seconds, MIN_SECONDS) for run in group} for label, group in solved.items()}
    caption = f"The fraction of the problems, {problem_count} in all, solved within a factor τ of the {{}}."
    chart = Chart(f"profile-{kind}", "Profiles", f"{title}: time", caption.format("fastest solver"), styles)
    yield _draw_profile(chart, compute_performance_ratios(times), problem_count, "τ, ratio to the minimum time")
    yield _make_digits_time_chart(ranking, styles)
    if kind == "nonlinear":
        work: Costs = defaultdict(dict)
        budgets: Costs = defaultdict(dict)
        for run in (run for group in solved.values() for run in group if run.nfev):
            n = problems[run.problem].unknowns or 0
            count = float(count_equivalent_evaluations(n, run.nfev or 0, run.njev or 0, run.nhev or 0))
            work[run.label][run.problem], budgets[run.label][run.problem] = count, count / (n + 1)
        caption = caption.format("fewest evaluations") + " A Jacobian counts as n evaluations."
        chart = Chart("profile-evaluations", "Profiles", f"{title}: evaluations", caption, styles)
        yield _draw_profile(chart, compute_performance_ratios(work), problem_count, "τ, ratio to the minimum count")
        caption = "The fraction of the problems on which a solver terminates at the solution within a budget."
        chart = Chart("data-profile", "Profiles", f"{title}: data profile", caption, styles)
        yield _draw_profile(chart, budgets, problem_count, "budget, in units of n + 1 evaluations")


def compute_performance_ratios(costs: Costs) -> Costs:
    """Each cost divided by the minimum over solvers for the same problem."""
    min_costs: dict[str, float] = {}
    for group in costs.values():
        min_costs |= {name: min(cost, min_costs.get(name, cost)) for name, cost in group.items()}
    return {label: {name: cost / min_costs[name] for name, cost in group.items()} for label, group in costs.items()}


def _draw_profile(chart: Chart, costs: Costs, problem_count: int, quantity: str) -> Chart:
    all_costs = [cost for group in costs.values() for cost in group.values()]
    chart.set_log_axis("x", quantity, all_costs, "{:g}".format)
    chart.axes.set(ylim=(-0.02, 1.02), ylabel="fraction of problems solved")
    for label, group in costs.items():
        x = [min(all_costs), *sorted(group.values()), chart.axes.get_xlim()[1]]
        fractions = np.minimum(np.arange(len(x)), len(group)) / problem_count
        chart.plot(label, x, fractions, drawstyle="steps-post", marker="")
    return chart


def _make_digits_time_chart(ranking: Ranking, styles: Styles) -> Chart:
    caption = "Mean digits and median time over the answers, with bars for the interquartile range of the times."
    title = f"{ranking.title}: digits against time"
    chart = Chart(f"digits-and-time-{ranking.kind}", "Profiles", title, caption, styles)
    spans = []
    for label, group in ranking.runs_by_label.items():
        if times := [run.seconds for run in group if run.seconds >= MIN_SECONDS]:
            digits, span = fmean(run.digits for run in group), np.percentile(times, [25, 75]).tolist()
            chart.plot(label, [median(times)], [digits], markersize=6, linestyle="")
            chart.plot(label, span, [digits, digits], marker="", linestyle="-", linewidth=0.8)
            spans += span
    chart.set_log_axis("x", "time", spans, lambda seconds: format_duration(seconds).replace(".0", ""))
    chart.axes.set(ylim=(0, 16.4), yticks=range(0, 17, 4), ylabel="correct digits")
    return chart

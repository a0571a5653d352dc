"""Convergence figures: the cost against the evaluations, and the iterates over the contours of the cost."""

from collections.abc import Iterator

import numpy as np

from leastwise_reports.figures.chart import MUTED_COLOR, TEXT_COLOR, Chart, Styles
from leastwise_reports.records import MAX_PROBLEM_FIGURES, Landscape, ProblemInfo, Run, group_runs

_SECTION = "Convergence"
_COST_RTOL = 1e-11  # Costs are stored to 12 digits, so a smaller relative excess is not resolved.
_ZERO_COST_RATIO, _MIN_COST = 1e-30, 1e-200  # About ε² of the start is rounding error, and a log axis cannot show 0.


def make_charts(runs: list[Run], problems: dict[str, ProblemInfo], styles: Styles) -> Iterator[Chart]:
    """A history and the paths for each problem whose cost was sampled; then histories of others, up to four."""
    by_problem = group_runs((run for run in runs if run.history), lambda run: run.problem)
    names = sorted(by_problem, key=lambda name: problems[name].landscape is None)
    for number, name in enumerate(names[:MAX_PROBLEM_FIGURES], 1):
        yield _make_history_chart(number, problems[name], by_problem[name], styles)
        if landscape := problems[name].landscape:
            yield _make_paths_chart(number, problems[name], landscape, by_problem[name], styles)


def _make_history_chart(number: int, info: ProblemInfo, runs: list[Run], styles: Styles) -> Chart:
    caption = "The lowest cost so far, minus the minimum over all solvers. A Jacobian counts as n evaluations."
    chart = Chart(f"history-{number}", _SECTION, f"History on {info.name}", caption, styles)
    # The certified cost has too few digits to subtract, so use the minimum cost reached.
    all_costs = [cost for run in runs for _, cost in run.history]
    min_cost = min(all_costs)
    floor = max(_COST_RTOL * min_cost, _ZERO_COST_RATIO * max(all_costs), _MIN_COST)
    for run in runs:
        work, costs = np.array(run.history, float).T
        chart.plot(run.label, np.maximum(work, 1), np.maximum(costs - min_cost, floor), marker="")
    chart.set_log_axis("x", "evaluations", [max(work, 1) for run in runs for work, _ in run.history])
    chart.set_log_axis("y", "excess cost", [floor, max(max(all_costs) - min_cost, floor)])
    return chart


def _make_paths_chart(number: int, info: ProblemInfo, landscape: Landscape, runs: list[Run], styles: Styles) -> Chart:
    caption = "Each point that lowered the cost, over its contours. The ring is the start, and the star the solution."
    chart = Chart(f"paths-{number}", _SECTION, f"Paths on {info.name}", caption, styles)
    log_costs = np.array(landscape.log_cost, float)
    if np.isfinite(log_costs).any():
        levels = np.unique(np.nanquantile(log_costs, np.linspace(0.08, 0.98, 12) ** 2))
        grid = (np.linspace(*span, len(log_costs)) for span in (landscape.x, landscape.y))
        chart.axes.contour(*grid, log_costs, levels, colors=MUTED_COLOR, linewidths=0.5, linestyles="solid", alpha=0.55)
    paths = {run.label: run.path for run in runs if run.path}
    for label, path in paths.items():
        chart.plot(label, *zip(*path), linewidth=1, markersize=2.2)
    for path in list(paths.values())[:1]:
        chart.axes.plot(*path[0], "o", color=TEXT_COLOR, markerfacecolor="none", markersize=8, zorder=4)
    if info.solution:
        chart.axes.plot(*info.solution, "*", color=TEXT_COLOR, markersize=10, zorder=4)
    chart.axes.set(xlim=landscape.x, ylim=landscape.y, xlabel="x₁", ylabel="x₂")
    chart.axes.ticklabel_format(scilimits=(-2, 4))
    chart.axes.locator_params(nbins=6)
    chart.axes.grid(visible=False)
    return chart

"""Error and loss of orthogonality against the condition number."""

from collections.abc import Iterator

import numpy as np

from leastwise.linalg import EPS
from leastwise_reports.figures.chart import MUTED_COLOR, Chart, Styles
from leastwise_reports.records import MAX_PROBLEM_FIGURES, ProblemInfo, Run, group_runs

_SECTION = "Conditioning"
_MIN_COND = 0.5  # κ ≥ 1, so a value below this is invalid, and not just rounded.


def make_charts(runs: list[Run], problems: dict[str, ProblemInfo], styles: Styles) -> Iterator[Chart]:
    """The error along each sweep of κ, and the loss of orthogonality along the first."""
    conds = {name: info.cond or 0 for name, info in problems.items() if "cond-sweep" in info.tags}
    swept = sorted((run for run in runs if conds.get(run.problem, 0) >= _MIN_COND), key=lambda run: conds[run.problem])
    sweeps = group_runs(swept, lambda run: run.problem.partition("@")[0])
    families = [(name, group) for name, group in sweeps.items() if len({run.problem for run in group}) > 1]
    for number, (name, sweep) in enumerate(families[:MAX_PROBLEM_FIGURES], 1):
        caption = "The largest relative error of a parameter, capped at 1. The straight grey lines are κ²ε and κε."
        chart = Chart(f"error-{number}", _SECTION, f"Error on {name}", caption, styles)
        for label, group in group_runs(sweep).items():
            chart.plot(label, [conds[run.problem] for run in group], [10**-run.digits for run in group])
        yield _add_bounds(chart, "relative error", [conds[run.problem] for run in sweep])
    for name, sweep in families[:1]:
        caption = f"For the backends that form Q, on {name}."
        chart = Chart("orthogonality", _SECTION, "Loss of orthogonality", caption, styles)
        for label, group in group_runs([run for run in sweep if run.orthogonality_loss is not None]).items():
            losses = np.clip([run.orthogonality_loss or 0 for run in group], 1e-16, 1)
            chart.plot(label, [conds[run.problem] for run in group], losses)
        yield _add_bounds(chart, "‖I − QᵀQ‖", [conds[run.problem] for run in sweep])


def _add_bounds(chart: Chart, quantity: str, conds: list[float]) -> Chart:
    chart.set_log_axis("x", "condition number κ", conds)
    chart.set_log_axis("y", quantity, [1e-16, 1])
    for power, text in ((1, "κε"), (2, "κ²ε")):
        ends = np.array([1, (10 / EPS) ** (1 / power)])
        chart.axes.plot(ends, EPS * ends**power, color=MUTED_COLOR, linewidth=0.8, linestyle=(0, (6, 3)), zorder=1)
        if chart.axes.get_xlim()[0] < (top := (1 / EPS) ** (1 / power)) < chart.axes.get_xlim()[1]:
            transform = chart.axes.get_xaxis_transform()
            chart.axes.text(top, 1.015, text, transform=transform, ha="center", color=MUTED_COLOR)
    return chart

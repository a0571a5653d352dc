"""The figures of a report, drawn from its results alone."""

import warnings
from collections.abc import Iterator

import matplotlib.style

from leastwise_reports.figures import conditioning, convergence, profiles
from leastwise_reports.figures.chart import STYLE, Chart, RenderedFigure, assign_line_styles
from leastwise_reports.ranking import KIND_TITLES
from leastwise_reports.records import MAX_PROBLEM_FIGURES
from leastwise_reports.results import Results, list_rankings

FIGURE_NAMES = [  # Every name that a figure can have.
    *(f"{figure}-{k}" for figure in ("error", "history", "paths") for k in range(1, MAX_PROBLEM_FIGURES + 1)),
    *(f"{figure}-{kind}" for figure in ("profile", "digits-and-time") for kind in KIND_TITLES),
    *("orthogonality", "profile-evaluations", "data-profile"),
]


def draw_figures(results: Results, *, pdf: bool = False) -> list[RenderedFigure]:
    """Each figure for which the results hold data."""
    # Ignore the user's matplotlibrc, and the warning about glyphs in a name that the font lacks.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        return [chart.render(pdf) for chart in _make_charts(results) if chart.lines]


def _make_charts(results: Results) -> Iterator[Chart]:
    problems = {info.name: info for info in results.problems}
    for ranking in list_rankings(results):
        styles = assign_line_styles(ranking.runs)
        yield from profiles.make_charts(ranking, problems, styles)
        if ranking.kind == "linear":
            yield from conditioning.make_charts(ranking.runs, problems, styles)
        if ranking.kind == "nonlinear":
            yield from convergence.make_charts(ranking.runs, problems, styles)

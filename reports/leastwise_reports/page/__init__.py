"""The report as one self-contained HTML file."""

import re
from collections import Counter
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from leastwise_reports.figures.chart import GRID_COLOR, MUTED_COLOR, TEXT_COLOR, RenderedFigure
from leastwise_reports.ranking import summarize_ranking
from leastwise_reports.records import Run
from leastwise_reports.results import Results, list_rankings
from leastwise_reports.tables import make_ranking_table

_THEME = {TEXT_COLOR: "var(--text)", MUTED_COLOR: "var(--muted)", GRID_COLOR: "var(--border)"}
_MAX_SHOWN_UNKNOWNS = 24  # More would not fit in the details dialog.
_SECTIONS = ("Conditioning", "Profiles", "Convergence")


def render_page(results: Results, figures: list[RenderedFigure]) -> str:
    """The text of `index.html`."""
    templates = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"inline": _inline_svg, "table": make_ranking_table, "summary": summarize_ranking}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    rankings = list_rankings(results)
    applicable = [run for ranking in rankings for run in ranking.runs]
    sections = {section: [figure for figure in figures if figure.section == section] for section in _SECTIONS}
    return templates.get_template("index.html").render(
        results=results,
        rankings=rankings,
        solvers=len({run.label for run in applicable}),
        verdicts=Counter(run.verdict for run in applicable),
        unreferenced=sum(info.reference != "known" for info in results.problems),
        sections={section: members for section, members in sections.items() if members},
        data=_make_heat_map_data(results, {ranking.kind: [s.label for s in ranking.standings] for ranking in rankings}),
    )


def _make_heat_map_data(results: Results, columns: dict[str, list[str]]) -> dict[str, Any]:
    """The JSON for script.js. A run is a list of values, since its keys would double the size of the page."""
    fields = [field for field in Run.__struct_fields__ if field != "path"]
    labels = {info.name: set(columns.get(info.kind, ())) for info in results.problems}
    shown_runs = (run for run in results.runs if run.label in labels[run.problem])
    runs = [msgspec.structs.replace(run, x=run.x[:_MAX_SHOWN_UNKNOWNS]) for run in shown_runs]
    return {
        "columns": columns,
        "problems": [msgspec.to_builtins(msgspec.structs.replace(info, landscape=None)) for info in results.problems],
        "fields": fields,
        "runs": [[getattr(run, field) for field in fields] for run in runs],
    }


def _inline_svg(svg: str) -> Markup:
    """Make a figure use the page's theme colours. matplotlib has escaped its text, and only its tags are changed."""

    def rewrite_tag(match: re.Match[str]) -> str:
        tag = re.sub(r'^<g id="(?!series-)[^"]*"', "<g", " ".join(match[0].split()))
        for old, new in {'<g id="series-': '<g data-series="', **_THEME}.items():
            tag = tag.replace(old, new)
        return tag

    body = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1)
    return Markup(re.sub(r"<[^>]*>", rewrite_tag, body))

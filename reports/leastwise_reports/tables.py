"""The tables of a report, formatted as CSV, Markdown and LaTeX, with names and messages escaped."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from leastwise_reports.ranking import Ranking
from leastwise_reports.records import ProblemInfo, Run

_VERDICT_MARKS = {"other-minimum": "o", "failed": "f", "false-success": "!", "crashed": "x", "timed-out": "t"}
_MAX_TABULAR_ROWS = 40  # A longer LaTeX table does not fit on a page.
_MARK_LEGEND = "o other minimum, f failed, ! false success, x crashed, t timed out"
_MARKDOWN_ESCAPES = str.maketrans({c: f"\\{c}" for c in "\\`*_[]|$~"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, [ and * would be taken as its arguments.
    "*": "{*}",
    "µ": r"\textmu{}",
    "–": "--",
}


class Table(NamedTuple):
    """Rows of text. The first column is left-aligned, and the others right-aligned."""

    title: str
    header: list[str]
    rows: list[list[str]]


def make_ranking_table(ranking: Ranking) -> Table:
    """The ranking for one kind of problem, without the columns that would be empty."""
    standings = ranking.standings
    columns = {
        "Solver": [s.label for s in standings],
        "Solved": [f"{s.verdicts['solved']}/{s.runs}" for s in standings],
        "Digits": [f"{s.digits:.1f}" for s in standings],
        "False success": [str(s.verdicts["false-success"]) for s in standings],
    }
    for verdict in ("other-minimum", "failed", "crashed", "timed-out"):
        if any(s.verdicts[verdict] for s in standings):
            columns[verdict.replace("-", " ").capitalize()] = [str(s.verdicts[verdict]) for s in standings]
    if any(s.evaluations is not None for s in standings):
        columns["Evals"] = ["–" if s.evaluations is None else f"{s.evaluations:.0f}" for s in standings]
    columns["Time"] = ["–" if s.seconds is None else format_duration(s.seconds) for s in standings]
    return Table(f"{ranking.title} problems", list(columns), [list(row) for row in zip(*columns.values())])


def make_digits_table(ranking: Ranking) -> Table:
    """The correct digits of every run, with a mark on those that did not solve their problem."""
    runs, labels = ranking.runs, [standing.label for standing in ranking.standings]
    cells = {
        (run.problem, run.label): f"{run.digits:.1f} {_VERDICT_MARKS.get(run.verdict, '')}".strip() for run in runs
    }
    names = dict.fromkeys(run.problem for run in runs)
    rows = [[name, *(cells.get((name, label), "–") for label in labels)] for name in names]
    return Table(f"{ranking.title} problems: correct digits ({_MARK_LEGEND})", ["Problem", *labels], rows)


def format_duration(seconds: float) -> str:
    """A time to two or three significant digits, in the unit that suits it."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{scale * seconds:.{0 if scale * seconds >= 10 else 1}f} {unit}"


def format_markdown(tables: Iterable[Table], *, escape: bool = True) -> str:
    """Pipe tables, padded so that they also read well as plain text."""
    blocks = []
    for table in tables:
        rows = [table.header, *table.rows]
        if escape:
            rows = [[cell.translate(_MARKDOWN_ESCAPES) for cell in row] for row in rows]
        first, *widths = (max(3, *map(len, column)) for column in zip(*rows))
        rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        lines = [" | ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        blocks.append(f"{table.title}\n\n" + "".join(f"| {line} |\n" for line in lines))
    return "\n".join(blocks)


def format_latex(tables: Iterable[Table]) -> str:
    """Tables for the booktabs package, and for longtable where they would not fit on a page."""
    blocks, escapes = [], str.maketrans(_LATEX_ESCAPES)
    for title, header, rows in tables:
        head, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in (header, *rows))
        name = "longtable" if len(rows) > _MAX_TABULAR_ROWS else "tabular"
        opening = rf"\begin{{{name}}}{{l{'r' * (len(header) - 1)}}}"
        lines = [f"% {title}", opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", rf"\end{{{name}}}"]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def format_csv(runs: list[Run], problems: list[ProblemInfo]) -> str:
    """One row for each run, with all its fields but the lists."""
    fields = [field for field in Run.__struct_fields__ if field not in ("x", "history", "path")]
    kinds = {info.name: info.kind for info in problems}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*fields, "kind"])
    writer.writerows([*(_escape_formula(getattr(run, field)) for field in fields), kinds[run.problem]] for run in runs)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Quote a leading =, +, - or @, which a spreadsheet evaluates. A semicolon or tab may also start a cell."""
    return re.sub(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])", r"\1'", value) if isinstance(value, str) else value

"""Printing rankings and changes to the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from leastwise.kit import sanitize_text
from leastwise_reports.differences import Change
from leastwise_reports.ranking import summarize_ranking
from leastwise_reports.results import Results, list_rankings
from leastwise_reports.tables import Table, make_ranking_table


def print_rankings(results: Results) -> None:
    """A table and a few sentences for each kind of problem, and the cause of each solver's first crash."""
    console, rankings = _make_console(), list_rankings(results)
    for ranking in rankings:
        _print_table(console, make_ranking_table(ranking))
        console.print("\n".join(summarize_ranking(ranking)), soft_wrap=not console.is_terminal)
    for run in {run.label: run for run in reversed(results.runs) if run.verdict == "crashed"}.values():
        console.print(f"{run.label} crashed on {run.problem}: {sanitize_text(run.reason, 200)}", soft_wrap=True)
    if count := sum(info.reference == "best-found" for info in results.problems):
        note = f"With no known answer to {count} of the problems, digits there are those of the lowest cost found."
        console.print(note)
    if not rankings:
        console.print("None of the solvers takes any of these problems.")


def print_changes(changes: list[Change]) -> None:
    """The runs that got better, and then those that got worse."""
    for title, worse in (("Better", False), ("Worse", True)):
        rows = [
            [f"{before.label} on {before.problem}", *(f"{run.verdict} {run.digits:4.1f}" for run in (before, after))]
            for before, after, is_worse in changes
            if is_worse == worse
        ]
        if rows:
            _print_table(_make_console(), Table(title, ["Run", "Before", "After"], rows))


def _make_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.header):
        grid.add_column(heading.replace(" ", "\n"), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        highlights = [heading == "False success" and cell != "0" for heading, cell in zip(table.header, row)]
        grid.add_row(*(Text(cell, "bold red" if highlight else "") for cell, highlight in zip(row, highlights)))
    console.print(f"\n{table.title}", style="bold")
    console.print(grid)
    console.print()

"""Writing a report's files atomically, so that a failed write leaves the previous report intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from leastwise import InputError
from leastwise.kit import write_atomically
from leastwise_reports.records import FilePath
from leastwise_reports.results import Results, list_rankings, load_results
from leastwise_reports.tables import format_csv, format_latex, format_markdown, make_digits_table, make_ranking_table


def write_report(results: Results, out: FilePath, *, pdf: bool = False) -> Path:
    """Write the page, the results, the figures and the tables into a directory, and return the path of the page."""
    from leastwise_reports.figures import FIGURE_NAMES, draw_figures  # Defers matplotlib.
    from leastwise_reports.page import render_page  # Defers Jinja.

    directory = check_output_directory(out)
    figures = draw_figures(results, pdf=pdf)
    texts = {"index.html": render_page(results, figures), "results.csv": format_csv(results.runs, results.problems)}
    texts |= {f"figures/{figure.name}.svg": figure.svg for figure in figures}
    for name, make_table in (("ranking", make_ranking_table), ("digits", make_digits_table)):
        tables = list(map(make_table, list_rankings(results)))
        texts[f"tables/{name}.md"], texts[f"tables/{name}.tex"] = format_markdown(tables), format_latex(tables)
    files = {} if _contains_results(directory, results) else {"results.json": encode_results(results)}
    files |= {name: text.encode() for name, text in texts.items()}
    files |= {f"figures/{figure.name}.pdf": figure.pdf for figure in figures if figure.pdf}
    with annotate_write_errors(directory):
        for name in files:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically({directory / name: content for name, content in files.items()})
        for stale in {f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in ("svg", "pdf")} - files.keys():
            (directory / stale).unlink(missing_ok=True)
    return directory / "index.html"


def check_output_directory(out: FilePath) -> Path:
    """Return `out` as a path, or raise if a report would overwrite unrelated files in it."""
    directory = Path(out)
    for name in ("index.html", "results.csv"):
        if os.path.exists(directory / name) and not os.path.exists(directory / "results.json"):
            raise InputError(f"{directory / name} would be overwritten, and is not part of a report. Change `out`.")
    return directory


def _contains_results(directory: Path, results: Results) -> bool:
    """Whether results.json already equals `results`. It is then not rewritten, which keeps any keys the user added."""
    try:
        return load_results(directory) == results
    except InputError:
        return False


def encode_results(results: Results) -> bytes:
    """One line for each problem and each run, so that the file can be searched and kept under version control."""
    encode = msgspec.json.encode
    lines = [b'{"format": %d,\n"environment": %s' % (results.format, encode(results.environment))]
    for key, records in ((b"problems", results.problems), (b"runs", results.runs)):
        lines.append(b'"%s": [\n%s\n]' % (key, b",\n".join(map(encode, records))))
    return b",\n".join(lines) + b"}\n"


@contextmanager
def annotate_write_errors(directory: FilePath | None) -> Iterator[None]:
    """Add the output directory to the message of an OSError."""
    try:
        yield
    except OSError as error:
        if directory is None or error.errno is None:
            raise
        raise OSError(error.errno, f"cannot write the report in {os.fspath(directory)}: {error.strerror}") from None

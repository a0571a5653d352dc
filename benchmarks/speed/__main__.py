"""Print, in Markdown, the speedup of leastwise over its fastest peer, and its start-up time and memory use.

Run it on an idle machine. The exit code is 1 if a row raised; a missed target is only marked.
"""

import argparse
import traceback
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from benchmarks.speed import batches, gpu_batch, gpu_linear, large, linear, nonlinear, resources, tables
from benchmarks.speed.timing import Row, UnavailableError, measure_case

METRICS = resources.METRICS | gpu_batch.METRICS
print_line = partial(print, flush=True)


def main(arguments: list[str] | None = None) -> int:
    """Measure and print the selected rows, and return the exit code."""
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, a group such as lstsq, or a glob (default: all)")
    parser.add_argument("--detail", action="store_true", help="add a table of every case, with times and errors")
    parser.add_argument("--data", type=Path, metavar="DIR", help="where the Harwell-Boeing and Ladybug files are")
    parser.add_argument("--list", action="store_true", help="list the rows without measuring them")
    options = parser.parse_args(arguments)
    if options.data and not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a directory")
    rows = [*linear.ROWS, *nonlinear.ROWS, *batches.ROWS, *large.make_rows(options.data), *resources.ROWS]
    rows += gpu_linear.make_rows()
    names, selected = [*(row.name for row in rows), *METRICS], set()
    for pattern in options.rows or ["*"]:
        if not (matches := {name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")}):
            parser.error(f"no row matches {pattern!r}. The rows: {', '.join(names)}")
        selected |= matches
    if options.list:
        print_line(*(name for name in names if name in selected), sep="\n")
        return 0
    print_line(tables.describe_machine())
    failure_count = _print_rows([row for row in rows if row.name in selected], options.detail)
    return int(failure_count + _print_metrics([name for name in METRICS if name in selected]) > 0)


def _print_rows(rows: list[Row], detail: bool) -> int:
    failure_count, details = 0, []
    if rows:
        print_line(tables.ROW_HEADER)
    for row in rows:
        try:
            results = list(map(measure_case, row.make_cases()))
        except UnavailableError as reason:
            print_line(tables.format_unmeasured_row(row, f"skipped: {reason}"))
        except Exception as error:  # Continue, so that one failing row does not discard the measurements of the others.
            traceback.print_exc()
            print_line(tables.format_unmeasured_row(row, f"**raised {type(error).__name__}**"))
            failure_count += 1
        else:
            print_line(tables.format_row(row, results))
            details += [tables.format_case(row, result) for result in results]
    if detail and details:
        print_line(tables.CASE_HEADER, *details, sep="\n")
    return failure_count


def _print_metrics(names: list[str]) -> int:
    failure_count = 0
    if names:
        print_line(tables.METRIC_HEADER)
    for name in names:
        try:
            for metric in METRICS[name]():
                print_line(tables.format_metric(name, metric))
        except UnavailableError as reason:
            print_line(tables.format_line(f"`{name}`", "", "", "", f"skipped: {reason}"))
        except Exception as error:
            traceback.print_exc()
            print_line(tables.format_line(f"`{name}`", "", "", "", f"**raised {type(error).__name__}**"))
            failure_count += 1
    return failure_count


if __name__ == "__main__":
    raise SystemExit(main())

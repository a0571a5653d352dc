"""The subcommands `compare`, `report` and `diff`. They defer importing rich and msgspec, to keep `--help` fast."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path

import leastwise_reports as reports

Command = Callable[[Namespace], int]
_PDF_HELP = "save the figures as PDF as well as SVG"


def configure_compare(parser: ArgumentParser) -> Command:
    """Run solvers on problems, rank them, and write a report.

    Names and globs are separated by commas. An option overrides the same key of the suite file.
    """
    add = parser.add_argument
    add("suite", nargs="?", metavar="SUITE.toml", help="a suite file")
    add("--solvers", action="append", metavar="A,B", help="names or globs (default: all)")
    add("--problems", action="append", metavar="GLOB", help="names, globs or problem files (default: all but `timing`)")
    add("--backends", action="append", metavar="A,B", help="run each solver that takes a backend with each of these")
    add("--tags", action="append", metavar="A,B", help="keep only the problems with one of these tags")
    add("--quick", action="append_const", dest="tags", const="quick", help="the same as --tags quick")
    add("--exclude", action="append", metavar="GLOB", help="leave out the problems with these names or tags")
    add("--jacobian", action=BooleanOptionalAction, help="give solvers the problems' derivatives (default: yes)")
    add("--repeats", type=int, metavar="N", help="times that each run is timed alone (default: up to 3 within 10 ms)")
    add("--time-limit", type=float, metavar="SECONDS", help="for one solve, excluding compilation (default: 10)")
    add("--memory-limit", type=float, metavar="MB", help="by which a worker may grow (default: 4096)")
    add("--seed", type=int, metavar="N", help="for solvers that draw random numbers (default: 0)")
    add("--workers", type=int, metavar="N", help="processes (default: one for each core, up to 8)")
    add("--out", default="leastwise-report", metavar="DIR", help="the output directory (default: %(default)s)")
    add("--resume", action="store_true", help="keep the runs that the same command finished before it was stopped")
    add("--pdf", action="store_true", help=_PDF_HELP)

    def run_command(arguments: Namespace) -> int:
        try:
            results = reports.compare(**{key: value for key, value in vars(arguments).items() if key != "run"})
        except (KeyboardInterrupt, OSError):
            if any(Path(arguments.out).glob("unfinished-*.jsonl")):
                print("The finished runs are kept. Add --resume to the same command to continue.", file=sys.stderr)
            raise
        return _print_report(results, Path(arguments.out, "index.html"))

    return run_command


def configure_report(parser: ArgumentParser) -> Command:
    """Draw a report again from its results.json alone."""
    parser.add_argument("results", metavar="RESULTS", help="a results.json, or the directory that contains one")
    parser.add_argument("--out", metavar="DIR", help="the output directory (default: that of RESULTS)")
    parser.add_argument("--pdf", action="store_true", help=_PDF_HELP)

    def run_command(arguments: Namespace) -> int:
        path = Path(arguments.results)
        results = reports.load_results(path)
        # A file of another name gets its own directory, so that it does not overwrite a sibling results.json.
        default_directory = path if path.is_dir() else path.parent if path.name == "results.json" else None
        output_directory = arguments.out or default_directory or f"{path.with_suffix('')}-report"
        return _print_report(results, reports.write_report(results, output_directory, pdf=arguments.pdf))

    return run_command


def configure_diff(parser: ArgumentParser) -> Command:
    """Compare two results files, and exit with 1 if accuracy fell."""
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a results.json, or the directory that contains one")
    add("after", metavar="AFTER", help="the same, for the later comparison")
    add("--tolerance", type=float, default=0.5, metavar="DIGITS", help="a change to ignore (default: %(default)s)")

    def run_command(arguments: Namespace) -> int:
        from leastwise_reports.differences import index_runs
        from leastwise_reports.terminal import print_changes

        before, after = reports.load_results(arguments.before), reports.load_results(arguments.after)
        changes = reports.diff(before, after, tolerance=arguments.tolerance)
        print_changes(changes)
        old, new = index_runs(before).keys(), index_runs(after).keys()
        worse_count = sum(change.worse for change in changes)
        print(f"Of {len(old & new)} runs in both, {worse_count} got worse and {len(changes) - worse_count} better.")
        if old != new:
            print(f"Not compared: {len(old - new)} only in BEFORE, {len(new - old)} only in AFTER.")
        return 1 if worse_count else 0

    return run_command


def _print_report(results: "reports.Results", page: Path) -> int:
    from leastwise_reports.terminal import print_rankings

    print_rankings(results)
    print(f"\nReport: {page}")
    return 0

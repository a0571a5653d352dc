"""The `leastwise` command. Each subcommand is an entry point in the group `leastwise.commands`.

A subcommand is a function that adds its arguments to a parser and returns the function to run with them, which in
turn returns the exit code: 0 done, 1 no solution or a failed check. Bad input raises, and exits with 2.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points

from leastwise import __version__
from leastwise.base.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        arguments = _parse_arguments(list(sys.argv[1:] if argv is None else argv))
        return int(arguments.run(arguments))
    except BrokenPipeError:  # As in `leastwise list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        print("leastwise:", re.sub(r"^\[Errno \d+\] ", "", str(error)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("leastwise: interrupted", file=sys.stderr)
        return 130


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="leastwise", description="Least squares, with every answer checked.")
    parser.add_argument("--version", action="version", version=f"leastwise {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    points = entry_points(group="leastwise.commands")
    # Load only the requested command, to avoid the import time of the others.
    for point in [point for point in points if [point.name] == argv[:1]] or points:
        command = point.load()
        subparser = subparsers.add_parser(point.name, help=command.__doc__.splitlines()[0], description=command.__doc__)
        subparser.set_defaults(run=command(subparser))
    return parser.parse_args(argv or ["--help"])

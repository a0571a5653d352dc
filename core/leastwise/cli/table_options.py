"""What `fit` and `solve` share: the table layout options, errors that name the file, and JSON output."""

import argparse
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from leastwise.base.errors import InputError
from leastwise.cli.tables.rows import SEPARATORS
from leastwise.cli.tables.table import Layout

DECIMAL_MARKS = {"point": ".", "comma": ","}


def add_layout_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that resolve an ambiguous file."""
    group = parser.add_argument_group("layout of a table (detected unless given)")
    add = group.add_argument
    add("--separator", type=partial(_get_mark_name, SEPARATORS), choices=SEPARATORS, help="the cell separator")
    add("--decimal", type=partial(_get_mark_name, DECIMAL_MARKS), choices=DECIMAL_MARKS, help="the decimal mark")
    add("--lines", type=parse_line_range, metavar="FIRST:LAST", help="the lines of data, without the header")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first that holds numbers)")
    return group


def make_layout(arguments: argparse.Namespace) -> Layout:
    """Return the layout that those options specify."""
    separator, decimal = SEPARATORS.get(arguments.separator), DECIMAL_MARKS.get(arguments.decimal)
    return Layout(separator, decimal, arguments.lines, arguments.sheet)


def parse_line_range(text: str) -> tuple[int, int]:
    """Parse FIRST:LAST, of which either may be omitted."""
    if match := re.fullmatch(r"(\d{0,12}):(\d{0,12})", text.strip()):
        first, last = int(match[1] or 1), int(match[2] or 10**12)
        if 1 <= first <= last:
            return first, last
    raise argparse.ArgumentTypeError(f"expected line numbers from 1, such as 5:40 or 5:, not {text!r}")


def format_path(path: str) -> str:
    """Return a file's name for a message."""
    return "standard input" if path == "-" else path


@contextmanager
def prefix_errors(path: str) -> Iterator[None]:
    """Prefix the file's name to any `InputError` or `OSError`."""
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{format_path(path)}: {getattr(error, 'strerror', None) or error}") from None


def print_json(record: dict[str, Any]) -> None:
    """Print strict JSON, in which NaN and infinity are null and a complex number is [real, imaginary]."""
    text = json.dumps(record, default=lambda z: [z.real, z.imag] if isinstance(z, complex) else z.tolist())
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def _get_mark_name(marks: dict[str, str], text: str) -> str:
    return next((name for name, mark in marks.items() if mark == text), text.lower())

"""Number formats: a decimal point or comma, thousands separators, and Fortran's D exponent."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from leastwise.base.arrays import Array

OTHER_MARK = {".": ",", ",": "."}
_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"  # Thousands separators that are never a decimal mark.


def _make_pattern(mark: str) -> str:
    groups = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{_GROUP_SEPARATORS}]\d{{3}})++"
    return rf"[-+−]?(?:(?:{groups}|\d++)(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eEdD][-+−]?\d++)?"


_NUMBER_BY_MARK = {mark: re.compile(_make_pattern(mark)) for mark in ".,"}
_NUMBER = re.compile(f"{_make_pattern('.')}|{_make_pattern(',')}")
_TO_PYTHON = {mark: str.maketrans(mark + "−dD", ".-ee", OTHER_MARK[mark] + _GROUP_SEPARATORS) for mark in ".,"}
SPREADSHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])"
_MISSING = re.compile(rf"[-+]?(?:nan|inf|infinity)|n/?a|null|none|{SPREADSHEET_ERROR}", re.IGNORECASE)
AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # In 1,234 the mark may be decimal or thousands.


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a missing-value marker such as NaN or N/A. The unit "nA" is neither."""
    return is_number(cell) or (cell != "nA" and _MISSING.fullmatch(cell) is not None)


def is_malformed_number(cell: str) -> bool:
    """Whether the cell is digits with surrounding symbols, such as 5% or (800), and not a valid number."""
    return re.fullmatch(r"\W*+\d[\d.,．]*+\W*+", cell) is not None and not is_number(cell)


def find_mark_evidence(mark: str, cells: Sequence[str]) -> int | None:
    """Return the index of the first cell that is a number only if `mark` is the decimal mark."""
    matches, excludes = _NUMBER_BY_MARK[mark].fullmatch, _NUMBER_BY_MARK[OTHER_MARK[mark]].fullmatch
    return next((i for i, cell in enumerate(cells) if mark in cell and matches(cell) and not excludes(cell)), None)


def parse_floats(cells: Sequence[str], mark: str) -> Array:
    """Return the cells' values, with NaN for any cell that is not a finite number."""
    values = None
    text = "\t".join(cells)
    if OTHER_MARK[mark] not in text and "_" not in text:  # Python would read 1_2 as 12.
        with suppress(ValueError):
            values = np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], dtype=float)
    if values is None:
        matches, translation = _NUMBER_BY_MARK[mark].fullmatch, _TO_PYTHON[mark]
        values = np.array([float(cell.translate(translation)) if matches(cell) else math.nan for cell in cells])
    values[np.isinf(values)] = math.nan
    return values

"""Splitting lines into cells: extracting comments, and detecting the separator."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.cli.tables.number_formats import SPREADSHEET_ERROR, is_number
from leastwise.cli.tables.sources import check_cell_count

T = TypeVar("T")
LoneComma = Literal["separator", "decimal", "unknown"]

# In order of precedence: a line with semicolons has decimal commas, and a line with tabs may have spaces in its text.
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
LEADING_NUMBER_WEIGHT = 10  # A line that starts with a number is this much likelier to be data than a preamble.
SAMPLE_SIZE = 200  # Rows inspected to detect the layout: bounds the time, at the risk of missing rare rows.
_MAX_SAMPLED_LENGTH = 2000  # A prefix this long shows the separator, and is quick to split by each candidate.

_COMMENT = re.compile(rf"\s*+(?!{SPREADSHEET_ERROR})(?:#++|%++|!|//)")
_TRAILING_COMMENT = re.compile(r"(?<=[\d.])[ \t]++#(?: .*)?$")


def extract_comments(lines: list[str]) -> dict[int, str]:
    """Remove the comments from `lines` in place, and return the text of the whole-line ones by line number."""
    comments = {}
    for i, line in enumerate(lines):
        if "#" in line or "%" in line or "!" in line or "//" in line:
            if prefix := _COMMENT.match(line):
                comments[i + 1], lines[i] = line[prefix.end() :], ""
            elif '"' not in line:
                lines[i] = _TRAILING_COMMENT.sub("", line)
    return comments


def take_sample(items: Sequence[T], count: int = SAMPLE_SIZE) -> list[T]:
    """Return about `count` evenly spaced items, and the last few in case a preamble is longer than the table."""
    step, tail_count = len(items) // count + 1, count // 10 + 1
    return [*items[:-tail_count:step], *items[-tail_count:]]


def split_line(line: str, separator: str) -> list[str]:
    """Return the stripped cells of one line."""
    try:
        return [cell.strip() for cell in next(_make_reader([line], separator), [])]
    except csv.Error:  # A cell exceeds csv.field_size_limit().
        return [line]


def detect_separator(lines: list[str], decimal: str | None, lone_comma: LoneComma) -> str:
    """Each line votes for the first separator that isolates a number. If any has several numbers, only those vote."""
    lines = take_sample([line for line in lines if line and not line.isspace()])
    lines = [line[:_MAX_SAMPLED_LENGTH].strip() for line in lines]
    votes: list[tuple[str, str, int]] = []
    for line in lines:
        candidates = [mark for mark in SEPARATORS.values() if mark != decimal or '"' in line]
        if counts := {mark: count for mark in candidates if (count := _count_numbers(line, mark))}:
            votes.append((next(iter(counts)), line, max(counts.values())))
    votes = [vote for vote in votes if vote[2] > 1] or votes
    tally: Counter[str] = Counter()
    for mark, line, _ in votes:
        tally[mark] += 1 if line[0].isalpha() else LEADING_NUMBER_WEIGHT
    separator = max(tally, key=tally.__getitem__, default=" ")
    if separator == "," and lone_comma != "separator" and decimal is None and _may_be_one_column(lines):
        if lone_comma == "unknown":
            raise InputError(f"{votes[0][1]!r} may be one number or two; pass --decimal comma or --separator comma")
        return " "
    return separator


class Rows:
    """The cells of every non-blank line, in one flat array: a list for each row would triple the memory."""

    def __init__(self, lines: list[str], separator: str) -> None:
        cells: list[str] = []
        line_numbers, cell_counts, last_line = array("q"), array("q"), 0
        reader = _make_reader([*lines, ""], separator)  # Only an unclosed quote consumes the extra line.
        try:
            for row in reader:
                first_line, last_line = last_line + 1, reader.line_num
                if last_line > first_line and (last_line > len(lines) or _has_stray_quote(row, separator)):
                    raise InputError(f'line {first_line} opens a quote (") that runs over the rows below it')
                if "".join(row).strip():
                    cells += row
                    line_numbers.append(first_line)
                    cell_counts.append(len(row))
                    check_cell_count(len(cells))
        except csv.Error as error:
            raise InputError(f'line {last_line + 1} has an unclosed quote (") or too long a cell: {error}') from None
        self.line_numbers, self.cell_counts = np.array(line_numbers, dtype=int), np.array(cell_counts, dtype=int)
        self._offsets = np.cumsum(self.cell_counts) - self.cell_counts
        self._cells = np.array([*map(str.strip, cells), ""], dtype=object)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, i: int) -> list[str]:
        return self._cells[self._offsets[i] : self._offsets[i] + self.cell_counts[i]].tolist()

    def get_column(self, j: int, rows: slice | Array) -> list[str]:
        """Return cell j of these rows; an empty string where a row is too short."""
        return self._cells[np.where(j < self.cell_counts[rows], self._offsets[rows] + j, -1)].tolist()


def split_tokens(text: str) -> list[str]:
    """Split at every kind of separator at once."""
    return re.findall(r"[^\s,;|]+", text)


def trim_cells(cells: list[str]) -> list[str]:
    """Drop trailing empty cells."""
    return cells[: next((j for j in range(len(cells), 0, -1) if cells[j - 1]), 0)]


def _make_reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
        lines = (line.replace('"', "'") if line.count('"') % 2 else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _count_numbers(line: str, separator: str) -> int:
    """Count the numeric cells; 0 if `separator` does not split the line, or leaves several numbers in one cell."""
    cells = split_line(line, separator)
    others = [cell for cell in cells if not is_number(cell)]
    is_unsplit = (all(map(is_number, split_tokens(cell))) for cell in others if cell)
    if len(cells) < 2 or (separator in "\t," and '"' not in line and any(is_unsplit)):
        return 0
    return len(cells) - len(others)


def _may_be_one_column(lines: list[str]) -> bool:
    """Whether every line with a comma is prose, or one number with a decimal comma."""
    with_comma = [line for line in lines if "," in line and not (", " in line and line[0].isalpha())]
    return all("." not in line and is_number(line) for line in with_comma)


def _has_stray_quote(row: list[str], separator: str) -> bool:
    """Whether a row spans lines because a stray quote encloses data, and not because a text cell has a line break."""
    quoted_lines = [line for cell in row if "\n" in cell for line in cell.split("\n")]
    return separator == " " or any(is_number(cell) for line in quoted_lines for cell in split_line(line, separator))

"""A table of named columns, with notes on the lines that were skipped."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.base.text import format_count
from leastwise.cli.tables import number_formats
from leastwise.cli.tables.body import MAX_SETTING_ROWS, find_body, find_row_pattern
from leastwise.cli.tables.header import Line, find_header, list_aliases
from leastwise.cli.tables.number_formats import find_mark_evidence, is_number, is_value
from leastwise.cli.tables.rows import (
    LoneComma,
    Rows,
    detect_separator,
    extract_comments,
    split_line,
    split_tokens,
    take_sample,
    trim_cells,
)
from leastwise.cli.tables.sources import decode_lines, read_sheet

_MAX_HEADER_LINES = 6  # Enough for group names, names, units and rules; more would reach into the preamble.
_MAX_SAMPLED_COLUMNS = 100  # Bounds the time to detect the decimal mark of a wide table.
_MAX_SAMPLED_TOKENS = 20  # Bounds the time to recognise a row of numbers below the table.
# These keep a message to a few lines.
_MAX_LISTED_COLUMNS = 30
_MAX_LISTED_MATCHES = 5
_MAX_LISTED_RUNS = 8
_MAX_QUOTED_LENGTH = 40


class Layout(NamedTuple):
    """The user's description of a file. A field that is None is detected."""

    separator: str | None = None
    decimal: str | None = None
    lines: tuple[int, int] | None = None  # The first and last line of the data.
    sheet: str | None = None
    lone_comma: LoneComma = "separator"  # The comma's meaning if every row is like `1,5`.
    lines_option: str = "--lines"  # The option that sets `lines`, for messages.


def read_table(data: bytes, layout: Layout) -> "Table":
    """Parse a text file or an .xlsx workbook."""
    if not data.startswith(b"PK\x03\x04"):  # The signature of a zip archive, which an .xlsx file is.
        return Table(decode_lines(data), layout)
    sheet, lines = read_sheet(data, layout.sheet)
    return Table(lines, layout._replace(separator="\t", sheet=sheet), notes=[f"Read sheet {sheet!r}."])


class Table:
    """Rows of data, with columns indexed from 0. An unnamed column has an empty string in `names`."""

    def __init__(self, lines: list[str], layout: Layout, notes: Iterable[str] = ()) -> None:
        self._layout, self.notes = layout, list(notes)
        comments = extract_comments(lines)
        first, last = layout.lines or (1, sys.maxsize - 1)
        separator = layout.separator or detect_separator(lines[first - 1 : last], layout.decimal, layout.lone_comma)
        self._rows = rows = Rows(lines, separator)
        if not len(rows):
            raise InputError("it has nothing but comments" if comments else "it is empty")
        selected = range(*np.searchsorted(rows.line_numbers, [first, last + 1]).tolist())
        self._pattern = pattern = find_row_pattern(rows, selected)
        body = selected if layout.lines else find_body(rows, pattern)
        self.separator, self._body = separator, slice(body.start, body.stop)
        self.line_numbers = rows.line_numbers[self._body]
        preamble, footer = rows.line_numbers[: body.start].tolist(), rows.line_numbers[body.stop :].tolist()

        above = self._list_lines_above(lines, comments)
        header = find_header(above, pattern, separator, layout.lines is not None)
        self._label_rows = list(header.values())
        names = self._label_rows[0] if header else []
        self.names = names + [""] * (pattern.padded_width - len(names))
        if not layout.lines:
            if not header:
                self._reject_short_header(above)
            self._reject_second_table(lines, footer)
            self._note_skipped("above the table", [n for n in preamble if n not in header])
            self._note_skipped("below the table", footer)
        self._note_skipped("as labels or units", sorted(list(header)[1:]))
        data_range = range(max([*header, *preamble[-1:], first - 1]) + 1, last + 1)
        commented = ((n, split_line(text, separator)) for n, text in comments.items() if n in data_range)
        self._note_skipped("as commented out", [n for n, cells in commented if pattern.is_near_match(cells or [""])])

    def __len__(self) -> int:
        return len(self.line_numbers)

    def describe_column(self, j: int) -> str:
        """Return the column's number and name, for messages."""
        return f"column {j + 1} ({_quote_text(self.names[j])})" if self.names[j] else f"column {j + 1}"

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns."""
        if not any(self.names):
            return f"No line above the data has one name for each column; use their numbers, 1 to {len(self.names)}."
        listing = ", ".join(f"{j + 1} {_quote_text(name)}" for j, name in enumerate(self.names[:_MAX_LISTED_COLUMNS]))
        return f"The columns are {listing}{', ...' if len(self.names) > _MAX_LISTED_COLUMNS else ''}."

    def match_columns(self, name: str) -> list[int]:
        """Return the columns with exactly this name, or else with this alias in the first header row that has it."""
        if exact := [j for j, label in enumerate(self.names) if label == name]:
            return exact
        for labels in self._label_rows:
            if similar := [j for j, label in enumerate(labels) if name.casefold() in list_aliases(label)]:
                return similar
        return []

    def find_column(self, column: str) -> int:
        """Return the index of the column with this name, or with this number from 1."""
        column = column.strip()
        if re.fullmatch(r"\d{1,9}", column) and 1 <= int(column) <= len(self.names):
            return int(column) - 1
        matches = self.match_columns(column) if column else []
        if len(matches) > 1:
            alternatives = " or ".join(map(self.describe_column, matches[:_MAX_LISTED_MATCHES]))
            raise InputError(f"{column!r} could be {alternatives}; give its number")
        if not matches:
            raise InputError(f"there is no column {column!r}. {self.describe_columns()}")
        return matches[0]

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The columns that hold any numbers, except an unnamed first one beside named ones, which is an index."""
        columns = [j for j in range(len(self.names)) if any(map(is_value, self._sample_cells(j)))]
        return [j for j in columns if j or self.names[0] or not any(self.names) or len(columns) == 1]

    @cached_property
    def text_columns(self) -> list[int]:
        """The columns that hold only text."""
        samples = map(self._sample_cells, range(len(self.names)))
        return [j for j, cells in enumerate(samples) if any(cells) and not any(map(is_value, cells))]

    def get_cells(self, j: int) -> list[str]:
        """Return a column's text."""
        return self._rows.get_column(j, self._body)

    def parse_column(self, j: int) -> Array:
        """Return a column's numbers, with NaN for each invalid cell. `reject_cells` reports those."""
        cells = self.get_cells(j)
        values = number_formats.parse_floats(cells, self._detect_decimal_mark(j, cells))
        values[self._misaligned_rows] = np.nan
        return values

    def reject_cells(self, j: int, is_invalid: Array, advice: str = "") -> None:
        """If any row is marked in `is_invalid`, raise an error that gives the first one's line and column."""
        if not (rows := np.flatnonzero(is_invalid).tolist()):
            return
        i, cell = rows[0], self.get_cells(j)[rows[0]]
        if i in self._misaligned_rows:
            cell_count = format_count(len(trim_cells(self._rows[self._body.start + i])), "cell")
            cause = f"line {self.line_numbers[i]} has {cell_count}, where the table has {self._pattern.width}"
        else:
            cause = f"line {self.line_numbers[i]}, {self.describe_column(j)}: "
            cause += f"{_quote_text(cell)} is not a finite number" if cell else "the cell is empty"
        if len(rows) > 1:
            cause += f" (also {format_lines(self.line_numbers[rows[1:]].tolist())})"
        raise InputError(f"{cause}. Correct it, or say where the data are with {self._suggest_lines(rows)}{advice}.")

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether a cell proves, or semicolon separators suggest, that the decimal mark is a comma."""
        cells = [cell for j in self._pattern.numeric_columns[:_MAX_SAMPLED_COLUMNS] for cell in self._sample_cells(j)]
        if find_mark_evidence(",", cells) is not None:
            return True
        return self.separator == ";" and find_mark_evidence(".", cells) is None and any("," in cell for cell in cells)

    def _detect_decimal_mark(self, j: int, cells: list[str]) -> str:
        """Decide by the column's cells, or else by the whole table. Raise rather than assume a thousands separator."""
        if self._layout.decimal:
            return self._layout.decimal
        text, lines, title = "".join(cells), self.line_numbers, self.describe_column(j)
        if "," not in text and not ("." in text and self.has_decimal_commas):
            return "."
        evidence = {mark: i for mark in ".," if mark in text and (i := find_mark_evidence(mark, cells)) is not None}
        if len(evidence) == 2:
            examples = " and ".join(f"{_quote_text(cells[i])} on line {lines[i]}" for i in sorted(evidence.values()))
            raise InputError(f"{title} mixes decimal points and commas: {examples}. Correct one.")
        mark = next(iter(evidence), "," if self.has_decimal_commas else ".")
        other = number_formats.OTHER_MARK[mark]
        grouped = [i for i, cell in enumerate(cells) if other in cell and is_number(cell)]
        if grouped and all(number_formats.AMBIGUOUS_NUMBER.fullmatch(cells[i]) for i in grouped):
            cause = f"{other!r} in {cells[grouped[0]]!r} may mark decimals or thousands"
            raise InputError(f"line {lines[grouped[0]]}, {title}: {cause}; pass --decimal point or --decimal comma")
        return mark

    @cached_property
    def _misaligned_rows(self) -> list[int]:
        irregular = np.flatnonzero(self._rows.cell_counts[self._body] != self._pattern.padded_width).tolist()
        return [i for i in irregular if not self._pattern.is_aligned(self._rows[self._body.start + i])]

    def _list_lines_above(self, lines: list[str], comments: dict[int, str]) -> list[Line]:
        """Return the last rows and comments above the data, nearest first."""
        rows, numbers = self._rows, [n for n in comments if n < self.line_numbers[0]][-_MAX_HEADER_LINES:]
        above = [Line(n, comments[n], split_line(comments[n], self.separator), True) for n in numbers]
        for i in range(self._body.start)[-_MAX_HEADER_LINES:]:
            above.append(Line(int(rows.line_numbers[i]), lines[rows.line_numbers[i] - 1], rows[i], False))
        return sorted(above, key=lambda line: -line.number)

    def _reject_short_header(self, above: list[Line]) -> None:
        """Raise if there are fewer names than columns, as when the comma is both separator and decimal mark."""
        line, first_line = next((line for line in above if not line.is_comment), None), self.line_numbers[0]
        if line is None or self.separator == " " or ", " in line.text or any(map(is_number, line.cells)):
            return
        if 1 < len(line.cells) < self._pattern.width and line.number == first_line - 1:
            raise InputError(
                f"line {line.number} names {len(line.cells)} columns, but the rows have {self._pattern.width} cells."
                f" If those are not decimal commas, pass {self._layout.lines_option} {first_line}: and give"
                " columns by number."
            )

    def _reject_second_table(self, lines: list[str], footer: list[int]) -> None:
        numeric = [n for n in footer if sum(map(is_number, split_tokens(lines[n - 1])[:_MAX_SAMPLED_TOKENS])) > 1]
        if len(numeric) > MAX_SETTING_ROWS and (len(numeric) >= len(self) or not lines[numeric[-1] - 1][0].isalpha()):
            raise InputError(
                f"there are rows of numbers on lines {self.line_numbers[0]}-{self.line_numbers[-1]}, and others of"
                f" another form on {format_lines(numeric)}. Say where the data are with {self._layout.lines_option}"
                " FIRST:LAST."
            )

    def _suggest_lines(self, invalid_rows: list[int]) -> str:
        """Return the --lines option that excludes these rows, if they lead or trail the data or end at a header."""
        first, last, count, span = invalid_rows[0], invalid_rows[-1], len(invalid_rows), "FIRST:LAST"
        if last + 1 < len(self) and (last == count - 1 or self._pattern.is_header(self._rows[self._body.start + last])):
            span = f"{self.line_numbers[last + 1]}:"
        elif count < len(self) and first == len(self) - count:
            span = f"{self.line_numbers[0]}:{self.line_numbers[first - 1]}"
        return f"{self._layout.lines_option} {span}"

    def _sample_cells(self, j: int) -> list[str]:
        return self._rows.get_column(j, np.array(take_sample(range(self._body.start, self._body.stop))))

    def _note_skipped(self, reason: str, line_numbers: list[int]) -> None:
        if line_numbers:
            self.notes.append(f"Skipped {format_lines(line_numbers)} {reason}.")


def format_lines(numbers: Sequence[int]) -> str:
    """Format increasing line numbers, as in "lines 3, 7-9 and 12 more"."""
    starts = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)]
    runs = list(pairwise(starts[: _MAX_LISTED_RUNS + 1]))
    text = ", ".join(f"{numbers[a]}-{numbers[b - 1]}" if b > a + 1 else f"{numbers[a]}" for a, b in runs)
    omitted_count = len(numbers) - runs[-1][1]
    return f"line{'s' * (len(numbers) > 1)} {text}" + (f" and {omitted_count} more" if omitted_count else "")


def _quote_text(text: str) -> str:
    """Truncate text from the file and escape its control characters, so that it is safe on a terminal."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")

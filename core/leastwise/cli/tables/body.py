"""Locating the rows of data.

The most frequent pattern of numeric and text cells is the table's. The data run from the first row that matches it to
the last, and include adjacent rows that may be malformed data, so that those raise an error and are not dropped.
"""

import re
from collections import Counter
from typing import NamedTuple

from leastwise.base.errors import InputError
from leastwise.cli.tables.number_formats import is_malformed_number, is_number, is_value
from leastwise.cli.tables.rows import LEADING_NUMBER_WEIGHT, SAMPLE_SIZE, Rows, split_tokens, take_sample, trim_cells

MAX_SETTING_ROWS = 2  # This many rows of numbers can be an instrument's settings. More are a second table.
_MAX_SAMPLED_CELLS = 20_000  # Bounds the time on a wide table, by sampling fewer rows.
_MIN_SAMPLE_SIZE = 5  # Enough rows for the data to outnumber a header.
_NO_DATA = "no rows of numbers were found, outside any comments"


class RowPattern(NamedTuple):
    """The layout of a typical data row."""

    width: int  # The cell count, without trailing empty cells.
    padded_width: int  # The cell count, with them.
    numeric_columns: tuple[int, ...]

    def is_match(self, cells: list[str]) -> bool:
        """Whether this is a valid data row."""
        has_values = all(j < len(cells) and is_value(cells[j]) for j in self.numeric_columns)
        return has_values and not _is_setting(cells) and self.is_aligned(cells)

    def is_aligned(self, cells: list[str]) -> bool:
        """Whether the numbers must be in their own columns: only text may be missing or added at the end."""
        end = self.numeric_columns[-1] + 1
        has_usual_width = len(cells) == self.padded_width or len(trim_cells(cells)) <= self.width
        return len(cells) >= end and (has_usual_width or not any(map(is_number, cells[end:])))

    def is_near_match(self, cells: list[str]) -> bool:
        """Whether this may be a data row with an invalid, missing or extra cell."""
        if _is_setting(cells):
            return False
        tokens, columns = split_tokens(" ".join(cells)), self.numeric_columns
        if len(tokens) == len(columns) and all(map(is_number, tokens)):  # The row uses another separator.
            return True
        if len(trim_cells(cells)) > self.padded_width:
            return sum(map(is_value, cells)) >= max(2, len(columns))
        present = [cells[j] for j in (columns if len(cells) > columns[-1] else columns[:1]) if j < len(cells)]
        return any(map(is_value, present)) or (len(present) == len(columns) and all(map(is_malformed_number, present)))

    def is_header(self, cells: list[str]) -> bool:
        """Whether this row has a name in every numeric column."""
        has_full_width = self.width <= len(trim_cells(cells)) <= self.padded_width
        return has_full_width and all(cells[j] and not is_value(cells[j]) for j in self.numeric_columns)


def find_row_pattern(rows: Rows, indices: range) -> RowPattern:
    """Return the pattern that covers the most numbers. Unrepeated patterns and label-number pairs rank last."""
    sample_size = min(SAMPLE_SIZE, _MAX_SAMPLED_CELLS // int(rows.cell_counts.max(initial=1)))
    counts = Counter(
        RowPattern(len(trim_cells(rows[i])), len(rows[i]), numeric_columns)
        for i in reversed(take_sample(indices, max(_MIN_SAMPLE_SIZE, sample_size)))
        if (numeric_columns := tuple(j for j, cell in enumerate(rows[i]) if is_number(cell)))
    )
    if not counts:
        raise InputError(_NO_DATA)

    def compute_score(pattern: RowPattern) -> tuple[bool, int]:
        columns = pattern.numeric_columns
        is_labeled_number = pattern.width > 1 and len(columns) == 1
        score = counts[pattern] * min(len(columns), 2) * (LEADING_NUMBER_WEIGHT if columns[0] == 0 else 1)
        return not is_labeled_number and counts[pattern] > 1, score

    return max(counts, key=compute_score)


def find_body(rows: Rows, pattern: RowPattern) -> range:
    """Return the indices of the rows between the preamble and the footer."""
    matches = (i for i in range(len(rows)) if pattern.is_match(rows[i]))
    if (first := next(matches, None)) is None:
        raise InputError(_NO_DATA)
    last = next(i for i in reversed(range(len(rows))) if pattern.is_match(rows[i]))
    while (header := _find_header_below_settings(rows, pattern, first, last)) is not None:
        first = next(i for i in matches if i > header)
    is_single_spaced = rows.line_numbers[last] - rows.line_numbers[first] < 2 * (last - first)

    def is_in_body(i: int, neighbor: int) -> bool:
        cells = rows[i]
        if is_single_spaced and abs(rows.line_numbers[i] - rows.line_numbers[neighbor]) > 1 and _is_label(cells[0]):
            return False  # A row such as "Mean,4.5", separated by a blank line.
        is_row_count = i < neighbor and pattern.width > 1 and cells == [str(last - first + 1)]
        return pattern.is_near_match(cells) and not is_row_count

    while first > 0 and is_in_body(first - 1, first):
        first -= 1
    while last + 1 < len(rows) and is_in_body(last + 1, last):
        last += 1
    return range(first, last + 1)


def _find_header_below_settings(rows: Rows, pattern: RowPattern, first: int, last: int) -> int | None:
    """Return the header's index, if the few numeric rows from `first` on belong to a preamble above it."""
    setting_rows = range(first, min(first + MAX_SETTING_ROWS, last) + 1)
    if (gap_start := next((i for i in setting_rows if not pattern.is_match(rows[i])), None)) is None:
        return None
    gap_end = next(i for i in range(gap_start, last + 1) if pattern.is_match(rows[i]))
    header = next((i for i in reversed(range(gap_start, gap_end)) if pattern.is_header(rows[i])), None)
    if header is None or last - gap_end < gap_start - first or (first > 0 and rows[first - 1] == rows[header]):
        return None
    # One line of text in contiguous data, which have their own header or start the file, may be a malformed row.
    is_contiguous = rows.line_numbers[gap_end] - rows.line_numbers[gap_start - 1] == 2
    return None if is_contiguous and (first == 0 or pattern.is_header(rows[first - 1])) else header


def _is_setting(cells: list[str]) -> bool:
    """Whether this is a key and a value, such as "Gain: 5" or "T = 295"."""
    return _is_label(cells[0]) and (cells[0].endswith((":", "=")) or cells[1:2] in (["="], [":"]))


def _is_label(cell: str) -> bool:
    return re.match(r"[^\W\d]\D*$", cell) is not None and not is_value(cell)

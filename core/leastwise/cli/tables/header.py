"""Locating the column labels: the lines just above the data, comments included, that have one label per column."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from leastwise.cli.tables.body import RowPattern
from leastwise.cli.tables.number_formats import is_number
from leastwise.cli.tables.rows import split_line, trim_cells

_MAX_HEADER_LENGTH = 100_000  # Bounds the time spent splitting a line by regular expressions.
_MAX_UNIT_LENGTH = 40  # No unit is longer, and _UNIT backtracks on a long label.
_BRACKETED = r"(?:\([^()]*\)|\[[^\[\]]*\])"
_HEADER_PREFIX = re.compile(r"^(?:[;*]++|(?i:data|columns?|fields|variables|labels|header):)\s++")
# This only decides which of two header rows is shown as the names. A column can be selected by its label in either.
_UNIT = re.compile(
    rf"{_BRACKETED}|.*[/%°^].*|-|[fpnuµμmckMG]?(?:m|s|g|A|K|V|W|J|N|C|F|T|M|L|l|Hz|eV|Pa|mol|bar|rad|Ω|[Oo]hm)"
    r"|(?i:a\.?u\.?|arb.*|counts?|cts|cps|deg.*|sec.*|min|h|days?|pp[mb]|dB|units?)"
)


class Line(NamedTuple):
    """A line above the data."""

    number: int
    text: str
    cells: list[str]
    is_comment: bool


def find_header(above: list[Line], pattern: RowPattern, separator: str, is_start_given: bool) -> dict[int, list[str]]:
    """Return the labels by line number: the names first, then any units or group names. `above` is nearest first."""
    header: dict[int, list[str]] = {}
    for line in above:
        if not re.search(r"[^\W_]|%", line.text):  # A horizontal rule, such as -----.
            continue
        labels = next((cells for cells in _split_labels(line, pattern, separator) if _are_labels(cells, pattern)), None)
        is_adjacent = labels and header and line.number == min(header) - 1
        if header and not (is_adjacent or line.is_comment or _are_units(header[min(header)])):
            break
        if labels:
            header[line.number] = labels
    if header:
        names_line = max((number for number in header if not _are_units(header[number])), default=min(header))
        return {names_line: header[names_line]} | header
    if not above:
        return {}
    # Accept names in a comment that continues with a remark, or names such as wavelengths that look like data.
    line, labels = above[0], above[0].cells[: pattern.width]
    if line.is_comment:
        is_header = separator != " " and _are_labels(labels, pattern)
    else:
        is_header = is_start_given and len(trim_cells(line.cells)) == pattern.width and not all(map(is_number, labels))
    return {line.number: labels} if is_header else {}


def list_aliases(label: str) -> set[str]:
    """Return the case-folded names that select a column: "Time (s)" is also `time`."""
    folded = label.casefold().strip("'")
    aliases = {folded, re.sub(rf"{_BRACKETED}$| / .*", "", folded).strip()}
    return aliases | {"_".join(alias.split()) for alias in aliases}


def _split_labels(line: Line, pattern: RowPattern, separator: str) -> Iterator[list[str]]:
    """Yield the possible splits of a line into labels, the likeliest first."""
    cells = trim_cells(line.cells)
    if separator != " " and not line.is_comment and all(cells):
        yield cells[: pattern.padded_width] if pattern.padded_width > 1 and ", " not in line.text else cells
    if separator != " " and len(cells) > 1:
        yield line.cells[: max(pattern.width, len(cells))]
    if line.text.startswith('"') and separator in " \t":  # R gives its column of row names no label.
        yield cells
        yield ["", *cells]
    if line.is_comment or separator in " \t":
        text = _HEADER_PREFIX.sub("", line.text[:_MAX_HEADER_LENGTH].strip())
        if "," in text and not re.search(r"\t|  ", text):
            yield split_line(text, ",")
        else:
            yield re.split(r"\s{2,}+|\t", text)
            yield text.split() if text.startswith(("(", "[")) else re.findall(rf"\S++(?: {_BRACKETED})?", text)


def _are_labels(cells: list[str], pattern: RowPattern) -> bool:
    if not pattern.width <= len(cells) <= pattern.padded_width or cells[0].endswith((":", "=")):
        return False
    # With one column, test each word: "about 1.5" is a malformed value, not a name.
    words = cells[0].split() if pattern.width == 1 else [cells[j] for j in pattern.numeric_columns]
    return not any(map(is_number, words))


def _are_units(labels: list[str]) -> bool:
    is_unit = [_UNIT.fullmatch(label[:_MAX_UNIT_LENGTH]) is not None for label in labels if label]
    return 2 * sum(is_unit) > len(is_unit)

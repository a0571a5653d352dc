"""The summary of a fit, for a terminal and for a notebook."""

import math
from decimal import Decimal
from html import escape
from typing import NamedTuple

import numpy as np

from leastwise.base.arrays import Array

_STRONG_CORRELATION = 0.9  # From here, one parameter explains over 80% of the other's variance.
_MAX_PAIRS_SHOWN = 6  # Keeps the note on correlations to a line or two.
_HEADER = ("parameter", "value", "std. error", "")


class Summary(NamedTuple):
    """The texts that describe a fit, with a row of the table for each parameter."""

    label: str
    outcome: str
    rows: list[tuple[str, ...]]
    notes: list[str]

    def format_text(self) -> str:
        rows = [_HEADER, *self.rows]
        name, value, error = (max(len(row[k]) for row in rows) for k in range(3))
        table = [f"  {row[0]:<{name}}  {row[1]:>{value}}  {row[2]:>{error}}  {row[3]}".rstrip() for row in rows]
        return "\n".join([f"Fit of {self.label}", self.outcome, "", *table, "", *self.notes])

    def format_html(self) -> str:
        header, body = _format_html_row("th", _HEADER), "".join(_format_html_row("td", row) for row in self.rows)
        return (
            f"<div><p>Fit of <code>{escape(self.label)}</code><br>{escape(self.outcome)}</p><table>"
            f"<thead>{header}</thead><tbody>{body}</tbody></table><p>{'<br>'.join(map(escape, self.notes))}</p></div>"
        )


def format_with_error(value: float, error: float) -> tuple[str, str]:
    """Round `error` to two digits and `value` to the same position (15 digits at most), with a common exponent."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.8g}", f"{error:.2g}"
    last_digit = _get_exponent(error, 2) - 1
    last_digit = max(last_digit, _get_exponent(value, 15) - 14) if value else last_digit
    power = _get_exponent(max(abs(value), error), 15)
    power = 0 if -5 < power < 6 or (power > 0 >= last_digit) else power
    step = Decimal(1).scaleb(last_digit - power)
    suffix = f"e{power:+03d}" if power else ""
    texts = [f"{Decimal(number).scaleb(-power).quantize(step) + 0:f}{suffix}" for number in (value, error)]
    return texts[0], texts[1] if last_digit < _get_exponent(error, 2) else f"{error:.2g}"


def describe_correlations(names: tuple[str, ...], correlation: Array) -> list[str]:
    """Return a note on the strongest correlations, or none."""
    pairs = np.argwhere(np.triu(np.abs(correlation) >= _STRONG_CORRELATION, 1)).tolist()
    pairs.sort(key=lambda pair: -abs(correlation[*pair]))
    shown = [f"{names[i]} and {names[j]} {correlation[i, j]:+.4f}" for i, j in pairs[:_MAX_PAIRS_SHOWN]]
    remainder = f", and {len(pairs) - len(shown)} more" * (len(pairs) > len(shown))
    return [f"Strong correlations: {', '.join(shown)}{remainder}"] if pairs else []


def _format_html_row(tag: str, cells: tuple[str, ...]) -> str:
    alignments = ("left", "right", "right", "left")
    parts = (f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>' for side, cell in zip(alignments, cells))
    return f"<tr>{''.join(parts)}</tr>"


def _get_exponent(number: float, digits: int) -> int:
    """The decimal exponent of `number` after rounding to `digits` significant digits."""
    return int(f"{number:.{digits - 1}e}".partition("e")[2])

"""Selecting the predictors, y, sigma and rows of a table by the options of `leastwise fit`."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

import leastwise as lw
from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.base.text import format_count
from leastwise.cli.tables.table import Table, format_lines

_MIN_ALIAS_LENGTH = 3  # A shorter name must match exactly, or a parameter e with no start would select a column E.


class Variable(NamedTuple):
    """A column, or a formula over columns."""

    description: str  # For messages.
    label: str  # For a plot's axis.
    values: Array
    columns: tuple[int, ...]  # The indices of the columns that it is computed from.


class Variables:
    """The predictors, y and sigma over all of a table's rows, with NaN for invalid cells.

    `unbound` lists the model's names that were not given as parameters. Each item of `x` is `COL` or `NAME=COL`.
    """

    def __init__(self, table: Table, unbound: list[str], x: list[str], y: str | None, sigma: str | None) -> None:
        self.table, self._parse_column = table, cache(table.parse_column)
        response = None if y is None else self._resolve_variable(y)
        used = list(response.columns if response else ())
        if sigma and (sigma.isdecimal() or table.match_columns(sigma)):
            used.append(table.find_column(sigma))
        self.predictors = self._resolve_predictors(unbound, x, used)
        used += [j for predictor in self.predictors.values() for j in predictor.columns]
        self.y = response or self._select_default("y", used, after=max(used, default=-1) if x else -1)
        self.sigma = None if sigma is None else self._resolve_variable(sigma, {"y": self.y} | self.predictors)
        if any(self.y.description == predictor.description for predictor in self.predictors.values()):
            raise InputError(f"{self.y.description} is both a predictor and y. {table.describe_columns()}")
        others = {"y": self.y} | ({"sigma": self.sigma} if self.sigma else {})
        self.by_role = self.predictors | {f"--{k}" if k in self.predictors else k: v for k, v in others.items()}

    def select_rows(self, ranges: Sequence[tuple[str, float, float]], skip_bad: bool) -> tuple[Array, list[str]]:
        """Return the mask of rows within each (name, low, high), and notes on the others. The default name is x's."""
        table, notes = self.table, []
        in_range, required = np.ones(len(table), dtype=bool), list(self.by_role.values())
        for name, low, high in ranges:
            name = name or next(iter(self.predictors))
            required.append(variable := self.by_role.get(name) or self._resolve_variable(name))
            outside = in_range & ((variable.values < low) | (variable.values > high))
            in_range &= ~outside
            if not in_range.any():
                span = f"{np.nanmin(variable.values):g} to {np.nanmax(variable.values):g}"
                raise InputError(f"no rows are within --range: {name} runs from {span}")
            notes.append(f"Skipped {format_count(int(outside.sum()), 'row')} outside {low:g} <= {name} <= {high:g}.")

        advice = ", or pass --skip-bad to leave such rows out"
        invalid = np.zeros_like(in_range)
        for j in sorted({j for variable in required for j in variable.columns}):
            invalid |= in_range & np.isnan(self._parse_column(j))
            if not skip_bad:
                table.reject_cells(j, invalid, advice)
        checks = [(f"{variable.description} is not finite", ~np.isfinite(variable.values)) for variable in required]
        if self.sigma:
            prefix = f"sigma must be positive, but {self.sigma.description} is"
            checks += [(f"{prefix} zero", self.sigma.values == 0), (f"{prefix} negative", self.sigma.values < 0)]
        for cause, mask in checks:
            invalid |= in_range & mask
            if invalid.any() and not skip_bad:
                x = next(iter(self.predictors.values())).values[invalid]
                raise InputError(
                    f"{cause} in {format_count(len(x), 'row')} with x from {x.min():g} to {x.max():g}:"
                    f" {format_lines(table.line_numbers[invalid].tolist())}. Set --range to avoid them{advice}."
                )
        if invalid.any():
            notes.append(f"Skipped {format_lines(table.line_numbers[invalid].tolist())} for bad values.")
        if not (in_range & ~invalid).any():
            raise InputError("every row has a bad value")
        return in_range & ~invalid, notes

    def _resolve_variable(self, text: str, known: Mapping[str, Variable] | None = None) -> Variable:
        """Return a column by name or number, or else a formula over `known`, column names, col1, col2, ..."""
        table, text = self.table, text.strip()
        if table.match_columns(text) or text.isdecimal():
            return self._read_column(table.find_column(text))
        try:
            formula = lw.Formula(text)
        except InputError as error:
            message = f"{text!r} is neither a column nor a formula. {table.describe_columns()}\n{error}"
            raise InputError(message) from None
        operands = []
        for name in formula.names:
            column = name if table.match_columns(name) else re.sub(r"^col(?=\d+$)", "", name)
            variable = known.get(name) if known and name not in table.names else None
            operands.append(variable or self._read_column(table.find_column(column)))
        data = [operand.values for operand in operands] or [np.zeros(len(table))]
        values = formula.bind((), formula.names or ("x",)).value(data, [])
        return Variable(text, text, values, tuple(j for operand in operands for j in operand.columns))

    def _resolve_predictors(self, unbound: list[str], x: list[str], used: list[int]) -> dict[str, Variable]:
        """Bind each --x to a name in the model, and match the model's other predictors to columns by name."""
        table, predictors, match_columns = self.table, dict[str, Variable](), self.table.match_columns
        # Split at commas, but not within parentheses or a column's name.
        items = [item for text in x for item in ([text] if match_columns(text) else re.split(r",(?![^(]*\))", text))]
        for k, item in enumerate(items, 1):
            name, equals, column = item.partition("=")
            if not equals or match_columns(item):
                name, column = "", item
            variable = self._resolve_variable(column)
            available = [other for other in unbound if other not in predictors]
            candidates = [name.strip()] if name else ["x" if len(items) == 1 else f"x{k}"]
            if not name:
                candidates += [other for other in available if tuple(match_columns(other)) == variable.columns]
                candidates += available if len(available) == len(items) == 1 else ["x", "y", "z"][k - 1 : k]
            if not (name := next((candidate for candidate in candidates if candidate in available), "")):
                raise InputError(
                    f"the model has no predictor for --x {item}. Call it x, or write --x NAME={column} with a name"
                    " from the model that is not given a start."
                )
            predictors[name] = variable
        has_predictor = bool(predictors) or "x" in unbound
        for name in unbound:
            must_be_exact = has_predictor and len(name) < _MIN_ALIAS_LENGTH and name not in ("x", "y")
            columns = [j for j in match_columns(name) if not must_be_exact or table.names[j] == name]
            if name not in predictors and columns and columns[0] not in used:
                predictors[name] = self._resolve_variable(name)
        missing = [name for name in unbound if name not in predictors]
        if "y" in missing and has_predictor:
            raise InputError("the model uses y. If it is a predictor, pass --x y=COL; if a parameter, give it a start.")
        if "x" in missing or (not predictors and len(missing) < 2):
            used = [*used, *(j for variable in predictors.values() for j in variable.columns), *match_columns("y")]
            predictors = {missing[0] if len(missing) == 1 else "x": self._select_default("x", used)} | predictors
        if not predictors:
            raise InputError(f"which of {', '.join(missing)} is the predictor? Call it x, or pass --x NAME=COL.")
        return predictors

    def _select_default(self, role: str, used: Collection[int], after: int = -1) -> Variable:
        """Return the column named y, for y; else the next numeric column, unless text columns make it ambiguous."""
        table = self.table
        if role == "y" and [j for j in table.match_columns("y") if j not in used]:
            return self._resolve_variable("y")
        unused = [j for j in table.numeric_columns if j not in used]
        candidates = [j for j in unused if j > after] or unused
        skipped_cells = [table.get_cells(j)[0] for j in table.text_columns if candidates and after < j < candidates[0]]
        # A text column of dates, times or amounts such as 5% may be the one that the user means.
        are_labels = not any(re.match(r"\W*\d", cell) for cell in skipped_cells)
        if candidates and (not skipped_cells or (are_labels and len(unused) <= (2 if role == "x" else 1))):
            return self._read_column(candidates[0])
        raise InputError(f"which column of numbers is {role}? Pass --{role} COL. {table.describe_columns()}")

    def _read_column(self, j: int) -> Variable:
        label = self.table.names[j] or f"column {j + 1}"
        return Variable(self.table.describe_column(j), label, self._parse_column(j), (j,))

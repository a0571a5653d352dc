"""`Formula`, a model written as text, and `BoundFormula`, one with its names bound as parameters or predictors."""

from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError, InputTypeError
from leastwise.expression.derivatives import compute_gradient
from leastwise.expression.graph import Graph
from leastwise.expression.parser import PostfixItem, build_graph, parse_formula
from leastwise.expression.program import Program, write_program
from leastwise.expression.tape import Tape

Names = tuple[str, ...]
Indices = tuple[int, ...]

_CURVATURE_CHUNK_ENTRIES = 2**20  # Limits the temporary array of second derivatives to 8 MB.


class Formula:
    """A model as text, such as `a*exp(-x/tau) + c`. It is data: nothing in it can run code.

    Attributes:
        text: As given.
        names: Its parameters and predictors, in order of appearance.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputTypeError(f"a formula must be a string, not {type(text).__name__}")
        self.text, self.names = text, _parse_and_validate(text)[1]

    def bind(self, parameters: Iterable[str], predictors: Iterable[str] = ("x",)) -> "BoundFormula":
        """The model in which these names, in this order, are the parameters and the predictors."""
        return bind_formula(self.text, tuple(parameters), tuple(predictors))

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"


class BoundFormula:
    """A formula and its exact derivatives. X is a sequence of arrays, one for each predictor, and p the parameters.

    Args:
        text: The formula, f.
        parameters: The names of p.
        predictors: The names of X.
        fixed: Indices of parameters whose derivatives are taken to be zero.
        extra_count: How many more arrays X ends with. With one, y, the model is f − y; with y and w, w·(f − y).
    """

    def __init__(self, text: str, parameters: Names, predictors: Names, fixed: Indices, extra_count: int) -> None:
        self.text, self.parameters, self.predictors = text, parameters, predictors
        self.fixed, self.extra_count = fixed, extra_count
        items, names = _parse_and_validate(text)
        _require_declared(names, parameters, predictors)
        graph = self._graph = Graph()
        leaves = {name: graph.add_parameter(j) for j, name in enumerate(parameters)}
        leaves |= {name: graph.add_predictor(k) for k, name in enumerate(predictors)}
        self._root = build_graph(items, graph, leaves)
        for k, op in enumerate(["subtract", "multiply"][:extra_count], len(predictors)):
            self._root = graph.apply(op, self._root, graph.add_predictor(k))
        self._free = _make_bit_mask(j for j in range(len(parameters)) if j not in fixed)
        derivatives = compute_gradient(graph, self._root, self._free)
        self._gradient = [derivatives.get(j, graph.zero) for j in range(len(parameters))]

    def value(self, X: Any, p: Any) -> Array:
        """f at each of the m points."""
        return self.value_tape(*self._validate_arguments(X, p))[0]

    def jacobian(self, X: Any, p: Any) -> Array:
        """The m × n derivatives, column-major."""
        return self.gradient_tape(*self._validate_arguments(X, p)).T

    def curvature(self, X: Any, p: Any, w: Any) -> Array:
        """Σᵢ wᵢ∇²fᵢ."""
        data, p = self._validate_arguments(X, p)
        w = np.broadcast_to(as_doubles("w", w), data.shape[1])
        rows, columns, tape = self._second_derivatives
        H = np.zeros((len(p), len(p)))
        if rows:
            chunk_size = max(1, _CURVATURE_CHUNK_ENTRIES // len(rows))
            with np.errstate(all="ignore"):
                for first in range(0, len(w), chunk_size):
                    chunk = slice(first, first + chunk_size)
                    H[rows, columns] += tape(data[:, chunk].copy(), p) @ w[chunk]
            H[columns, rows] = H[rows, columns]
        return H

    def generate_program(self) -> Program:
        """Source code for the value and the gradient at one point."""
        return write_program(self._graph, self._root, self._gradient)

    @cached_property
    def linear(self) -> tuple[int, ...]:
        """Indices of parameters in which the model is jointly linear, and to which no other can be added."""
        return self.find_linear(())

    def find_linear(self, preferred: Collection[int]) -> tuple[int, ...]:
        """Like `linear`, with as many of `preferred` as possible: `a*b*x` is linear in a or in b, but not in both."""
        # Parameter j excludes those on which ∂f/∂pⱼ depends. Those that exclude the fewest others are taken first.
        excluded = [self._graph.parameter_masks[node] for node in self._gradient]
        discontinuous = 0
        for k in self._graph.find_dependencies([self._root]):
            if self._graph.nodes[k].op == "less":  # A step function has zero derivative, but is not linear.
                discontinuous |= self._graph.parameter_masks[k]
        candidates = [j for j, others in enumerate(excluded) if (self._free & ~others & ~discontinuous) >> j & 1]
        candidate_mask, chosen_mask = _make_bit_mask(candidates), 0
        for j in sorted(candidates, key=lambda j: (j not in preferred, (excluded[j] & candidate_mask).bit_count())):
            if not excluded[j] & chosen_mask:
                chosen_mask |= 1 << j
        return tuple(j for j in candidates if chosen_mask >> j & 1)

    @cached_property
    def redundant_groups(self) -> list[list[int]]:
        """Groups of free parameters that no data could separate, as in `a*b*x` and `a + b + x`."""
        groups = ([j for j in group if j not in self.fixed] for group in self._graph.find_redundant_groups(self._root))
        return [sorted(group) for group in groups if len(group) > 1]

    @cached_property
    def value_tape(self) -> Tape:
        return Tape(self._graph, [self._root])

    @cached_property
    def gradient_tape(self) -> Tape:
        return Tape(self._graph, self._gradient)

    @cached_property
    def _second_derivatives(self) -> tuple[list[int], list[int], Tape]:
        graph = self._graph.copy()  # Other threads may be reading it.
        entries = {
            (i, j): node
            for i, first in enumerate(self._gradient)
            for j, node in compute_gradient(graph, first, self._free >> i << i).items()
        }
        return [i for i, _ in entries], [j for _, j in entries], Tape(graph, list(entries.values()) or [graph.zero])

    def _validate_arguments(self, X: Any, p: Any) -> tuple[Array, Array]:
        p = np.array(as_doubles("p", p))
        if p.shape != (len(self.parameters),):
            raise InputError(f"p must hold {len(self.parameters)} parameters, but has shape {p.shape}")
        data = np.ascontiguousarray(as_doubles("X", X))
        if data.ndim != 2 or len(data) != len(self.predictors) + self.extra_count:
            raise InputError(f"X must hold one vector for each of {self.predictors}, but has shape {data.shape}")
        return data, p

    def __reduce__(self) -> tuple[Any, ...]:
        return bind_formula, (self.text, self.parameters, self.predictors, self.fixed, self.extra_count)


@lru_cache(maxsize=256)
def bind_formula(
    text: str, parameters: Names, predictors: Names, fixed: Indices = (), extra_count: int = 0
) -> BoundFormula:
    """The `BoundFormula` of these arguments, built once."""
    return BoundFormula(text, parameters, predictors, fixed, extra_count)


@lru_cache(maxsize=256)
def _parse_and_validate(text: str) -> tuple[list[PostfixItem], tuple[str, ...]]:
    items, graph = parse_formula(text), Graph()
    names = tuple(dict.fromkeys(item.text for item in items if item.op == "name"))
    build_graph(items, graph, {name: graph.add_predictor(k) for k, name in enumerate(names)})  # Rejects 9**9**9**9.
    return items, names


def _require_declared(names: Names, parameters: Names, predictors: Names) -> None:
    declared = [*parameters, *predictors]
    known = set(declared)
    if len(known) < len(declared):
        duplicate = next(name for k, name in enumerate(declared) if name in declared[:k])
        raise InputError(f"{duplicate!r} is listed twice among the parameters and predictors")
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"the formula uses {', '.join(map(repr, unknown))}: neither a parameter nor a predictor")


def _make_bit_mask(indices: Iterable[int]) -> int:
    return sum(1 << j for j in indices)

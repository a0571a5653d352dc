"""Expressions as a graph in which equal subexpressions are one node.

A node is an index into a list, and comes after its operands, so every pass over an expression is a single loop.
"""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.errors import InputError
from leastwise.compiler.kernels import kernel

MAX_NODES = 300_000  # Bounds the time and memory of second derivatives, whose size is quadratic in the formula's.
MAX_EXPANDED_POWER = 16  # Repeated multiplication is faster than pow, but its error grows with the exponent.
_SUM_OPS = ("add", "subtract")
_CHAIN_KINDS = {"add": "sum", "subtract": "sum", "multiply": "product", "divide": "product", "negate": "product"}


@kernel(inline=True)
def chain_multiply(a: float, b: float) -> float:
    """The product in the chain rule, with 0·∞ = 0: a zero inner derivative overrides an infinite outer one."""
    return 0.0 if (a == 0.0) | (b == 0.0) else a * b


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide, "negate": np.negative},
    **{"chain_multiply": inspect.unwrap(chain_multiply), "less": np.less, "abs": np.abs},
    **{"min": np.minimum, "max": np.maximum},
    **{name: getattr(np, name) for name in ("sqrt", "pow", "exp", "expm1", "log", "log1p", "sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{"atan2": np.atan2, "erf": math.erf, "erfc": math.erfc},
}


class Node(NamedTuple):
    """An operation on earlier nodes; or a `constant`, a `parameter` or a `predictor` with its value or index."""

    op: str
    operands: tuple[int, ...] = ()
    value: float = 0


class Graph:
    """Builds expressions, simplifying only in ways that change no rounding."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.index: dict[Node, int] = {}
        self.parameter_masks: list[int] = []  # For each node, a bit for each parameter on which it depends.
        self.varies: list[bool] = []  # For each node, whether it differs between data points.
        self.zero, self.one = self.add_constant(0.0), self.add_constant(1.0)

    def copy(self) -> "Graph":
        """A graph with the same nodes, to which nodes can be added independently."""
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def add_constant(self, value: float) -> int:
        return self._intern(Node("constant", (), float(value)), 0, False)

    def add_parameter(self, j: int) -> int:
        return self._intern(Node("parameter", (), j), 1 << j, False)

    def add_predictor(self, k: int) -> int:
        return self._intern(Node("predictor", (), k), 0, True)

    def get_constant(self, node: int) -> float | None:
        """The node's value, if it is a constant."""
        return self.nodes[node].value if self.nodes[node].op == "constant" else None

    def apply(self, op: str, *operands: int) -> int:
        """The node for `op` of these operands."""
        constants = [self.get_constant(operand) for operand in operands]
        if None not in constants:
            with np.errstate(all="ignore"):
                return self.add_constant(OPERATIONS[op](*constants))
        if op in ("add", "multiply", "chain_multiply"):
            operands = tuple(sorted(operands, key=lambda k: (self.varies[k], self.get_constant(k) is None, k)))
        if (simplified := self._simplify(op, operands[0], operands[-1])) is not None:
            return simplified
        parameter_mask = self.parameter_masks[operands[0]] | self.parameter_masks[operands[-1]]
        return self._intern(Node(op, operands), parameter_mask, self.varies[operands[0]] or self.varies[operands[-1]])

    def find_dependencies(self, roots: Iterable[int]) -> list[int]:
        """The nodes that the roots are computed from, in topological order."""
        visited, pending = set(), list(roots)
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                pending += self.nodes[node].operands
        return sorted(visited)

    def find_redundant_groups(self, root: int) -> list[list[int]]:
        """Groups of parameters that occur only as terms of one sum or factors of one product, and so are redundant."""
        dependencies = self.find_dependencies([root])
        use_counts = Counter(operand for k in dependencies for operand in self.nodes[k].operands)
        chain_roots: dict[int, int] = {}  # The root of the sum or product that each node is a part of.
        groups: dict[int, list[int]] = {}
        for k in reversed(dependencies):
            op, operands, value = self.nodes[k]
            if op == "parameter" and k in chain_roots:
                groups.setdefault(chain_roots[k], []).append(int(value))
            elif op in _CHAIN_KINDS:
                continues_chain = k in chain_roots and _CHAIN_KINDS[self.nodes[chain_roots[k]].op] == _CHAIN_KINDS[op]
                chain_root = chain_roots[k] if continues_chain else k
                chain_roots |= {operand: chain_root for operand in operands if use_counts[operand] == 1}
        return [group for group in groups.values() if len(group) > 1]

    def _simplify(self, op: str, a: int, b: int) -> int | None:
        left, right = self.nodes[a], self.nodes[b]
        if op in _SUM_OPS:
            if a == self.zero:
                return b if op == "add" else self.apply("negate", b)
            if b == self.zero:
                return a
            if right.op == "negate":
                return self.apply("subtract" if op == "add" else "add", a, *right.operands)
        elif op in ("multiply", "chain_multiply", "divide"):
            if b == self.one or (op == "chain_multiply" and a == self.zero):
                return a
            if op != "divide" and self.get_constant(a) in (1.0, -1.0):
                return b if a == self.one else self.apply("negate", b)
            if left.op == "negate":
                return self.apply("negate", self.apply(op, *left.operands, b))
            if right.op == "negate":
                return self.apply("negate", self.apply(op, a, *right.operands))
        elif op == "negate":
            if left.op == "negate":
                return left.operands[0]
            if left.op in ("multiply", "chain_multiply", "divide") and self.varies[a]:
                # Move the negation to the point-independent factor, where it is computed only once.
                u, v = left.operands
                if not (self.varies[u] and self.varies[v]):
                    u, v = (u, self.apply("negate", v)) if self.varies[u] else (self.apply("negate", u), v)
                    return self._intern(Node(left.op, (u, v)), self.parameter_masks[a], True)
        elif op == "pow" and (exponent := self.get_constant(b)) is not None:
            if exponent in (0.0, 1.0):
                return a if exponent else self.one
            if exponent == 0.5:
                return self.apply("sqrt", a)
            if exponent in (-0.5, -1.0):
                return self.apply("divide", self.one, self.apply("pow", a, self.add_constant(-exponent)))
        return None

    def _intern(self, node: Node, parameter_mask: int, varies: bool) -> int:
        if node not in self.index:
            if len(self.nodes) >= MAX_NODES:
                raise InputError(f"the formula's derivatives take more than {MAX_NODES:,} operations; use a function")
            self.index[node] = len(self.nodes)
            self.nodes.append(node)
            self.parameter_masks.append(parameter_mask)
            self.varies.append(varies)
        return self.index[node]


def lower_graph(source: Graph, roots: list[int]) -> tuple[Graph, list[int]]:
    """The same expressions in cheaper operations, for evaluation and no longer for differentiation.

    Integer powers become products, and division by a point-independent term becomes a product with its reciprocal.
    That adds a rounding, so a quotient that enters a sum keeps its division: x/m − 1 must vanish at x = m.
    """
    graph, lowered = Graph(), {}
    dependencies = source.find_dependencies(roots)
    terms = {term for k in dependencies if source.nodes[k].op in _SUM_OPS for term in source.nodes[k].operands}
    for k in dependencies:
        op, operands, value = source.nodes[k]
        if not operands:
            lowered[k] = getattr(graph, f"add_{op}")(value)
            continue
        a, b = lowered[operands[0]], lowered[operands[-1]]
        exponent = graph.get_constant(b) if op == "pow" else None
        if exponent is not None and abs(exponent) <= MAX_EXPANDED_POWER and exponent.is_integer():
            product = _expand_power(graph, a, int(abs(exponent)))
            lowered[k] = product if exponent > 0 else graph.apply("divide", graph.one, product)
        elif op == "divide" and graph.varies[a] and not graph.varies[b] and k not in terms:
            lowered[k] = graph.apply("multiply", a, graph.apply("divide", graph.one, b))
        else:
            lowered[k] = graph.apply(op, *(lowered[operand] for operand in operands))
    return graph, [lowered[root] for root in roots]


def _expand_power(graph: Graph, base: int, count: int) -> int:
    if count <= 1:
        return base if count else graph.one
    half = _expand_power(graph, base, count // 2)
    square = graph.apply("multiply", half, half)
    return graph.apply("multiply", square, base) if count % 2 else square

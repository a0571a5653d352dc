"""A model and its gradient as straight-line Python, for a compiler. It contains no text from the user."""

from typing import NamedTuple

from leastwise.expression.graph import OPERATIONS, Graph, lower_graph

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
PROGRAM_FUNCTIONS = tuple(op for op in OPERATIONS if op not in (*_INFIX, "negate", "less"))
"""The names that a program calls: `abs`, `min`, `max`, functions of `math`, and `chain_multiply`."""


class Program(NamedTuple):
    """Assignments over the parameters p0, p1, ... and the predictors x0, x1, ..., and the expressions of the results.

    Attributes:
        setup: Statements that depend on the parameters alone.
        body: Statements for one data point. Those that the value needs come first.
        value: A name or a number.
        gradient: The same for each parameter.
    """

    setup: list[str]
    body: list[str]
    value: str
    gradient: list[str]


def write_program(graph: Graph, value: int, gradient: list[int]) -> Program:
    """The source that computes these nodes."""
    infix = _INFIX | {"chain_multiply": "*"} if _is_regular(graph, value) else _INFIX
    graph, roots = lower_graph(graph, [value, *gradient])
    setup: list[str] = []
    body: list[str] = []
    names = {}
    for k in dict.fromkeys(graph.find_dependencies(roots[:1]) + graph.find_dependencies(roots)):
        op, operands, number = graph.nodes[k]
        if not operands:
            names[k] = _format_literal(number) if op == "constant" else f"{'p' if op == 'parameter' else 'x'}{number}"
            continue
        arguments = [names[operand] for operand in operands]
        if op in infix:
            expression = f" {infix[op]} ".join(arguments)
        else:
            forms = {"negate": "-{}", "less": "1.0 * ({} < {})"}
            expression = forms[op].format(*arguments) if op in forms else f"{op}({', '.join(arguments)})"
        names[k] = f"t{len(setup) + len(body)}"
        (body if graph.varies[k] else setup).append(f"{names[k]} = {expression}")
    return Program(setup, body, names[roots[0]], [names[root] for root in roots[1:]])


def _format_literal(number: float) -> str:
    """Python has no literal for infinity or NaN, but 1e999 overflows to infinity."""
    return repr(number).replace("inf", "(1e999 * 1.0)").replace("nan", "(0 * 1e999 * 1.0)")


def _is_regular(graph: Graph, root: int) -> bool:
    """Whether the gradient meets no 0·∞ where the value is finite, so that `*` can replace `chain_multiply`."""
    overflows: set[int] = set()
    for k in graph.find_dependencies([root]):
        op, operands, _ = graph.nodes[k]
        if not operands:
            continue
        may_overflow = not overflows.isdisjoint(operands)
        if op in ("exp", "erf", "erfc", "sin", "cos"):
            regular = not may_overflow
        elif op == "divide":
            regular = not graph.varies[operands[1]] and operands[1] not in overflows
        elif op == "pow":
            regular = (graph.get_constant(operands[1]) or 0.0) >= 2
        else:
            regular = op in ("add", "subtract", "multiply", "negate")
        if not regular:
            return False
        if may_overflow or op == "exp":
            overflows.add(k)
    return True

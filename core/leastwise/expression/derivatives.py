"""Exact derivatives, by one sweep from the result back to the parameters (reverse mode).

The whole gradient then costs a few times the value, however many parameters there are. Reverse order also applies a
small factor before the large one that it cancels, as in 1/(1 + exp(700·a)).
"""

import heapq
from functools import cache, partial

from leastwise.expression.graph import Graph
from leastwise.expression.parser import build_graph, parse_formula

# For each smooth f(u), the factors whose product is df/du.
_DERIVATIVE_FACTORS = {
    "sqrt": ["0.5", "1/f"],
    "exp": ["f"],
    "expm1": ["exp(u)"],
    "log": ["1/u"],
    "log1p": ["1/(1 + u)"],
    "sin": ["cos(u)"],
    "cos": ["-1", "sin(u)"],
    "tan": ["1 + f^2"],
    "asin": ["1/sqrt((1 - u)*(1 + u))"],
    "acos": ["-1", "1/sqrt((1 - u)*(1 + u))"],
    "atan": ["1/(1 + u^2)"],
    "sinh": ["cosh(u)"],
    "cosh": ["sinh(u)"],
    "tanh": ["(1/cosh(u))^2"],  # 1 − f² would cancel in the tails.
    "asinh": ["1/cosh(f)"],
    "acosh": ["1/sinh(f)"],
    "atanh": ["1/((1 - u)*(1 + u))"],
    "erf": ["2/sqrt(pi)", "exp(-u^2)"],
    "erfc": ["-2/sqrt(pi)", "exp(-u^2)"],
}
_parse_factor = cache(parse_formula)


def compute_gradient(graph: Graph, root: int, parameter_mask: int) -> dict[int, int]:
    """The node of ∂root/∂pⱼ for each j whose bit is set in `parameter_mask`, except those that are identically 0."""
    # ∂root/∂node is kept as a product of two parts, of which the first is the same at every data point.
    adjoints, multiply = {root: (graph.one, graph.one)}, partial(graph.apply, "chain_multiply")
    pending, derivatives = [-root] if graph.parameter_masks[root] & parameter_mask else [], {}
    while pending:
        node = -heapq.heappop(pending)
        op, operands, j = graph.nodes[node]
        if op == "parameter":
            derivatives[int(j)] = multiply(*adjoints[node])
        for position, operand in enumerate(operands):
            if not graph.parameter_masks[operand] & parameter_mask:
                continue
            parts = list(adjoints[node])
            for factor in _compute_partial_factors(graph, node, position):
                parts[graph.varies[factor]] = multiply(parts[graph.varies[factor]], factor)
            if parts[0] == graph.zero:
                continue
            if operand in adjoints:
                total = graph.apply("add", multiply(*adjoints[operand]), multiply(*parts))
                parts = [graph.one, total] if graph.varies[total] else [total, graph.one]
            else:
                heapq.heappush(pending, -operand)
            adjoints[operand] = parts[0], parts[1]
    return derivatives


def _compute_partial_factors(graph: Graph, f: int, position: int) -> list[int]:
    """Factors whose product is the derivative of node f with respect to one of its operands."""
    op, operands, _ = graph.nodes[f]
    u, other = operands[position], operands[position - 1]
    apply, one, minus_one, two = graph.apply, graph.one, graph.add_constant(-1.0), graph.add_constant(2.0)
    match op, position:
        case ("add", _) | ("subtract", 0):
            return []
        case ("subtract", 1) | ("negate", _):
            return [minus_one]
        case "multiply" | "chain_multiply", _:
            return [other]
        case "divide", 0:
            return [apply("divide", one, other)]
        case "divide", 1:
            return [minus_one, f, apply("divide", one, u)]
        case "pow", 0:
            return [other, apply("pow", u, apply("subtract", other, one))]
        case "pow", 1:
            return [f, apply("log", other)]
        case "less", _:
            return [graph.zero]
        case "abs", _:
            # At u = 0 use the right derivative: with a derivative of 0, a parameter that starts at 0 could not move.
            return [apply("subtract", one, apply("multiply", two, apply("less", u, graph.zero)))]
        case "min" | "max", _:
            selects_second = apply("less", *(operands[::-1] if op == "min" else operands))
            return [selects_second if position else apply("subtract", one, selects_second)]
        case "atan2", _:
            squared_radius = apply("add", apply("pow", u, two), apply("pow", other, two))
            return [minus_one if position else one, other, apply("divide", one, squared_radius)]
    return [build_graph(_parse_factor(text), graph, {"u": u, "f": f}) for text in _DERIVATIVE_FACTORS[op]]

"""From a formula's text to its operations in postfix order. The text is never evaluated by Python."""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, NoReturn

from leastwise.base.errors import InputError
from leastwise.base.text import suggest_name
from leastwise.expression.graph import Graph

MAX_LENGTH = 20_000  # Bounds the time to parse and differentiate an untrusted formula.
MAX_DEPTH = 100  # Each level takes up to five Python frames, and the default recursion limit is 1000.

FUNCTIONS = {
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "abs", "sign", "erf", "erfc"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"], 1),
    **dict.fromkeys(["asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["pow", "atan2", "min", "max"], 2),
}
"""The functions that a formula may call, and the number of arguments of each (`min` and `max` take more too)."""

_FUNCTION_ALIASES = {"ln": "log", "power": "pow", "minimum": "min", "maximum": "max"}
_FUNCTION_ALIASES |= {f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")}
_OPERATOR_ALIASES = {"**": "^", "−": "-", "×": "*", "·": "*"}
_SUMS, _PRODUCTS = {"+": "add", "-": "subtract"}, {"*": "multiply", "/": "divide"}
_BRACKETS = {"(": ")", "[": "]"}
_TOKEN = re.compile(r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)|\*\*|\S")


class PostfixItem(NamedTuple):
    """A `number` or a `name` to push on the stack, or an operation on the top `arity` entries."""

    op: str
    text: str = ""
    arity: int = 0


def parse_formula(text: str) -> list[PostfixItem]:
    """Return the formula in postfix order, or raise InputError with the position of the error."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    parser = _Parser(text)
    parser.parse_binary()
    parser.expect_closing("")
    return parser.items


def build_graph(items: list[PostfixItem], graph: Graph, leaves: Mapping[str, int]) -> int:
    """Add a parsed formula to a graph, given the node that each name stands for."""
    stack: list[int] = []
    for op, text, arity in items:
        if op == "name":
            node = leaves[text]
        elif op == "number":
            node = graph.add_constant(float(text))
        elif op in ("log2", "log10"):
            node = graph.apply("divide", graph.apply("log", stack.pop()), graph.add_constant(math.log(int(op[3:]))))
        elif op == "sign":
            u = stack.pop()
            node = graph.apply("subtract", graph.apply("less", graph.zero, u), graph.apply("less", u, graph.zero))
        else:
            node = graph.apply(op, *stack[-arity:])
            del stack[-arity:]
        if not math.isfinite(value := graph.get_constant(node) or 0.0):
            raise InputError(f"a constant part of the formula is not finite: it evaluates to {value}")
        stack.append(node)
    return stack.pop()


class _Parser:
    """Recursive descent, with Python's precedence: -a^b is -(a^b), and a^b^c is a^(b^c)."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, _TOKEN.finditer(text)
        self.items: list[PostfixItem] = []
        self.depth = 0
        self.read_token()

    def read_token(self) -> None:
        match = next(self.tokens, None)
        self.token: str = _OPERATOR_ALIASES.get(match[0], match[0]) if match else ""
        self.kind = match.lastgroup if match else None
        self.position = match.start() if match else len(self.text)
        if self.kind == "name" and not self.token.isidentifier():
            self.raise_error(f"{self.token_description} is not a name; write powers as x^2")

    def parse_binary(self, operators: dict[str, str] = _SUMS) -> None:
        """Parse a sum of products, or with `_PRODUCTS` a product of factors."""
        parse_operand = partial(self.parse_binary, _PRODUCTS) if operators is _SUMS else self.parse_factor
        parse_operand()
        while op := operators.get(self.token):
            self.read_token()
            parse_operand()
            self.items.append(PostfixItem(op, arity=2))

    def parse_factor(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.raise_error(f"it is nested more than {MAX_DEPTH} deep")
        if (sign := self.token) in _SUMS:
            self.read_token()
            self.parse_factor()
            if sign == "-":
                self.items.append(PostfixItem("negate", arity=1))
        else:
            self.parse_atom()
            if self.token == "^":
                self.read_token()
                self.parse_factor()
                self.items.append(PostfixItem("pow", arity=2))
        self.depth -= 1

    def parse_atom(self) -> None:
        token, kind = self.token, self.kind
        if not (kind or token in _BRACKETS):
            self.raise_error(f"expected a number, a name or '(', but found {self.token_description}")
        self.read_token()
        if token in _BRACKETS:
            self.parse_binary()
            self.expect_closing(_BRACKETS[token])
        elif kind == "name" and self.token in _BRACKETS:
            self.parse_call(token)
        elif token == "pi":
            self.items.append(PostfixItem("number", repr(math.pi)))
        else:
            self.items.append(PostfixItem(str(kind), token))

    def parse_call(self, name: str) -> None:
        function = _FUNCTION_ALIASES.get(name, name)
        if function not in FUNCTIONS:
            known, fallback = [*FUNCTIONS, *_FUNCTION_ALIASES], "for a product, write * before the bracket"
            hint = suggest_name(name, known, fallback, cutoff=0.6, template="did you mean {!r}?")
            self.raise_error(f"there is no function named {name[:40]!r}; {hint}")
        closing, count = _BRACKETS[self.token], 0
        while not count or self.token == ",":
            self.read_token()
            self.parse_binary()
            count += 1
        arity = FUNCTIONS[function]
        if self.token == closing and count != arity and not (function in ("min", "max") and count > arity):
            self.raise_error(f"{name} takes {arity} argument{'s' * (arity > 1)}, not {count}")
        self.expect_closing(closing)
        self.items += [PostfixItem(function, arity=arity)] * (count - arity + 1)

    def expect_closing(self, closing: str) -> None:
        if self.token == closing:
            return self.read_token()
        if self.kind or self.token in _BRACKETS:
            self.raise_error(f"an operator is missing before {self.token_description}; write products with *")
        hints = {"=": "; give only the right-hand side", ".": "; write exp, not np.exp", ",": "; write 1.5, not 1,5"}
        expected = repr(closing) if closing else "an operator"
        self.raise_error(f"expected {expected}, but found {self.token_description}{hints.get(self.token, '')}")

    @property
    def token_description(self) -> str:
        return repr(self.token[:40]) if self.token else "the end"

    def raise_error(self, reason: str) -> NoReturn:
        before = self.text[max(0, self.position - 30) : self.position]
        location = f"at character {self.position + 1}" + (f", after {before!r}" if before else "")
        raise InputError(f"cannot read the formula {location}: {reason}")

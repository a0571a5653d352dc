import math
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.expression.parser import MAX_DEPTH, MAX_LENGTH
from support import assert_allclose


def evaluate_formula(text, x=2.0, **parameters):
    return lw.Formula(text).bind(parameters).value([[x]], list(parameters.values()))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3*x^2+1", 13),
        ("3*x**2+1", 13),
        ("-x^2", -4),
        ("x^3^2", 512),
        ("x^-2*3", 0.75),
        ("12/x/3", 2),
        ("1-x-3", -4),
        ("--x", 2),
        ("1e1 + .5 + 2.E-1*x", 10.9),
        ("exp[x - 2]", 1),
        ("3 × x − 1", 5),
        ("min(5, x, 3) + max(x, 7, -1)", 9),
        ("arctan(x/2)/pi", 0.25),
        ("ln(x)/log(x) + log2(8*x) + log10(50*x)", 7),
        ("sign(-x) + abs(-x)\n + x^0", 2),
    ],
)
def test_parser_follows_operator_precedence(text, expected):
    assert_allclose(evaluate_formula(text), expected, rtol=1e-15)


@pytest.mark.parametrize(
    "name", ["E", "I", "N", "e", "gamma", "lambda", "τ", "µ", "None", "p0", "t0", "exp", "__import__"]
)
def test_parser_accepts_any_identifier_as_parameter(name):
    assert lw.Formula(f"{name}*exp(x)").names == (name, "x")
    assert_allclose(evaluate_formula(f"{name}*exp(x)", **{name: 3.0}), 3 * math.exp(2), rtol=1e-15)


def test_parser_distinguishes_micro_from_mu():
    assert evaluate_formula("\u00b5 - \u03bc", **{"\u00b5": 5.0, "\u03bc": 2.0}) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("a*", "found the end"),
        ("2x", "operator is missing before 'x'"),
        ("(a)(x)", "operator is missing"),
        ("a(x+1)", "no function named 'a'"),
        ("Exp(x)", "did you mean 'exp'"),
        ("exp(x", "expected ')'"),
        ("exp(x]", "expected ')'"),
        ("exp(x, 2)", "takes 1 argument, not 2"),
        ("min(x)", "takes 2 arguments"),
        ("y = a*x", "right-hand side"),
        ("np.exp(x)", "write exp"),
        ("(x - m)²", "write powers"),
        ("1,5*x", "write 1.5"),
        ("a*x²", "write powers as x^2"),
        ("__import__('os')", "no function named"),
        ("x if a else b", "operator is missing"),
        ("9**9**9**9", "not finite"),
        ("x + 1e999", "not finite"),
        ("x + 1/0", "not finite"),
        ("x + log(-1)", "not finite"),
    ],
)
def test_parser_invalid_text_reports_cause(text, cause):
    with pytest.raises(lw.InputError, match=re.escape(cause)):
        lw.Formula(text)


@pytest.mark.parametrize("text", ["(" * 5000 + "x" + ")" * 5000, "-" * 5000 + "x", "x^" * 5000 + "x", "exp(" * 3000])
def test_parser_deep_nesting_raises_input_error(text):
    with pytest.raises(lw.InputError, match=f"more than {MAX_DEPTH} deep"):
        lw.Formula(text)


def test_parser_accepts_max_length_and_rejects_longer():
    terms = MAX_LENGTH // 4
    text = "+".join(["a*x"] * terms)
    assert lw.Formula(text).bind(["a"]).jacobian([[2.0]], [1.0]) == 2 * terms
    with pytest.raises(lw.InputError, match="limit"):
        lw.Formula(text + "+x")


def test_parser_long_signed_product_does_not_overflow_stack():
    assert evaluate_formula("x" + "*-a" * 6001, a=1.0) == -2


def test_curvature_oversized_graph_raises_input_error():
    names = [f"a{j}" for j in range(1200)]
    model = lw.Formula("x*" + "*".join(names)).bind(names)
    with pytest.raises(lw.InputError, match="operations"):
        model.curvature([[1.0]], np.ones(len(names)), [1.0])


def test_bind_invalid_names_raises_input_error():
    with pytest.raises(lw.InputError, match="'b'"):
        lw.Formula("a*x + b").bind(["a"])
    with pytest.raises(lw.InputError, match="twice"):
        lw.Formula("a*x").bind(["a", "x"])
    with pytest.raises(lw.InputError, match="2 parameters"):
        lw.Formula("a*x + b").bind(["a", "b"]).value([[1.0]], [1.0])


def test_bind_result_is_cached_and_picklable():
    model = lw.Formula("a*x").bind(["a"], ["x"])
    assert lw.Formula("a*x").bind(("a",), ("x",)) is model
    assert pickle.loads(pickle.dumps(model)).value([[2.0]], [3.0]) == 6


FRAGMENTS = [*"()[],+-*/^ .'\\\0xa019²τ", "**", "exp(", "min(", "pow(", "sign(", "log2(", "1e308", "pi", "\ud800"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=9).map("".join) | st.text(max_size=12))
def test_parser_arbitrary_text_is_rejected_or_differentiable(text):
    try:
        formula = lw.Formula(text)
    except lw.InputError:
        return
    names = [name for name in formula.names if name != "x"]
    assert formula.bind(names).jacobian([[0.0, 1.0]], np.ones(len(names))).shape == (2, len(names))

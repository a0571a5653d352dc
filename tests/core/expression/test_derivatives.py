import math
import re

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.expression.graph import chain_multiply
from leastwise.expression.parser import FUNCTIONS
from leastwise.expression.problem import formula_problem
from leastwise.expression.program import PROGRAM_FUNCTIONS
from leastwise.expression.tape import BLOCK_SIZE, MAX_POINTS_PER_CALL
from support import assert_allclose

pytestmark = pytest.mark.filterwarnings("error")

MPMATH_FUNCTIONS = {name: getattr(mpmath, name, None) for name in FUNCTIONS}
MPMATH_FUNCTIONS |= {"abs": abs, "min": min, "max": max, "pow": mpmath.power, "log2": lambda u: mpmath.log(u, 2)}


def compute_reference(text, x, p):
    """The value, gradient and Hessian in a and b, by differences in 50 digits."""

    def f(a, b):
        return eval(text, MPMATH_FUNCTIONS | {"a": a, "b": b, "x": mpmath.mpf(x)})

    with mpmath.workdps(50):
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        return np.array([float(mpmath.diff(f, list(map(mpmath.mpf, p)), order)) for order in orders])


def compute_derivatives(text, x, p):
    model = lw.Formula(text).bind(["a", "b"])
    return np.r_[model.value([[x]], p), model.jacobian([[x]], p)[0], model.curvature([[x]], p, [1.0]).ravel()]


def run_program(program, x, p):
    scope = {name: getattr(math, name) for name in PROGRAM_FUNCTIONS if hasattr(math, name)}
    scope |= {"chain_multiply": chain_multiply, "x0": x} | {f"p{j}": value for j, value in enumerate(p)}
    exec("\n".join(program.setup + program.body), scope)
    return [eval(result, scope) for result in (program.value, *program.gradient)]


def make_call_formula(name):
    return f"{name}({'1 + ' * (name == 'acosh')}a*x*b{', b + a' * (FUNCTIONS[name] - 1)})*b"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_every_function_match_high_precision(name):
    text, p = make_call_formula(name), [0.7, 0.9]
    expected = compute_reference(text, 0.8, p)
    assert_allclose(compute_derivatives(text, 0.8, p), expected, rtol=1e-13, atol=1e-30)
    assert_allclose(
        run_program(lw.Formula(text).bind(["a", "b"]).generate_program(), 0.8, p), expected[:3], rtol=1e-13, atol=1e-30
    )


@pytest.mark.parametrize("m", [0, 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1, MAX_POINTS_PER_CALL + 1])
def test_tape_any_length_evaluates_every_point(m):
    x = np.linspace(1.0, 2.0, m)
    model = lw.Formula("a*log(x) + b").bind(["a", "b"])
    assert_allclose(model.value([x], [2.0, 3.0]), 2 * np.log(x) + 3, rtol=1e-15)
    assert_allclose(model.jacobian([x], [2.0, 3.0]), np.column_stack([np.log(x), np.ones(m)]), rtol=1e-15)


expressions = st.recursive(
    st.sampled_from(["a", "b", "x", "a", "b", "x", "0", "1", "2", "0.5"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "sin", "tanh", "atan", "erf"]), inner)
        | st.builds("exp(-({})**2)".format, inner)
        | st.builds("(3 + sin({}))**{}".format, inner, st.sampled_from(["a", "x", "2", "3", "-1", "-2", "0.5", "-0.5"]))
    ),
    max_leaves=10,
)


@settings(max_examples=300)
@given(expressions)
def test_derivatives_random_expression_match_high_precision(text):
    x, p = 0.8125, [0.71, -1.37]
    try:
        lw.Formula(text)
        expected = compute_reference(text, x, p)
    except (lw.InputError, ZeroDivisionError):
        assume(False)
    assume(np.abs(expected).max() < 1e6)
    tolerance = 1e-11 * max(np.abs(expected).max(), 1.0)
    assert_allclose(compute_derivatives(text, x, p), expected, rtol=0, atol=tolerance)
    assert_allclose(
        run_program(lw.Formula(text).bind(["a", "b"]).generate_program(), x, p), expected[:3], rtol=0, atol=tolerance
    )


@pytest.mark.parametrize(
    ("text", "x", "gradient"),
    [
        ("a*x^b", 0.0, [0, 0]),
        ("1/(1 + (x/a)^b)", 0.0, [0, 0]),
        ("1/(1 + (a/x)^b)", 0.0, [0, 0]),
        ("sqrt(a*x) + b", 0.0, [0, 1]),
        ("a*exp(-b/x)", 0.0, [0, 0]),
        ("a*exp(-(x/a)^b)", 0.0, [1, 0]),
        ("max(x - a, 0)^b", 1.0, [0, 0]),
        ("a/(1 + exp(b*x))", 1e4, [0, 0]),
        ("a/(1 + exp(b*x))", 1419.0, [0, 0]),
        ("a/(1 + exp(b*x))^(1/b)", 1e4, [0, 0]),
        ("a*exp(-exp(b*x))", 1e4, [0, 0]),
        ("a*tanh(b*x)", 1e4, [1, 0]),
        ("min(a, x) + max(b, x)", 0.5, [0, 1]),
        ("abs(a - x) + b", 2.0, [1, 1]),
    ],
)
def test_jacobian_removable_singularity_equals_limit(text, x, gradient):
    model, p = lw.Formula(text).bind(["a", "b"]), [2.0, 0.5]
    for m in (1, BLOCK_SIZE + 1):
        assert_allclose(model.jacobian([np.full(m, x)], p), [gradient] * m, rtol=0, atol=1e-300)
    assert np.isfinite(formula_problem(text, {"x": [x]}, [1.0], {"a": 2.0, "b": 0.5}).hess(p)).all()
    assert "chain_multiply" in "".join(model.generate_program().body) or "^" not in text


def test_value_outside_domain_is_nan():
    for text in ("log(a*x)", "(a*x)^0.3", "max(sqrt(a*x), 0)", "min(0, sqrt(a*x))", "0*sqrt(a*x)"):
        assert np.isnan(lw.Formula(text).bind(["a"]).value([[-1.0]], [1.0]))


def test_value_quotient_in_sum_cancels_exactly():
    assert 49 * (1 / 49) != 1
    assert lw.Formula("sqrt(x/m - 1)").bind(["m"]).value([[49.0]], [49.0]) == 0


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_jacobian_extreme_scale_is_accurate(unit):
    J = lw.Formula("exp(-(x/w)^2)").bind(["w"]).jacobian([[unit]], [unit])
    assert_allclose(J, 2 / math.e / unit, rtol=1e-15)


def test_exp_error_is_below_one_ulp():
    x = np.r_[np.linspace(-745.0, 709.78, 4001), np.linspace(-1.0, 1.0, 1001)]
    model = lw.Formula("exp(x)").bind([])
    values = model.value([x], [])
    with mpmath.workdps(30):
        assert max(abs(mpmath.exp(u) - v) / math.ulp(v) for u, v in zip(x.tolist(), values.tolist())) < 1
    edges = model.value([[0.0, 709.79, np.inf, -746.0, -np.inf, np.nan]], [])
    np.testing.assert_array_equal(edges, [1.0, np.inf, np.inf, 0.0, 0.0, np.nan])


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("largest", [1e-9, 7.0, 1e4, 1e9])
def test_sin_and_cos_error_is_below_two_ulps(name, largest):
    x = np.linspace(-largest, largest, 1001)
    x = np.r_[x, np.trunc(x / (np.pi / 2)) * (np.pi / 2)]
    model = lw.Formula(f"{name}(x)").bind([])
    with mpmath.workdps(30):
        errors = [
            abs(MPMATH_FUNCTIONS[name](u) - v) / math.ulp(v) for u, v in zip(x.tolist(), model.value([x], []).tolist())
        ]
    assert max(errors) < 2
    assert all(np.isnan(model.value([[u]], [])) for u in (np.nan, np.inf))


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a*exp(-x/t) + c", "a c"),
        ("(a + b*x)/(1 + c*x)", "a b"),
        ("a*(b + c*x)", "b c"),
        ("h*(e*x + (1 - e)*x^2) + g*(e*sin(x) + 1)", "h g"),
        ("a*a*x + b", "b"),
        ("a*exp(-a*x)", ""),
        ("abs(a)*x + max(b, x) + sign(c)", ""),
        ("x/a", ""),
    ],
)
def test_linear_lists_jointly_linear_parameters(text, linear):
    formula = lw.Formula(text)
    names = [name for name in formula.names if name != "x"]
    assert [names[j] for j in formula.bind(names).linear] == linear.split()


def test_program_contains_no_user_text():
    program = lw.Formula("secret*exp(-hidden/τ) + τ^2").bind(["secret", "τ"], ["hidden"]).generate_program()
    words = set(re.findall(r"[^\W\d]\w*", " ".join([*program.setup, *program.body, program.value, *program.gradient])))
    assert all(re.fullmatch(r"[ptx]\d+|exp", word) for word in words)
    assert not any("x0" in statement for statement in program.setup)


def test_formula_problem_has_weighted_residual_and_full_hessian():
    x, y, sigma, a = np.array([1.0, 2.0]), np.array([3.0, 5.0]), np.array([0.5, 2.0]), 0.3
    problem = formula_problem("exp(a*x)", {"x": x}, y, {"a": a}, sigma=sigma)
    r, J = (np.exp(a * x) - y) / sigma, x * np.exp(a * x) / sigma
    assert_allclose(problem.fun(problem.x0), r, rtol=1e-15)
    assert_allclose(problem.jac(problem.x0), J[:, None], rtol=1e-15)
    assert_allclose(problem.hess(problem.x0), [[J @ J + r @ (x * J)]], rtol=1e-14)

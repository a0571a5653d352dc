import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Backend
from support import assert_allclose


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"x0": [np.nan, 1]}, r"x0\[0\] is nan"),
        ({"x0": []}, "at least one"),
        ({"x0": [[1, 2]]}, "vector"),
        ({"x0": ["a", "b"]}, "x0 must hold numbers"),
        ({"x0": [1j, 1]}, "x0 must be real"),
        ({"bounds": (0, 1)}, r"x0\[0\].*outside"),
        ({"bounds": (1, 0)}, "no value"),
        ({"bounds": ([0, 0, 0], 1)}, "2 unknowns"),
        ({"loss": "l1"}, "soft_l1"),
        ({"f_scale": 0}, "f_scale"),
        ({"max_nfev": 0}, "max_nfev"),
        ({"max_nfev": 2.5}, "max_nfev"),
        ({"xtoll": 1e-3}, "Did you mean 'xtol'"),
        ({"shrink": 2}, "shrink"),
        ({"method": "lm-marquart"}, "Did you mean 'lm-marquardt'"),
        ({"method": "householder"}, "solves linear"),
        ({"backend": "qr"}, "no backend"),
        ({"jac": lambda x: np.ones((3, 2))}, r"shape \(2, 2\)"),
        ({"jac": np.eye(2)}, "jac must be a function"),
        ({"backend": Backend("invalid", lambda A, b: np.linalg.qr(A))}, "must return a Reduction"),
        ({"gtol": 1e-8}, "'auto' has no option 'gtol'"),
        ({"callback": 3}, "callback"),
        ({"fun": None}, "fun must be a function"),
        ({"fun": lambda x: None}, "what fun returns"),
        ({"fun": lambda x: []}, "no residuals"),
        ({"fun": lambda x: [1.0, np.inf]}, "residual 1 is inf"),
        ({"fun": lambda x: np.ones(2 if x[0] == -1.2 else 3)}, "2 residuals at first"),
    ],
)
def test_least_squares_invalid_argument_raises_input_error(arguments, pattern):
    with pytest.raises(lw.InputError, match=pattern):
        lw.least_squares(**{"fun": rosenbrock, "x0": [-1.2, 1.0], **arguments})


def test_least_squares_args_and_kwargs_reach_fun_and_jac():
    result = lw.least_squares(lambda x, a, b: a * x - b, 0.0, lambda x, a, b: a, args=(2.0,), kwargs={"b": 6.0})
    assert_allclose(result.x, [3.0], rtol=1e-14)


@pytest.mark.parametrize("has_jacobian", [False, True])
def test_least_squares_complex_residuals_fit_both_parts(has_jacobian):
    w = np.linspace(1.0, 10.0, 10)
    z = 3.0 + 0.4j * w + 0.1j
    jac = (lambda p: np.column_stack([np.ones(10), 1j * w])) if has_jacobian else None
    result = lw.least_squares(lambda p: p[0] + 1j * w * p[1] - z, [1.0, 1.0], jac)
    assert_allclose(result.x, [3.0, w @ z.imag / (w @ w)], rtol=1e-9)
    assert_allclose(result.residual, result.x[0] + 1j * w * result.x[1] - z, rtol=0, atol=1e-14)


def test_least_squares_underdetermined_problem_succeeds():
    result = lw.least_squares(lambda x: x @ x - 4, [1.0, 2.0, 3.0])
    assert (result.success, result.rank) == (True, 1)
    assert_allclose(result.x @ result.x, 4.0, rtol=1e-14)


@pytest.mark.parametrize("error", [KeyError("user error"), StopIteration(), FloatingPointError(), KeyboardInterrupt()])
@pytest.mark.parametrize("call_count", [0, 2, 9])
def test_least_squares_user_exception_propagates_unchanged(error, call_count):
    calls = []

    def residual(x):
        if len(calls) == call_count:
            raise error
        calls.append(1)
        return rosenbrock(x)

    with pytest.raises(type(error)) as exc_info:
        lw.least_squares(residual, [-1.2, 1.0])
    assert exc_info.value is error


def test_least_squares_sigint_stops_before_next_step():
    iterates = []
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        lw.least_squares(
            rosenbrock, [-1.2, 1.0], callback=lambda x: iterates.append(x) or signal.raise_signal(signal.SIGINT)
        )
    signal.signal(signal.SIGINT, previous_handler)
    assert len(iterates) == 1


def raise_stop_iteration(x):
    raise StopIteration


@pytest.mark.parametrize(
    "callback", [lambda x: True, raise_stop_iteration, lambda intermediate_result: intermediate_result.cost < 12]
)
def test_callback_stop_request_gives_stopped_status(callback):
    result = lw.least_squares(rosenbrock, [-1.2, 1.0], callback=callback)
    assert (result.status, result.success, result.nit) == (lw.Status.STOPPED, False, 1)


def test_least_squares_fun_overwriting_argument_converges():
    def residual(x):
        r = rosenbrock(x)
        x[:] = np.nan
        return r

    assert_allclose(lw.least_squares(residual, [-1.2, 1.0]).x, 1.0, rtol=1e-12)


def test_result_is_immutable_and_picklable():
    result = lw.least_squares(lambda x: rosenbrock(x), [-1.2, 1.0])
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    assert "success: True" in repr(result)
    assert [point.cost for point in copy.history] == [point.cost for point in result.history]
    with pytest.raises(AttributeError):
        result.cost = 1.0
    with pytest.raises(ValueError, match="read-only"):
        copy.x[0] = 2.0


def test_least_squares_nested_in_threads_converges():
    def solve_outer(shift):
        solve_inner = lambda x: lw.least_squares(lambda y: y**3 - x, [1.0]).x  # noqa: E731
        return lw.least_squares(lambda x: solve_inner(x) - shift, [1.0]).x[0]

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(solve_outer, [2.0, 3.0, 4.0, 5.0])), [8, 27, 64, 125], rtol=1e-9)


def test_least_squares_fun_reusing_output_array_converges():
    """A residual function may return the same array on every call."""
    t = np.linspace(0.5, 6.0, 12)
    y = 4.0 * t / (1.5 + t)
    out = np.empty(12)

    def residual(p):
        np.subtract(p[0] * t / (p[1] + t), y, out=out)
        return out

    x0 = np.array([2.0, 3.0])
    result = lw.least_squares(residual, x0)
    assert result.success
    assert_allclose(result.x, [4.0, 1.5], rtol=1e-6)
    assert x0.tolist() == [2.0, 3.0]

"""Checks that the problems of a collection, their derivatives and their references are consistent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.api.jacobian_check import JacobianCheck, check_jacobian
from leastwise.base.arrays import Array
from leastwise.conformance.contract import LAYOUTS
from leastwise.conformance.framework import Collection, Item, Selector, define_check, expect, expect_close, format_array
from leastwise.conformance.generators import draw_noise
from leastwise.conformance.samples import REPEAT_RTOL, ROUNDING_RTOL
from leastwise.problem.descriptors import Case, Reference
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.verification.objective import compute_norm, get_solution_shape, make_points
from leastwise.verification.optimality import compute_kkt_residual, is_minimum

_MAX_COLUMNS = 200  # Each column takes its own evaluations, so a larger Jacobian is only sampled.
_LINEARITY_RTOL = 1e-6  # The second difference over the first: above cancellation error, below any real curvature.
_COST_RTOL = 1e-13  # The rounding error of ‖r‖ relative to ‖r‖ + ‖Dx‖, with a margin for the dimensions.
_DIFFERENCED_KKT_TOLERANCE = 1e-7  # Without `jac`, the gradient has the error of finite differences.
_MAX_SAFE_NORM = 1e150  # The square of a larger norm is near overflow, and that of its reciprocal near underflow.
_MIN_DIGITS_OF_MINIMUM = 8  # From a less accurate reference, `is_minimum` may find a lower cost.


def _select_cases(when: Callable[[Case], object]) -> Selector:
    code = "case = lw.problems()[{!r}]; case.problem, case.reference"
    return lambda subject: [
        Item(case, case.name, code.format(case.name))
        for case in (subject.cases if isinstance(subject, Collection) else ())
        if when(case)
    ]


_NONLINEAR = _select_cases(lambda case: case.kind == "nonlinear")
_WITH_REFERENCE = _select_cases(lambda case: case.answer)


@define_check("problems", _select_cases(lambda _: True))
def check_building(item: Item) -> None:
    """Each case builds a problem of the kind that it declares, and the same one every time."""
    case, problem = item.target, item.target.problem
    expect(isinstance(problem, LinearProblem | NonlinearProblem), "a problem", type(problem).__name__)
    expect(problem.kind == case.kind, f"a {case.kind} problem", f"a {problem.kind} one")
    first, second = _compute_fingerprint(problem), _compute_fingerprint(case.build())
    for name, value in first.items():
        is_equal = np.array_equal(value, second[name], equal_nan=True)
        expect(is_equal, f"the same {name} from every build; seed any noise", f"a different {name}")


@define_check("problems", _NONLINEAR)
def check_functions(item: Item) -> None:
    """The residual is finite at the start. It and its derivatives change no argument and keep no state."""
    problem = item.target.problem
    for name in ("fun", "jac", "hess"):
        if function := getattr(problem, name):
            x = problem.x0.copy()
            value = _as_dense(function(x)).copy()
            expect(np.array_equal(x, problem.x0), f"{name} to leave x at {format_array(problem.x0)}", x)
            expect(name != "fun" or np.isfinite(value).all(), "finite residuals at the start", value)
            for label, convert in LAYOUTS.items():
                repeated = np.nan_to_num(_as_dense(function(convert(x))))
                expect_close(f"{name}(x0)", repeated, np.nan_to_num(value), REPEAT_RTOL, f"again, with x0 {label}")


@define_check("problems", _NONLINEAR)
def check_derivatives(item: Item) -> None:
    """The Jacobian and the Hessian agree with differences, at the start, near it and at the solution."""
    problem = item.target.problem
    if problem.jac is None:
        return
    # A Jacobian may be infinite at a point, as that of √x is at 0, but not at all of them.
    points = [x for x in _list_test_points(item.target) if np.isfinite(_as_dense(problem.jac(x))).all()]
    expect(points, "a finite Jacobian", _as_dense(problem.jac(problem.x0)))
    for x in points:
        result = _compare_jacobian(problem.fun, x, problem.jac, problem.bounds)
        expect(result, f"a Jacobian that agrees with differences at x = {format_array(x)}", result.message)
        if problem.hess:  # The Hessian is the Jacobian of the gradient Jᵀr.
            result = _compare_jacobian(
                lambda y: (problem.jac(y).conj().T @ problem.fun(y)).real, x, problem.hess, problem.bounds
            )
            message = result.message.replace("jac[", "hess[")
            expect(result, f"JᵀJ + Σ rᵢ∇²rᵢ as the Hessian at x = {format_array(x)}", message)


@define_check("problems", _NONLINEAR)
def check_structure(item: Item) -> None:
    """The residual is linear in the parameters declared `linear`, and `jac_sparsity` misses no entry."""
    problem, x = item.target.problem, item.target.problem.x0
    if problem.linear:
        step = np.zeros(len(x))
        step[list(problem.linear)] = np.linspace(0.2, 0.4, len(problem.linear))
        step *= np.where(x, x, 1.0)
        r0, r1, r2 = (np.array(problem.fun(x + k * step)) for k in range(3))
        curvature = compute_norm(r2 - 2 * r1 + r0)
        is_linear = curvature <= _LINEARITY_RTOL * compute_norm(r2 - r0) + ROUNDING_RTOL * compute_norm(r0)
        expect(is_linear, f"residuals linear in parameters {problem.linear}", f"a second difference of {curvature:.3g}")
    if problem.jac_sparsity is not None:
        from scipy.sparse import csc_array

        pattern, x = csc_array(problem.jac_sparsity), _list_test_points(item.target)[1]
        r = np.array(problem.fun(x.copy()))
        for j in np.unique(np.linspace(0, len(x) - 1, _MAX_COLUMNS).astype(int)):
            shifted = x.copy()
            shifted[j] += 1e-3 * (abs(x[j]) or 1.0)
            rows = np.setdiff1d(np.flatnonzero(np.abs(problem.fun(shifted) - r) > 0), pattern[:, [j]].nonzero()[0])
            expect(not rows.size, f"jac_sparsity to mark all of column {j}", f"rows {format_array(rows)} missing")


@define_check("problems", _WITH_REFERENCE)
def check_stated_cost(item: Item) -> None:
    """The reference has the correct shape, and its cost is half the sum of squares, or of the loss, at its x."""
    problem, reference = item.target.problem, item.target.reference
    expect(isinstance(reference, Reference), "a Reference", type(reference).__name__)
    expect(reference.cost >= 0, "a cost of zero or more", reference.cost)
    if reference.x is None:
        return
    shape = get_solution_shape(problem)
    expect(np.shape(reference.x) == shape, f"a solution of shape {shape}", np.shape(reference.x))
    points = make_points(problem, reference.x)
    norm = compute_norm([point.residual_norm for point in points])
    if 0 < reference.cost < np.inf or 1 / _MAX_SAFE_NORM < norm < _MAX_SAFE_NORM:
        scale = norm + compute_norm([point.scaled_x_norm for point in points])
        matches = abs(norm - np.sqrt(2 * reference.cost)) <= _compute_tolerance(reference, _COST_RTOL) * scale
        expect(matches, f"a cost of {0.5 * norm * norm:.15g}, that at the stated solution", reference.cost)


@define_check("problems", _WITH_REFERENCE)
def check_stated_solution(item: Item) -> None:
    """The stated solution is a minimum, to the digits claimed for it, and its own canonical form."""
    problem, reference = item.target.problem, item.target.reference
    if reference is None or reference.x is None:
        return
    x, has_jacobian = np.asarray(reference.x), isinstance(problem, LinearProblem) or problem.jac is not None
    kkt_residual, location = compute_kkt_residual(problem, x), f"at x = {format_array(x)}"
    tolerance = _compute_tolerance(reference, ROUNDING_RTOL if has_jacobian else _DIFFERENCED_KKT_TOLERANCE)
    expected = f"a KKT residual of at most {tolerance:.2g} {location}, for digits={reference.digits:g}"
    expect(kkt_residual <= tolerance, expected, f"{kkt_residual:.3g}")
    if reference.digits >= _MIN_DIGITS_OF_MINIMUM:
        expect(is_minimum(problem, x), f"a minimum {location}", "a lower cost nearby, or a violated bound")
    if reference.canonical:
        expect_close("canonical(x) = x", reference.canonical(x.copy()), x, ROUNDING_RTOL)


def _compute_tolerance(reference: Reference, min_tolerance: float) -> float:
    return max(10 ** (1 - reference.digits), min_tolerance)


def _as_dense(value: Any) -> Array:
    """The value as an array; for a sparse matrix, a matrix-vector product that depends on every entry."""
    return value @ np.linspace(1, 2, value.shape[1]) if hasattr(value, "tocsr") else np.asarray(value)


def _compute_fingerprint(problem: Any) -> dict[str, Array]:
    if isinstance(problem, LinearProblem):
        return {"A": problem.A @ np.linspace(1, 2, problem.A.shape[-1]), "b": problem.b}
    return {"x0": problem.x0, "residual": np.array(problem.fun(problem.x0.copy()))}


def _list_test_points(case: Any) -> list[Array]:
    """x0; a point near it, since an incorrect term often vanishes at 0 or 1; and the solution."""
    problem, x0 = case.problem, case.problem.x0
    nearby = x0 + 0.03 * np.cos(np.arange(len(x0))) * np.where(x0, x0, 1.0)
    nearby = np.clip(nearby, *problem.bounds) if problem.bounds else nearby
    points = [x0.copy(), nearby if np.isfinite(problem.fun(nearby.copy())).all() else x0.copy()]
    solution = np.array(getattr(case.reference, "x", None), dtype=float)
    return [*points, solution] if solution.shape == x0.shape else points


def _compare_jacobian(fun: Callable[[Array], Any], x: Array, jac: Callable[[Array], Any], bounds: Any) -> JacobianCheck:
    """`check_jacobian`, restricted to three random directions if there are more than _MAX_COLUMNS columns."""
    if len(x) <= _MAX_COLUMNS:
        return check_jacobian(fun, x, jac, bounds=bounds)
    distance = np.minimum(x - bounds[0], bounds[1] - x) if bounds else np.inf
    V = np.minimum(np.where(x, np.abs(x), 1.0), distance)[:, None] * np.tanh(draw_noise(len(x), 3)) / 3
    result = check_jacobian(lambda t: fun(x + V @ t), np.zeros(3), lambda t: jac(x + V @ t) @ V, bounds=(-1, 1))
    return result._replace(message=f"Along three random directions, {result.message}")

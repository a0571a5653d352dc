"""For each check, plugins that are correct except for the one fault that it must detect."""

import itertools
import threading
import time
from contextlib import suppress

import numpy as np
from scipy import sparse

import leastwise as lw
from leastwise import Iterate
from leastwise.kit import (
    Backend,
    Case,
    Evaluator,
    LinearProblem,
    Method,
    NonlinearProblem,
    Reduction,
    Reference,
    Solver,
    Status,
)

ALL_CAPABILITIES = {"bounds", "loss", "poisson", "rank-deficient", "wide", "complex"}


def solve_correctly(problem, **options):
    return lw.solve(problem, method="lm-marquardt" if problem.kind == "nonlinear" else "auto", **options)


def make_nonlinear(solve, **declared):
    return Solver("faulty", solve, **{"takes": ALL_CAPABILITIES, "accuracy": "iterative", **declared})


def make_linear(solve, **declared):
    return Solver("faulty", solve, **{"kinds": {"linear"}, **declared})


def alter_result(get_changes, make=make_nonlinear, **declared):
    """A solver whose correct result has some fields changed."""

    def solve(problem):
        result = solve_correctly(problem)
        return result.replace(**get_changes(problem, result))

    return make(solve, **declared)


def make_result(problem, x):
    """A successful result at any x, with a consistent residual and cost."""
    r = problem.A @ x - problem.b
    return lw.Result(x, 0.5 * np.vdot(r, r).real, r)


def reduce_by_qr(A, b):
    n = A.shape[1]
    Q, T = np.linalg.qr(np.column_stack([A, b]))
    return Reduction(T[:n, :n], T[:n, n], np.linalg.norm(T[n:, n]), q=lambda: Q[:, :n])


def alter_reduction(get_changes, **declared):
    return Backend("faulty", lambda A, b: reduce_by_qr(A, b)._replace(**get_changes(reduce_by_qr(A, b))), **declared)


def solve_normal_equations(problem):
    A = problem.A
    return make_result(problem, np.linalg.solve(A.T @ A, A.T @ problem.b))


def solve_by_pinv(problem):
    return make_result(problem, np.linalg.lstsq(problem.A, problem.b)[0])


def overwrite_b(problem):
    result = solve_correctly(problem)
    problem.b -= problem.A @ result.x
    return result


def overwrite_fortran_input(A, b):
    reduction = reduce_by_qr(A, b)
    if A.flags.f_contiguous and A.flags.writeable:
        A[:] = 0
    return reduction


def overwrite_x0(problem):
    result = solve_correctly(problem)
    problem.x0[:] = result.x
    return result


def overwrite_jacobian(problem):
    result = solve_correctly(problem)
    if problem.jac:
        problem.jac(result.x)[:] *= 2
    return result


def assume_c_order(problem):
    return solve_by_pinv(problem.with_data(problem.A.ravel("K").reshape(problem.A.shape), problem.b))


def assume_writable(problem):
    problem.b[0] += 0.0
    return solve_correctly(problem)


BUFFER, CURRENT, CALLS = np.zeros(5), {}, itertools.count(1)


def return_shared_buffer(problem):
    BUFFER[:] = solve_correctly(problem).x
    return make_result(problem, BUFFER)


def share_state_among_threads(problem):
    CURRENT["problem"] = problem
    time.sleep(0.005)
    return solve_correctly(CURRENT["problem"])


def store_fun_per_thread(problem):
    key = threading.get_ident()
    CURRENT[key] = problem.fun
    return solve_correctly(problem.replace(fun=lambda x: CURRENT[key](x), jac=None))


def make_suppressing_solver(kind):
    def solve(problem):
        with suppress(kind):
            return solve_correctly(problem)
        return lw.Result(problem.x0.copy(), np.inf, np.zeros(1), Status.NOT_FINITE)

    return make_nonlinear(solve)


def wrap_exception(problem):
    try:
        return solve_correctly(problem)
    except ValueError as error:
        raise ValueError(str(error)) from error


def evaluate_outside_bounds(problem):
    problem.fun(problem.x0 - 10)
    return solve_correctly(problem)


def loop_forever(problem):
    while True:
        problem.fun(problem.x0)


def abort_at_nan(problem):
    def fun(x):
        if not np.isfinite(r := problem.fun(x)).all():
            raise FloatingPointError
        return r

    with suppress(FloatingPointError):
        return solve_correctly(problem.replace(fun=fun))
    return Evaluator(problem).result(problem.x0, Status.NOT_FINITE)


def use_absolute_tolerance(problem):
    start = Evaluator(problem).result(problem.x0, Status.CONVERGED)
    return start if start.cost < 1e-12 else solve_correctly(problem)


def densify_by_asarray(problem):
    return solve_correctly(
        problem.replace(jac=problem.jac and (lambda x: np.asarray(problem.jac(x))), jac_sparsity=None)
    )


def ignore_radius(model, radius, p):
    p[:] = model.gauss_newton


def rebind_step(model, radius, p):
    p = -model.g  # noqa: F841


def step_along_gradient(model, radius, p):
    p[:] = 0.5 * radius * model.g


def overwrite_gradient(model, radius, p):
    model.g[:] *= -radius / np.linalg.norm(model.g)
    p[:] = model.g


def stall_after_30_calls(model, radius, p, calls=itertools.count()):  # noqa: B008
    """The call counter is shared by all fits."""
    p[:] = model.gauss_newton * min(1, radius / np.linalg.norm(model.gauss_newton)) * (next(calls) < 30)


def reduce_by_cholesky(A, b):
    R = np.linalg.cholesky(A.T @ A).T
    c = np.linalg.solve(R.T, A.T @ b)
    return Reduction(R, c, np.sqrt(abs(b @ b - c @ c)))


def sum_costs(problem):
    result = solve_correctly(problem)
    return result.replace(cost=np.sum(result.cost))


T, SOLUTION = np.linspace(0, 2, 9), np.array([2.0, 1.5])


def fun(x):
    return x[0] * np.exp(-x[1] * T) - 2 * np.exp(-1.5 * T)


def jac(x):
    return np.exp(-x[1] * T)[:, None] * np.column_stack([np.ones(9), -x[0] * T])


def hess(x):
    e, r = np.exp(-x[1] * T), fun(x)
    return jac(x).T @ jac(x) + np.array([[0, -r @ (T * e)], [-r @ (T * e), x[0] * r @ (T * T * e)]])


def make_case(kind="nonlinear", x=SOLUTION, cost=0.0, canonical=None, **changes):
    problem = NonlinearProblem(fun, [1.0, 1.0], jac, hess=hess, linear=[0]).replace(**changes)
    return Case("faulty/decay", kind, lambda: problem, lambda: Reference(x, cost, canonical=canonical))


def negate_in_place(x):
    x *= -1
    return fun(-x)


def make_large_case(error):
    """Too many columns to difference one by one, or to make dense."""
    x = np.linspace(1, 2, 20_000)
    slopes = np.where(np.arange(len(x)) == 777, 2 + error, 2)
    problem = NonlinearProblem(lambda x: x**2 - 2, x, lambda x: sparse.diags_array(slopes * x).tocsr(), bounds=(0, 3))
    return Case("faulty/large", "nonlinear", lambda: problem)


def make_saddle():
    return NonlinearProblem(lambda x: x**2 - 1, [0.5], lambda x: np.diag(2 * x))


CORRECT_PLUGINS = [
    make_nonlinear(solve_correctly),
    make_linear(lambda problem: solve_correctly(problem)),
    alter_reduction(lambda _: {}),
    [make_case(), make_large_case(0.0)],
]
NEAR_SOLUTION = SOLUTION * [1, 1.00001]

# Each fault is paired with a substring of the expected failure report.
FAULTS = {
    "descriptor": [
        (make_nonlinear(solve_correctly, summary=3), "summary"),
        (make_nonlinear(solve_correctly, kinds=()), "at least one kind"),
        (make_linear(solve_correctly, takes={"loss"}), "loss"),
        (make_nonlinear(lambda problem, tolerance: solve_correctly(problem)), "tolerance"),
        (Backend("faulty", lambda A: None), "reduce(A, b)"),
    ],
    "result": [
        (alter_result(lambda _, r: {"x": r.x[:, None]}), "shape (5, 1)"),
        (alter_result(lambda _, r: {"x": list(r.x)}), "list"),
        (alter_result(lambda _, r: {"status": True, "message": "Done."}), "Status"),
        (alter_result(lambda _, r: {"cost": np.array([r.cost])}), "one float"),
        (alter_result(lambda _, r: {"note": lambda: 0}), "pickled"),
        (alter_result(lambda problem, _: {"residual": problem.b}, make_linear), "view of the input"),
        (make_nonlinear(lambda problem: problem.x0), "must return a Result"),
    ],
    "inputs-unchanged": [
        (make_linear(overwrite_b), "b to stay"),
        (Backend("faulty", overwrite_fortran_input), "A to stay"),
        (make_nonlinear(overwrite_x0), "x0 to stay"),
        (make_nonlinear(overwrite_jacobian), "Jacobian to stay"),
    ],
    "memory-layouts": [(make_linear(assume_c_order), "Fortran"), (make_linear(assume_writable), "read-only")],
    "determinism": [(alter_result(lambda _, r: {"x": r.x + 1e-15 * next(CALLS)}), "same x twice")],
    "re-entrancy": [
        (make_linear(return_shared_buffer), "later solve"),
        (make_linear(share_state_among_threads), "threads"),
        (make_nonlinear(store_fun_per_thread), "another solve"),
    ],
    "exceptions": [
        (make_suppressing_solver(ArithmeticError), "ZeroDivisionError"),
        (make_suppressing_solver(KeyboardInterrupt), "KeyboardInterrupt"),
        (make_nonlinear(wrap_exception), "same exception"),
    ],
    "callback": [(make_nonlinear(lambda problem, callback=None: solve_correctly(problem)), "0 calls")],
    "steps": [
        (Method("faulty", ignore_radius), "radius"),
        (Method("faulty", rebind_step), "finite step"),
        (Method("faulty", step_along_gradient), "descent direction"),
        (Method("faulty", overwrite_gradient), "model.g"),
    ],
    "cost": [
        (alter_result(lambda _, r: {"cost": 2 * r.cost}), "a cost of"),
        (alter_result(lambda _, r: {"residual": -r.residual}, make_linear), "residual ="),
    ],
    "optimality": [
        (alter_result(lambda _, r: {"x": r.x + 0.01}), "correct digits"),
        (alter_result(lambda _, r: {"status": Status.BUDGET_EXHAUSTED}), "success status"),
        (make_linear(lambda problem: make_result(problem, solve_correctly(problem).x * (1 + 1e-8))), "KKT"),
        (make_linear(lambda p: make_result(p, solve_by_pinv(p).x.clip(0)), kinds={"nonnegative"}), "can be lowered"),
    ],
    "losses": [
        (make_nonlinear(lambda problem: solve_correctly(problem.replace(loss="linear", counts=None))), "soft_l1")
    ],
    "bounds": [
        (make_nonlinear(evaluate_outside_bounds), "an evaluation"),
        (alter_result(lambda _, r: {"x": r.x - 1e-17}, make_linear, kinds={"nonnegative"}), "a solution"),
    ],
    "counts": [
        (alter_result(lambda _, r: {"nfev": r.nit}), "nfev"),
        (alter_result(lambda _, r: {"njev": 0}), "njev"),
        (make_nonlinear(loop_forever), "no termination"),
    ],
    "budget": [
        (make_nonlinear(lambda problem, max_nfev=None: solve_correctly(problem)), "at most 1 calls"),
        (
            make_nonlinear(
                lambda p, max_nfev=None: solve_correctly(p, max_nfev=max_nfev).replace(status=Status.CONVERGED)
            ),
            "a failure status",
        ),
    ],
    "history": [
        (alter_result(lambda _, r: {"history": r.history[:1]}), "ends at"),
        (alter_result(lambda _, r: {"history": (Iterate(r.x, r.cost + 1, 1),)}), "a cost of"),
    ],
    "no-false-success": [
        (make_nonlinear(use_absolute_tolerance), "nonlinear/faint"),
        (make_linear(solve_normal_equations, accuracy="squares-condition"), "cond-1e12"),
    ],
    "error-bound": [
        (make_linear(solve_normal_equations), "backward-stable"),
        (
            make_linear(
                lambda p: make_result(p, solve_correctly(p).x.astype("f4").astype(float)), accuracy="squares-condition"
            ),
            "error",
        ),
        (alter_result(lambda _, r: {"status": Status.ILL_CONDITIONED}, make_linear), "ill-conditioned"),
    ],
    "several-sides": [
        (make_linear(sum_costs, takes={"multiple"}), "cost ="),
        (alter_result(lambda _, r: {"x": r.x[::-1]}, make_linear, takes={"stacked"}), "x ="),
    ],
    "batches": [(Method("faulty", stall_after_30_calls), "as from fit")],
    "reduction": [
        (alter_reduction(lambda r: {"rho": 0.0}), "ρ²"),
        (alter_reduction(lambda r: {"R": r.R[::-1], "c": r.c[::-1]}), "below the diagonal"),
        (alter_reduction(lambda r: {"permutation": np.zeros(len(r.c), int)}), "a permutation"),
        (alter_reduction(lambda r: {"rank": r.R.shape[1]}, takes={"rank-deficient"}), "a rank of 4"),
        (Backend("faulty", lambda A, b: tuple(reduce_by_qr(A, b))), "a Reduction"),
    ],
    "extras": [
        (alter_reduction(lambda r: {"q": lambda: -r.q()}), "QR ="),
        (alter_reduction(lambda r: {"qr": lambda: (2 * r.q(), r.R / 2)}), "QᴴQ"),
        (alter_reduction(lambda r: {"reduce_another": lambda b: r.c}), "another b"),
    ],
    "damped-solves": [(Backend("faulty", reduce_by_cholesky), "λ = 1e-08")],
    "inner-solves": [(alter_reduction(lambda r: {"c": -r.c}), "lm-marquardt")],
    "rank-deficiency": [
        (
            alter_result(lambda _, r: {"x": r.x + np.array([1, 0, 0, 0, -1])}, make_linear, takes={"rank-deficient"}),
            "twice",
        )
    ],
    "zero-columns": [(make_linear(solve_normal_equations, takes={"rank-deficient"}), "LinAlgError")],
    "wide": [(make_linear(solve_normal_equations, takes={"wide"}), "3x7")],
    "complex": [(make_linear(solve_normal_equations, takes={"complex"}), "linear/complex")],
    "storage": [(make_nonlinear(densify_by_asarray, takes={"sparse"}), "the matrix as 'sparse'")],
    "small-shapes": [(alter_result(lambda _, r: {"x": r.x.squeeze()}, make_linear), "shape (1,)")],
    "extreme-scales": [(make_linear(solve_by_pinv), "mixed-units"), (make_nonlinear(use_absolute_tolerance), "1e-100")],
    "nan-at-trial": [(make_nonlinear(abort_at_nan), "not-finite")],
    "start-at-optimum": [(alter_result(lambda _, r: {"status": r.status if r.nit > 1 else Status.STALLED}), "stalled")],
    "nan-in-data": [
        (make_linear(solve_normal_equations, takes={"unchecked"}), "A[3, 0] is NaN"),
        (make_nonlinear(lambda problem: lw.Result(problem.x0, 0.0, problem.fun(problem.x0))), "residual[3] is NaN"),
    ],
    "refusals": [(make_linear(solve_normal_equations), "or an UnsupportedError")],
    "building": [
        (make_case(kind="linear"), "a linear problem"),
        (Case("faulty/none", "linear", lambda: None), "NoneType"),
        (Case("faulty/noise", "linear", lambda: LinearProblem(np.eye(2), [next(CALLS), 0])), "the same b"),
    ],
    "functions": [
        (make_case(fun=negate_in_place), "leave x"),
        (make_case(fun=lambda x: fun(x) + next(CALLS)), "again"),
        (make_case(fun=lambda x: fun(x) / T), "finite residuals"),
    ],
    "derivatives": [
        (make_case(jac=lambda x: jac(x) * [1, -1]), "jac["),
        # This Jacobian is correct at x0, where x[0] is 1.
        (make_case(jac=lambda x: jac(x) * [1, 1 / x[0]], hess=None, x=None), "jac["),
        (make_case(hess=lambda x: jac(x).T @ jac(x)), "hess["),
        (make_case(jac=lambda x: jac(x) * np.nan), "a finite Jacobian"),
        (make_large_case(0.01), "jac[777, "),
    ],
    "structure": [
        (make_case(linear=[0, 1]), "linear in parameters"),
        (make_case(jac_sparsity=np.eye(9, 2)), "missing"),
    ],
    "stated-cost": [(make_case(cost=1e-9), "a cost of"), (make_case(x=np.ones(3)), "shape (2,)")],
    "stated-solution": [
        (make_case(x=NEAR_SOLUTION, cost=0.5 * fun(NEAR_SOLUTION) @ fun(NEAR_SOLUTION)), "KKT"),
        (Case("faulty/saddle", "nonlinear", make_saddle, lambda: Reference(np.zeros(1), 0.5)), "a minimum"),
        (make_case(canonical=np.sort), "canonical"),
    ],
}

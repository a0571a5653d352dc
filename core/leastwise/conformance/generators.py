"""Small problems whose solutions are known by construction."""

from typing import Any, TypeAlias

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.problem.descriptors import Problem, Reference
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem

Instance: TypeAlias = tuple[Problem, Reference | None]
DECAY = "a*exp(-k*x)"
_BOUNDS = {"nonnegative": (0.0, np.inf), "bounded": (-1.0, 3.0)}


def draw_noise(*shape: int) -> Array:
    """Standard normal entries, seeded by the shape."""
    return np.random.default_rng(shape).standard_normal(shape)


def make_matrix(m: int = 12, n: int = 5, cond: float = 3.0) -> Array:
    """UΣVᵀ, with random singular vectors and singular values that decrease from 1 to 1/cond."""
    k = min(m, n)
    return np.linalg.qr(draw_noise(m, k))[0] * np.geomspace(1, 1 / cond, k) @ np.linalg.qr(draw_noise(n, k))[0].T


def make_dependent_matrix(*factors: float) -> Array:
    """`make_matrix()`, with its last columns replaced by `factors` times its first."""
    A = make_matrix()
    A[:, -len(factors) :] = np.outer(A[:, 0], factors)
    return A


def plant_solution(
    kind: str,
    A: Array,
    *,
    residual_norm: float = 0.3,  # The norm of the component of b outside the range of A.
    active: bool = True,  # Whether the bounds on x[1] and x[2] are active at the solution.
    box: bool = False,  # Whether a nonlinear problem has bounds.
    scale: float = 1.0,  # A factor on the residuals.
    units: Any = 1.0,  # A factor on all the unknowns, or one for each.
    at_optimum: bool = False,  # Whether a nonlinear problem starts from its solution.
) -> tuple[Any, Reference]:
    """Minimise ‖Aφ(x) − b‖, with b chosen to make a fixed x optimal. φ(x) is x, or x + ½ sin x if nonlinear."""
    m, n = A.shape
    x, gradient = np.resize([2.1, 1.3, 1.6, 0.9, 1.7], n), np.zeros(n)
    bounds = _BOUNDS.get("bounded" if box else kind)
    if bounds and active:
        x[1], gradient[1] = bounds[0], 0.2
        if bounds[1] < np.inf:
            x[2], gradient[2] = bounds[1], -0.2
    U, s, Vh = np.linalg.svd(A)
    rank = np.count_nonzero(s > EPS * s[0])
    if rank < n and kind == "linear":
        x = Vh[:rank].conj().T @ (Vh[:rank] @ x)  # The minimum-norm solution.
    r = U[:, :rank] @ (Vh[:rank] @ gradient / s[:rank]) + (residual_norm * U[:, -1] if rank < m else 0.0)
    cond, norm = s[0] / s[rank - 1] if rank else 1.0, scale * float(np.linalg.norm(r))
    attainable = -np.log10(10 * EPS * cond * (1 + cond * np.linalg.norm(r)))  # Wedin's bound.
    reference = Reference(x * units, 0.5 * norm * norm, unique=rank == n, cond=cond, attainable=attainable)
    bounds = bounds and (bounds[0] * units, bounds[1] * units)
    if kind != "nonlinear":
        return LinearProblem(A * (scale / units), scale * (A @ x - r), bounds=bounds), reference
    b = A @ (x + 0.5 * np.sin(x)) - r

    def fun(x: Array) -> Array:
        return scale * (A @ (x / units + 0.5 * np.sin(x / units)) - b)

    def jac(x: Array) -> Array:
        return A * ((1 + 0.5 * np.cos(x / units)) * (scale / units))

    return NonlinearProblem(fun, (x if at_optimum else np.full(n, 0.5)) * units, jac, bounds=bounds), reference


def convert_storage(problem: Problem, storage: str) -> Problem:
    """The same problem with its matrix, or its Jacobian, `sparse` or as an `operator`."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import aslinearoperator

    if isinstance(problem, LinearProblem):
        convert: Any = {"sparse": csr_array, "operator": aslinearoperator}[storage]
        return LinearProblem(convert(problem.A), problem.b, bounds=problem.bounds)
    if (jac := problem.jac) is not None:
        return problem.replace(jac=lambda x: csr_array(jac(x)))
    return problem.replace(jac_sparsity=csr_array(np.ones((len(problem.fun(problem.x0)), len(problem.x0)))))


def make_multiple_rhs(kind: str, *, stacked: bool) -> Instance:
    """Three right-hand sides for one matrix, or for a stack of three."""
    A = make_matrix()
    A, b = (np.stack([A, A[::-1], 2 * A]), draw_noise(3, 12)) if stacked else (A, draw_noise(12, 3))
    return LinearProblem(A, b, bounds=_BOUNDS.get(kind)), None


def make_zero_rhs(kind: str) -> Instance:
    return LinearProblem(make_matrix(), np.zeros(12), bounds=_BOUNDS.get(kind)), Reference(np.zeros(5), 0.0)


def make_affine() -> Instance:
    """A linear problem posed as a nonlinear one, whose `jac` returns the same array object at every call."""
    linear, reference = plant_solution("linear", np.asfortranarray(make_matrix()))
    return NonlinearProblem(lambda x: linear.A @ x - linear.b, np.zeros(5), lambda x: linear.A), reference


def make_decay(x0: list[float], *, scale: float = 1.0, loss: str = "linear") -> Instance:
    """a·exp(−kt), fitted to exact data, to data with outliers under a robust loss, or to Poisson counts."""
    t = np.linspace(0.5, 3, 14)
    y = scale * 4 * np.exp(-t)
    if loss == "poisson":
        y = np.round(y + np.sqrt(y) * draw_noise(14))
    elif loss != "linear":
        y = y + 0.02 * draw_noise(14) + (np.arange(14) % 6 == 2)

    def fun(x: Array) -> Array:
        return scale * x[0] * np.exp(-x[1] * t) - y

    def jac(x: Array) -> Array:
        return scale * np.exp(-x[1] * t)[:, None] * np.column_stack([np.ones(14), -x[0] * t])

    problem = NonlinearProblem(fun, x0, jac, loss=loss, f_scale=0.3, counts=y if loss == "poisson" else None)
    return problem, Reference(np.array([4.0, 1.0]), 0.0) if loss == "linear" else None


def make_rosenbrock() -> Instance:
    """Rosenbrock's function, from its standard start."""
    problem = NonlinearProblem(lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1.0])
    return problem.replace(jac=lambda x: np.array([[-20 * x[0], 10], [-1, 0]])), Reference(np.ones(2), 0.0)


def make_distant_peak() -> Instance:
    """The height and the centre of a peak of width 1 near t = 10⁹."""
    t, solution = 1e9 + np.linspace(-3, 3, 13), np.array([2.0, 1e9])

    def compute_peak(x: Array) -> Array:
        return np.exp(-((t - x[1]) ** 2))

    def jac(x: Array) -> Array:
        return np.column_stack([compute_peak(x), 2 * x[0] * (t - x[1]) * compute_peak(x)])

    problem = NonlinearProblem(lambda x: x[0] * compute_peak(x) - 2 * compute_peak(solution), [1.0, 1e9 + 0.9], jac)
    return problem, Reference(solution, 0.0)


def make_logarithm() -> Instance:
    """log x = 0 from x = 10 and 20, where the Gauss-Newton step makes x negative."""
    return NonlinearProblem(np.log, [10.0, 20.0], lambda x: np.diag(1 / x)), Reference(np.ones(2), 0.0)


def make_undefined_at_trial(value: float) -> Instance:
    """A nonlinear problem whose residuals all equal `value` at the first point evaluated away from x0."""
    problem, reference = plant_solution("nonlinear", make_matrix())
    undefined: list[Array] = []

    def fun(x: Array) -> Array:
        if not undefined and np.count_nonzero(np.abs(x - problem.x0) > 0.01) > 1:  # Not a difference step.
            undefined.append(x.copy())
        return np.full(12, value) if undefined and np.array_equal(x, undefined[0]) else problem.fun(x)

    return problem.replace(fun=fun), reference


def make_decay_batch() -> tuple[Array, Array, dict[str, float]]:
    """x, Y and p0 for 12 noisy curves of `DECAY` that differ in both parameters."""
    x, heights, rates = np.linspace(0, 3, 10), np.linspace(2, 5, 12), np.linspace(1.5, 0.6, 12)
    return x, heights[:, None] * np.exp(-np.outer(rates, x)) + 0.03 * draw_noise(12, 10), {"a": 3.0, "k": 1.0}

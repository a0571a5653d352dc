"""The problems that are defined for any number n of parameters."""

import numpy as np

from leastwise.kit import NonlinearProblem
from leastwise.linalg import Array


def rosenbrock(n: int) -> NonlinearProblem:
    half = np.eye(n // 2)
    constant = np.kron(half, [[0, 10], [-1, 0]])

    def fun(x: Array) -> Array:
        r, a = np.empty_like(x), x[::2]
        r[::2], r[1::2] = 10 * (x[1::2] - a * a), 1 - a
        return r

    def jac(x: Array) -> Array:
        J = constant.copy()
        J.flat[:: 2 * n + 2] = -20 * x[::2]
        return J

    return NonlinearProblem(fun, [-1.2, 1] * (n // 2), jac)


def powell_singular(n: int) -> NonlinearProblem:
    """In each block of four, r = (a + 10b, √5(c − d), (b − 2c)², √10(a − d)²), written as Lx + (Qx)²."""
    blocks, zero, p, q = np.eye(n // 4), [0, 0, 0, 0], 5**0.5, 10**0.25
    L = np.kron(blocks, np.array([[1, 10, 0, 0], [0, 0, p, -p], zero, zero]))
    Q = np.kron(blocks, np.array([zero, zero, [0, 1, -2, 0], [q, 0, 0, -q]]))
    x0 = [3, -1, 0, 1] * (n // 4)
    return NonlinearProblem(lambda x: L @ x + (Q @ x) ** 2, x0, lambda x: L + 2 * (Q @ x)[:, None] * Q)


def watson(n: int) -> NonlinearProblem:
    """A polynomial p with p(0) = 0 and p′ = p² + 1 at 30 points; V gives its values and D its derivatives."""
    V = np.vander(np.append(np.arange(1, 30) / 29, [0, 0]), n, increasing=True)
    D, y = np.roll(V, 1, axis=1) * np.arange(n), np.ones(31)
    D[29], V[29], y[29] = V[30], 0, 0
    return NonlinearProblem(lambda x: D @ x - (V @ x) ** 2 - y, np.zeros(n), lambda x: D - 2 * (V @ x)[:, None] * V)


def penalty_1(n: int) -> NonlinearProblem:
    a = 1e-5**0.5
    top = a * np.eye(n)

    def fun(x: Array) -> Array:
        return np.concatenate([a * (x - 1), [x @ x - 0.25]])

    return NonlinearProblem(fun, np.arange(1, n + 1), lambda x: np.concatenate([top, [2 * x]]))


def penalty_2(n: int) -> NonlinearProblem:
    a, identity, weights = 1e-5**0.5, np.eye(n), np.arange(n, 0.0, -1)
    pairs = identity[1:] + identity[:-1]
    sums = np.concatenate([pairs, identity[1:]])
    y = np.concatenate([pairs @ np.exp(np.arange(1, n + 1) / 10), np.full(n - 1, np.exp(-0.1))])

    def fun(x: Array) -> Array:
        return np.concatenate([[x[0] - 0.2], a * (sums @ np.exp(x / 10) - y), [weights @ x**2 - 1]])

    def jac(x: Array) -> Array:
        return np.concatenate([identity[:1], sums * (a / 10 * np.exp(x / 10)), [2 * weights * x]])

    return NonlinearProblem(fun, np.full(n, 0.5), jac)


def variably_dimensioned(n: int) -> NonlinearProblem:
    j, identity = np.arange(1.0, n + 1), np.eye(n)

    def fun(x: Array) -> Array:
        total = j @ (x - 1)
        return np.concatenate([x - 1, [total, total**2]])

    return NonlinearProblem(fun, 1 - j / n, lambda x: np.concatenate([identity, [j, 2 * (j @ (x - 1)) * j]]))


def trigonometric(n: int) -> NonlinearProblem:
    i = np.arange(1.0, n + 1)

    def fun(x: Array) -> Array:
        cos = np.cos(x)
        return n - cos.sum() + i * (1 - cos) - np.sin(x)

    def jac(x: Array) -> Array:
        sin = np.sin(x)
        return sin + np.diag(i * sin - np.cos(x))

    return NonlinearProblem(fun, np.full(n, 1 / n), jac)


def brown_almost_linear(n: int) -> NonlinearProblem:
    diagonal = np.eye(n, dtype=bool)

    def fun(x: Array) -> Array:
        r = x + (x.sum() - (n + 1))
        r[-1] = x.prod() - 1
        return r

    def jac(x: Array) -> Array:
        J = diagonal + 1.0
        J[-1] = np.where(diagonal, 1, x).prod(axis=1)
        return J

    return NonlinearProblem(fun, np.full(n, 0.5), jac)


def discrete_boundary_value(n: int) -> NonlinearProblem:
    t, h = np.arange(1, n + 1) / (n + 1), 1 / (n + 1)
    T = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)

    def fun(x: Array) -> Array:
        return T @ x + h**2 / 2 * (x + t + 1) ** 3

    return NonlinearProblem(fun, t * (t - 1), lambda x: T + np.diag(1.5 * h**2 * (x + t + 1) ** 2))


def discrete_integral_equation(n: int) -> NonlinearProblem:
    t, identity = np.arange(1, n + 1) / (n + 1), np.eye(n)
    G = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t)) / (2 * (n + 1))

    def fun(x: Array) -> Array:
        return x + G @ (x + t + 1) ** 3

    return NonlinearProblem(fun, t * (t - 1), lambda x: identity + G * (3 * (x + t + 1) ** 2))


def broyden_tridiagonal(n: int) -> NonlinearProblem:
    T = 3 * np.eye(n) - 2 * np.eye(n, k=1) - np.eye(n, k=-1)
    return NonlinearProblem(lambda x: T @ x - 2 * x**2 + 1, np.full(n, -1), lambda x: T - np.diag(4 * x))


def broyden_banded(n: int) -> NonlinearProblem:
    band = np.tri(n, k=1) - np.tri(n, k=-6) - np.eye(n)

    def fun(x: Array) -> Array:
        return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))

    return NonlinearProblem(fun, np.full(n, -1), lambda x: np.diag(2 + 15 * x**2) - band * (1 + 2 * x))


def linear_full_rank(n: int) -> NonlinearProblem:
    return _make_linear(np.eye(2 * n, n) - 1 / n)


def linear_rank_1(n: int) -> NonlinearProblem:
    return _make_linear(np.outer(np.arange(1.0, 2 * n + 1), np.arange(1, n + 1)))


def linear_rank_1_zero_edges(n: int) -> NonlinearProblem:
    return _make_linear(np.pad(np.outer(np.arange(1.0, 2 * n - 1), np.arange(2, n)), 1))


def _make_linear(A: Array) -> NonlinearProblem:
    return NonlinearProblem(lambda x: A @ x - 1, np.ones(A.shape[1]), lambda x: A.copy())


def chebyquad(n: int) -> NonlinearProblem:
    """Nodes on [0, 1] whose unweighted mean integrates the first n Chebyshev polynomials."""
    integrals = np.array([0 if i % 2 else 1 / (1 - i * i) for i in range(1, n + 1)])
    slopes = np.polynomial.chebyshev.chebder(np.eye(n + 1))[:, 1:].T * (2 / n)

    def evaluate_polynomials(x: Array) -> Array:
        T = np.ones((n + 1, n), x.dtype)
        T[1] = 2 * x - 1
        twice = 2 * T[1]
        for i in range(1, n):
            T[i + 1] = twice * T[i] - T[i - 1]
        return T

    def fun(x: Array) -> Array:
        return evaluate_polynomials(x)[1:].sum(axis=1) / n - integrals

    return NonlinearProblem(fun, np.arange(1, n + 1) / (n + 1), lambda x: slopes @ evaluate_polynomials(x)[:-1])

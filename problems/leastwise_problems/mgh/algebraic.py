"""The problems of fixed size that are systems of equations, with no data."""

import numpy as np

from leastwise.kit import NonlinearProblem
from leastwise.linalg import Array


def freudenstein_roth() -> NonlinearProblem:
    def fun(x: Array) -> Array:
        a, b = x
        return np.array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])

    def jac(x: Array) -> Array:
        b = x[1]
        return np.array([[1, (10 - 3 * b) * b - 2], [1, (3 * b + 2) * b - 14]])

    return NonlinearProblem(fun, [0.5, -2], jac)


def powell_badly_scaled() -> NonlinearProblem:
    def fun(x: Array) -> Array:
        a, b = x
        return np.array([1e4 * a * b - 1, np.exp(-a) + np.exp(-b) - 1.0001])

    return NonlinearProblem(fun, [0, 1], lambda x: np.array([1e4 * x[::-1], -np.exp(-x)]))


def brown_badly_scaled() -> NonlinearProblem:
    def fun(x: Array) -> Array:
        a, b = x
        return np.array([a - 1e6, b - 2e-6, a * b - 2])

    return NonlinearProblem(fun, [1, 1], lambda x: np.array([[1, 0], [0, 1], [x[1], x[0]]]))


def beale() -> NonlinearProblem:
    i, y = np.arange(1, 4), np.array([1.5, 2.25, 2.625])

    def jac(x: Array) -> Array:
        return np.array([x[1] ** i - 1, x[0] * i * x[1] ** (i - 1)]).T

    return NonlinearProblem(lambda x: y - x[0] * (1 - x[1] ** i), [1, 1], jac)


def jennrich_sampson() -> NonlinearProblem:
    i = np.arange(1.0, 11)
    y, column = 2 + 2 * i, i[:, None]

    def fun(x: Array) -> Array:
        return y - np.exp(i * x[0]) - np.exp(i * x[1])

    return NonlinearProblem(fun, [0.3, 0.4], lambda x: -column * np.exp(column * x))


def helical_valley() -> NonlinearProblem:
    def fun(x: Array) -> Array:
        a, b, c = x
        # The angle is cut along the negative b axis. The cut of arctan2 would pass through the start.
        turns = np.arctan(b / a) / (2 * np.pi) + (0.5 if a < 0 else 0)
        return np.array([10 * (c - 10 * turns), 10 * (np.sqrt(a * a + b * b) - 1), c])

    def jac(x: Array) -> Array:
        a, b, _ = x
        radius = np.hypot(a, b)
        pitch = 50 / (np.pi * radius**2)
        return np.array([[pitch * b, -pitch * a, 10], [10 * a / radius, 10 * b / radius, 0], [0, 0, 1]])

    return NonlinearProblem(fun, [-1, 0, 0], jac)


def wood() -> NonlinearProblem:
    p, q = 90**0.5, 10**0.5

    def fun(x: Array) -> Array:
        a, b, c, d = x
        return np.array([10 * (b - a * a), 1 - a, p * (d - c * c), 1 - c, q * (b + d - 2), (b - d) / q])

    def jac(x: Array) -> Array:
        J = constant.copy()
        J[0, 0], J[2, 2] = -20 * x[0], -2 * p * x[2]
        return J

    constant = np.array(
        [[0, 10, 0, 0], [-1, 0, 0, 0], [0, 0, 0, p], [0, 0, -1, 0], [0, q, 0, q], [0, 1 / q, 0, -1 / q]]
    )
    return NonlinearProblem(fun, [-3, -1, -3, -1], jac)


def brown_dennis() -> NonlinearProblem:
    t = np.arange(1, 21) / 5
    exp, sin, cos = np.exp(t), np.sin(t), np.cos(t)

    def fun(x: Array) -> Array:
        return (x[0] + t * x[1] - exp) ** 2 + (x[2] + sin * x[3] - cos) ** 2

    def jac(x: Array) -> Array:
        u, v = x[0] + t * x[1] - exp, x[2] + sin * x[3] - cos
        return 2 * np.array([u, t * u, v, sin * v]).T

    return NonlinearProblem(fun, [25, 5, -5, -1], jac)

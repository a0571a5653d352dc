"""The problems that fit a curve to measured or computed points."""

import numpy as np

from leastwise.kit import NonlinearProblem
from leastwise.linalg import Array


def _parse_numbers(text: str) -> Array:
    return np.array(text.split(), dtype=float)


def bard() -> NonlinearProblem:
    y = _parse_numbers("0.14 0.18 0.22 0.25 0.29 0.32 0.35 0.39 0.37 0.58 0.73 0.96 1.34 2.10 4.39")
    u = np.arange(1.0, 16)
    v, one = 16 - u, np.ones(15)
    w = np.minimum(u, v)

    def jac(x: Array) -> Array:
        slope = u / (v * x[1] + w * x[2]) ** 2
        return np.array([-one, v * slope, w * slope]).T

    return NonlinearProblem(lambda x: y - x[0] - u / (v * x[1] + w * x[2]), [1, 1, 1], jac, linear=[0])


def gaussian() -> NonlinearProblem:
    half = _parse_numbers("0.0009 0.0044 0.0175 0.0540 0.1295 0.2420 0.3521 0.3989")
    y, t = np.concatenate([half, half[-2::-1]]), (8 - np.arange(1, 16)) / 2

    def fun(x: Array) -> Array:
        return x[0] * np.exp(-x[1] / 2 * (t - x[2]) ** 2) - y

    def jac(x: Array) -> Array:
        d = t - x[2]
        peak = np.exp(-x[1] / 2 * d**2)
        return np.array([peak, -x[0] / 2 * d**2 * peak, x[0] * x[1] * d * peak]).T

    return NonlinearProblem(fun, [0.4, 1, 0], jac, linear=[0])


def meyer() -> NonlinearProblem:
    y = _parse_numbers("34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872")
    t = 45 + 5 * np.arange(1.0, 17)

    def jac(x: Array) -> Array:
        q = 1 / (t + x[2])
        growth = np.exp(x[1] * q)
        return np.array([growth, x[0] * q * growth, -x[0] * x[1] * q**2 * growth]).T

    return NonlinearProblem(lambda x: x[0] * np.exp(x[1] / (t + x[2])) - y, [0.02, 4000, 250], jac, linear=[0])


def gulf() -> NonlinearProblem:
    t = np.arange(1, 100) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)

    def fun(x: Array) -> Array:
        return np.exp(-(np.abs(y - x[1]) ** x[2]) / x[0]) - t

    def jac(x: Array) -> Array:
        d = y - x[1]
        power = np.abs(d) ** x[2] / x[0]
        slope = power * np.exp(-power)
        return np.array([slope / x[0], slope * x[2] / d, -slope * np.log(np.abs(d))]).T

    return NonlinearProblem(fun, [5, 2.5, 0.15], jac)


def box_3d() -> NonlinearProblem:
    t = np.arange(1, 11) / 10
    y = np.exp(-t) - np.exp(-10 * t)

    def fun(x: Array) -> Array:
        return np.exp(-x[0] * t) - np.exp(-x[1] * t) - x[2] * y

    def jac(x: Array) -> Array:
        return np.array([-t * np.exp(-x[0] * t), t * np.exp(-x[1] * t), -y]).T

    return NonlinearProblem(fun, [0, 10, 20], jac, linear=[2])


def kowalik_osborne() -> NonlinearProblem:
    y = _parse_numbers("0.1957 0.1947 0.1735 0.1600 0.0844 0.0627 0.0456 0.0342 0.0323 0.0235 0.0246")
    u = _parse_numbers("4 2 1 0.5 0.25 0.167 0.125 0.1 0.0833 0.0714 0.0625")

    def fun(x: Array) -> Array:
        return y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3])

    def jac(x: Array) -> Array:
        denominator = u * (u + x[2]) + x[3]
        ratio = u * (u + x[1]) / denominator
        slope = x[0] * ratio / denominator
        return np.array([-ratio, -x[0] * u / denominator, u * slope, slope]).T

    return NonlinearProblem(fun, [0.25, 0.39, 0.415, 0.39], jac, linear=[0])


def osborne_1() -> NonlinearProblem:
    y = _parse_numbers("""
        0.844 0.908 0.932 0.936 0.925 0.908 0.881 0.850 0.818 0.784 0.751 0.718 0.685 0.658 0.628 0.603 0.580
        0.558 0.538 0.522 0.506 0.490 0.478 0.467 0.457 0.448 0.438 0.431 0.424 0.420 0.414 0.411 0.406""")
    t, one = 10 * np.arange(33.0), np.ones(33)

    def fun(x: Array) -> Array:
        return y - x[0] - x[1] * np.exp(-x[3] * t) - x[2] * np.exp(-x[4] * t)

    def jac(x: Array) -> Array:
        p, q = np.exp(-x[3] * t), np.exp(-x[4] * t)
        return np.array([-one, -p, -q, x[1] * t * p, x[2] * t * q]).T

    return NonlinearProblem(fun, [0.5, 1.5, -1, 0.01, 0.02], jac, linear=[0, 1, 2])


def biggs_exp6() -> NonlinearProblem:
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)

    def fun(x: Array) -> Array:
        return x[2] * np.exp(-x[0] * t) - x[3] * np.exp(-x[1] * t) + x[5] * np.exp(-x[4] * t) - y

    def jac(x: Array) -> Array:
        p, q, s = np.exp(-x[0] * t), np.exp(-x[1] * t), np.exp(-x[4] * t)
        return np.array([-x[2] * t * p, x[3] * t * q, p, -q, -x[5] * t * s, s]).T

    return NonlinearProblem(fun, [1, 2, 1, 1, 1, 1], jac, linear=[2, 3, 5])


def osborne_2() -> NonlinearProblem:
    y = _parse_numbers("""
        1.366 1.191 1.112 1.013 0.991 0.885 0.831 0.847 0.786 0.725 0.746 0.679 0.608 0.655 0.616 0.606 0.602
        0.626 0.651 0.724 0.649 0.649 0.694 0.644 0.624 0.661 0.612 0.558 0.533 0.495 0.500 0.423 0.395 0.375
        0.372 0.391 0.396 0.405 0.428 0.429 0.523 0.562 0.607 0.653 0.672 0.708 0.633 0.668 0.645 0.632 0.591
        0.559 0.597 0.625 0.739 0.710 0.729 0.720 0.636 0.581 0.428 0.292 0.162 0.098 0.054""")
    t = np.arange(65) / 10

    def fun(x: Array) -> Array:
        return y - x[0] * np.exp(-x[4] * t) - x[1:4] @ np.exp(-x[5:8, None] * (t - x[8:, None]) ** 2)

    def jac(x: Array) -> Array:
        heights, rates, d = x[1:4, None], x[5:8, None], t - x[8:, None]
        decay, peaks = np.exp(-x[4] * t)[None], np.exp(-rates * d**2)
        slopes = heights * d * peaks
        return np.concatenate([-decay, -peaks, x[0] * t * decay, d * slopes, -2 * rates * slopes]).T

    return NonlinearProblem(fun, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], jac, linear=[0, 1, 2, 3])

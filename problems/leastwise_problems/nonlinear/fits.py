"""Curve fits with planted solutions."""

from typing import Any

import numpy as np

from leastwise.kit import NonlinearProblem, formula_problem
from leastwise.linalg import Array
from leastwise_problems.matrices import draw_gaussian
from leastwise_problems.references.planting import Planted, plant_solution
from leastwise_problems.references.symmetries import normalize_signs

DECAY, T, INF = "a*exp(-k*x) + c", np.linspace(0, 5, 60), np.inf


def make_model(formula: str, t: Array, start: dict[str, float], **settings: Any) -> NonlinearProblem:
    """A formula at the points t, with zero data."""
    return formula_problem(formula, {"x": t}, np.zeros_like(t), start, **settings)


def _draw_noise(level: float, complex_: bool = False) -> Array:
    return level * draw_gaussian(len(T), complex_=complex_)


def make_redundant_factor() -> Planted:
    model = make_model("a*b*exp(-k*x)", T, {"a": 1, "b": 1, "k": 2})
    return plant_solution(model, [2, 1.5, 0.7], _draw_noise(0.05), unique=False, attainable=13)


def make_redundant_shift() -> Planted:
    model = make_model("a*exp(-k*(x - s)) + c", T, {"a": 1, "k": 2, "s": 0.1, "c": 1})
    return plant_solution(model, [2, 0.7, 0.5, 0.3], _draw_noise(0.05), unique=False, attainable=13)


def make_redundant_decay() -> Planted:
    model = make_model("a*exp(-k*x) + b*exp(-l*x)", T, {"a": 1, "k": 0.4, "b": 1, "l": 2})
    return plant_solution(model, [2, 1, 1, 1], _draw_noise(0), unique=False, attainable=7.8)


def make_picoamp_decay() -> Planted:
    model = make_model(DECAY, 1e-9 * T, {"a": 1e-12, "k": 3e9, "c": 0})
    return plant_solution(model, [4e-12, 8e8, 5e-13], _draw_noise(5e-14))


def make_distant_peak() -> Planted:
    model = make_model("a/(1 + ((x - f)/w)^2)", 9e9 + 2e3 * T, {"a": 1e-6, "f": 9e9 + 4e3, "w": 2e3})
    return plant_solution(model, [3e-6, 9e9 + 5e3, 1e3], _draw_noise(5e-8), canonical=lambda x: normalize_signs(x, [2]))


def make_noisy_decay() -> Planted:
    return plant_solution(make_model("a*exp(-k*x)", T, {"a": 5, "k": 0.2}), [2, 0.7], _draw_noise(1))


def make_capped_rate() -> Planted:
    model = make_model(DECAY, T, {"a": 1, "k": 0.3, "c": 1}, bounds=(0, [INF, 0.8, INF]))
    return _plant_on_bound(model, [3, 0.8, 0.5], infeasible=[3, 1.1, 0.5])


def make_zero_baseline() -> Planted:
    model = make_model("a*exp(-((x - m)/w)^2) + c", T, {"a": 1, "m": 2, "w": 1.5, "c": 0.5}, bounds=(0, INF))
    return _plant_on_bound(model, [3, 2.4, 0.7, 0], infeasible=[3, 2.4, 0.7, -0.2])


def _plant_on_bound(model: NonlinearProblem, solution: list[float], infeasible: list[float]) -> Planted:
    """Data generated at the point `infeasible`, so that the bounds are active at `solution`."""
    target = model.fun(np.array(solution)) - model.fun(np.array(infeasible)) + _draw_noise(0.03)
    return plant_solution(model, solution, target)


def make_start_on_bounds() -> Planted:
    model = make_model("v*x/(k + x)", T, {"v": 0, "k": 10}, bounds=([0, 0.01], 10))
    return plant_solution(model, [4, 0.6], _draw_noise(0.05))


def make_fixed_parameter() -> Planted:
    bounds = [2, -INF, -INF], [2, INF, INF]
    model = make_model("a/(1 + exp(-k*(x - m)))", T, {"a": 2, "k": 1, "m": 1}, bounds=bounds)
    return plant_solution(model, [2, 2.5, 3], _draw_noise(0.05))


def make_outliers(loss: str) -> Planted:
    target = _draw_noise(0.03)
    target[4::10] = [-3, -2, 1.5, -4, -2.5, -3]
    model = make_model(DECAY, T, {"a": 2.5, "k": 1.2, "c": 0.8}, loss=loss, f_scale=0.2)
    return plant_solution(model, [3, 0.8, 0.5], target)


def make_impedance() -> Planted:
    s = 1j * np.geomspace(10, 1e6, len(T))

    def jac(x: Array) -> Array:
        pole = 1 / (1 + x[2] * s)
        return np.array([np.ones_like(s), pole, -x[1] * s * pole**2]).T

    model = NonlinearProblem(lambda x: x[0] + x[1] / (1 + x[2] * s), [10, 100, 1e-3], jac)
    return plant_solution(model, [25, 470, 2e-4], _draw_noise(2, complex_=True))


def make_free_induction() -> Planted:
    def jac(x: Array) -> Array:
        wave = np.exp((1j * x[3] - x[2]) * T)
        slope = (x[0] + 1j * x[1]) * T * wave
        return np.array([wave, 1j * wave, -slope, 1j * slope]).T

    model = NonlinearProblem(lambda x: (x[0] + 1j * x[1]) * np.exp((1j * x[3] - x[2]) * T), [1, 0, 1, 5.5], jac)
    return plant_solution(model, [1.5, 0.8, 0.4, 6], _draw_noise(0.03, complex_=True))

"""Seeded fits of every shape, scale, loss and bound: no crash, warning, evaluation out of bounds or false success.

LEASTWISE_STRESS sets the number of fits.
"""

import os

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import compute_kkt_residual, is_minimum

SEED_COUNT, PART_COUNT = int(os.environ.get("LEASTWISE_STRESS", "400")), 4
MODELS = [
    (lambda t, p: p[0] * t, [2.0]),
    (lambda t, p: p[0] * t / (p[1] + t), [4, 1.5]),
    (lambda t, p: p[0] * np.exp(-t / p[1]) + p[2], [3, 1.3, 0.5]),
    (lambda t, p: p[0] * np.sin(p[1] * t + p[2]), [2, 1.5, 0.5]),
    (lambda t, p: p[0] * np.exp(-0.5 * ((t - p[1]) / p[2]) ** 2) + p[3], [5, 2, 0.4, 1]),
    (lambda t, p: p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-p[3] * t), [3, 3, 1, 0.4]),
    (lambda t, p: p[0] + (p[1] - p[0]) / (1 + np.exp(-(t - p[2]) * p[3])), [0.5, 3, 2, 3]),
    (lambda t, p: np.polyval(p, t), [0.1, -1, 2, 1, 3]),
    (lambda t, p: p[0] * p[1] * t + p[2] * np.sqrt(t + p[3]), [1, 2, 3, 0.1]),  # Redundant, with a domain.
    (lambda t, p: p[0] * t + 0 * p[1] + p[2], [1, 2, 3]),  # With a column of zeros.
]


def make_random_problem(seed):
    """The unscaled problem, the same problem in random units, and the units of its parameters."""
    rng = np.random.default_rng(seed)
    model, true_x = MODELS[rng.integers(len(MODELS))]
    n, noise = len(true_x), rng.choice([0, 1e-6, 1e-2, 0.3])
    t = np.linspace(0.05, 4, rng.choice([1, 2, n, 12, 40, 200]))
    y = model(t, np.array(true_x, float)) + noise * rng.normal(size=len(t))
    loss = str(rng.choice(["linear"] * 4 + ["soft_l1", "huber", "cauchy", "arctan"]))
    y += 5 * (rng.random(len(t)) < 0.1) * (loss != "linear")
    finite_bounds = np.sort(true_x * np.exp(0.7 * rng.normal(size=(2, n))), axis=0)
    infinity = np.full(n, np.inf)
    boxes = [(-infinity, infinity), (np.where(np.array(true_x) > 0, 0, -np.inf), infinity), finite_bounds]
    lower, upper = boxes[rng.integers(3)]
    x0 = np.clip(true_x * np.exp(rng.choice([0.1, 0.7]) * rng.normal(size=n)), lower, upper)
    # The Jacobian has the scale residual_scale/units, which must not overflow or underflow.
    max_exponent = rng.choice([0, 12, 140, 290])
    residual_scale = 10.0 ** (max_exponent * rng.uniform(-1, 1))
    units = (
        10.0 ** (min(max_exponent, 140) * rng.uniform(-1, 1, n))
        if max_exponent < 290
        else residual_scale * 10.0 ** rng.uniform(-5, 5, n)
    )

    def make_problem(residual_scale, units, has_jacobian):
        def residual(x):
            assert np.all((lower * units <= x) & (x <= upper * units))
            with np.errstate(all="ignore"):
                return residual_scale * (model(t, x / units) - y)

        def jacobian(x):
            with np.errstate(all="ignore"):
                steps = [model(t, x / units + 1e-100j * step).imag * 1e100 for step in np.eye(n)]
                return np.transpose(steps) * (residual_scale / units)

        options = {"bounds": (lower * units, upper * units), "loss": loss, "f_scale": residual_scale * max(noise, 0.01)}
        return lw.NonlinearProblem(residual, x0 * units, jacobian if has_jacobian else None, **options)

    return make_problem(1.0, np.ones(n), True), make_problem(residual_scale, units, rng.random() < 0.5), units


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("part", range(PART_COUNT))
def test_random_problems_mostly_succeed_and_only_at_stationary_points(part):
    seeds, success_count = range(part, SEED_COUNT, PART_COUNT), 0
    for seed in seeds:
        unscaled, scaled, units = make_random_problem(seed)
        result = lw.solve(scaled)
        success_count += result.success
        assert not result.success or is_stationary(
            unscaled, np.clip(result.x / units, *unscaled.bounds or (None, None))
        ), seed
    assert success_count >= 0.95 * len(seeds)


def is_stationary(problem, x):
    """By `is_minimum`; or, for a non-convex loss, where its search can reach another basin, by the KKT residual."""
    return is_minimum(problem, x) or (problem.loss in ("cauchy", "arctan") and compute_kkt_residual(problem, x) < 1e-7)


@pytest.mark.parametrize("seed", [14481, 21828])
def test_cusp_at_edge_of_domain_is_not_treated_as_noise(seed):
    unscaled, scaled, units = make_random_problem(seed)
    result = lw.solve(scaled)
    assert not result.success or is_minimum(unscaled, result.x / units)

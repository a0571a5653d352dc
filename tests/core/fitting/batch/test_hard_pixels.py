"""Data with little or no signal: every fit terminates, and a reported success is a minimum."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import is_minimum
from support import assert_allclose

DECAY, START = "a*exp(-x/tau) + c", {"a": 1.0, "tau": 1.0, "c": 0.1}
X = np.linspace(0.0, 6.0, 30)


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_successes_are_minima(batch, x, Y, **options):
    for p, y in zip(batch.x[batch.success], Y[batch.success]):
        counts = {"counts": y} if "loss" in options else {}
        problem = lw.NonlinearProblem(lambda p, y=y: p[0] * np.exp(-x / p[1]) + p[2] - y, p, **options, **counts)
        assert is_minimum(problem, p)


@pytest.mark.parametrize("method", ["auto", "lm-marquardt"])
def test_fit_many_pure_noise_success_is_minimum(method):
    Y = make_noise(80, 30)
    batch = lw.fit_many(DECAY, X, Y, START, method=method)
    assert 40 < batch.success.sum() < 80
    assert_successes_are_minima(batch, X, Y)


def test_fit_many_auto_retry_is_never_worse_and_sometimes_better():
    Y = make_noise(1000, 30)
    single_attempt, auto = (lw.fit_many(DECAY, X, Y, START, method=method) for method in ("lm-marquardt", "auto"))
    is_determined = single_attempt.success & np.isfinite(single_attempt.stderr).all(axis=1)
    assert np.array_equal(auto.x[is_determined], single_attempt.x[is_determined])
    assert (auto.nfev[~is_determined] > single_attempt.nfev[~is_determined]).all()
    assert (auto.cost <= (1 + 2e-8) * single_attempt.cost).all()
    assert auto.success.sum() > single_attempt.success.sum()


def test_fit_many_sparse_counts_maximizes_likelihood():
    Y = np.random.default_rng(0).poisson(3 * np.exp(-X) + 0.05, (40, 30)).astype(float)
    Y[0], Y[1, 4] = 0, -1
    options = {"loss": "poisson", "bounds": ([0, 0.01, 0], np.inf)}
    batch = lw.fit_many(DECAY, X, Y, START, **options)
    assert np.flatnonzero(~batch.success).tolist() == [1]
    assert batch.status[1] == lw.Status.NOT_FINITE
    assert_successes_are_minima(batch, X, Y, **options)


@pytest.mark.parametrize("m", [1, 2])
def test_fit_many_underdetermined_interpolates_with_infinite_stderr(m):
    batch = lw.fit_many(DECAY, X[1 : m + 1], 5 + make_noise(20, m), START)
    assert batch.success.all()
    assert batch.cost.max() < 1e-24
    assert np.isinf(batch.stderr).all()


def test_fit_many_constant_model_returns_mean_and_standard_error():
    Y = 3 + make_noise(9, 30)
    batch = lw.fit_many("a", X, Y, {"a": 0.0})
    assert_allclose(batch.x[:, 0], Y.mean(axis=1), rtol=1e-12)
    assert_allclose(batch.stderr[:, 0], Y.std(axis=1, ddof=1) / np.sqrt(30), rtol=1e-12)


def test_image_stack_example_recovers_lifetimes_and_saves_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["image_stack.py", "--size", "48", "--out", str(tmp_path / "maps.png")])
    example = runpy.run_path(str(Path(__file__).parents[4] / "examples" / "image_stack.py"), run_name="__main__")
    assert example["batch"].success.all()
    assert abs(example["coverage"] - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 48**2)
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")

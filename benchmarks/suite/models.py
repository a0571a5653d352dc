"""Curves to fit, with data whose best fit is known by construction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.linalg import Array


@dataclass(frozen=True)
class Model:
    """One curve, written as a formula and as a function, with typical parameters and a start."""

    formula: str
    function: Callable[..., Any]
    typical_parameters: dict[str, float]
    start: tuple[float, ...]

    @property
    def p0(self) -> dict[str, float]:
        """The start, by name."""
        return dict(zip(self.typical_parameters, self.start))

    def make_data(self, x: Array, fit_count: int, noise: float = 0.03) -> tuple[Array, Array]:
        """Noisy curves (fit_count, m), and the parameters that fit each best (fit_count, n).

        The noise is made orthogonal to the Jacobian at the true parameters, so that the gradient there is zero.
        """
        rng = np.random.default_rng(0)
        x_true = np.array(list(self.typical_parameters.values())) * rng.uniform(
            0.95, 1.05, (fit_count, len(self.start))
        )
        p = x_true.T[..., None]
        complex_steps = 1e-100j * np.eye(len(p))[..., None, None]
        Q = np.linalg.qr(np.stack([self.function(x, *(p + h)).imag for h in complex_steps], axis=-1)).Q
        errors = noise * rng.standard_normal((*Q.shape[:2], 1))
        return self.function(x, *p) + (errors - Q @ (Q.mT @ errors))[..., 0], x_true


def make_grid(m: int) -> Array:
    """The m points at which the models of one predictor are sampled."""
    return np.linspace(0.01, 5, m)


MODELS = {
    "decay": Model(
        "a*exp(-x/tau) + c",
        lambda x, a, tau, c: a * np.exp(-x / tau) + c,
        {"a": 3, "tau": 1.3, "c": 0.5},
        (2, 1, 0.2),
    ),
    "hill": Model(
        "top/(1 + (x/mid)^s)",
        lambda x, top, mid, s: top / (1 + (x / mid) ** s),
        {"top": 3, "mid": 2, "s": 2.5},
        (2, 1.5, 1.5),
    ),
    "peak": Model(
        "a*exp(-0.5*((x - mu)/w)^2) + c",
        lambda x, a, mu, w, c: a * np.exp(-0.5 * ((x - mu) / w) ** 2) + c,
        {"a": 3, "mu": 2.4, "w": 0.6, "c": 0.5},
        (2, 2.2, 0.8, 0.2),
    ),
    "ringdown": Model(
        "a*exp(-k*x)*sin(w*x + phase) + c",
        lambda x, a, k, w, phase, c: a * np.exp(-k * x) * np.sin(w * x + phase) + c,
        {"a": 3, "k": 0.4, "w": 4, "phase": 0.5, "c": 1},
        (2, 0.5, 3.9, 0.3, 0.8),
    ),
    "doublet": Model(
        "a/(1 + ((x - p)/u)^2) + b/(1 + ((x - q)/v)^2) + c + d*x",
        lambda x, a, p, u, b, q, v, c, d: a / (1 + ((x - p) / u) ** 2) + b / (1 + ((x - q) / v) ** 2) + c + d * x,
        {"a": 3, "p": 1.5, "u": 0.4, "b": 2, "q": 3.3, "v": 0.5, "c": 0.5, "d": 0.2},
        (2.5, 1.4, 0.5, 2.5, 3.4, 0.4, 0.3, 0.1),
    ),
}

PIXELS = np.mgrid[:5, :5].reshape(2, 25).astype(float)
PIXELS_BY_NAME = {"u": PIXELS[0], "v": PIXELS[1]}


def make_spot_function(exp: Callable[[Any], Any]) -> Callable[..., Any]:
    """A round Gaussian on a background, for the array library that `exp` belongs to."""
    return lambda x, a, u0, v0, w, c: a * exp(-((x[0] - u0) ** 2 + (x[1] - v0) ** 2) / (2 * w**2)) + c


SPOT = Model(
    "a*exp(-((u - u0)^2 + (v - v0)^2)/(2*w^2)) + c",
    make_spot_function(np.exp),
    {"a": 500, "u0": 2, "v0": 2, "w": 1, "c": 20},
    (400, 1.8, 2.2, 1.2, 15),
)
SPOT_NOISE = 10.0


def make_stacked_nnls_problem(name: str, rhs_count: int) -> tuple[Array, Array]:
    """A and B for `nnls`: a `random` 100×10 matrix, or the 32×60 decays of MRI `relaxometry`."""
    rng = np.random.default_rng(0)
    if name == "random":
        A, X = rng.random((100, 10)), np.maximum(rng.standard_normal((10, rhs_count)), 0)
    else:
        echo_times, decay_times = 10.0 * np.arange(1, 33), np.geomspace(10, 2000, 60)
        A, X = np.exp(-echo_times[:, None] / decay_times), np.zeros((60, rhs_count))
        myelin_fraction = rng.uniform(0.05, 0.3, rhs_count)
        X[rng.integers(3, 12, rhs_count), np.arange(rhs_count)] = myelin_fraction
        X[rng.integers(20, 28, rhs_count), np.arange(rhs_count)] = 1 - myelin_fraction
    return A, A @ X + 0.01 * rng.standard_normal((len(A), rhs_count))

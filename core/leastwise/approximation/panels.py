"""Adaptive Gauss quadrature on [0, 1], as a forest of panels whose roots are all of one width.

Panels are halved until f is a polynomial on each. A function that is a polynomial on every root already, such as a
term of a series, need only be known at the roots' nodes: `interpolate_to_panels` evaluates it on the leaves, and its
transpose `gather_to_roots` moves the leaves' weighted values to the roots. So a jump costs about fifty small panels and
preserves the uniform grid that an FFT needs.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from leastwise.base.arrays import EPS, Array

Function = Callable[[Array], Array]

ORDER = 24  # This many Gauss nodes interpolate one period of a sinusoid to rounding error.
MAX_SPLITS = 16_384  # Enough for some hundreds of jumps; bounds the time spent on a noisy f.
_INTEGRAL_TOLERANCE = EPS / 16  # A panel's error below this fraction of the mean |f| does not change the integral.
_SPLIT_RATIO = 16  # Split only panels within this factor of the largest error, so noise cannot exhaust MAX_SPLITS.
_VALUE_ROUNDING, _X_ROUNDING_FACTOR = 32 * EPS, 4  # How far the error estimate amplifies rounding in f and in x.

_T, _W = legendre.leggauss(ORDER)
NODES, WEIGHTS = (1 + _T) / 2, _W / _W.sum()


def _make_interpolation_matrix(points: Array) -> Array:
    """The matrix from values at the nodes to values at `points`, by the barycentric formula."""
    terms = (-1) ** np.arange(ORDER) * np.sqrt((1 - _T**2) * _W) / (points[:, None] - NODES)
    return terms / terms.sum(axis=1, keepdims=True)


_TO_HALVES = _make_interpolation_matrix(np.append(NODES, 1 + NODES) / 2)
_TO_ENDS = _make_interpolation_matrix(np.array([0.0, 1.0]))
_TO_LAST_COEFFICIENTS = (legendre.legvander(_T, ORDER - 1) * _W[:, None] * (np.arange(ORDER) + 0.5))[:, -3:]


class Panels:
    """f(to_x(u)) sampled on panels that resolve it, or as nearly as `MAX_SPLITS` halvings can.

    Attributes:
        nodes, weights, values: One row for each panel, the roots first. A panel that was halved has zero weights.
        interpolation_error: For each panel, how far f is from a polynomial.
    """

    def __init__(self, f: Function, to_x: Function, root_count: int) -> None:
        self.root_count = root_count
        self._generations: list[tuple[Array, slice]] = []
        start, width = np.arange(root_count) / root_count, np.full(root_count, 1 / root_count)
        values, interpolation_error, error = _sample_panels(f, to_x, start, width)
        batches = [values]
        negligible = _INTEGRAL_TOLERANCE * np.abs(values / values.size).sum()
        while (max_error := error.max()) > negligible:
            parents = np.flatnonzero(error > max(negligible, max_error / _SPLIT_RATIO))
            if len(start) - root_count + 2 * len(parents) > 2 * MAX_SPLITS:
                break
            halves = np.repeat(width[parents] / 2, 2)
            starts = np.column_stack([start[parents], start[parents] + halves[::2]]).ravel()
            values, new_interpolation_errors, new_errors = _sample_panels(f, to_x, starts, halves)
            self._generations.append((parents, slice(len(start), len(start) + len(starts))))
            batches.append(values)
            error[parents] = 0
            start, width = np.append(start, starts), np.append(width, halves)
            interpolation_error = np.append(interpolation_error, new_interpolation_errors)
            error = np.append(error, new_errors)
        self.nodes, self.weights = start[:, None] + np.outer(width, NODES), np.outer(width, WEIGHTS)
        self.values, self.interpolation_error = np.concatenate(batches), interpolation_error[:, None]
        for parents, _ in self._generations:
            self.weights[parents] = 0

    def gather_to_roots(self, weighted: Array) -> Array:
        """Values at the roots' nodes that have the same sum against any polynomial. Overwrites `weighted`."""
        for parents, children in reversed(self._generations):
            weighted[parents] = weighted[children].reshape(-1, 2 * ORDER) @ _TO_HALVES
        return weighted[: self.root_count]

    def interpolate_to_panels(self, root_values: Array) -> Array:
        """The polynomials with these values at the roots' nodes, at the nodes of every panel."""
        values = np.empty_like(self.values)
        values[: self.root_count] = root_values
        for parents, children in self._generations:
            values[children] = (values[parents] @ _TO_HALVES.T).reshape(-1, ORDER)
        return values


def _sample_panels(f: Function, to_x: Function, start: Array, width: Array) -> tuple[Array, Array, Array]:
    """Return f at these panels' nodes, its interpolation error, and the integral's error that halving could remove."""
    # The ends are sampled too: a jump beyond the outermost node would otherwise go undetected.
    x = to_x(np.clip(start[:, None] + np.outer(width, np.append(NODES, [0, 1])), EPS / 2, 1 - EPS / 2))
    samples = f(x.ravel()).reshape(x.shape)
    values = samples[:, :ORDER]
    shifted = values - values[:, :1]
    end_errors = shifted @ _TO_ENDS.T - (samples[:, ORDER:] - values[:, :1])
    interpolation_error = np.abs(np.hstack([shifted @ _TO_LAST_COEFFICIENTS, end_errors])).max(axis=1)
    spacing = np.spacing(np.abs(x).max(axis=1))
    x_error = np.maximum(spacing / np.maximum(np.ptp(x, axis=1), spacing), EPS / 4 / width)  # Relative to the panel.
    rounding = _VALUE_ROUNDING * np.abs(values).max(axis=1) + _X_ROUNDING_FACTOR * x_error * np.ptp(samples, axis=1)
    return values, interpolation_error, np.where(interpolation_error > rounding, width * interpolation_error, 0.0)

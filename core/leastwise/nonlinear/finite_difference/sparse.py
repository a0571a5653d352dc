"""Sparse Jacobians by differences: columns that share no row are stepped together (Curtis, Powell and Reid 1974).

The rules of `steps.py` apply, but the noise of each column is that of its own rows. The search is separate from the
dense one because one evaluation serves a whole colour: all steps advance together, in few iterations, with no
bisection and no second side for a single column.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.sparse import compute_grouped_norms, replace_entries
from leastwise.linalg.vectors import norm
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.finite_difference.steps import (
    ABSOLUTE_STEP,
    CENTRAL_STEP,
    COLUMN_ERROR,
    COLUMN_NORM,
    DEFAULT_CENTRAL_STEP,
    MAX_COLUMN_ERROR,
    MAX_INITIAL_ERROR,
    MAX_SETTLED_FACTOR,
    MIN_SETTLED_FACTOR,
    MIN_STEP_ULPS,
    assess_step,
    can_step_both_ways,
    compute_central_step,
    fit_parabola,
    step_within_bounds,
)

_MAX_FORWARD_ITERATIONS, _FORWARD_GROWTH = 5, 1e5  # Enough to lengthen a forward step that is 1e20 too short.
_MAX_FORWARD_STEP = 1e-3  # Relative to max(|x|, 1). Bounds the truncation error, which forward steps do not measure.
_MAX_FORWARD_ERROR = 700  # Relative to the best possible error. It is 1e-5 in double precision, as for dense J.
_MIN_FORWARD_GROWTH = 4  # Lengthening a step by less does not repay an evaluation.
_MAX_SEARCH_ITERATIONS, _TARGET_ERROR = 8, 1e-8  # Looser than for dense J, as the slowest column sets the cost.
_ONE_SIDED_ORDER = 1.2  # Below 2, since from one side a small second difference may only indicate an inflection.
_MIN_PROBE_SCALE = 1e-3  # Replaces a smaller |x| in the test of the pattern, so that a parameter at zero moves.
_SLOPE_MARGIN, _CURVATURE_MARGIN, _NOISE_MARGIN = 1e-2, 10, 1e3  # Wide, so that no correct pattern is rejected.
_MIN_INCONSISTENCY = 1e-6  # Relative to the largest change in r. Allows for noise that J does not reveal.


class SparseDifferences(FiniteDifferences):
    """Differences on the pattern of a `csr_array`. `columns` holds the stored entries, which lie at (`i`, `j`)."""

    def __init__(self, residual: Callable[[Array], Array], lower: Array, upper: Array, pattern: Any) -> None:
        super().__init__(residual, lower, upper)
        self.pattern, by_column = pattern, pattern.tocsc()
        self.i, self.j = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
        self.is_free = (lower < upper) & (np.diff(by_column.indptr) > 0)
        self.colors = _color_columns(pattern.indptr, pattern.indices, by_column.indptr, by_column.indices)
        order = np.argsort(self.colors[self.j], kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(self.colors[self.j]))[:-1])
        self.groups = [(indices, self.i[indices], self.j[indices]) for indices in groups]

    def compute_jacobian(self, x: Array, r: Array) -> Any:
        if self.is_central and self.columns is not None:
            return self._search_steps(x, r, self.columns)
        is_first, steps = self.columns is None, self.steps
        entries = self.columns = np.zeros(len(self.j))
        relative, pending = math.sqrt(EPS * max(self.noise_factor, 1.0)), self.is_free
        max_step = _MAX_FORWARD_STEP * np.maximum(np.abs(x), 1.0)
        for _ in range(_MAX_FORWARD_ITERATIONS):
            nominal = np.maximum(relative * np.abs(x), steps[ABSOLUTE_STEP])
            h = self._bound_steps(x, np.where(nominal > 0, nominal, relative), 1)
            for indices, i, j, is_stepped in self._iterate_groups(pending):
                stepped_r = self.residual(np.where(is_stepped, x + h, x))
                with np.errstate(all="ignore"):
                    entries[indices] = np.where(is_stepped[j], (stepped_r[i] - r[i]) / h[j], entries[indices])
            with np.errstate(all="ignore"):
                noise, norms = (
                    self._estimate_column_noise(x, r, entries),
                    compute_grouped_norms(entries, self.j, len(x)),
                )
                errors = np.where(norms > 0, noise / np.abs(h * norms), np.inf)
                balanced = np.where(norms > 0, np.fmin(noise / (relative * norms), max_step), max_step)
            can_grow = (np.abs(h) < balanced / _MIN_FORWARD_GROWTH) & (nominal < max_step / _MIN_FORWARD_GROWTH)
            pending = self.is_free & (errors > _MAX_FORWARD_ERROR * relative) & can_grow
            lengthened = np.where(pending, _FORWARD_GROWTH * np.abs(h), steps[ABSOLUTE_STEP])
            steps[ABSOLUTE_STEP] = np.minimum(lengthened, balanced)
            if not pending.any():
                break
        steps[COLUMN_NORM], steps[COLUMN_ERROR] = norms, np.where(norms > 0, np.fmin(errors, MAX_COLUMN_ERROR), 0.0)
        self.relative_error, self.is_checked = float(steps[COLUMN_ERROR].max()), False
        self.x, self.r, self.h = x.copy(), r, h * self.is_free
        if not np.isfinite(entries).all() or (is_first and self.estimate_error() > MAX_INITIAL_ERROR):
            return self.calibrate_steps(x, r, far=False)
        return replace_entries(self.pattern, entries)

    def estimate_error(self) -> float:
        if not self.is_checked and self.columns is not None:
            self.is_checked = True
            J, midpoint = replace_entries(self.pattern, self.columns), self.x + 0.5 * self.h
            change, d = self.residual(midpoint.copy()) - self.r, midpoint - self.x
            with np.errstate(all="ignore"):
                error = np.divide(norm(change - J @ d), norm(abs(J) @ np.abs(self.h)))
            self.relative_error = max(self.relative_error, float(error)) if math.isfinite(error) else 1.0
        return self.relative_error

    def find_inconsistent_row(self) -> int | None:
        """A residual whose change along a random direction contradicts the last J, as if the pattern lacks entries."""
        assert self.columns is not None
        J, x, r, h = replace_entries(self.pattern, self.columns), self.x, self.r, self.steps[CENTRAL_STEP]
        h = np.where(h > 0, h, DEFAULT_CENTRAL_STEP * np.maximum(np.abs(x), _MIN_PROBE_SCALE))
        d = self._bound_steps(x, h * np.random.default_rng(0).uniform(0.2, 1.0, len(x)), 2)
        change, double_change = (self.residual(self._clip_point(x + k * d)) - r for k in (1, 2))
        with np.errstate(all="ignore"):
            second, noise = double_change - 2 * change, self._estimate_row_noise(x, r, self.columns)
            margin = _SLOPE_MARGIN * (abs(J) @ np.abs(d)) + _CURVATURE_MARGIN * np.abs(second) + _NOISE_MARGIN * noise
            excess = np.nan_to_num(np.abs(change - second / 2 - J @ d) - margin, nan=0.0)
        return int(excess.argmax()) if excess.max() > _MIN_INCONSISTENCY * np.abs(np.nan_to_num(change)).max() else None

    def _search_steps(self, x: Array, r: Array, columns: Array, *, far: bool = False) -> Any:
        """Three-point differences, with each step scaled until its rounding and truncation errors balance."""
        steps, size, n = self.steps, np.abs(x), len(x)
        max_step = np.maximum(self.upper - x, x - self.lower) / 2
        default = compute_central_step(np.where(size > 0, size, 1.0), self.noise_factor)
        h = np.where(steps[CENTRAL_STEP] > 0, steps[CENTRAL_STEP], np.maximum(default, steps[ABSOLUTE_STEP]))
        best_error, pending = np.full(n, np.inf), self.is_free
        entries, slopes, curvatures = np.zeros((3, len(columns)))
        for _ in range(_MAX_SEARCH_ITERATIONS):
            h = np.minimum(np.maximum(h, MIN_STEP_ULPS * np.spacing(size)), max_step)
            is_central = can_step_both_ways(x, h, self.lower, self.upper)
            a = np.where(is_central, (x + h) - x, self._bound_steps(x, h, 2))
            b = self._clip_point(x + np.where(is_central, -a, 2 * a)) - x
            for indices, i, j, is_stepped in self._iterate_groups(pending):
                changes = [self.residual(self._clip_point(np.where(is_stepped, x + d, x)))[i] - r[i] for d in (a, b)]
                with np.errstate(all="ignore"):
                    slopes[indices], curvatures[indices] = fit_parabola(changes[0], changes[1], a[j], b[j])
            with np.errstate(all="ignore"):
                noise = self._estimate_column_noise(x, r, np.nan_to_num(np.where(pending[self.j], slopes, entries)))
                first, second = (h * compute_grouped_norms(v, self.j, n) for v in (slopes, 2 * curvatures))
            rounding, _, error, factor = _assess_steps(first, second, noise, is_central)
            is_better = pending & (error < best_error)
            best_error[is_better], steps[CENTRAL_STEP, is_better] = error[is_better], h[is_better]
            np.copyto(entries, np.where((rounding < MAX_COLUMN_ERROR)[self.j], slopes, 0.0), where=is_better[self.j])
            previous_h, h = h, np.fmin(h * factor, np.minimum(max_step, np.maximum(np.maximum(size, 1.0), h)))
            is_settled = (MIN_SETTLED_FACTOR * previous_h < h) & (h < MAX_SETTLED_FACTOR * previous_h)
            pending = pending & (error > _TARGET_ERROR) & (is_better | (best_error > MAX_COLUMN_ERROR)) & ~is_settled
            if not pending.any():
                break
        # An unresolved column, such as that of √x at 0, keeps its sign and magnitude but has no error estimate.
        steps[COLUMN_ERROR] = np.where(best_error > MAX_COLUMN_ERROR, 0.0, best_error)
        steps[COLUMN_NORM] = compute_grouped_norms(entries, self.j, n)
        self.columns, self.relative_error = entries, float(steps[COLUMN_ERROR].max())
        self.x, self.r, self.is_checked = x.copy(), r, True
        return replace_entries(self.pattern, entries)

    def _iterate_groups(self, pending: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each colour with a pending column: its entries' indices, i and j, and a mask of its pending columns."""
        for color in np.flatnonzero(np.bincount(self.colors[pending])):
            yield *self.groups[color], pending & (self.colors == color)

    def _clip_point(self, x: Array) -> Array:
        return np.clip(x, self.lower, self.upper)

    def _bound_steps(self, x: Array, h: Array, step_count: int) -> Array:
        """The signed steps d of `step_within_bounds`, halved where x + d would round to a point outside the bounds."""
        d = step_within_bounds(x, h.copy(), step_count, self.lower, self.upper) - x
        return np.where(self._clip_point(x + d) == x + d, d, d / 2)

    def _estimate_row_noise(self, x: Array, r: Array, entries: Array) -> Any:
        return EPS * self.noise_factor * (np.abs(r) + replace_entries(self.pattern, np.abs(entries)) @ np.abs(x))

    def _estimate_column_noise(self, x: Array, r: Array, entries: Array) -> Array:
        return compute_grouped_norms(self._estimate_row_noise(x, r, entries)[self.i], self.j, len(x))


@kernel
def _assess_steps(first: Array, second: Array, noise: Array, is_central: Array) -> Array:
    """`assess_step` for each column of J, with its four results as rows."""
    out = np.empty((4, len(first)))
    for j in range(len(first)):
        order = 2.0 if is_central[j] else _ONE_SIDED_ORDER
        out[0, j], out[1, j], out[2, j], out[3, j] = assess_step(first[j], second[j], noise[j], order)
    return out


@kernel
def _color_columns(row_starts: Array, columns: Array, column_starts: Array, rows: Array) -> Array:
    """Greedy colouring: give each column the lowest colour that no earlier column has in any of its rows."""
    n = len(column_starts) - 1
    colors, forbidden_for = np.zeros(n, np.int64), np.full(n + 1, -1)
    for j in range(n):
        for i in rows[column_starts[j] : column_starts[j + 1]]:
            for k in columns[row_starts[i] : row_starts[i + 1]]:
                if k < j:
                    forbidden_for[colors[k]] = j
        while forbidden_for[colors[j]] == j:
            colors[j] += 1
    return colors

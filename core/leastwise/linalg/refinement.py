"""Iterative refinement from R and products with A alone.

It solves Aᵀ(Ax − b) = d. With d = 0 that is least squares; with Aᵀ in place of A and b = 0, the vector r = Aᵀx is the
minimum-norm solution of Ar = d. Each step is

    r ← r + A Δx,    g = Aᵀr − d,    Δx = −(RᵀR)⁻¹g.

The error shrinks, in the norm ‖R·‖, by κε a step if R is from QR and by κ²ε if from Cholesky. As r is updated and not
recomputed, the rounding of x never enters it. With r and g in double-double it is as accurate as Björck's refinement
of the augmented system (1967), large residuals included, and it needs no Q.
"""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.double_double import add_gradient, add_product
from leastwise.linalg.reduced import ScaledTriangle, view_as_rows
from leastwise.linalg.tiling import CACHED_ENTRIES, slice_rows
from leastwise.linalg.triangular import back_substitute, forward_substitute
from leastwise.linalg.vectors import norm

MAX_REFINEMENT_STEPS = 30  # Enough to gain 16 digits at a contraction of 0.3 a step.
MAX_SAFE_NORM = 1e70  # Norms within this factor of one keep every product here, and its low part, in range.
STALL_RATIO = 0.7  # A step that is not below this fraction of the previous one consists of rounding error.
_TARGET_ERROR = 0.25 * EPS  # Relative to each entry of x: too small to change how it rounds.
_MIN_BLOCK_ROWS = 256  # With fewer, the overhead of a call dominates.
_MAX_BLOCK_ENTRIES, _MAX_NARROW_COLUMNS = 2**18, 200  # A block of a narrow A stays cached between its two products.


def is_in_safe_range(norms: Array) -> bool:
    """Whether each norm is zero, or within a factor MAX_SAFE_NORM of one."""
    lower = 1 / MAX_SAFE_NORM
    return bool(norms.max() < MAX_SAFE_NORM and (norms.min() > lower or not norms[norms <= lower].any()))


@kernel
def apply_refinement_step(S: Array, norms: Array, rate: float, G: Array, X: Array, step_norms: Array) -> bool:
    """Overwrite the gradients G with steps Δx, add them to X, and return whether all rows have converged.

    A step leaves an error of at most rate·‖RΔx‖. `step_norms` holds ‖RΔx‖, or zero once the row has converged.
    """
    n = len(norms)
    for k in range(len(G)):
        for j in range(n):
            G[k, j] /= -norms[j]
    forward_substitute(S, G)
    for k in range(len(G)):
        step_norm = norm(G[k])
        step_norms[k] = step_norm if step_norm < STALL_RATIO * step_norms[k] else 0.0
    back_substitute(S, G)
    converged = True
    for k in range(len(G)):
        smallest, largest = math.inf, 0.0
        for j in range(n):
            G[k, j] = G[k, j] / norms[j] if step_norms[k] else 0.0
            X[k, j] += G[k, j]
            term = abs(X[k, j]) * norms[j]
            smallest, largest = min(smallest, term), max(largest, term)
        if rate * step_norms[k] <= _TARGET_ERROR * max(smallest, EPS * largest):
            step_norms[k] = 0.0
        else:
            converged = False
    return converged


def refine_solution(
    triangle: ScaledTriangle, X: Array, update_gradients: Callable[[Array], Array], contraction: float
) -> tuple[Array, int]:
    """Improve X in place. Returns the last step, not yet passed to `update_gradients`, and the number of steps.

    `update_gradients` moves the residuals by a step (at first, X itself) and returns the gradients there. R has full
    rank, and `contraction` bounds the factor by which a step shrinks ‖R(x − x*)‖.
    """
    step, step_norms, count = X, np.full(len(X), np.inf), 0
    while count < MAX_REFINEMENT_STEPS:
        step, count = update_gradients(step), count + 1
        if apply_refinement_step(triangle.S, triangle.norms, contraction * triangle.cond, step, X, step_norms):
            break
    return step, count


class Residuals:
    """r = Ax − b for a dense A, from x = 0, updated in one pass over A. B, D and r have a row for each problem."""

    layout: Literal["C", "F"] = "F"  # The memory order of (A @ X.T).T.

    def __init__(self, A: Array, B: Array, D: Array | None = None) -> None:
        self.A, self.r = A, np.negative(B, order=self.layout)
        self.offset = np.zeros((len(B), A.shape[1])) if D is None else np.negative(D, order="C")

    def update(self, step: Array) -> Array:
        """Add A·step to r, and return r."""
        for rows in self._slice_blocks():
            self.r[:, rows] += (self.A[rows] @ step.T).T
        return self.r

    def update_gradients(self, step: Array) -> Array:
        """Add A·step to r, and return Aᵀr − d."""
        G = self.offset.copy()
        for rows in self._slice_blocks():
            self.r[:, rows] += (self.A[rows] @ step.T).T
            G += self.r[:, rows] @ self.A[rows]
        return G

    def _slice_blocks(self) -> Iterator[slice]:
        m, n = self.A.shape
        # Large enough for BLAS to be efficient, while NumPy's temporaries stay a small fraction of A.
        rows = min(CACHED_ENTRIES // len(self.r), _MAX_BLOCK_ENTRIES // n if n < _MAX_NARROW_COLUMNS else m)
        return slice_rows(m, max(_MIN_BLOCK_ROWS, rows if self.A.flags.forc else min(rows, CACHED_ENTRIES // n)))


def compute_residuals(A: Array, b: Array, X: Array) -> Array:
    """Ax − b, as rows."""
    with np.errstate(all="ignore"):
        return Residuals(A, view_as_rows(b)).update(X)


class DoubleDoubleResiduals(Residuals):
    """`Residuals` in double-double. `update` stays in working precision, which suffices for the small last step."""

    layout = "C"

    def __init__(self, A: Array, B: Array, D: Array | None = None) -> None:
        super().__init__(A, B, D)
        self.r_low = np.zeros(B.shape)

    def update_gradients(self, step: Array) -> Array:
        G, G_low = self.offset.copy(), np.zeros(self.offset.shape)
        for rows in slice_tiles(*self.A.shape):
            _update_tile(self.A[rows].T.copy(), rows.start, step, self.r, self.r_low, G, G_low)
        return G


def slice_tiles(m: int, n: int) -> Iterator[slice]:
    """Split the rows for `add_gradient`: a tile and its transposed copy fit the cache, and fill all 32 lanes."""
    return slice_rows(m, max(_MIN_BLOCK_ROWS, CACHED_ENTRIES // 2 // n // 32 * 32))


@kernel
def _update_tile(W: Array, start: int, step: Array, r: Array, r_low: Array, G: Array, G_low: Array) -> None:
    stop = start + W.shape[1]
    for k in range(len(step)):
        add_product(W, step[k], r[k, start:stop], r_low[k, start:stop])
        add_gradient(W, r[k, start:stop], r_low[k, start:stop], G[k], G_low[k])

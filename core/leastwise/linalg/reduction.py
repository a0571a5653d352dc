"""What a backend returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.base.arrays import Array


class Reduction(NamedTuple):
    """A small problem equivalent to a large one: ‖Ax − b‖² = ‖R x[permutation] − c‖² + ρ² at every x.

    Attributes:
        R: Upper triangular or trapezoidal, k × n with k ≤ n.
        c: The right-hand side: k entries, or k rows if b has several columns.
        rho: ρ, the norm of the part of b outside the range of A.
        permutation: The order of A's columns in R; None if unchanged.
        rank: The numerical rank, if the backend knows it.
        q: Returns the m × k matrix Q with A[:, permutation] = QR. Without it or `qr`, `leastwise.qr` takes Q = AR⁻¹.
        reduce_another: Returns the c of a further right-hand side.
        qr: Factorises A again and returns Q and R, for a backend that keeps nothing from which to form Q.
    """

    R: Array
    c: Array
    rho: float | Array = 0.0
    permutation: Array | None = None
    rank: int | None = None
    q: Callable[[], Array] | None = None
    reduce_another: Callable[[Array], Array] | None = None
    qr: Callable[[], tuple[Array, Array]] | None = None


def undo_permutation(R: Array, permutation: Array | None) -> Array:
    """R with its columns in the order of A's."""
    return R if permutation is None else R[:, np.argsort(permutation)]

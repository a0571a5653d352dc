"""The interface of a backend with no small R."""

from abc import ABC, abstractmethod
from typing import Any

from leastwise.base.arrays import Array

NEGLIGIBLE_DAMPING = 1e-30  # Near ε². Requested where MIN_GRAM_DAMPING is too large, so a backend should not form AᵀA.


class DampedSolver(ABC):
    """Solves (AᵀA + Λ)p = g, for a diagonal Λ > 0. A few correct digits suffice, since the core refines and checks.

    One instance serves one solve, and may keep its analysis of A's sparsity pattern from one `load` to the next. The
    keywords of its constructor are the backend's options.
    """

    iterations = 0
    """The number of iterations so far, for an iterative solver."""
    tolerance = 1e-12
    """The factor by which an iteration should reduce g. Given b, it should continue as far as rounding allows."""
    converged = True
    """Whether the last `solve` met its tolerance."""

    @abstractmethod
    def load(self, A: Any) -> None:
        """Take a real `csr_array`, or `LinearOperator`, whose columns have norms of about 1 or 0."""

    @abstractmethod
    def factorise(self, damping: Array) -> bool:
        """Prepare for solves with this diagonal. Returns whether that succeeded."""

    @abstractmethod
    def solve(self, g: Array, b: Array | None = None) -> Array:
        """Return p. If g is Aᵀb, that b is given too, and a damping of at most `MIN_GRAM_DAMPING` may be dropped."""

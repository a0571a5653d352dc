"""The Gram matrix of a bounded problem, and its subproblems."""

import numpy as np

from leastwise.kit import lean
from leastwise.linalg import Array, unsigned_range
from leastwise_plugins.bounded.lawson_hanson import MIN_GRAM_DISTANCE
from leastwise_plugins.bounded.products import form_gram, multiply_vector


class NormalEquations:
    """G = AᵀA, with the Cholesky factor of the last free set."""

    def __init__(self, A: Array) -> None:
        self.G = form_gram(A)
        self.norms = np.sqrt(self.G.diagonal())
        self.max_rank = min(A.shape)
        self._cache_key, self._factor = b"", None

    def solve_subproblem(self, w: Array, free: Array, s: Array) -> tuple[Array, Array] | None:
        """Minimise ½ sᵀGs − wᵀs over s[free]. Returns s and its duals; None if the free columns are dependent."""
        from scipy.linalg.lapack import dpotrs

        s = np.where(free, 0.0, s)
        if len(indices := free.nonzero()[0]):
            if (factor := self._factorize(indices)) is None:
                return None
            s[indices] = dpotrs(factor, (w - multiply_vector(self.G, s) if s.any() else w)[indices], lower=1)[0]
        return s, w - multiply_vector(self.G, s)

    def _factorize(self, indices: Array) -> Array | None:
        from scipy.linalg.lapack import dpotrf

        if len(indices) > self.max_rank:
            return None
        if indices.tobytes() != self._cache_key:
            block = np.empty((len(indices), len(indices)))
            _gather_triangle(self.G, indices, block)
            factor, info = dpotrf(block.T, lower=1, clean=0, overwrite_a=1)
            full_rank = info == 0 and (factor.diagonal() > MIN_GRAM_DISTANCE * self.norms[indices]).all()
            self._cache_key, self._factor = indices.tobytes(), factor if full_rank else None
        return self._factor


@lean
def _gather_triangle(G: Array, indices: Array, block: Array) -> None:
    for i in range(len(indices)):
        for j in unsigned_range(i, len(indices)):
            block[i, j] = G[indices[i], indices[j]]

"""The choices of the diagonal metric D in which a step is measured."""

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean
from leastwise.linalg.unrolled import fill_vector


@lean
def identity(norms: Array, D: Array) -> None:
    """D = I, in units of the longest column at the start, so that the radius has the units of the residual."""
    if not D[0]:
        max_norm = 0.0
        for j in range(len(D)):
            max_norm = max(max_norm, norms[j])
        fill_vector(D, max_norm)


@lean
def largest_column_norms(norms: Array, D: Array) -> None:
    """Marquardt's D = √diag(JᵀJ), non-decreasing as in Moré (1978). The path does not depend on the units."""
    for j in range(len(D)):
        D[j] = max(D[j], norms[j])  # If D[j] followed a decaying norm, the steps in x[j] would grow without bound.

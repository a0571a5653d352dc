"""Reducing a dense Jacobian through JᵀJ, by a backend's `factor_gram`."""

from collections.abc import Callable
from functools import cache

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import kernel, link, specialize
from leastwise.linalg.gram import accumulate_gram
from leastwise.nonlinear import interface
from leastwise.nonlinear.interface import factor_gram
from leastwise.nonlinear.state import Workspace
from leastwise.problem.descriptors import Backend

MAX_KERNEL_COLUMNS = 12  # Up to this many columns, one dot product after another is faster than BLAS.


def reduce_by_gram(backend: Backend, J: Array, r: Array, w: Workspace) -> bool:
    """Write `w.R` and `w.c`, or return False if the backend finds that JᵀJ has lost too many digits."""
    if len(w.c) <= MAX_KERNEL_COLUMNS:
        by_columns = J.flags.f_contiguous
        stored = J.T if by_columns else np.ascontiguousarray(J)
        return _compile_reduction(backend)(stored, by_columns, r, w.R, w.c, w.lower, w.upper)
    with np.errstate(all="ignore"):
        np.matmul(J.T, J, out=w.R)
        np.matmul(r, J, out=w.c)
    return backend.factor_gram(w.R, w.c, w.lower, w.upper)  # type: ignore[misc]


@cache
def _compile_reduction(backend: Backend) -> Callable[..., bool]:
    vector, matrix, stored = np.zeros(2), np.zeros((2, 2)), np.zeros((2, 2))
    stored.flags.writeable = False  # The code for a read-only array accepts writable ones too.
    assert backend.factor_gram is not None
    linked = link(form_and_factor_gram, {interface.factor_gram: backend.factor_gram})
    return specialize(linked, stored, True, vector, matrix, vector, vector, vector)


@kernel
def form_and_factor_gram(J: Array, transposed: bool, r: Array, R: Array, c: Array, lower: Array, upper: Array) -> bool:
    accumulate_gram(J, transposed, r, R, c)
    return factor_gram(R, c, lower, upper)

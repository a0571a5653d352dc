"""The steps that remove weights, a ridge and complex numbers, for a dense array, a `csr_array` or an operator."""

from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.storage import get_storage, is_operator
from leastwise.linalg.sparse import make_operator, replace_entries


def scale_rows(A: Any, factors: Array) -> Any:
    """Return diag(factors)·A. An operator must be real."""
    if (storage := get_storage(A)) == "dense":
        return A * factors[..., None]
    if storage == "sparse":
        return replace_entries(A, A.data * np.repeat(factors, np.diff(A.indptr)))
    return make_operator(A.shape, lambda x: factors * A.matvec(x), lambda y: A.rmatvec(factors * y))


def append_identity(A: Any, factor: float, axis: int = -2) -> Any:
    """Return A with factor·I below it. For a dense A, `axis=-1` appends columns instead."""
    m, n = A.shape[-2:]
    if isinstance(A, np.ndarray):
        size = n if axis == -2 else m
        return np.concatenate([A, np.broadcast_to(factor * np.eye(size), (*A.shape[:-2], size, size))], axis)
    from scipy import sparse

    if is_operator(A):
        return make_operator(
            (m + n, n), lambda x: np.concatenate([A.matvec(x), factor * x]), lambda y: A.rmatvec(y[:m]) + factor * y[m:]
        )
    return sparse.vstack([A, factor * sparse.eye_array(n, format="csr")], format="csr")


def embed_matrix(A: Any, xp: Any = np) -> Any:
    """Replace each entry a + bi by the block [[a, −b], [b, a]]. `xp` is the array API namespace of a dense A."""
    shape = (*A.shape[:-2], 2 * A.shape[-2], 2 * A.shape[-1])
    if isinstance(A, np.ndarray):
        real = np.empty(shape)
        real[..., ::2, ::2] = real[..., 1::2, 1::2] = A.real
        real[..., 1::2, ::2], real[..., ::2, 1::2] = A.imag, -A.imag
        return real
    if xp is not np:  # Some libraries' arrays are immutable, so stack instead of assigning.
        a, b = xp.real(A), xp.imag(A)
        return xp.reshape(xp.stack([xp.stack([a, -b], axis=-1), xp.stack([b, a], axis=-1)], axis=-3), shape)
    from scipy import sparse

    if is_operator(A):
        return make_operator(
            shape,
            lambda x: embed_vector(A.matvec(extract_vector(x))),
            lambda y: embed_vector(A.rmatvec(extract_vector(y))),
        )
    identity, rotation = sparse.eye_array(2), sparse.csr_array([[0.0, -1.0], [1.0, 0.0]])
    return sparse.csr_array(sparse.kron(A.real, identity, format="csr") + sparse.kron(A.imag, rotation, format="csr"))


def embed_rows(A: Any) -> Any:
    """Return the real sparse matrix or operator that maps a real x to `embed_vector(Ax)`."""
    from scipy import sparse

    m, n = A.shape
    if is_operator(A):
        shape = (2 * m, n)
        return make_operator(shape, lambda x: embed_vector(A.matvec(x)), lambda y: A.rmatvec(extract_vector(y)).real)
    return sparse.vstack([A.real, A.imag], format="csr")[np.arange(2 * m).reshape(2, m).T.ravel()]


def embed_vector(v: Array, axis: int = -1) -> Array:
    """Interleave the real and imaginary parts of v along `axis`."""
    return np.ascontiguousarray(v.swapaxes(axis, -1), np.complex128).view(np.float64).swapaxes(axis, -1)


def extract_vector(v: Array, axis: int = -1) -> Array:
    """Invert `embed_vector`."""
    return np.ascontiguousarray(v.swapaxes(axis, -1), np.float64).view(np.complex128).swapaxes(axis, -1)

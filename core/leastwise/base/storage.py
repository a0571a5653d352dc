"""How a matrix is stored and where it resides. SciPy or Dask is imported only to convert one of its own arrays."""

from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, as_doubles
from leastwise.base.errors import DataError, InputError, InputTypeError

_MAX_DENSE_ENTRIES = 4_000_000  # 32 MB.
_ADJOINT_TOLERANCE = 1e4 * EPS  # Allows for the rounding of long sums, and rejects products in single precision.


def can_be_dense(m: int, n: int) -> bool:
    """Whether a sparse matrix is small enough to be copied to a dense one without the caller's consent."""
    return m * n <= _MAX_DENSE_ENTRIES


def is_operator(A: Any) -> bool:
    """Whether A is known only by its products, as a SciPy `LinearOperator` is."""
    return hasattr(A, "matvec")


def get_storage(A: Any) -> str:
    """Return `sparse`, `operator` or `dense`."""
    return "sparse" if hasattr(A, "tocsr") else "operator" if is_operator(A) else "dense"


def as_dense(A: Any) -> Any:
    """Convert A to an array, whatever its storage."""
    return A @ np.eye(A.shape[1]) if is_operator(A) else A.toarray() if hasattr(A, "toarray") else A


def as_sparse(name: str, A: Any) -> Any:
    """Copy A to a `csr_array` of doubles, with sorted columns and no duplicates."""
    from scipy.sparse import csr_array

    A = A if hasattr(A, "tocsr") else as_doubles(name, A, allow_complex=True)
    if len(A.shape) != 2:
        raise InputError(f"{name} must be a matrix, but has shape {A.shape}")
    copy = csr_array(A, dtype=np.complex128 if A.dtype.kind == "c" else np.float64, copy=True)
    try:
        copy.check_format()  # Kernels do not check the indices.
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from None
    copy.sum_duplicates()
    return copy


def as_operator(name: str, A: Any) -> Any:
    """Convert A to a `LinearOperator`, and check that its products are finite, adjoint and in double precision."""
    from scipy.sparse.linalg import aslinearoperator

    A, rng = aslinearoperator(A), np.random.default_rng(0)
    y, x = (rng.standard_normal(size) for size in A.shape)
    if A.dtype.kind == "c":
        y, x = (v + 1j * rng.standard_normal(len(v)) for v in (y, x))
    try:
        Ax, AHy = A.matvec(x.copy()), A.rmatvec(y.copy())
    except NotImplementedError:
        raise InputTypeError(f"{name} needs an rmatvec, the product with its conjugate transpose") from None
    if not (np.isfinite(Ax).all() and np.isfinite(AHy).all()):
        raise DataError(f"{name} must be finite, but its products with finite vectors are not")
    if np.iscomplexobj(Ax) and A.dtype.kind != "c":
        raise InputTypeError(f"{name} has dtype {A.dtype}, but its products are complex")
    if abs(np.vdot(y, Ax) - np.vdot(AHy, x)) > _ADJOINT_TOLERANCE * (abs(y) @ abs(Ax) + abs(AHy) @ abs(x)):
        raise InputError(f"the rmatvec of {name} is not the conjugate transpose of its matvec, to double precision")
    return A


def get_location(A: Any) -> str:
    """Return where a dense A resides: `memory`, `mapped`, `chunked` (Dask) or `array-api`."""
    if isinstance(A, np.ndarray | np.generic):
        return "mapped" if isinstance(A, np.memmap) else "memory"
    # An xarray has a graph only if it wraps a Dask array.
    if hasattr(A, "__dask_graph__") and hasattr(type(A), "__array__") and A.__dask_graph__() is not None:
        return "chunked"
    return "array-api" if is_device_array(A) else "memory"


def is_device_array(array: Any) -> bool:
    """Whether it follows the array API, or is PyTorch's or CuPy's, which array-api-compat makes do so."""
    protocols = ("__array_namespace__", "__torch_function__", "__cuda_array_interface__")
    is_foreign = hasattr(array, "__dlpack_device__") and not isinstance(array, np.ndarray)
    return is_foreign and any(hasattr(array, protocol) for protocol in protocols)


def is_complex(array: Any) -> bool:
    """Whether an array of any library is complex. They all print the array API's name of the type."""
    return array.dtype.kind == "c" if isinstance(array.dtype, np.dtype) else "complex" in str(array.dtype).lower()


def as_sized(name: str, array: Any) -> Any:
    """Return an array of known shape, without moving or converting it. A Dask array may take a pass to measure."""
    if (location := get_location(array)) == "chunked":
        import dask.array as da

        array = array.to_dask_array() if hasattr(array, "to_dask_array") else da.asarray(array)
        return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
    is_numeric = type(array) is np.ndarray and array.dtype.kind in "biufc"
    return array if is_numeric or location != "memory" else as_doubles(name, array, allow_complex=True)

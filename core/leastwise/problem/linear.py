"""A linear least-squares problem, checked once."""

import math
from functools import lru_cache
from typing import Any, Self

import numpy as np

from leastwise.base.arrays import Array, Bounds, as_bounds, as_doubles, require_finite
from leastwise.base.errors import DataError, InputError, InputTypeError
from leastwise.base.storage import as_operator, as_sized, as_sparse, get_location, get_storage, is_complex

_NO_NEEDS: frozenset[str] = frozenset()
_WIDE = frozenset({"wide"})


class LinearProblem:
    """Minimise ½ Σ wᵢ|Ax − b|ᵢ² + ½ ridge ‖x‖² within the bounds.

    Args:
        A: An m × n matrix, dense, sparse or a `LinearOperator`; or a dense stack of shape (k, m, n).
        b: m entries, or m rows for several right-hand sides; (k, m) for a stack.
        bounds: `(lower, upper)`. Equal bounds fix an unknown.
        weights: One wᵢ ≥ 0 for each row.
        ridge: The weight of ‖x‖².
    """

    A: Array
    b: Array
    bounds: Bounds | None = None
    weights: Array | None = None
    ridge = 0.0
    kind = "linear"
    """`linear`, `nonnegative` or `bounded`."""
    checked = False
    """Whether A and b are known to be finite."""
    storage = "dense"
    """Or `sparse`, for which A is a `csr_array`; or `operator`."""
    in_blocks = False
    """Whether A is left as given (on disk, in Dask or on a device), to be read in blocks and checked when solved."""

    def __init__(self, A: Any, b: Any, *, bounds: Any = None, weights: Any = None, ridge: float = 0.0) -> None:
        self._set_inputs(A, b, bounds, weights, ridge, False)
        self.require_finite()

    @classmethod
    def make_unchecked(
        cls, A: Any, b: Any, bounds: Any = None, weights: Any = None, ridge: float = 0.0, in_blocks: bool = False
    ) -> Self:
        """Build the problem without `require_finite`, which costs a pass over A. `in_blocks` leaves A unconverted."""
        problem = object.__new__(cls)
        problem._set_inputs(A, b, bounds, weights, ridge, in_blocks)
        return problem

    @classmethod
    def make_nonnegative(cls, A: Any, b: Any) -> Self:
        """Build the unchecked problem with x ≥ 0."""
        problem = cls.make_unchecked(A, b)
        problem._set_bounds(_get_nonnegative_bounds(problem.A.shape[-1]), "nonnegative")
        return problem

    def with_data(self, A: Array, b: Array) -> Self:
        """Return a problem with these bounds and no weights or ridge, on arrays derived from this one's."""
        problem = object.__new__(type(self))
        problem.A, problem.b, problem.checked = A, b, self.checked
        problem.bounds, problem.kind = self.bounds, self.kind
        if type(A) is not np.ndarray:
            problem.storage = get_storage(A)
        return problem

    def require_finite(self) -> None:
        """Raise an error that gives the index of the first NaN or infinity in A or b."""
        if not (self.checked or self.in_blocks):
            if self.storage != "operator":  # `as_operator` has tested its products.
                (require_finite_data if self.storage == "dense" else _require_finite_entries)("A", self.A)
            require_finite_data("b", self.b)
            self.checked = True

    @property
    def needs(self) -> frozenset[str]:
        """What a solver must declare in `takes` to be given this problem."""
        shape = self.A.shape
        needs = _WIDE if 0 < shape[-2] < shape[-1] and not self.ridge else _NO_NEEDS
        return needs if self.storage == "dense" else needs | {self.storage}

    def _set_inputs(self, A: Any, b: Any, bounds: Any, weights: Any, ridge: float, in_blocks: bool) -> None:
        if type(A) is not np.ndarray:
            self.storage, in_blocks = get_storage(A), get_location(A) != "memory"
        if self.storage != "dense":
            A = (as_sparse if self.storage == "sparse" else as_operator)("A", A)
            b = as_doubles("b", b.toarray() if get_storage(b) == "sparse" else b, allow_complex=True)
        elif in_blocks:
            self.in_blocks, A, b = True, as_sized("A", A), as_sized("b", b)
        else:
            A, b = as_doubles("A", A, allow_complex=True), as_doubles("b", b, allow_complex=True)
        self.A, self.b = A, b
        if type(b) is not np.ndarray or A.ndim != 2 or b.ndim != 1 or A.shape[0] != len(b):
            _require_matching_shapes(tuple(A.shape), tuple(b.shape))
        if bounds is not None and (box := as_bounds(bounds, A.shape[-1])) is not None:
            self._set_bounds(box, "nonnegative" if not box[0].any() and box[1].min() == np.inf else "bounded")
        if weights is not None:
            self._set_weights(weights)
        if type(ridge) is not float or ridge:
            value = as_doubles("ridge", ridge)
            if value.ndim or not 0 <= value < math.inf:
                raise InputError(f"ridge must be one finite number, zero or more, not {ridge!r}")
            self.ridge = float(value)

    def _set_bounds(self, bounds: Bounds, kind: str) -> None:
        A, b = self.A, self.b
        if is_complex(A) or is_complex(b) if self.in_blocks else "c" in (A.dtype.kind, b.dtype.kind):
            raise InputTypeError("bounds need real A and b, since complex numbers have no order")
        self.bounds, self.kind = bounds, kind

    def _set_weights(self, weights: Any) -> None:
        self.weights = weights = (as_sized if self.in_blocks else as_doubles)("weights", weights)
        shape, rows = tuple(weights.shape), tuple(self.A.shape[:-1])
        if shape not in (rows, rows[-1:]):
            raise InputError(f"weights must have one entry for each row of A, shape {rows}, but have shape {shape}")
        if not self.in_blocks:
            require_finite("weights", weights)
            require_nonnegative_weights(weights.min(initial=0.0))


def require_nonnegative_weights(min_weight: float) -> None:
    if min_weight < 0:
        raise InputError(f"weights must be zero or more, but one is {min_weight}")


def require_finite_data(name: str, array: Array) -> None:
    """`require_finite` in one pass and with no temporary array: a finite sum has only finite terms."""
    if array.flags.forc:
        entries = array.ravel("K")
        total = np.vdot(entries, entries).real
    else:
        with np.errstate(all="ignore"):
            total = abs(array.sum())
    if not math.isfinite(total):
        require_finite(name, array)


def _require_finite_entries(name: str, A: Any) -> None:
    """`require_finite` for a `csr_array`."""
    if not (is_finite := np.isfinite(A.data)).all():
        k = int(np.argmin(is_finite))
        row = np.searchsorted(A.indptr, k, side="right") - 1
        raise DataError(f"{name} must be finite, but {name}[{row}, {A.indices[k]}] is {A.data[k]}")


def _require_matching_shapes(A: tuple[int, ...], b: tuple[int, ...]) -> None:
    if len(A) not in (2, 3):
        hint = "; for one column, pass A[:, None]" if len(A) == 1 else ""
        raise InputError(f"A must be a matrix or a stack of matrices, but has shape {A}{hint}")
    if len(A) == 3:
        if b != A[:2]:
            raise InputError(f"A is a stack of shape {A}, so b must have shape {A[:2]}, but has shape {b}")
    elif len(b) not in (1, 2) or b[0] != A[0]:
        raise InputError(f"A has {A[0]} rows, so b must have shape ({A[0]},) or ({A[0]}, k), but has shape {b}")


@lru_cache(maxsize=16)
def _get_nonnegative_bounds(n: int) -> Bounds:
    return np.zeros(n), np.full(n, np.inf)

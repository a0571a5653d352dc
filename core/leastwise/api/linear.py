"""`lstsq`, `nnls` and `qr`."""

from typing import Any

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError, UnsupportedError
from leastwise.base.storage import get_storage
from leastwise.linalg.rank import compute_rank_tolerance
from leastwise.linalg.reduced import scale_triangle
from leastwise.linalg.triangular import forward_substitute
from leastwise.linear.backend_solve import reduce_with_checks
from leastwise.linear.driver import solve_linear
from leastwise.problem.descriptors import Backend, Solver
from leastwise.problem.linear import LinearProblem, require_finite_data
from leastwise.problem.result import Result
from leastwise.registry.calls import get_policy
from leastwise.registry.manager import REGISTRY


def lstsq(
    A: Any,
    b: Any,
    *,
    bounds: Any = None,
    weights: Any = None,
    ridge: float = 0.0,
    method: str | Solver | Backend = "auto",
    **options: Any,
) -> Result:
    """Minimise ½ Σ wᵢ|Ax − b|ᵢ² + ½ ridge ‖x‖². Without bounds, the minimum-norm minimiser is returned.

    Args:
        A: An m × n matrix, real or complex, or a stack of them with shape (k, m, n).
        b: Shape (m,), or (m, k) for several right-hand sides, or (k, m) for a stack.
        bounds: `(lower, upper)`, each a number or one for each unknown. Equal bounds fix an unknown.
        weights: One wᵢ ≥ 0 for each row. They multiply the squared residuals.
        ridge: The weight of ‖x‖².
        method: `auto`, or the name or descriptor of a backend or a linear solver.
        **options: The method's own. `auto` has `refine`: whether to refine in doubled precision, which by default
            it does up to a million entries.
    """
    policy = get_policy()
    in_blocks = policy.select_block_reader(A, bounds, weights, ridge, method) is not None
    problem = LinearProblem.make_unchecked(A, b, bounds, weights, ridge, in_blocks)
    if method == "auto" and not options:  # A small solve takes microseconds, so the default call skips `solve`.
        return solve_linear(problem, policy, options)
    return solve(problem, method=method, **options)


def nnls(A: Any, b: Any, *, method: str | Solver = "auto", **options: Any) -> Result:
    """Minimise ½‖Ax − b‖² subject to x ≥ 0. The arguments are those of `lstsq`."""
    problem = LinearProblem.make_nonnegative(A, b)
    if method == "auto" and not options:
        return solve_linear(problem, get_policy(), options)
    return solve(problem, method=method, **options)


def qr(A: Any, *, method: str | Backend = "auto") -> tuple[Array, Array]:
    """The thin factorisation A = QR by a backend: Q is m × k and R is k × n, upper triangular, with k = min(m, n).

    Q is as orthogonal as the method makes it. For a backend that offers no Q it is AR⁻¹, which needs full rank.
    """
    if get_storage(A) != "dense":
        raise UnsupportedError(f"A must be a dense array here, not a {type(A).__name__}")
    A = as_doubles("A", A, allow_complex=True)
    method = get_policy().select_backend(A) if method == "auto" else method
    backend = method if isinstance(method, Backend) else REGISTRY.find(method, "backends")
    if A.ndim != 2:
        raise InputError(f"A must be a matrix, but has shape {A.shape}")
    require_finite_data("A", A)
    if A.dtype.kind == "c" and "complex" not in backend.takes:
        raise UnsupportedError(f"{backend.name!r} does not factorise a complex A. Use method='auto'.")
    m, n = A.shape
    if not A.size:
        return np.zeros((m, 0), A.dtype), np.zeros((0, n), A.dtype)
    Q, R = _compute_qr(backend, A[:, :m])
    return Q, R if m >= n else np.hstack([R, Q.conj().T @ A[:, m:]])


def _compute_qr(backend: Backend, A: Array) -> tuple[Array, Array]:
    reduction = reduce_with_checks(backend, A, np.zeros(len(A), A.dtype))
    if reduction.qr:
        return reduction.qr()
    Q, R = reduction.q() if reduction.q else None, reduction.R
    if reduction.permutation is not None:
        rotation, R = np.linalg.qr(R[:, np.argsort(reduction.permutation)])
        Q = None if Q is None else Q @ rotation
    if Q is not None:
        return Q, R
    if A.dtype.kind == "c" or not (triangle := scale_triangle(R)).cond * compute_rank_tolerance(*A.shape) < 1:
        reason = "offers no Q, and AR⁻¹ needs a real A of full rank"
        raise UnsupportedError(f"{backend.name!r} {reason}. Use method='auto'.")
    Q = np.divide(A, triangle.norms, order="C")
    forward_substitute(triangle.S, Q)
    return Q, R

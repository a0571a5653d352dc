"""`lstsq` on PyTorch tensors that are generated on a GPU, with planted solutions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import leastwise as lw
from benchmarks.speed.timing import Row, SpeedCase, UnavailableError
from leastwise.linalg import EPS

_PEER = "`torch.linalg.lstsq`"
_ROWS_PER_DUPLICATE = 20  # 5% of the rows are duplicated, as in `make_linear_problem`.
_PEER_ROW_DIVISOR = 10  # A peer that raises is timed on this fraction of the rows, and its time is extrapolated.


def _import_torch(device: str) -> Any:
    if not find_spec("torch"):
        raise UnavailableError("needs a GPU and PyTorch")
    torch = import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        raise UnavailableError("PyTorch finds no GPU")
    return torch


def _make_problem(torch: Any, device: str, shape: tuple[int, ...], cond: float) -> tuple[Any, Any, Any]:
    """Return A, b and the solution, which is also that of any even number of leading rows."""
    (*stack_shape, m, n), generator = shape, torch.Generator(device).manual_seed(0)
    draw = partial(torch.randn, generator=generator, dtype=torch.float64, device=device)
    A, x = draw(shape), draw((*stack_shape, n))
    x += torch.sign(x)
    if cond > 1:
        U, V = (torch.linalg.qr(draw((n, n))).Q for _ in range(2))
        A = A @ (U * torch.logspace(0, -math.log10(cond), n, dtype=torch.float64, device=device) @ V.T)
    # Adjacent equations are duplicated with opposite errors, so the residual is exactly orthogonal to the columns.
    duplicate_count = math.ceil(m / _ROWS_PER_DUPLICATE)
    originals, duplicates = (slice(start, 2 * duplicate_count, 2) for start in (0, 1))
    A[..., duplicates, :] = A[..., originals, :]
    b, errors = (A @ x[..., None])[..., 0], draw((*stack_shape, duplicate_count)) / cond
    b[..., originals] += errors
    b[..., duplicates] -= errors
    return A, b, x


def _make_case(device: str, shape: tuple[int, ...], cond: float = 1) -> SpeedCase:
    torch, (m, n) = _import_torch(device), shape[-2:]
    A, b, x_true = _make_problem(torch, device, shape, cond)

    def call_and_synchronize(solve: Callable[[], Any]) -> Any:
        x = solve()
        if device == "cuda":
            torch.cuda.synchronize()
        return x

    def solve_by_peer(row_count: int) -> Any:
        return torch.linalg.lstsq(A[..., :row_count, :], b[..., :row_count, None], driver="gels").solution[..., 0]

    def compute_max_error(x: Any) -> float:
        return float(((x - x_true).norm(dim=-1) / x_true.norm(dim=-1)).max())

    name, peer_rows = "×".join(map(str, shape)) + (f", cond {cond:g}" if cond > 1 else ""), m
    try:
        call_and_synchronize(partial(solve_by_peer, m))
    except RuntimeError:  # The library's QR has a limit on the size of A.
        if len(shape) == 3:
            raise
        peer_rows = m // (2 * _PEER_ROW_DIVISOR) * 2
        name += f" (the peer raises; its time is extrapolated from {peer_rows} rows)"
    aspect_ratio_root = math.sqrt(n / m)
    return SpeedCase(
        name,
        partial(call_and_synchronize, lambda: lw.lstsq(A, b).x),
        {"torch": partial(call_and_synchronize, partial(solve_by_peer, peer_rows))},
        compute_max_error,
        error_floor=(10 + math.sqrt(n)) * EPS * cond * (1 + aspect_ratio_root) / (1 - aspect_ratio_root),
        peer_work_fraction=peer_rows / m,
    )


def make_rows(device: str = "cuda", size_divisor: int = 1) -> list[Row]:
    """The rows for tensors on `device`. `size_divisor` divides the first dimension of each problem, for tests."""

    def make_cases(*shapes: tuple[int, ...], cond: float = 1) -> Iterator[SpeedCase]:
        return (_make_case(device, (size // size_divisor, *rest), cond) for size, *rest in shapes)

    well_conditioned = partial(make_cases, (10**6, 100), (10**7, 20))
    ill_conditioned, stack = partial(make_cases, (10**6, 100), cond=1e9), partial(make_cases, (10**5, 30, 5))
    return [
        Row("gpu/lstsq", "1e6×100 and 1e7×20", _PEER, well_conditioned, min_speedup=5),
        Row("gpu/lstsq-ill-conditioned", "κ = 1e9, 1e6×100", _PEER, ill_conditioned, min_speedup=2),
        Row("gpu/lstsq-stack", "1e5 matrices of 30×5", _PEER, stack, min_speedup=2),
    ]

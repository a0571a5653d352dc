"""The linear collection: a table of matrices, each with a right-hand side."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Case, LinearProblem, Reference
from leastwise.linalg import Array
from leastwise_problems.linear import definitions
from leastwise_problems.linear.definitions import make_hilbert, make_kahan, make_lauchli, make_vandermonde
from leastwise_problems.matrices import (
    draw_gaussian,
    draw_integers,
    make_conditioned_matrix,
    make_order_one_vector,
    make_rhs,
)
from leastwise_problems.references.exact import multiply_exactly, solve_exactly
from leastwise_problems.references.linear import make_exact_case, make_linear_reference

RESIDUALS = {"zero": 0.0, "small": 1e-6, "large": 1.0}
QUICK = {"sweep-zero@1e4", "sweep-zero@1e10", "sweep-large@1e4", "lauchli@1e-8", "repeated-column", "wide@1e3"}
QUICK |= {"complex@1e3"}


def list_cases() -> list[Case]:
    """Every linear case."""
    return _list_sweeps() + _list_classical() + _list_bases() + _list_scaled() + _list_rank_deficient() + _list_shapes()


def _make_case(
    name: str, build: Callable[[], LinearProblem], tags: str, source: str, cond: float | None = None
) -> Case:
    return make_exact_case(f"linear/{name}", "linear", build, tags + " quick" * (name in QUICK), source, cond)


def _make_planted(make_matrix: Callable[..., Array], *arguments: float, residual: float = 0.0) -> LinearProblem:
    A = make_matrix(*arguments)
    return LinearProblem(A, make_rhs(A, make_order_one_vector(A.shape[1]), residual))


def _list_sweeps() -> list[Case]:
    return [
        _make_case(
            f"sweep-{size}@1e{k}",
            partial(_make_planted, make_conditioned_matrix, 50, 10, 10.0**k, residual=residual),
            f"cond-sweep {size}-residual" + " ill-conditioned" * (k >= 6),
            f"50 × 10, with geometric singular values and a residual of {residual:g} ‖Ax‖",
            cond=10.0**k,
        )
        for size, residual in RESIDUALS.items()
        for k in range(17)
    ]


def _list_classical() -> list[Case]:
    families: list[tuple[str, Callable[..., Array], list[str], str]] = [
        ("hilbert", make_hilbert, ["6", "9", "12"], "The first n columns of the Hilbert matrix of order 2n"),
        ("vandermonde", make_vandermonde, ["10", "14", "18"], "n powers of 50 even points in [0, 1]"),
        ("lauchli", make_lauchli, ["1e-6", "1e-8", "1e-10"], "Läuchli's matrix: a row of ones above μI"),
        ("kahan", make_kahan, ["30", "50", "70"], "Kahan's triangular matrix, which column pivoting leaves alone"),
    ]
    return [
        _make_case(
            f"{name}@{size}", partial(_make_planted, make_matrix, float(size)), "ill-conditioned zero-residual", source
        )
        for name, make_matrix, sizes, source in families
        for size in sizes
    ]


def _list_bases() -> list[Case]:
    return [
        _make_case(
            f"basis-{basis}@{degree}",
            partial(definitions.make_approximation, basis, degree),
            "basis" + " ill-conditioned" * (basis == "monomial"),
            f"A polynomial of degree {degree} through Runge's function on [0, 1], in the {basis} basis",
        )
        for basis in definitions.BASES
        for degree in (8, 14, 20)
    ]


def _make_scaled(rows: float, columns: float) -> LinearProblem:
    A = make_conditioned_matrix(40, 8, 100)
    b = make_rhs(A, make_order_one_vector(8), 1e-3)
    # As in the weighting method for equality constraints. Heavy rows last is the worst order for Householder QR.
    weights = np.where(np.arange(40) < 37, 1, rows)
    return LinearProblem(weights[:, None] * A * np.geomspace(1 / columns, columns, 8), weights * b)


def _scale_uniformly(factor: float) -> LinearProblem:
    problem = _make_scaled(1, 1)
    return LinearProblem(factor * problem.A, factor * problem.b)


def _list_scaled() -> list[Case]:
    rows, columns = "Three rows far heavier than the rest", "Columns scaled from 1/s to s"
    table: dict[str, tuple[Callable[[], LinearProblem], str]] = {
        "scaled-columns@1e6": (partial(_make_scaled, 1, 1e6), columns),
        "scaled-columns@1e12": (partial(_make_scaled, 1, 1e12), columns),
        "scaled-rows@1e4": (partial(_make_scaled, 1e4, 1), rows),
        "scaled-rows@1e9": (partial(_make_scaled, 1e9, 1), rows),
        "scaled-rows-and-columns": (partial(_make_scaled, 1e6, 1e8), f"{rows}, and columns scaled from 1e-8 to 1e8"),
        "tiny": (partial(_scale_uniformly, 1e-100), "Every entry near 1e-100"),
        "huge": (partial(_scale_uniformly, 1e100), "Every entry near 1e100"),
        "timestamps": (definitions.make_timestamps, "A straight line against seconds since 1970"),
    }
    return [_make_case(name, build, "badly-scaled", source) for name, (build, source) in table.items()]


def _add_random_rhs(make_matrix: Callable[[], Array]) -> LinearProblem:
    A = make_matrix()
    return LinearProblem(A, draw_gaussian(len(A), complex_=np.iscomplexobj(A)))


def _list_rank_deficient() -> list[Case]:
    table: dict[str, tuple[Callable[[], Array], str, str]] = {
        "repeated-column": (lambda: draw_integers(30, 6)[:, [0, 1, 2, 1, 3, 4, 5]], "", "One column given twice"),
        "zero-column": (lambda: np.insert(draw_integers(30, 6), 2, 0, axis=1), "", "A column of zeros"),
        "dummy-variables": (definitions.make_dummy_variables, "", "An intercept and every level of two factors"),
        "same-column-in-two-units": (definitions.make_scaled_copy, "badly-scaled", "One column 1024 times another"),
        "exact-rank@1": (partial(_make_low_rank, 30, 8, 1), "", "A product of whole-number factors"),
        "exact-rank@10": (partial(_make_low_rank, 60, 20, 10), "", "A product of whole-number factors"),
        "wide-exact-rank": (partial(_make_low_rank, 10, 25, 6), "wide", "A product of whole-number factors"),
        "complex-exact-rank": (definitions.make_complex_low_rank, "complex", "A product of Gaussian-integer factors"),
    }
    exact = [
        _make_case(name, partial(_add_random_rhs, make_matrix), f"rank-deficient large-residual {tags}", source)
        for name, (make_matrix, tags, source) in table.items()
    ]
    source = "A product of rank r, rounded; the product itself solved in 250 digits"
    return exact + [
        Case(
            f"linear/numerical-rank@{rank}",
            "linear",
            partial(_make_rounded_product, rank),
            partial(_solve_unrounded, rank),
            tags=["rank-deficient"],
            source=source,
        )
        for rank in (3, 8, 14)
    ]


def _make_low_rank(m: int, n: int, rank: int) -> Array:
    return draw_integers(m, rank) @ draw_integers(rank, n)


def _make_rounded_product(rank: int) -> LinearProblem:
    A = draw_gaussian(40, rank) @ draw_gaussian(rank, 15)
    return LinearProblem(A, A @ make_order_one_vector(15))


def _solve_unrounded(rank: int) -> Reference:
    """The reference of the exact product: the rounded one has full rank, and a solution set by rounding error."""
    problem = _make_rounded_product(rank)
    x, r, _ = solve_exactly(multiply_exactly(draw_gaussian(40, rank), draw_gaussian(rank, 15)), problem.b)
    reference = make_linear_reference(problem, x, r, rank=rank)
    return dataclasses.replace(reference, digits=reference.attainable)


def _list_shapes() -> list[Case]:
    source = "Geometric singular values"
    complex_matrix = partial(make_conditioned_matrix, complex_=True)
    table: dict[str, tuple[Callable[[], LinearProblem], str, str]] = {
        "one-row": (partial(_make_planted, draw_gaussian, 1, 6), "wide zero-residual", "One equation"),
        "one-column": (partial(_make_planted, draw_gaussian, 25, 1, residual=1.0), "large-residual", "One unknown"),
        "square": (partial(_make_planted, make_conditioned_matrix, 20, 20, 1e5), "zero-residual", source),
        "complex-wide": (partial(_make_planted, complex_matrix, 6, 14, 1e3), "complex wide zero-residual", source),
        "complex-fourier": (definitions.make_nonuniform_fourier, "complex", "Fourier modes at uneven times"),
    }
    for k in (0, 3, 7, 11):
        tag = " ill-conditioned" * (k >= 6)
        build = partial(_make_planted, make_conditioned_matrix, 10, 30, 10.0**k)
        table[f"wide@1e{k}"] = build, f"wide zero-residual{tag}", source
        build = partial(_make_planted, complex_matrix, 30, 8, 10.0**k, residual=10.0**-k)
        table[f"complex@1e{k}"] = build, f"complex{tag}", source
    return [_make_case(name, *entry) for name, entry in table.items()]

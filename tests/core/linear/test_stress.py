"""Seeded random linear, non-negative and bounded problems: no crash, warning or false success.

LEASTWISE_STRESS sets how many are drawn. Results are checked in extended precision, whose range holds every product.
"""

import os
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import lsq_linear

import leastwise as lw
from linear_algebra import (
    BACKENDS,
    EPS,
    compute_exact_solution,
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)

PROBLEM_COUNT, PART_COUNT = int(os.environ.get("LEASTWISE_STRESS", "1200")), 4
FAMILIES = ["integers"] * 4 + ["normal", "product", "graded", "repeats", "peaks", "decays", "powers", "triangle"]
SIZES, SIZE_PROBABILITIES = [(4, 4), (30, 12), (200, 40), (700, 230)], [0.2, 0.6, 0.19, 0.01]
BOXES = np.array(
    [(0, np.inf), (-np.inf, np.inf), (0, 1), (-1, 1), (0.5, 0.5), (-np.inf, -0.25), (0.1, 2), (-1e20, 1e20)]
)

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="there is no extended precision here")


class RandomProblem(NamedTuple):
    A: np.ndarray
    b: np.ndarray
    keywords: dict
    nonnegative: bool
    exact: bool
    """Whether A is made of small integers and powers of two, so that its rank is unambiguous."""


def draw_matrix(rng, family, m, n):
    t, seed, max_rank = np.linspace(0, 1, m)[:, None], rng.integers(2**31), min(m, n)
    if family == "integers" or not max_rank:
        A = make_low_rank_matrix(m, n, max_rank if rng.random() < 0.4 else rng.integers(max_rank + 1), seed)
        return A * (rng.random((m, n)) < rng.choice([0.6, 1, 1]))
    rank = rng.integers(max_rank + 1)
    return {
        "normal": lambda: rng.normal(size=(m, n)),
        "product": lambda: rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)),
        "graded": lambda: make_conditioned_matrix(m, n, 10 ** rng.uniform(0, 20), seed)[0],
        "repeats": lambda: rng.random((m, n))[:, rng.integers(n, size=n)] * rng.choice([1, -1, 0, 3], n),
        "peaks": lambda: np.exp(-(((t - rng.random(n)) * 10 ** rng.uniform(0, 1.3)) ** 2)),
        "decays": lambda: np.exp(-t * 10 ** rng.uniform(0, 2.5, n)),
        "powers": lambda: t ** np.arange(n),
        "triangle": lambda: np.triu(rng.normal(size=(m, n))),
    }[family]()


def change_storage(rng, array):
    """The same numbers in another layout, byte order or type."""
    layout = rng.integers(12)
    if layout < 3 and np.isrealobj(array):
        with np.errstate(all="ignore"):
            converted = array.astype([np.float32, np.int16, ">f8"][layout])
        return converted if np.array_equal(converted, array) else array
    if layout == 3:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return np.asfortranarray(array) if layout == 4 else array[::-1].copy()[::-1] if layout == 5 else array


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["linear", "linear", "nonnegative", "bounded"])
    family = rng.choice(FAMILIES)
    max_shape = (11, 6) if family == "integers" else SIZES[rng.choice(4, p=SIZE_PROBABILITIES)]
    m, n = (rng.integers(rng.random() > 0.03, size + 1) for size in max_shape)
    m, n = (n, m) if rng.random() < 0.25 else (m, n)
    A, rhs_shape = (
        draw_matrix(rng, family, m, n),
        (rng.choice([1, 2, 3, 70], p=[0.3, 0.4, 0.25, 0.05]),) * (rng.random() < 0.15),
    )
    b = rng.normal(size=(m, *rhs_shape))
    if rng.random() < 0.5:
        b = A @ rng.integers(-3, 6, (n, *rhs_shape)) + rng.choice([0, 0, 1e-8, 1e-3]) * b
    if imaginary := kind == "linear" and rng.random() < 0.1:
        A, b = A * np.exp(1j * rng.uniform(0, 7, n) * rng.integers(2)), b + 1j * rng.normal(size=b.shape)

    scale = rng.choice(["none", "none", "columns", "rows", "both", "all", "extreme"])
    rows = rng.integers(-40, 41, m) * (scale in ("rows", "both"))
    columns = rng.integers(-30, 31, n) * (scale in ("columns", "both")) + rng.integers(-990, 991) * (scale == "all")
    columns += rng.integers(-990, 991, n) * (scale == "extreme")
    scale = rng.integers(-990, 991) * (scale in ("all", "extreme"))
    keywords = {}
    with np.errstate(all="ignore"):
        A, b = A * 2.0 ** (rows[:, None] + columns), (b.T * 2.0 ** (rows + scale)).T
        if kind == "bounded":
            box = BOXES[rng.choice(rng.integers(len(BOXES), size=3), n)].T
            keywords["bounds"] = tuple(np.ldexp(box, np.clip(scale - columns, -900, 900)))
    if kind != "nonnegative" and rng.random() < 0.2:
        keywords["weights"] = 4.0 ** rng.integers(-8, 9, m) * (rng.random(m) < 0.9)
    if kind != "nonnegative" and rng.random() < 0.1:
        keywords["ridge"] = 10 ** rng.uniform(-12, 3)
    if rng.random() < 0.3:
        unbounded = kind == "linear" or np.isinf(keywords.get("bounds", 0)).all()
        keywords["method"] = rng.choice(BACKENDS if unbounded else ["bvls", "block-pivoting"])
    is_unmodified = kind == "linear" and keywords.keys() <= {"weights"} and not (imaginary or rhs_shape)
    exact = family == "integers" and is_unmodified and scale not in ("all", "extreme")
    return RandomProblem(change_storage(rng, A), change_storage(rng, b), keywords, kind == "nonnegative", exact)


def compute_norm(v, axis=0):
    return np.sqrt((abs(v) ** 2).sum(axis=axis))


def solve_reference(S, c, lower, upper):
    """A feasible point from NumPy or SciPy: its residual is an upper bound on the minimum."""
    if lower is None:
        return np.linalg.lstsq(S, c, rcond=1e-9)[0]
    y, is_free = np.clip(0.0, lower, upper), (upper - lower > 1e-30) & S.any(axis=0)
    if is_free.any():
        free_rhs = c - S[:, ~is_free] @ y[~is_free]
        y[is_free] = lsq_linear(S[:, is_free], free_rhs, (lower[is_free], upper[is_free]), method="bvls").x
    return np.clip(y, lower, upper)


def find_failure(problem, result):
    """A description of the result's error; None if it is correct."""
    A, b, keywords, nonnegative, exact = problem
    (m, n), method = A.shape, keywords.get("method", "auto")
    if result.x.shape != (n, *b.shape[1:]) or result.residual.shape != b.shape:
        return "shape"
    lower, upper = (np.zeros(n), np.full(n, np.inf)) if nonnegative else keywords.get("bounds", (None, None))
    x, b, residual = (v if v.ndim == 1 else v[:, -1] for v in (result.x, b, result.residual))
    if lower is not None and not ((lower <= x) & (x <= upper)).all():
        return "infeasible"
    double = complex if np.iscomplexobj(x) else float
    A, b, x = (v.astype(np.result_type(double, np.longdouble)) for v in (A, b, x))
    roots = np.sqrt(keywords.get("weights", np.ones(m)))
    M = np.vstack([A * roots[:, None], np.sqrt(keywords.get("ridge", 0.0)) * np.eye(n)])
    norms = np.where(M.any(axis=0), compute_norm(M), 1)
    start = np.zeros(n) if lower is None else np.clip(0.0, lower, upper)
    scale = compute_norm(b * roots) + compute_norm(compute_norm(M) * start) or 1
    if not result.success:
        x_sizes = np.append(scale / norms, [size for size in abs(b * roots @ M[:m].conj()) / norms**2 if size])
        extreme = n and (max(scale, x_sizes.max()) > 1e270 or x_sizes.min() < 1e-280)
        may_fail = extreme or method in BACKENDS
        return None if may_fail else f"failed: {result.status}"
    if not (m and n):
        return None if np.array_equal(x, start) else "not the minimum-norm solution"
    if not (abs(residual - (A @ x - b)) <= 1e-11 * compute_norm(abs(A) @ abs(x) + abs(b)) + 1e-300).all():
        return "the residual is not that of x"

    S, c, y = M / norms, np.append(b * roots, np.zeros(n)) / scale, x * norms / scale
    box = (None, None) if lower is None else ((side * norms / scale).astype(float) for side in (lower, upper))
    reference = solve_reference(S.astype(double), c.astype(double), *box)
    residual_norm, reference_norm = compute_norm(S @ y - c), compute_norm(S @ reference - c)
    stable = method not in ("cgs", "normal-equations")
    cond = np.linalg.cond(S.astype(double))
    # A minimum-norm x may cancel by 1e7, and near the limit of the rank any x carries the rounding of its terms.
    tolerance = 1e-6 if not stable else 1e-12 if cond < 1e8 and m >= n else 1e-7
    if residual_norm > reference_norm * (1 + 1e-6) + tolerance + 1e3 * EPS * compute_norm(reference):
        return f"residual {residual_norm:.2e}, but {reference_norm:.2e} is possible"
    if lower is not None:
        dual = (c - S @ y) @ S
        if (violation := np.maximum(dual * (x < upper), -dual * (x > lower)).max()) > 1e-11 * (1 + compute_norm(y)):
            return f"KKT violation {violation:.1e}"
    elif (
        stable
        and cond < 1e8
        and compute_norm(y - reference) > 1e3 * EPS * cond * (1 + compute_norm(reference) + cond * reference_norm)
    ):
        return "x is outside Wedin's bound"
    return compare_with_exact(A.astype(float) * roots[:, None], b.astype(float) * roots, result) if exact else None


def compare_with_exact(A, b, result):
    """Compare with exact arithmetic, allowing for what a change in the last digits of A and b would do."""
    x, rank = compute_exact_solution(A, b)
    if result.rank != rank:
        return f"rank {result.rank}, not {rank}"
    if "columns scaled" in result.message or (error := compute_relative_error(result.x, x)) < 1e-9:
        return None
    rng = np.random.default_rng(0)
    noise = EPS * (abs(b) + abs(A) @ abs(x))
    sensitivity = max(
        compute_relative_error(compute_exact_solution(A, b + noise * rng.normal(size=len(b)))[0], x) for _ in range(3)
    )
    return (
        f"x has an error of {error:.0e}, and rounding explains {sensitivity:.0e}" if error > 1e3 * sensitivity else None
    )


def check_seed(seed):
    problem = draw_problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = (lw.nnls if problem.nonnegative else lw.lstsq)(problem.A, problem.b, **problem.keywords)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return find_failure(problem, result)


@pytest.mark.parametrize("part", range(PART_COUNT))
def test_lstsq_random_problem_has_no_false_success(part):
    assert {seed: found for seed in range(part, PROBLEM_COUNT, PART_COUNT) if (found := check_seed(seed))} == {}


@pytest.mark.parametrize("seed", [1217, 3994, 4955, 6648, 9530, 10319, 13196, 15890, 17503, 22541, 28429, 66122, 70427])
def test_lstsq_regression_seed_has_no_false_success(seed):
    assert check_seed(seed) is None

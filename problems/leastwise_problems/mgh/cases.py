"""The paper's list, in its order, joined to the minima in `minima.toml`."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.kit import Case, NonlinearProblem, Reference
from leastwise.linalg import Array
from leastwise_problems.float_warnings import suppress_warnings
from leastwise_problems.mgh import algebraic, data_fitting, variable_size
from leastwise_problems.references.sensitivity import make_reference
from leastwise_problems.references.symmetries import sort_terms

SOURCE = "Moré, Garbow and Hillstrom, ACM TOMS 7(1), 1981; minimum exact, or by Newton's method in 60 digits"

Table = dict[str, tuple[Callable[[], NonlinearProblem], str]]

STANDARD: Table = {
    "rosenbrock": (partial(variable_size.rosenbrock, 2), "zero-residual quick"),
    "freudenstein-roth": (algebraic.freudenstein_roth, "zero-residual"),
    "powell-badly-scaled": (algebraic.powell_badly_scaled, "zero-residual badly-scaled"),
    "brown-badly-scaled": (algebraic.brown_badly_scaled, "zero-residual badly-scaled quick"),
    "beale": (algebraic.beale, "zero-residual quick"),
    "jennrich-sampson": (algebraic.jennrich_sampson, "large-residual rank-deficient"),
    "helical-valley": (algebraic.helical_valley, "zero-residual"),
    "bard": (data_fitting.bard, ""),
    "gaussian": (data_fitting.gaussian, ""),
    "meyer": (data_fitting.meyer, "badly-scaled ill-conditioned"),
    "gulf": (data_fitting.gulf, "zero-residual"),
    "box-3d": (data_fitting.box_3d, "zero-residual"),
    "powell-singular": (partial(variable_size.powell_singular, 4), "zero-residual rank-deficient quick"),
    "wood": (algebraic.wood, "zero-residual"),
    "kowalik-osborne": (data_fitting.kowalik_osborne, ""),
    "brown-dennis": (algebraic.brown_dennis, "large-residual quick"),
    "osborne-1": (data_fitting.osborne_1, ""),
    "biggs-exp6": (data_fitting.biggs_exp6, "zero-residual"),
    "osborne-2": (data_fitting.osborne_2, ""),
    "watson": (partial(variable_size.watson, 9), "ill-conditioned"),
    "extended-rosenbrock": (partial(variable_size.rosenbrock, 10), "zero-residual"),
    "extended-powell-singular": (partial(variable_size.powell_singular, 12), "zero-residual rank-deficient"),
    "penalty-1": (partial(variable_size.penalty_1, 10), ""),
    "penalty-2": (partial(variable_size.penalty_2, 10), ""),
    "variably-dimensioned": (partial(variable_size.variably_dimensioned, 10), "zero-residual"),
    "trigonometric": (partial(variable_size.trigonometric, 10), "zero-residual"),
    "brown-almost-linear": (partial(variable_size.brown_almost_linear, 10), "zero-residual"),
    "discrete-boundary-value": (partial(variable_size.discrete_boundary_value, 10), "zero-residual"),
    "discrete-integral-equation": (partial(variable_size.discrete_integral_equation, 10), "zero-residual"),
    "broyden-tridiagonal": (partial(variable_size.broyden_tridiagonal, 10), "zero-residual"),
    "broyden-banded": (partial(variable_size.broyden_banded, 10), "zero-residual"),
    "linear-full-rank": (partial(variable_size.linear_full_rank, 5), "large-residual"),
    "linear-rank-1": (partial(variable_size.linear_rank_1, 5), "large-residual rank-deficient"),
    "linear-rank-1-zero-edges": (partial(variable_size.linear_rank_1_zero_edges, 5), "large-residual rank-deficient"),
    "chebyquad": (partial(variable_size.chebyquad, 8), "large-residual rank-deficient"),
}

OTHER_SIZES: Table = {
    "watson@6": (partial(variable_size.watson, 6), ""),
    "watson@12": (partial(variable_size.watson, 12), "ill-conditioned"),
    "penalty-1@4": (partial(variable_size.penalty_1, 4), ""),
    "penalty-2@4": (partial(variable_size.penalty_2, 4), ""),
    "chebyquad@9": (partial(variable_size.chebyquad, 9), "zero-residual"),
    "chebyquad@10": (partial(variable_size.chebyquad, 10), "large-residual rank-deficient"),
}


def list_cases() -> list[Case]:
    """Each of the 35 from its three starts."""
    starts = {"": 1, "@10x": 10, "@100x": 100}
    return [_make_case(f"mgh/{key}{suffix}", key, factor) for key in STANDARD for suffix, factor in starts.items()]


def list_other_sizes() -> list[Case]:
    """The further sizes for which the paper gives a minimum."""
    return [_make_case(f"nonlinear/{key}", key, 1) for key in OTHER_SIZES]


def _make_case(name: str, key: str, factor: int) -> Case:
    define, tag_text = STANDARD.get(key) or OTHER_SIZES[key]
    tags = set(tag_text.split()) if factor == 1 else set(tag_text.split()) - {"quick"} | {"far-start"}
    build, answer = partial(_build_problem, define, factor), partial(_build_reference, define, key)
    return Case(name, "nonlinear", build, answer, tags=tags, source=SOURCE)


def _build_problem(define: Callable[[], NonlinearProblem], factor: int) -> NonlinearProblem:
    problem = suppress_warnings(define())
    # Watson's x0 is zero, so by convention every entry becomes the factor itself.
    return problem.replace(x0=factor * problem.x0 if factor == 1 or problem.x0.any() else problem.x0 + factor)


def _build_reference(define: Callable[[], NonlinearProblem], key: str) -> Reference:
    fields = _load_minima()[key].copy()
    fields["other_costs"] = tuple(fields.get("other_costs", ()))
    x = np.array(fields.pop("x"), dtype=float)
    return make_reference(define(), x, canonical=SYMMETRIES.get(key.partition("@")[0]), **fields)


@cache
def _load_minima() -> dict[str, dict[str, Any]]:
    import tomli

    return tomli.loads(Path(__file__).with_name("minima.toml").read_text(encoding="utf-8"))


def _canonicalize_biggs(x: Array) -> Array:
    """Rates in the order 1, 10, 4. The second term is subtracted, so its amplitude changes sign as it moves."""
    signs = np.array([1, 1, 1, -1, 1, 1])
    return signs * sort_terms(signs * x, [(0, 2), (4, 5), (1, 3)])


def _canonicalize_chebyquad(x: Array) -> Array:
    """The nodes in order; of x and its reflection 1 − x, the one with the lower third moment about ½."""
    return min(np.sort(x), np.sort(1 - x), key=lambda nodes: float(np.sum((nodes - 0.5) ** 3)))


SYMMETRIES: dict[str, Callable[[Array], Array]] = {
    "powell-badly-scaled": np.sort,
    "osborne-1": partial(sort_terms, terms=[(3, 1), (4, 2)]),
    "biggs-exp6": _canonicalize_biggs,
    "osborne-2": partial(sort_terms, terms=[(8, 1, 5), (9, 2, 6), (10, 3, 7)]),
    "chebyquad": _canonicalize_chebyquad,
}

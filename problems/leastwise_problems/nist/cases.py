"""The problem files in `data/`, with their tags and the symmetries of their models."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

import leastwise
from leastwise.kit import Case, NonlinearProblem, Problem, Reference
from leastwise.linalg import Array
from leastwise_problems.references.sensitivity import make_reference
from leastwise_problems.references.symmetries import normalize_signs, sort_terms

SOURCE = "NIST/ITL Statistical Reference Datasets, nonlinear regression; certified values"

# In NIST's order: lower, average, then higher difficulty.
TAGS = {
    "Misra1a": "quick badly-scaled",
    "Chwirut2": "",
    "Chwirut1": "",
    "Lanczos3": "ill-conditioned",
    "Gauss1": "",
    "Gauss2": "",
    "DanWood": "quick",
    "Misra1b": "badly-scaled",
    "Kirby2": "badly-scaled",
    "Hahn1": "badly-scaled",
    "Nelson": "badly-scaled",
    "MGH17": "ill-conditioned",
    "Lanczos1": "ill-conditioned zero-residual",
    "Lanczos2": "ill-conditioned",
    "Gauss3": "",
    "Misra1c": "badly-scaled",
    "Misra1d": "badly-scaled",
    "Roszman1": "badly-scaled",
    "ENSO": "large-residual",
    "MGH09": "",
    "Thurber": "quick",
    "BoxBOD": "quick",
    "Rat42": "",
    "MGH10": "ill-conditioned badly-scaled",
    "Eckerle4": "quick",
    "Rat43": "",
    "Bennett5": "ill-conditioned",
}


def list_cases() -> list[Case]:
    """Each data set from both starts."""
    return [_make_case(name, start) for name in TAGS for start in (0, 1)]


def _make_case(name: str, start: int) -> Case:
    tags = {"certified", *TAGS[name].split()} - ({"quick"} if start else set())
    build, answer = partial(_build_problem, name, start), partial(_build_reference, name)
    return Case(f"nist/{name}{'@start2' * start}", "nonlinear", build, answer, tags=tags, source=SOURCE)


@cache
def _load_cases(name: str) -> list[Case]:
    return leastwise.load_problem(Path(__file__).with_name("data") / f"{name}.toml")


def _build_problem(name: str, start: int) -> Problem:
    return _load_cases(name)[start].problem


def _build_reference(name: str) -> Reference:
    problem, certified = _load_cases(name)[0].problem, _load_cases(name)[0].reference
    assert isinstance(problem, NonlinearProblem)
    assert certified is not None
    assert certified.x is not None
    canonical = SYMMETRIES.get(name) or SYMMETRIES.get(name.rstrip("123"))
    fields = {"digits": certified.digits, "stderr": certified.stderr, "canonical": canonical}
    return make_reference(problem, certified.x, certified.cost, **fields)


def _canonicalize_gauss(b: Array) -> Array:
    """Positive widths, and the peaks from left to right."""
    return sort_terms(normalize_signs(b, [4], [7]), [(3, 2, 4), (6, 5, 7)])


def _canonicalize_enso(b: Array) -> Array:
    """Positive periods, the longer first. At integer times, frequencies that differ by an integer are aliases."""
    b = np.array(b, dtype=float)
    frequencies = 1 / b[[3, 6]]
    b[[3, 6]] = np.where(np.abs(frequencies) > 0.5, 1 / (frequencies - np.round(frequencies)), b[[3, 6]])
    return sort_terms(normalize_signs(b, [3, 5], [6, 8]), [(3, 4, 5), (6, 7, 8)], descending=True)


SYMMETRIES: dict[str, Callable[[Array], Array]] = {
    "Lanczos": partial(sort_terms, terms=[(1, 0), (3, 2), (5, 4)]),
    "MGH17": partial(sort_terms, terms=[(3, 1), (4, 2)]),
    "Gauss": _canonicalize_gauss,
    "ENSO": _canonicalize_enso,
    "Eckerle4": lambda b: normalize_signs(b, [1, 0]),
}

"""The problem files in `data/`, with their tags."""

import dataclasses
from functools import cache, partial
from pathlib import Path

import numpy as np

import leastwise
from leastwise.kit import Case, LinearProblem, Problem, Reference
from leastwise_problems.references.linear import compute_exact_reference
from leastwise_problems.references.sensitivity import count_digits

SOURCE = "NIST/ITL Statistical Reference Datasets, linear regression; certified values"

TAGS = {
    "Norris": "",
    "Pontius": "badly-scaled quick",
    "NoInt1": "",
    "NoInt2": "",
    "Filip": "ill-conditioned badly-scaled quick",
    "Longley": "ill-conditioned badly-scaled quick",
    "Wampler1": "badly-scaled zero-residual",
    "Wampler2": "badly-scaled zero-residual",
    "Wampler3": "badly-scaled",
    "Wampler4": "badly-scaled",
    "Wampler5": "badly-scaled large-residual",
}


def list_cases() -> list[Case]:
    """One case for each data set."""
    return [_make_case(name, ["certified", *tags.split()]) for name, tags in TAGS.items()]


def _make_case(name: str, tags: list[str]) -> Case:
    build, answer = partial(_build_problem, name), partial(_build_reference, name)
    return Case(f"nist-linear/{name}", "linear", build, answer, tags=tags, source=SOURCE)


@cache
def _load_case(name: str) -> Case:
    return leastwise.load_problem(Path(__file__).with_name("data") / f"{name}.toml")[0]


def _build_problem(name: str) -> Problem:
    return _load_case(name).problem


def _build_reference(name: str) -> Reference:
    """NIST solved the decimal data, so the exact solution of the rounded data sets the attainable digits."""
    problem, certified = _load_case(name).problem, _load_case(name).reference
    assert isinstance(problem, LinearProblem)
    assert certified is not None
    assert certified.x is not None
    rounded = compute_exact_reference(problem)
    attainable = count_digits(np.max(np.abs(rounded.x / certified.x - 1)))
    return dataclasses.replace(certified, attainable=attainable, cond=rounded.cond)

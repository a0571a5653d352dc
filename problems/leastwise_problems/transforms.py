"""Variants of any case: the same problem from another start, or in other units."""

import dataclasses
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise import InputError
from leastwise.kit import Case, LinearProblem, NonlinearProblem, Problem, Reference
from leastwise.linalg import Array

_MAX_PERTURBATION = 0.6  # Relative to x0. Below 1, so that every entry keeps its sign.
_MAX_DECADES = 7  # Two units then differ by up to 1e14, just within double precision.


def perturbed(case: Case, seed: int = 0) -> Case:
    """The case with each entry of its start changed by up to 60% of itself, within the bounds.

    A linear problem has no start, and is unchanged.
    """
    return _make_variant(case, "perturbed", seed, _perturb_problem, _get_reference)


def rescaled(case: Case, seed: int = 0) -> Case:
    """The case with each parameter, and the residuals, in a random unit from 1e-7 to 1e7."""
    return _make_variant(case, "rescaled", seed, _rescale_problem, _rescale_reference)


def _make_variant(
    case: Case, transform: str, seed: int, build: Callable[..., Problem], answer: Callable[..., Any]
) -> Case:
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed must be a non-negative integer, not {seed!r}")
    name = f"{case.name}{'+' if '@' in case.name else '@'}{transform}{seed}"
    case_seed = zlib.crc32(name.encode())  # With the same seed, different cases get different random numbers.
    tags = {*case.tags, transform, *(["badly-scaled"] if transform == "rescaled" else [])} - {"quick", "cond-sweep"}
    make_reference = partial(answer, case, case_seed) if case.answer else None
    return dataclasses.replace(case, name=name, build=partial(build, case, case_seed), answer=make_reference, tags=tags)


def _perturb_problem(case: Case, case_seed: int) -> Problem:
    problem = case.problem
    if not isinstance(problem, NonlinearProblem):
        return problem
    rng = np.random.default_rng(case_seed)
    x0 = problem.x0 * (1 + rng.uniform(-_MAX_PERTURBATION, _MAX_PERTURBATION, len(problem.x0)))
    return problem.replace(x0=np.clip(x0, *problem.bounds) if problem.bounds else x0)


def _get_reference(case: Case, case_seed: int) -> Reference | None:
    return case.reference


def _draw_units(case: Case, case_seed: int) -> tuple[Array, float]:
    """The u and s for which the old parameters are u times the new, and the new residuals s times the old."""
    problem = case.problem
    n = len(problem.x0) if isinstance(problem, NonlinearProblem) else problem.A.shape[-1]
    units = 10 ** np.random.default_rng(case_seed).uniform(-_MAX_DECADES, _MAX_DECADES, n + 1)
    if isinstance(problem, NonlinearProblem):
        return units[1:], 1.0 if problem.loss == "poisson" else float(units[0])  # Counts cannot be rescaled.
    units = 2 ** np.trunc(np.log2(units))  # Any other factor would round A, and change the solution by κε.
    is_minimum_norm = problem.bounds is None and case.reference and not case.reference.unique
    if problem.ridge or is_minimum_norm:  # ‖x‖ is then part of the problem, and needs one unit for all of x.
        units[2:] = units[1]
    return units[1:], float(units[0])


def _rescale_problem(case: Case, case_seed: int) -> Problem:
    old, (u, s) = case.problem, _draw_units(case, case_seed)
    bounds = (old.bounds[0] / u, old.bounds[1] / u) if old.bounds else None
    if isinstance(old, LinearProblem):
        A, ridge = _multiply(old.A, s * u), old.ridge * (s * u[0]) ** 2
        return LinearProblem(A, s * old.b, bounds=bounds, weights=old.weights, ridge=ridge)
    return old.replace(
        fun=partial(_evaluate_scaled, old.fun, u, s),
        jac=partial(_evaluate_scaled, old.jac, u, s * u) if old.jac else None,
        hess=partial(_evaluate_scaled, old.hess, u, np.outer(s * u, s * u)) if old.hess else None,
        x0=old.x0 / u,
        bounds=bounds,
        f_scale=s * old.f_scale,
    )


@np.errstate(all="ignore")
def _evaluate_scaled(function: Callable[[Array], Any], u: Array, factor: Any, x: Array) -> Any:
    return _multiply(function(u * x), factor)


def _multiply(values: Any, factor: Any) -> Any:
    return values.multiply(factor).tocsr() if hasattr(values, "tocsr") else np.multiply(values, factor)


def _rescale_reference(case: Case, case_seed: int) -> Reference:
    old, (u, s) = case.reference, _draw_units(case, case_seed)
    assert old is not None
    return dataclasses.replace(
        old,
        x=None if old.x is None else (np.transpose(old.x) / u).T,
        stderr=None if old.stderr is None else (np.transpose(old.stderr) / u).T,
        cost=s * s * old.cost,
        other_costs=tuple(s * s * cost for cost in old.other_costs),
        canonical=partial(_evaluate_scaled, old.canonical, u, 1 / u) if old.canonical else None,
        cond=None,
    )

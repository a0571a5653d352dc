"""Reading a problem file as cases. Everything is validated on loading, so a file that loads can be run."""

import os
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import tomli

from leastwise.base.arrays import Array, as_doubles, require_finite
from leastwise.base.errors import InputError, InputTypeError
from leastwise.expression.model import Formula
from leastwise.expression.problem import formula_problem
from leastwise.io.files import read_record
from leastwise.io.problem_files import schema
from leastwise.io.problem_files.schema import FORMAT, MAX_MEGABYTES
from leastwise.problem.descriptors import Case, Problem, Reference
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.verification.objective import get_solution_shape

T = TypeVar("T")


def load_problem(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a problem file, one for each start: `NAME`, `NAME@start2`, and so on.

    Raises:
        InputError: If the file cannot be read or is not a valid problem. The message names the file and the key.
    """
    path = as_path(path)
    file = read_record(path, _parse_toml, schema.ProblemFile, version=FORMAT, megabytes=MAX_MEGABYTES)
    try:
        return make_cases(file, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_path(path: Any) -> Path:
    """Convert the argument to a `Path`, or raise an `InputTypeError`."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path must be the name of a file, not {type(path).__name__}")
    return Path(path)


def make_cases(file: schema.ProblemFile, path: Path) -> list[Case]:
    """Validate a parsed file and return its cases."""
    problems: list[Problem]
    if file.fit and not file.linear:
        problems = [*_make_fits(file.fit)]
    elif file.linear and not file.fit:
        problems = [_make_linear(file.linear)]
    else:
        raise InputError("a problem file must have either a [fit] table or a [linear] table")
    reference = partial(_return_value, _make_reference(file.reference, problems[0])) if file.reference else None
    name = path.stem.replace(",", "_") if file.name is None else file.name
    make_case = partial(Case, tags=file.tags, source=file.source)
    names = [name, *(f"{name}@start{k}" for k in range(2, len(problems) + 1))]
    return [make_case(name, p.kind, partial(_return_value, p), reference) for name, p in zip(names, problems)]


def _return_value(value: T) -> T:
    """Used with `partial` instead of a lambda, which could not be pickled and sent to a worker."""
    return value


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        document = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}") from None
    if type(document.get("format")) is not int:
        raise InputError(f"a problem file must begin with `format = {FORMAT}`")
    return document


def _make_fits(fit: schema.FitTable) -> list[NonlinearProblem]:
    formula, fixed = Formula(fit.model), fit.fixed or {}
    y = _read_array("fit.y", fit.y)
    if fit.response is not None:
        y = Formula(fit.response).bind((), ("y",)).value([y], ())
        require_finite("fit.response", y)
    if isinstance(fit.x, dict):
        predictors = {name: _read_array(f"fit.x.{name}", column, y.shape) for name, column in fit.x.items()}
    else:
        predictors = {"x": _read_array("fit.x", fit.x, y.shape)}
    limits = (fit.bounds or {}) | {name: (value, value) for name, value in fixed.items()}
    names = list(fit.starts[0] | fixed)
    if unused := [name for name in (*names, *limits) if name not in formula.names or name in predictors]:
        raise InputError(f"{unused[0]!r} has a start, bounds or a fixed value, but is not a parameter of the model")
    for name, (lower, upper) in (fit.bounds or {}).items():
        if name in fixed and not lower <= fixed[name] <= upper:
            raise InputError(f"{name} is fixed at {fixed[name]}, outside its bounds [{lower}, {upper}]")
    starts = [start | fixed for start in fit.starts]
    for k, start in enumerate(starts):
        _require_start(f"fit.starts[{k}]", start, set(formula.names) - set(predictors), limits)
    first = formula_problem(
        formula,
        predictors,
        y,
        starts[0],
        sigma=_read_sigma(fit, y),
        bounds=np.transpose([limits.get(name, (-np.inf, np.inf)) for name in names]) if limits else None,
        loss=fit.loss,
        f_scale=fit.f_scale,
        counts=y if fit.loss == "poisson" else None,
    )
    return [first.replace(x0=[start[name] for name in names]) for start in starts]


def _require_start(key: str, start: dict[str, float], parameters: set[str], limits: schema.Limits) -> None:
    if not parameters:
        raise InputError("fit.model has no parameter")
    if missing := parameters - start.keys():
        raise InputError(f"{key} has no value for {min(missing)!r}, which is in the model and is not a predictor")
    if unknown := start.keys() - parameters:
        raise InputError(f"{key} has {min(unknown)!r}, which is not a parameter of the model")
    for name, value in start.items():
        lower, upper = limits.get(name, (-np.inf, np.inf))
        if not (np.isfinite(value) and lower <= value <= upper):
            raise InputError(f"{key} has {name} = {value}, which must be finite and within [{lower}, {upper}]")


def _read_sigma(fit: schema.FitTable, y: Array) -> Array | None:
    if fit.sigma is None:
        return None
    if fit.loss == "poisson":
        raise InputError("fit.sigma cannot be used with the Poisson loss: the variance of a count is its mean")
    sigma = _read_array("fit.sigma", fit.sigma, y.shape if isinstance(fit.sigma, list) else ())
    if sigma.min() < np.finfo(float).tiny:
        raise InputError(f"fit.sigma must be positive, but holds {sigma.min()}")
    return sigma


def _make_linear(table: schema.LinearTable) -> LinearProblem:
    if table.A is not None and table.x is None and table.degree is None:
        A = _read_complex("linear.A", table.A, table.A_imag)
    elif table.A is None and table.A_imag is None and table.x is not None and table.degree is not None:
        if len(table.x) * (table.degree + 1) > (limit := schema.MAX_VANDERMONDE_SIZE):
            raise InputError(f"linear.x and linear.degree may make a matrix of at most {limit:,} entries")
        with np.errstate(over="ignore"):
            A = _read_array("linear.x", table.x)[:, None] ** np.arange(table.degree + 1)
    else:
        raise InputError("[linear] must have either A, or x and degree")
    b = _read_complex("linear.b", table.b, table.b_imag)
    return LinearProblem(A, b, bounds=(table.lower, table.upper), weights=table.weights, ridge=table.ridge)


def _make_reference(table: schema.ReferenceTable, problem: Problem) -> Reference:
    shape, fields = get_solution_shape(problem), msgspec.structs.asdict(table)
    if fields.pop("x_imag") is not None and (table.x is None or problem.kind != "linear"):
        raise InputError("reference.x_imag needs reference.x, and a linear problem without bounds")
    _read_array("reference.cost", table.cost)
    _read_array("reference.other_costs", table.other_costs)
    if table.x is not None:
        fields["x"] = _read_complex("reference.x", table.x, table.x_imag, shape)
    if table.stderr is not None:
        fields["stderr"] = _read_array("reference.stderr", table.stderr, shape)
    return Reference(**fields)


def _read_array(key: str, values: Any, shape: tuple[int, ...] | None = None) -> Array:
    array = as_doubles(key, values)
    if shape is not None and array.shape != shape:
        raise InputError(f"{key} must have shape {shape}, but has shape {array.shape}")
    require_finite(key, array)
    return array


def _read_complex(key: str, real: Any, imaginary: Any, shape: tuple[int, ...] | None = None) -> Array:
    array = _read_array(key, real, shape)
    return array if imaginary is None else array + 1j * _read_array(f"{key}_imag", imaginary, array.shape)

"""Writing a problem file. The reader's validation runs first, so whatever is saved can be loaded."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tomli_w

from leastwise.base.arrays import as_bounds, as_doubles
from leastwise.base.errors import InputError, InputTypeError
from leastwise.expression.model import Formula
from leastwise.io.files import convert_record, write_output_file
from leastwise.io.problem_files.reading import as_path, make_cases
from leastwise.io.problem_files.schema import FORMAT, MAX_MEGABYTES, ProblemFile
from leastwise.problem.descriptors import Reference
from leastwise.problem.linear import LinearProblem


def save_problem(
    path: str | os.PathLike[str],
    model: str | Formula | LinearProblem,
    x: Any = None,
    y: Any = None,
    p0: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
    *,
    sigma: Any = None,
    bounds: Any = None,
    fixed: Mapping[str, float] | Collection[str] | None = None,
    loss: str | None = None,
    f_scale: float | None = None,
    name: str | None = None,
    source: str | None = None,
    tags: Collection[str] = (),
    reference: Reference | None = None,
) -> None:
    """Write a formula fit, or a linear problem, as a file for `load_problem` and `leastwise compare`.

    Args:
        path: The file. It is replaced atomically.
        model: A formula; or a `LinearProblem`, which needs none of the arguments from `x` to `f_scale`.
        x: The predictor, or a dict of them by name.
        y: The observations.
        p0: A start, as a dict by name, or a list of starts.
        sigma: One standard deviation, or one for each observation.
        bounds: A dict of `(lower, upper)` by name, or one such pair for all the parameters.
        fixed: A dict of values by name, or names to be held at their first start.
        loss: As in `least_squares`, or `poisson`.
        f_scale: The scale of a robust loss.
        name: The name of the case, if not that of the file.
        source: The problem's author or publication.
        tags: Words by which a suite can select it.
        reference: The true answer, if it is known.
    """
    path = as_path(path)
    tags = _encode_names("tags", tags)
    document: dict[str, Any] = {"format": FORMAT, "name": name, "source": source, "tags": tags or None}
    if isinstance(model, LinearProblem):
        if any(argument is not None for argument in (x, y, p0, sigma, bounds, fixed, loss, f_scale)):
            raise InputTypeError("a LinearProblem holds its own data and bounds; give it no argument from x to f_scale")
        document["linear"] = _encode_linear(model)
    elif isinstance(model, str | Formula):
        document["fit"] = {
            "model": model if isinstance(model, str) else model.text,
            "loss": loss,
            "f_scale": None if f_scale is None else as_doubles("f_scale", f_scale).tolist(),
            **_encode_parameters(p0, bounds, fixed),
            **_encode_data(x, y, sigma),
        }
    else:
        raise InputTypeError(
            f"model must be a formula or a LinearProblem, not {type(model).__name__}: a file holds no code"
        )
    if reference is not None:
        document["reference"] = _encode_reference(reference)
    document = _drop_none(document)
    make_cases(convert_record(document, ProblemFile), path)
    content = tomli_w.dumps(document).encode(errors="replace")
    if len(content) > MAX_MEGABYTES << 20:
        raise InputError(f"a problem file may hold at most {MAX_MEGABYTES} MB, and this would be larger")
    write_output_file(path, content)


def _encode_parameters(p0: Any, bounds: Any, fixed: Any) -> dict[str, Any]:
    starts = [_encode_dict("p0", start) for start in (p0 if isinstance(p0, list | tuple) and p0 else [p0])]
    if not isinstance(fixed, Mapping):
        fixed_names = _encode_names("fixed", () if fixed is None else fixed)
        if missing := [name for name in fixed_names if name not in starts[0]]:
            raise InputError(f"{missing[0]!r} is to be fixed at its start, but p0 has no value for it")
        fixed = {name: starts[0][name] for name in fixed_names}
    if isinstance(bounds, Mapping):
        bounds = {name: _encode_bounds(name, pair) for name, pair in bounds.items()}
    else:
        limits = as_bounds(bounds, len(starts[0]))
        bounds = dict(zip(starts[0], np.transpose(limits))) if limits else {}
    bounds, fixed = _encode_dict("bounds", bounds), _encode_dict("fixed", fixed)
    return {"starts": starts, "bounds": bounds or None, "fixed": fixed or None}


def _encode_bounds(name: str, pair: Any) -> Any:
    try:
        return np.ravel(as_bounds(pair, 1) or (-np.inf, np.inf))
    except InputError:
        raise InputError(f"the bounds of {name!r} must be a pair with lower ≤ upper, not {pair!r}") from None


def _encode_data(x: Any, y: Any, sigma: Any) -> dict[str, Any]:
    """Flatten the data. Each array must have y's shape, or flattening could pair the wrong entries."""
    y = as_doubles("y", y)

    def flatten_column(name: str, values: Any) -> Any:
        array = as_doubles(name, values)
        if array.shape != y.shape:
            raise InputError(f"{name} must have one entry for each y, shape {y.shape}, but has shape {array.shape}")
        return array.ravel().tolist()

    if sigma is not None:
        sigma = as_doubles("sigma", sigma)
        sigma = flatten_column("sigma", sigma) if sigma.ndim else sigma.item()
    x = {name: flatten_column(name, x[name]) for name in x} if isinstance(x, Mapping) else flatten_column("x", x)
    return {"x": x, "y": flatten_column("y", y), "sigma": sigma}


def _encode_linear(problem: LinearProblem) -> dict[str, Any]:
    lower, upper = problem.bounds or (None, None)
    arrays = _encode_arrays(A=problem.A, b=problem.b, lower=lower, upper=upper, weights=problem.weights)
    return {"ridge": problem.ridge or None, **arrays}


def _encode_reference(reference: Reference) -> dict[str, Any]:
    if not isinstance(reference, Reference):
        raise InputTypeError(f"reference must be a Reference, not {type(reference).__name__}")
    keys = ("cost", "x", "stderr", "digits", "attainable", "other_costs", "cond")
    # `canonical` is a function and cannot be saved. Without it the minimiser is not unique, so its cost is judged.
    unique = bool(reference.unique) and reference.canonical is None
    return {**_encode_arrays(**{key: getattr(reference, key) for key in keys}), "unique": unique}


def _encode_arrays(**arrays: Any) -> dict[str, Any]:
    """Convert to nested lists, with any imaginary part under the key `KEY_imag`."""
    table: dict[str, Any] = {}
    for key, values in arrays.items():
        if values is not None:
            array = as_doubles(key, values, allow_complex=True)
            table |= {key: array.real.tolist(), f"{key}_imag": array.imag.tolist() if array.dtype.kind == "c" else None}
    return table


def _encode_dict(argument: str, values: Any) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise InputTypeError(f"{argument} must be a dict by parameter name, not {type(values).__name__}")
    return {name: as_doubles(f"{argument}[{name!r}]", value).tolist() for name, value in values.items()}


def _encode_names(argument: str, names: Any) -> list[str]:
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise InputTypeError(f"{argument} must be a list of names, not {names!r}")
    return [names] if isinstance(names, str) else sorted(names)


def _drop_none(table: dict[str, Any]) -> dict[str, Any]:
    return {k: _drop_none(v) if isinstance(v, dict) else v for k, v in table.items() if v is not None}

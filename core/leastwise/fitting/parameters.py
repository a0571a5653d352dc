"""A model's parameters: their names and order, starts and bounds, and which of them are fixed."""

import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from leastwise.base.arrays import Array, Bounds, as_bounds, as_doubles
from leastwise.base.errors import DataError, InputError, InputTypeError, MissingStartError
from leastwise.expression.model import Formula, Names

Values = dict[str, Any]  # Starts or fixed values, by parameter name.


class Parameters(NamedTuple):
    """The parameters of one fit, or of a batch.

    Attributes:
        names: In the order of the result.
        start: Shape (n,), or (..., n) for a batch with per-fit starts. It holds the fixed values too.
        bounds: As the user gave them, or None.
        fixed: Indices of the parameters that are fixed at their start, by `fixed` or by equal bounds.
        missing_starts: Indices of a formula's parameters that have no start. They are set to 0, clipped to the bounds.
        by_name: Whether a function takes them as keywords.
    """

    names: Names
    start: Array
    bounds: Bounds | None
    fixed: tuple[int, ...]
    missing_starts: tuple[int, ...]
    by_name: bool

    def make_bounds(self) -> Bounds:
        """New vectors of bounds for one fit, equal where a parameter is fixed."""
        n = len(self.names)
        lower, upper = (np.full(n, side) for side in self.bounds or (-np.inf, np.inf))
        for j in self.fixed:
            lower[j] = upper[j] = self.start[j]
        return lower, upper

    def require_starts(self, exempt: Collection[int] = (), advice: str = "") -> None:
        """Raise an error that names the parameters without a start."""
        if missing := [self.names[j] for j in self.missing_starts if j not in exempt]:
            advice += ". If e is Euler's number, write exp(u) for e^u" * ("e" in missing)
            raise MissingStartError("", f" for {format_names(missing)}{advice}")

    def require_predictors(self, redundant_groups: Iterable[list[int]]) -> None:
        """A name with no start that is redundant with a parameter, like u in `b*u`, is a missing predictor."""
        for group in redundant_groups:
            group_names = format_names(self.names[j] for j in group)
            advice = f", and as parameters {group_names} would act as one. If one is a predictor, give its values"
            self.require_starts(set(self.missing_starts) - set(group), advice)


class Signature(NamedTuple):
    """A function's arguments after x."""

    positional: Names
    named: Names  # The positional and the keyword-only arguments.
    required: Names
    has_varargs: bool
    has_varkw: bool


def parse_parameters(
    model: Formula | Callable[..., Any],
    predictors: Collection[str],
    p0: Any,
    bounds: Any,
    fixed: Any,
    *,
    batch: bool = False,
) -> Parameters:
    """Check `p0`, `bounds` and `fixed` against the model. In a `batch`, a start may be an array, one for each fit."""
    fixed_values = dict(fixed) if fixed is not None and isinstance(fixed, Mapping) else {}
    by_name = False
    if p0 is None or _has_names(p0):
        supplied = {} if p0 is None else dict(p0)
        if isinstance(model, Formula):
            names = _order_formula_names(model, predictors, supplied, fixed_values)
        else:
            names, by_name = _order_function_names(get_signature(model), supplied, fixed_values)
        start = _stack_starts(names, supplied | fixed_values, batch)
        missing_starts = tuple([j for j, name in enumerate(names) if name not in supplied and name not in fixed_values])
    elif isinstance(model, Formula):
        names = tuple(name for name in model.names if name not in predictors)
        raise InputTypeError(f"p0 must be a dict by name for a formula, whose parameters are {format_names(names)}")
    else:
        start = np.array(as_doubles("p0", p0), ndmin=1)
        if start.ndim > 1 and not batch:
            raise InputError(f"p0 must hold one number for each parameter, but has shape {start.shape}")
        names, missing_starts = _get_positional_names(get_signature(model), start.shape[-1]), ()
        if fixed_values:
            _require_known("fixed", fixed_values, names)
            start = _stack_starts(names, dict(zip(names, np.moveaxis(start, -1, 0))) | fixed_values, batch)
    if not names:
        raise InputError("the model has no parameter to fit")
    fixed_indices = set() if fixed is None else _parse_fixed(fixed, names)
    bound_vectors = None if bounds is None else _parse_bounds(bounds, names)
    if bound_vectors is not None:
        fixed_indices.update(np.flatnonzero(bound_vectors[0] == bound_vectors[1]).tolist())
        for j in missing_starts:
            start[..., j] = np.clip(0.0, bound_vectors[0][j], bound_vectors[1][j])
        missing_starts = tuple(j for j in missing_starts if bound_vectors[0][j] < bound_vectors[1][j])
    parameters = Parameters(names, start, bound_vectors, tuple(sorted(fixed_indices)), missing_starts, by_name)
    if fixed_indices:
        parameters.require_starts(set(missing_starts) - fixed_indices, ", and so no value to fix")
    if start.ndim == 1:  # In a batch, an infeasible start sets only that fit's status.
        _require_feasible(names, start, bound_vectors)
    return parameters


def format_names(names: Iterable[Any]) -> str:
    return ", ".join(map(repr, names))


def _has_names(p0: Any) -> bool:
    return type(p0) is dict or (hasattr(p0, "keys") and all(isinstance(name, str) for name in list(p0.keys())))


def _order_formula_names(
    formula: Formula, predictors: Collection[str], supplied: Values, fixed_values: Values
) -> Names:
    known = [name for name in formula.names if name not in predictors]
    _require_known("p0", supplied, known, predictors)
    _require_known("fixed", fixed_values, known, predictors)
    remaining = [name for name in known if name not in supplied]
    # A predictor that was not supplied, as the t of "a*t", must not be taken for a linear parameter.
    unknown = [name for name in remaining if name not in fixed_values]
    if "x" in unknown:
        raise InputError("the formula uses 'x', but x has no column of that name")
    if unknown and len(known) == len(formula.names) > 1:
        raise MissingStartError(
            "the formula uses no predictor that x supplies, and ",
            f" for {format_names(unknown)}. A predictor"
            " must have the name of a column of x, in the same case; it is 'x' unless x is a dict or a data frame",
        )
    return (*supplied, *remaining)


def _order_function_names(signature: Signature, supplied: Values, fixed_values: Values) -> tuple[Names, bool]:
    names = tuple(supplied | fixed_values)
    if not (signature.has_varkw or signature.has_varargs):
        _require_known("p0", supplied, signature.named)
        _require_known("fixed", fixed_values, signature.named)
    if missing := [name for name in signature.required if name not in names]:
        raise InputError(f"p0 has no start for {format_names(missing)}")
    in_order = names[: len(signature.positional)] == signature.positional[: len(names)]
    is_accepted = len(names) <= len(signature.positional) or (signature.has_varargs and not signature.has_varkw)
    return names, not (in_order and is_accepted)


def _get_positional_names(signature: Signature, n: int) -> Names:
    names = signature.positional[:n]
    if missing := [name for name in signature.required if name not in names]:
        raise InputError(f"p0 has no start for {format_names(missing)}: it holds only {n}")
    if len(names) < n and not signature.has_varargs:
        raise InputError(f"p0 holds {n} starts, but the model takes {len(names)} after x ({format_names(names)})")
    return names if len(names) == n else (*names, *(f"p[{j}]" for j in range(len(names), n)))


_signatures: WeakKeyDictionary[CodeType, Signature] = WeakKeyDictionary()


def get_signature(function: Callable[..., Any]) -> Signature:
    """Cached for each code object, since `inspect` takes as long as a small fit."""
    if type(function) is not FunctionType or function.__dict__:
        return _inspect_signature(function)
    if (signature := _signatures.get(function.__code__)) is None:
        signature = _signatures[function.__code__] = _inspect_signature(function)
    return signature


def _inspect_signature(function: Callable[..., Any]) -> Signature:
    if not callable(function):
        raise InputTypeError(f"model must be a formula or a function f(x, a, b, ...), not {type(function).__name__}")
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return Signature((), (), (), True, False)
    kinds = {argument.kind for argument in arguments}
    has_varargs, has_varkw = inspect.Parameter.VAR_POSITIONAL in kinds, inspect.Parameter.VAR_KEYWORD in kinds
    named = [arg for arg in arguments[1:] if arg.kind not in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD)]
    positional = tuple(arg.name for arg in named if arg.kind is not arg.KEYWORD_ONLY)
    required = tuple(arg.name for arg in named if arg.default is arg.empty)
    return Signature(positional, tuple(arg.name for arg in named), required, has_varargs, has_varkw)


def _require_known(option: str, keys: Iterable[Any], names: Collection[str], predictors: Collection[str] = ()) -> None:
    for name in keys:
        if name not in names:
            kind = "a predictor" if name in predictors else "not a parameter of the model"
            raise InputError(f"{option} names {name!r}, which is {kind}. The parameters are {format_names(names)}")


def _stack_starts(names: Names, values: Mapping[str, Any], batch: bool) -> Array:
    starts = [values.get(name, 0.0) for name in names]
    if {int, float, np.float64}.issuperset(map(type, starts)):
        return np.array(starts, dtype=float)
    arrays = [as_doubles(f"the value of {name!r}", start) for name, start in zip(names, starts)]
    for name, array in zip(names, arrays):
        if array.ndim and not batch:
            raise InputError(f"the value of {name!r} must be one number, but has shape {array.shape}")
    try:
        return np.stack(np.broadcast_arrays(*arrays), axis=-1)
    except ValueError:
        raise InputError(f"the starts have shapes that do not match: {[array.shape for array in arrays]}") from None


def _parse_fixed(fixed: Any, names: Names) -> set[int]:
    entries = list(fixed) if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
    values = fixed.values() if isinstance(fixed, Mapping) else entries
    if any(isinstance(value, bool | np.bool_) for value in values):
        raise InputTypeError("fixed takes names, indices or a dict of values, not True and False")
    _require_known("fixed", [entry for entry in entries if isinstance(entry, str)], names)
    try:
        return {names.index(entry if isinstance(entry, str) else names[operator.index(entry)]) for entry in entries}
    except (TypeError, IndexError):
        raise InputError(f"fixed must hold names or indices of the {len(names)} parameters, not {fixed!r}") from None


def _parse_bounds(bounds: Any, names: Names) -> Bounds | None:
    if not isinstance(bounds, Mapping):
        return as_bounds(bounds, len(names))
    _require_known("bounds", bounds, names)
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for name, pair in bounds.items():
        j = names.index(name)
        try:
            low, high = (None, None) if pair is None else pair
            lower[j], upper[j] = -np.inf if low is None else low, np.inf if high is None else high
        except (TypeError, ValueError):
            raise InputError(f"the bounds of {name!r} must be a pair of numbers or None, not {pair!r}") from None
        if not lower[j] <= upper[j]:
            raise InputError(f"the bounds of {name!r} leave no value: lower is {lower[j]} and upper is {upper[j]}")
    return lower, upper


def _require_feasible(names: Names, start: Array, bounds: Bounds | None) -> None:
    values = start.tolist()
    for name, value in zip(names, values):
        if not math.isfinite(value):
            raise DataError(f"p0 must be finite, but {name!r} starts at {value}")
    if bounds is not None:
        for name, value, low, high in zip(names, values, bounds[0].tolist(), bounds[1].tolist()):
            if not low <= value <= high:
                raise DataError(f"{name!r} starts at {value}, outside its bounds [{low}, {high}]")

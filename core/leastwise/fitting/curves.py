"""A model bound to a private copy of the data: a formula or a function, behind one interface."""

import copy
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError
from leastwise.expression.model import BoundFormula, bind_formula
from leastwise.expression.problem import FormulaResidual
from leastwise.fitting.data import FitData, as_argument, as_columns, match_shape
from leastwise.fitting.parameters import Parameters, get_signature
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.problem.nonlinear import NonlinearProblem

Function = Callable[..., Any]

_MODEL, _JAC = 0, 1  # Indices into `FunctionCurve.functions`.


class Curve:
    """The interface of a model to a fit. Residuals are model − y, whitened."""

    label: str
    data: FitData
    parameters: Parameters
    compute_residual: Callable[[Array], Array]
    compute_jacobian: Callable[[Array], Array] | None = None
    compute_hessian: Callable[[Array], Array] | None = None
    linear: tuple[int, ...] = ()
    formula: FormulaResidual | None = None

    def make_problem(self, loss: str, f_scale: float) -> NonlinearProblem:
        """The least-squares problem, from the user's start."""
        parameters = self.parameters
        return NonlinearProblem(
            self.compute_residual,
            parameters.start,
            self.compute_jacobian,
            hess=self.compute_hessian,
            bounds=parameters.make_bounds() if parameters.fixed else parameters.bounds,
            loss=loss,
            f_scale=f_scale,
            counts=self.data.y if loss == "poisson" else None,
            linear=self.linear,
            formula=self.formula,
        )

    def predict(self, x: Any, p: Array) -> Array:
        """The model at x, or at the data if x is None."""
        raise NotImplementedError

    def compute_sensitivity(self, x: Any, p: Array) -> Array:
        """The derivatives of `predict`, with one row for each point."""
        raise NotImplementedError


class FormulaCurve(Curve):
    def __init__(self, text: str, data: FitData, parameters: Parameters) -> None:
        is_weighted = data.whitening is not None and data.whitening.ndim == 1
        rows = [*data.x.values(), data.y]
        table = np.array([*rows, data.whitening.reshape(data.y.shape)] if is_weighted else rows)  # type: ignore[union-attr]
        self.label, self.parameters = text, parameters
        self.data = FitData(dict(zip(data.x, table)), table[len(data.x)], data.whitening, data.omitted)
        model = bind_formula(text, parameters.names, tuple(data.x), parameters.fixed, 1 + is_weighted)
        if parameters.missing_starts:
            parameters.require_predictors(model.redundant_groups)
        formula = FormulaResidual(model, table.reshape(len(table), -1))
        self.linear = model.find_linear(parameters.missing_starts) if parameters.missing_starts else model.linear
        if is_weighted or data.whitening is None:
            self.compute_residual, self.compute_jacobian = formula.compute_residual, formula.compute_jacobian
            self.compute_hessian, self.formula = formula.compute_hessian, formula
        else:  # Correlated errors couple the points, so the tape cannot apply them.
            self.compute_residual = partial(_call_whitened, self.data, formula.compute_residual)
            self.compute_jacobian = partial(_call_whitened, self.data, formula.compute_jacobian)

    def predict(self, x: Any, p: Array) -> Array:
        model, X, shape = self._bind_predictors(x)
        return model.value(X, p).reshape(shape)

    def compute_sensitivity(self, x: Any, p: Array) -> Array:
        model, X, _ = self._bind_predictors(x)
        return model.jacobian(X, p)

    def _bind_predictors(self, x: Any) -> tuple[BoundFormula, list[Array], tuple[int, ...]]:
        predictors = tuple(self.data.x)
        columns = self.data.x if x is None else as_columns(x, predictors)
        X = [np.ma.filled(column, np.nan) for column in columns.values()]
        model = bind_formula(self.label, self.parameters.names, predictors, self.parameters.fixed)
        return model, [column.ravel() for column in X], X[0].shape


def _call_whitened(data: FitData, function: Function, p: Array) -> Array:
    return data.whiten(function(p))


class FunctionCurve(Curve):
    """If x is a data frame, `frame_type` is its type, so that the function receives one too."""

    def __init__(
        self, function: Function, jac: Function | None, data: FitData, parameters: Parameters, frame_type: type | None
    ) -> None:
        self.functions, self.parameters, self.frame_type = (function, jac), parameters, frame_type
        self.label = getattr(function, "__name__", type(function).__name__)
        self.data = FitData(_copy_read_only(data.x), data.y.copy(), data.whitening, data.omitted)
        self.has_jacobian, self.copies_x, self.was_called = jac is not None, frame_type is not None, [False, False]

    def compute_residual(self, p: Array) -> Array:
        data = self.data
        values = self._call_function(_MODEL, data.x, p)
        if type(values) is not np.ndarray or values.shape != data.y.shape:
            values = self._reshape_values(values)
        r = values - data.y
        return r if r.ndim == 1 and data.whitening is None else data.whiten(r.ravel())

    @property
    def compute_jacobian(self) -> Callable[[Array], Array] | None:  # type: ignore[override]
        return self._call_jacobian if self.has_jacobian else None

    def predict(self, x: Any, p: Array) -> Array:
        if x is None:
            return np.array(self._reshape_values(self._call_function(_MODEL, self.data.x, p)))
        x = _copy_read_only(as_argument(x))
        values = np.array(as_doubles("the model's value", self._call_function(_MODEL, x, p), allow_complex=True))
        one_predictor = isinstance(x, np.ndarray) and np.shape(self.data.x) == self.data.y.shape
        return np.full(x.shape, values) if one_predictor and not values.ndim else values

    def compute_sensitivity(self, x: Any, p: Array) -> Array:
        finite = np.isfinite(self.predict(x, p)).ravel()
        J = np.full((len(finite), len(p)), np.nan)
        if finite.any():
            bounds = self.parameters.make_bounds()
            problem = NonlinearProblem(lambda p: self.predict(x, p).ravel()[finite], p, bounds=bounds)
            J[finite] = Evaluator(problem).jacobian(p)
        return J

    def _call_jacobian(self, p: Array) -> Array:
        J = as_doubles("the value of jac", self._call_function(_JAC, self.data.x, p), allow_complex=True)
        names, m, n = self.parameters.names, self.data.y.size, len(self.parameters.names)
        if J.shape not in ((m, n), (*self.data.y.shape, n)) and not (n == 1 and J.shape == (m,)):
            raise InputError(f"jac must return shape {m, n}, a row per point and a column per parameter, not {J.shape}")
        J = J.reshape(m, n)
        if self.parameters.by_name:  # Its columns are in the order of the function's arguments.
            order = [name for name in dict.fromkeys(get_signature(self.functions[0]).named + names) if name in names]
            J = J[:, [order.index(name) for name in names]]
        return self.data.whiten(J)

    def _call_function(self, index: int, x: Any, p: Array) -> Any:
        """Call the model or its jac. x is read-only, so one that writes to it raises ValueError and gets copies."""
        function: Any = self.functions[index]
        was_called, self.was_called[index] = self.was_called[index], True
        if self.copies_x:
            x = copy.deepcopy(x) if self.frame_type is None or type(x) is not dict else self.frame_type(x)
        arguments, keywords = ((), dict(zip(self.parameters.names, p))) if self.parameters.by_name else (p, {})
        try:
            return function(x, *arguments, **keywords)
        except ValueError:
            if self.copies_x:
                raise
            # Retry on a writable copy. After a call that succeeded on x, only a changed copy shows a write.
            writable = copy.deepcopy(x)
            values = function(writable, *arguments, **keywords)
            if was_called and _is_equal(writable, x):
                raise
        self.copies_x = True
        return values

    def _reshape_values(self, values: Any) -> Array:
        y = self.data.y
        values = as_doubles("the model's value", values, allow_complex=True)
        is_flat = values.size == y.size and 1 in (values.ndim, y.ndim)
        return values.reshape(y.shape) if is_flat else match_shape("the model's value", values, y.shape)

    def __getstate__(self) -> dict[str, Any]:
        # A lambda cannot be pickled, and a named function may be missing where the result is loaded. The result must
        # still load, so the functions are stored as bytes, which are unpickled only for a prediction.
        state = dict(vars(self))
        if functions := state.pop("functions", None):
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                state["pickled"] = pickle.dumps(functions)
        return state

    @cached_property
    def functions(self) -> tuple[Function, Function | None]:
        try:
            return pickle.loads(vars(self)["pickled"])
        except (KeyError, AttributeError, ImportError):
            raise InputError(f"pickling dropped model {self.label}; use a formula or an importable function") from None


def _is_equal(x: Any, other: Any) -> bool:
    if type(x) is dict:
        return all(map(_is_equal, x.values(), other.values()))
    return not isinstance(x, np.ndarray) or x.tobytes() == other.tobytes()


def _copy_read_only(x: Any) -> Any:
    if type(x) is dict:
        return {name: _copy_read_only(column) for name, column in x.items()}
    if isinstance(x, np.ndarray):
        x = x.copy("K")
        x.setflags(write=False)
    return x

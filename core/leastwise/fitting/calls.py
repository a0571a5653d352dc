"""`fit`: build the problem from a model and data, solve it, and attach the statistics."""

from collections.abc import Callable
from typing import Any

from leastwise.api.dispatch import solve
from leastwise.base.arrays import require_positive_integer
from leastwise.base.errors import InputError, InputTypeError
from leastwise.expression.model import Formula
from leastwise.fitting.curves import Curve, FormulaCurve, FunctionCurve
from leastwise.fitting.data import as_argument, as_columns, as_numbers, is_table, prepare_data, validate_data_options
from leastwise.fitting.parameters import parse_parameters
from leastwise.fitting.result import FitResult, make_fit_result
from leastwise.fitting.starts import estimate_linear_starts, solve_multistart
from leastwise.problem.descriptors import Backend, Solver
from leastwise.registry.calls import solvers
from leastwise.registry.manager import REGISTRY


def fit(
    model: str | Formula | Callable[..., Any],
    x: Any,
    y: Any,
    p0: Any = None,
    *,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    fixed: Any = None,
    nan_policy: str = "raise",
    loss: str = "linear",
    f_scale: float = 1.0,
    jac: Callable[..., Any] | None = None,
    starts: int = 1,
    seed: Any = 0,
    method: str | Solver = "auto",
    backend: str | Backend = "auto",
    max_nfev: int | None = None,
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> FitResult:
    """Fit a model to data, and estimate the errors of its parameters.

    Args:
        model: A formula such as `"a*exp(-x/tau) + c"`, or a function `f(x, a, b, ...)`.
        x: The predictor, or a dict or data frame of several by name. A function may take an array of any shape.
        y: The data; real, or for a function complex. Masked points are omitted.
        p0: The starts: a dict by name, whose order is that of the result, or for a function a sequence. A parameter
            that enters a formula linearly needs none.
        sigma: The standard deviation of each y, or their covariance matrix.
        absolute_sigma: Do not rescale `sigma`. By default it is scaled to make the reduced χ² equal to 1.
        bounds: `(lower, upper)`, or a dict such as `{"tau": (0, None)}`.
        fixed: Names or indices of parameters to hold at their start, or a dict of values to hold them at.
        nan_policy: `"raise"`, or `"omit"` to drop the points with a NaN in x, y or sigma.
        loss: `linear`; the robust `soft_l1`, `huber`, `cauchy` or `arctan`; or `poisson`, the likelihood of counts.
        f_scale: The size of residual, in units of sigma, above which a robust loss departs from the square.
        jac: For a function, `jac(x, a, b, ...)` returns its derivatives, one column for each parameter.
        starts: How many starts to try: `p0`, and then others drawn within the bounds. The lowest cost is kept.
        seed: The seed of those draws.
        method: A name from `solvers()`.
        backend: A name from `backends()`.
        max_nfev: The maximum number of evaluations of the model.
        callback: As in `least_squares`.
        **options: The method's options.
    """
    if "weights" in options:
        raise InputTypeError("fit takes no weights; pass sigma, the error of each y (for lmfit's weights, 1/weights)")
    validate_data_options(nan_policy, ("raise", "omit"), loss, sigma)
    model = Formula(model) if isinstance(model, str) else model
    curve: Curve
    if isinstance(model, Formula):
        if jac is not None:
            raise InputError("jac is for a function; a formula has exact derivatives already")
        y, predictors = as_numbers("y", y, False), get_predictor_names(model, x)
        parameters = parse_parameters(model, predictors, p0, bounds, fixed)
        data = prepare_data(as_columns(x, predictors, y.shape), y, sigma, nan_policy)
        curve = FormulaCurve(model.text, data, parameters)
    else:
        if not (jac is None or callable(jac)):
            raise InputTypeError(f"jac must be a function, or None for finite differences, not {jac!r}")
        parameters = parse_parameters(model, (), p0, bounds, fixed)
        data = prepare_data(as_argument(x), as_numbers("y", y, True), sigma, nan_policy)
        curve = FunctionCurve(model, jac, data, parameters, type(x) if hasattr(x, "columns") else None)
    problem = curve.make_problem(loss, f_scale)
    if parameters.missing_starts:
        if "linear-starts" in (method if isinstance(method, Solver) else REGISTRY.find(method, "solvers")).takes:
            parameters.require_starts(curve.linear)
        else:
            solver_names = [repr(name) for name, solver in solvers().items() if "linear-starts" in solver.takes]
            parameters.require_starts((), f"; only {' and '.join(solver_names)} find the starts of linear parameters")
        x0 = estimate_linear_starts(problem, problem.x0, parameters.missing_starts)
        problem = problem.replace(x0=x0, estimated_starts=True)

    options["method"], options["backend"] = method, backend
    if max_nfev is not None:
        options["max_nfev"] = max_nfev
    if callback is not None:
        options["callback"] = callback
    require_positive_integer("starts", starts)
    result = solve(problem, **options) if starts == 1 else solve_multistart(problem, int(starts), seed, options)
    return make_fit_result(result, problem, curve, bool(absolute_sigma))


def get_predictor_names(formula: Formula, x: Any) -> tuple[str, ...]:
    """The names in a formula that x supplies. A constant formula gets one too, which determines its shape."""
    if not is_table(x):
        return ("x",)
    return tuple([name for name in formula.names if name in x]) or tuple(x)[:1] or ("x",)

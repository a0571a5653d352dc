"""From a formula and data to a least-squares problem with exact derivatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError
from leastwise.expression.model import BoundFormula, Formula, bind_formula
from leastwise.problem.nonlinear import NonlinearProblem


class FormulaResidual:
    """The residuals w·(f − y) of a model, and their derivatives. `data` has a row for each predictor, y, and any w."""

    def __init__(self, model: BoundFormula, data: Array) -> None:
        self.model, self.data, self.shape = model, np.ascontiguousarray(data, np.float64), (len(model.parameters),)

    def compute_residual(self, p: Array) -> Array:
        return self.model.value_tape(self.data, self._validate_parameters(p))[0]

    def compute_jacobian(self, p: Array) -> Array:
        return self.model.gradient_tape(self.data, self._validate_parameters(p)).T

    def compute_hessian(self, p: Array) -> Array:
        J = self.compute_jacobian(p)
        with np.errstate(all="ignore"):
            curvature = self.model.curvature(self.data, p, self.compute_residual(p))
            # At a cusp or near overflow the curvature is not finite. Fall back to JᵀJ, so Newton's method continues.
            return J.T @ J + curvature if np.isfinite(curvature).all() else J.T @ J

    def _validate_parameters(self, p: Any) -> Array:
        p = np.ascontiguousarray(p, np.float64)
        if p.shape != self.shape:  # The kernel has no bounds checks.
            raise InputError(f"there are {len(self.model.parameters)} parameters, but x has shape {p.shape}")
        return p


def formula_problem(
    formula: Formula | str,
    predictors: Mapping[str, Any],
    y: Any,
    start: Mapping[str, float],
    *,
    sigma: Any = None,
    **settings: Any,
) -> NonlinearProblem:
    """The problem of fitting a formula to y, with residuals (f − y)/σ and the parameters in the order of `start`.

    It has the exact Jacobian and Hessian, declares its linear parameters, copies its data, and can be pickled. Further
    keywords, such as `bounds` and `loss`, are those of `NonlinearProblem`.
    """
    columns = {name: as_doubles(name, column) for name, column in predictors.items()}
    y = as_doubles("y", y)
    for name, column in columns.items():
        if column.shape != y.shape:
            raise InputError(f"{name} has shape {column.shape}, but y has shape {y.shape}")
    extra_rows = [y] if sigma is None else [y, np.broadcast_to(1 / as_doubles("sigma", sigma), y.shape)]
    text = formula.text if isinstance(formula, Formula) else formula
    model = bind_formula(text, tuple(start), tuple(predictors), (), len(extra_rows))
    r = FormulaResidual(model, np.array([column.ravel() for column in (*columns.values(), *extra_rows)]))
    x0 = list(start.values())
    return NonlinearProblem(
        r.compute_residual, x0, r.compute_jacobian, hess=r.compute_hessian, linear=model.linear, formula=r, **settings
    )

"""A nonlinear least-squares problem, checked once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, as_bounds, as_doubles, require_finite
from leastwise.base.errors import DataError, InputError, InputTypeError
from leastwise.base.storage import as_sparse

LOSSES = ("linear", "soft_l1", "huber", "cauchy", "arctan", "poisson")


class NonlinearProblem:
    """Minimise ½ Σ ρ(rᵢ(x)²) within the bounds, from x0.

    Args:
        fun: The residuals r(x), real or complex.
        x0: Where to start.
        jac: The m × n Jacobian J(x), dense or sparse. Without it, differences are taken.
        hess: `hess(x)` is the n × n Hessian of ½‖r‖², JᵀJ + Σ rᵢ∇²rᵢ. Only Newton's method asks for it.
        bounds: `(lower, upper)`. Equal bounds fix a parameter.
        loss: ρ, as in SciPy; or `poisson`, for which r is the model less the `counts`.
        f_scale: The size of residual at which a robust loss sets in.
        counts: The observed counts, for the Poisson loss.
        jac_sparsity: An m × n matrix whose nonzeros mark those of J.
        linear: Indices of parameters in which r is jointly linear, for variable projection.
        estimated_starts: Whether the starts of those were estimated, and not given by the user.
        formula: The formula whose `residual` and `jacobian` are `fun` and `jac`, so that the solve can be compiled.
    """

    kind = "nonlinear"

    def __init__(
        self,
        fun: Callable[[Array], Any],
        x0: Any,
        jac: Callable[[Array], Any] | None = None,
        *,
        hess: Callable[[Array], Any] | None = None,
        bounds: Any = None,
        loss: str = "linear",
        f_scale: float = 1.0,
        counts: Any = None,
        jac_sparsity: Any = None,
        linear: Sequence[int] = (),
        estimated_starts: bool = False,
        formula: Any = None,
    ) -> None:
        if not callable(fun):
            raise InputTypeError(f"fun must be a function, not {type(fun).__name__}")
        for name, derivative in (("jac", jac), ("hess", hess)):
            if not (derivative is None or callable(derivative)):
                raise InputTypeError(f"{name} must be a function, or None for finite differences, not {derivative!r}")
        self.fun, self.jac, self.hess = fun, jac, hess
        self.x0 = np.array(as_doubles("x0", x0), ndmin=1)
        if self.x0.ndim != 1 or not self.x0.size:
            raise InputError(f"x0 must be a vector of at least one parameter, but has shape {self.x0.shape}")
        require_finite("x0", self.x0)
        self.bounds = as_bounds(bounds, len(self.x0))
        if self.bounds is not None:
            _require_within(self.x0, *self.bounds)
        self.loss, self.f_scale = as_loss(loss, f_scale)
        self.counts = _as_counts(counts, loss)
        self.jac_sparsity = None if jac_sparsity is None else _as_pattern(jac_sparsity, len(self.x0))
        self.linear, self.estimated_starts, self.formula = tuple(linear), estimated_starts, formula

    @property
    def needs(self) -> frozenset[str]:
        """What a solver must declare in `takes` to be given this problem."""
        needs = []
        if self.bounds is not None:
            needs.append("bounds")
        if self.loss != "linear":
            needs.append("poisson" if self.loss == "poisson" else "loss")
        if self.jac_sparsity is not None:
            needs.append("sparse")
        return frozenset(needs)

    def replace(self, **changes: Any) -> "NonlinearProblem":
        """The same problem with some arguments changed."""
        return NonlinearProblem(**(vars(self) | changes))


def as_loss(loss: str, f_scale: Any) -> tuple[str, float]:
    """The name of a loss and its scale, checked."""
    if loss not in LOSSES:
        raise InputError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")
    if not (isinstance(f_scale, int | float | np.integer | np.floating) and 0 < f_scale < math.inf):
        raise InputError(f"f_scale must be a positive number, not {f_scale!r}")
    return loss, float(f_scale)


def _require_within(x0: Array, lower: Array, upper: Array) -> None:
    outside = (x0 < lower) | (x0 > upper)
    if outside.any():
        j = int(np.argmax(outside))
        raise InputError(f"x0[{j}] = {x0[j]} lies outside its bounds [{lower[j]}, {upper[j]}]")


def _as_pattern(jac_sparsity: Any, n: int) -> Any:
    pattern = as_sparse("jac_sparsity", jac_sparsity)  # Stored zeros stay: it may be a Jacobian from one point.
    if pattern.shape[1] != n:
        raise InputError(f"jac_sparsity must have {n} columns, one for each parameter, but has shape {pattern.shape}")
    return pattern


def _as_counts(counts: Any, loss: str) -> Array | None:
    if (loss == "poisson") != (counts is not None):
        raise InputError("loss='poisson' and counts go together; fit() passes its y as the counts")
    if counts is None:
        return None
    values = np.array(as_doubles("counts", counts)).ravel()
    require_finite("counts", values)
    if (values < 0).any():
        raise DataError(f"the Poisson loss needs counts of zero or more, but one is {values.min()}")
    return values

"""The one result type, and the ways in which a solve can end."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from leastwise.base.arrays import EPS, Array


class Status(IntEnum):
    """How a solve ended. As in SciPy, a positive status is a success."""

    CONVERGED = 1
    BUDGET_EXHAUSTED = 0
    STALLED = -1
    PLATEAU = -2
    DIVERGED = -3
    NOT_FINITE = -4
    ILL_CONDITIONED = -5
    STOPPED = -6

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def advice(self) -> str:
        """What happened, and what to try."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "Converged.",
    Status.BUDGET_EXHAUSTED: "The limit on evaluations or iterations was reached. Raise it, or start closer.",
    Status.STALLED: (
        "No step lowers the cost, yet the point is not stationary. Check that the model is smooth and that any"
        " Jacobian is right (see check_jacobian), or try another start or method."
    ),
    Status.PLATEAU: "The cost is flat here: some parameter has no effect at this point. Start closer to the data.",
    Status.DIVERGED: "A parameter is running off to infinity. Bound it, start elsewhere, or simplify the model.",
    Status.NOT_FINITE: "The values or derivatives are not finite here. Start elsewhere, set bounds, or rescale.",
    Status.ILL_CONDITIONED: "The problem is too ill-conditioned for this method to give a correct digit. Use 'auto'.",
    Status.STOPPED: "Stopped by the callback.",
}


class Iterate(NamedTuple):
    """One accepted point: an entry of `Result.history`, and what a callback is given."""

    x: Array
    cost: float
    nfev: int
    """Calls of the residual so far."""


class LazyValue:
    """A field of a result that is computed when first read, from arguments that the result owns."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


class LazyField:
    """A field of a result: the value that the solver gave, or else one derived from the others when first read."""

    def __init__(self, derive: Callable[[Any], Any]) -> None:
        self.derive = derive

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Result | None", owner: type) -> Any:
        if result is None:
            return self
        fields = result._fields
        return result._keep(self.name, fields[self.name] if self.name in fields else self.derive(result))


def _declare_field(default: Any = None) -> Any:
    return LazyField(lambda result: default)


class Result:
    """What a solve found. Immutable and picklable.

    Any further keyword becomes an attribute too, such as the `dual` vector of a bounded solve.
    """

    x: Array = _declare_field()
    """The solution, or the best point so far."""
    cost: Any = _declare_field()
    """Half the sum of squares (or of the loss); an array when there are several right-hand sides."""
    residual: Array = _declare_field()
    """Ax − b, or fun(x)."""
    status: Status = _declare_field()
    message = LazyField(lambda result: result.status.advice)
    """What happened, and what to try."""
    method: str = _declare_field("")
    backend: str | None = _declare_field()
    rank: int | None = _declare_field()
    """Numerical rank of the matrix or Jacobian, judged with its columns scaled; None if the method does not know."""
    cond: float | None = _declare_field()
    """An estimate of the condition number, with the columns scaled; None if the method does not know."""
    nit: int = _declare_field(0)
    nfev: int = _declare_field(0)
    """Every call of the residual, those for finite differences included."""
    njev: int = _declare_field(0)
    """Calls of the Jacobian that was given."""
    history: tuple[Iterate, ...] = _declare_field(())
    factor: Array | None = _declare_field()
    """The triangular R with RᵀR = JᵀJ at the solution of a nonlinear problem, if the solver formed one."""
    jacobian_error: float = _declare_field(EPS)
    """The relative error in each column of that J."""
    is_regular: bool = _declare_field(False)
    """Whether J alone proved `x` stationary, so that the cost did not have to be probed."""
    is_minimum_norm: bool = _declare_field(True)
    """False if, of several solutions of a linear problem, `x` is the shortest only with the columns scaled."""
    route: str
    """The algorithms that `auto` or a bounded solver ran, in order."""
    statuses: Array
    """For several right-hand sides or a stack, the `Status` of each as an integer."""

    def __init__(self, x: Any, cost: Any, residual: Any, status: Any = Status.CONVERGED, **fields: Any) -> None:
        # Fields wait here until first read, so that a solve of a few microseconds does not pay for them.
        fields["x"], fields["cost"], fields["residual"], fields["status"] = x, cost, residual, status
        self.__dict__["_fields"] = fields

    @property
    def success(self) -> bool:
        """Whether `x` was checked to be a solution."""
        return self.status > 0

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        copy = object.__new__(type(self))
        copy.__dict__["_fields"] = self._fields | changes
        return copy

    def __getattr__(self, name: str) -> Any:
        fields = self.__dict__.get("_fields", {})
        if name not in fields:
            raise AttributeError(f"this result has no field {name!r}")
        return self._keep(name, fields[name])

    def _keep(self, name: str, value: Any) -> Any:
        if type(value) is LazyValue:
            value = value.function(*value.arguments)
        if type(value) is np.ndarray:
            value = value.view()
            value.setflags(write=False)
        self.__dict__[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a result cannot be changed; replace() makes a changed copy")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._fields})

    def __getstate__(self) -> dict[str, Any]:
        return {"_fields": {name: getattr(self, name) for name in self._fields}}

    def __repr__(self) -> str:
        names = ["success", "status", "message", "x", "cost", "method", "backend", "rank", "cond"]
        names += [count for count in ("nit", "nfev", "njev") if getattr(self, count)]
        with np.printoptions(threshold=12, linewidth=100):
            shown = {name: str(value) for name in names if (value := getattr(self, name)) is not None}
        return "\n".join(f"{name:>8}: {text}".replace("\n", "\n" + " " * 10) for name, text in shown.items())

"""What a driver is told of a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from leastwise.base.arrays import Array
from leastwise.nonlinear.state import Model


class SparseStep(Protocol):
    """A step with state, for a Jacobian on which each call of `solve_damped` costs a factorisation."""

    def compute_step(self, model: Model, radius: float, p: Array) -> None:
        """As a method's `step`."""

    def start_iteration(self, model: Model, radius: float, min_cosine: float) -> float:
        """Called at each new point before the Gauss-Newton step is solved for. To save that solve, write a substitute
        into `model.gauss_newton` and return a lower bound above `min_cosine` on ‖c‖; otherwise return 0."""

    def reset(self) -> None:
        """Called when other code has replaced the factorisation."""


@dataclass(frozen=True, eq=False)
class Parts:
    """The replacements for the minimizer's slots, and what a `Method` declares about them."""

    name: str
    slots: dict[Any, Callable[..., Any]]
    defaults: Mapping[str, float]
    needs_hessian: bool
    is_compilable: bool
    matrix_free: bool
    sparse_step: Callable[..., SparseStep] | None

"""A nonlinear method: a choice of parts for the minimizer."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from leastwise.base.arrays import Array
from leastwise.base.errors import InputTypeError
from leastwise.compiler.kernels import Kernel
from leastwise.nonlinear import hessian, interface
from leastwise.nonlinear.drivers.python import minimize
from leastwise.nonlinear.parts import Parts, SparseStep
from leastwise.nonlinear.scaling import largest_column_norms
from leastwise.nonlinear.search import Search, trust_region
from leastwise.nonlinear.state import Model
from leastwise.nonlinear.step_correction import apply_correction
from leastwise.problem.descriptors import Solver
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result


@dataclass(frozen=True, eq=False)
class Method(Solver):
    """A solver that gets stopping, bounds, losses, counting and history from the built-in loop.

    Each part is a plain function, or a kernel. A method made wholly of kernels can also run compiled in `fit_many`.

    Attributes:
        step: `step(model, radius, p)` writes a step into p. A plain function may return it instead.
        search: `trust_region` or `line_search`.
        scale: `scale(norms, D)` updates the metric; `largest_column_norms` or `identity`.
        hessian: What fills `model.H`: `"exact"`, or a quasi-Newton rule `update(H, step, gradient_change, scratch)`.
        correction: `correction(model, second_order, p)` may change p, given Jᵀr″ along it, and returns whether it did.
        defaults: Its own defaults for the options of the loop and of the search.
        matrix_free: Whether `step` and `correction` are kernels that never read `model.R`, `c`, `T` or `H`, so that
            a sparse Jacobian can stay sparse.
        sparse_step: Optional. `sparse_step(solve_damped)` returns an object that replaces `step` in one sparse solve.
    """

    solve: Callable[..., Result] = field(init=False, repr=False)
    step: Callable[..., None]
    search: Search = trust_region
    scale: Callable[..., None] = largest_column_norms
    _: KW_ONLY
    hessian: Literal["exact"] | Callable[..., None] | None = None
    correction: Callable[..., bool] | None = None
    defaults: Mapping[str, float] = field(default_factory=dict)
    matrix_free: bool = False
    sparse_step: Callable[..., SparseStep] | None = None
    takes: Collection[str] = frozenset({"bounds", "loss", "poisson", "rank-deficient", "wide", "complex", "sparse"})
    accuracy: str = "iterative"

    def __post_init__(self) -> None:
        object.__setattr__(self, "solve", self._solve)
        super().__post_init__()
        if not (callable(self.step) and callable(self.scale) and isinstance(self.search, Search)):
            raise InputTypeError("step and scale must be functions, and search trust_region or line_search")
        if self.matrix_free and not all(isinstance(part, Kernel) for part in (self.step, self.correction) if part):
            raise InputTypeError("matrix_free=True needs step and correction to be kernels; mark them with @lean")
        try:
            if not isinstance(self.step, Kernel):
                inspect.signature(self.step).bind(0, 0, 0)
        except TypeError:
            raise InputTypeError("step must take (model, radius, p), and write into p or return the step") from None

    @cached_property
    def options(self) -> frozenset[str]:
        correction_options = {"straight_steps"} if self.correction else set()
        return frozenset({*correction_options, "backend", "max_nfev", "callback", "xtol", "ftol", *self.search.options})

    @cached_property
    def step_function(self) -> Callable[[Model, float, Array], None]:
        return self.step if isinstance(self.step, Kernel) else partial(_store_step, self.step)

    @cached_property
    def parts(self) -> Parts:
        slots: dict[Any, Callable[..., Any]] = {
            interface.compute_direction: self.step_function,
            interface.update_scaling: self.scale,
            interface.compute_step: self.search.compute_step,
            interface.update_step_size: self.search.update_step_size,
        }
        if self.hessian:
            slots[interface.reduce_hessian] = hessian.reduce_full_hessian
            slots[interface.compute_method_curvature] = hessian.compute_hessian_curvature
        if callable(self.hessian):
            slots |= {interface.refresh_hessian: hessian.refresh_quasi_newton, interface.update_hessian: self.hessian}
        if self.correction:
            slots |= {interface.correct_step: apply_correction, interface.compute_correction: self.correction}
        needs_hessian, defaults = self.hessian == "exact", {**self.search.options, **self.defaults}
        is_compilable = not needs_hessian and all(isinstance(part, Kernel) for part in slots.values())
        matrix_free = self.matrix_free and not self.hessian
        return Parts(self.name, slots, defaults, needs_hessian, is_compilable, matrix_free, self.sparse_step)

    def _solve(self, problem: NonlinearProblem, **options: Any) -> Result:
        return minimize(problem, self.parts, **options)


def _store_step(step: Callable[..., Any], model: Model, radius: float, p: Array) -> None:
    if (returned := step(model, radius, p)) is not None:
        p[:] = returned

"""The result of `fit_many`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import DataError, InputError
from leastwise.fitting.batch.job import Job
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.problem.descriptors import CAPABILITIES, Solver
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result, Status


@dataclass(frozen=True, eq=False, repr=False)
class FitBatch:
    """Many fits. Each array has the leading shape of Y; `x` and `stderr` have one more axis, for the parameters.

    `batch[k]` is fit k as an ordinary `FitResult`. It reads that fit's data again from the arrays that were given.
    """

    names: tuple[str, ...]
    x: Array
    stderr: Array
    cost: Array
    status: Array
    """Values of `Status`. A fit whose data or start could not be used is `NOT_FINITE`, and its results are NaN."""
    nit: Array
    nfev: Array
    method: str
    slow_reason: str | None
    """Why the fits were interpreted, one at a time in Python; None if they ran compiled."""
    job: Job | None = None

    def __post_init__(self) -> None:
        for array in (self.x, self.stderr, self.cost, self.status, self.nit, self.nfev):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @cached_property
    def success(self) -> Array:
        """Which fits were checked to be solutions."""
        return _as_arithmetic_array(self.status) > 0

    @property
    def params(self) -> dict[str, Array]:
        """The map of each parameter, by name."""
        x = _as_arithmetic_array(self.x)
        return {name: x[..., j] for j, name in enumerate(self.names)}

    @property
    def compiled(self) -> bool:
        """Whether the fits ran in machine code."""
        return self.slow_reason is None

    @property
    def message(self) -> str:
        """The number of fits with each status, and the execution path."""
        statuses = _as_arithmetic_array(self.status)
        counts = {status: int((statuses == int(status)).sum()) for status in Status}
        summary = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count) or "no fits"
        path = "compiled" if self.compiled else f"interpreted, since {self.slow_reason}"
        return f"{summary}; by {self.method}, {path}."

    def __len__(self) -> int:
        return len(self.cost)

    def __getitem__(self, index: Any) -> Result:
        if self.job is None:
            raise InputError("this batch does not hold its data: they are neither pickled nor read back from a GPU")
        if np.ndim(self.cost[index]):
            raise InputError(f"one fit of a batch of shape {self.cost.shape} needs {self.cost.ndim} integer indices")
        indices = np.array(index, ndmin=1, dtype=int) % self.cost.shape
        k, status = int(np.ravel_multi_index(tuple(indices), self.cost.shape)), Status(self.status[index])
        fields = {"method": self.method, "nit": int(self.nit[index]), "nfev": int(self.nfev[index])}

        def restore_result(problem: NonlinearProblem) -> Result:
            return Evaluator(problem).result(problem.x0, status).replace(**fields)

        start = self.x[index] if np.isfinite(self.x[index]).all() else None
        try:
            return self.job.fit_curve(k, start, method=Solver(self.method, restore_result, takes=CAPABILITIES))
        except DataError as error:
            return Result(
                self.x[index], np.nan, np.empty(0), status, message=str(error), stderr=self.stderr[index], **fields
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"job": None}

    def __repr__(self) -> str:
        return f"Fits of {', '.join(self.names)} in shape {tuple(self.cost.shape)}: {self.message}"


def _as_arithmetic_array(array: Any) -> Any:
    """numba's device arrays have no arithmetic, so they are read back. CuPy's and PyTorch's stay where they are."""
    return array.copy_to_host() if hasattr(array, "copy_to_host") else array

"""The records of `results.json`, and the types that it shares with suite files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from leastwise import InputError

FilePath = str | os.PathLike[str]

FORMAT = 1
MAX_MAGNITUDE = 1e100  # Keeps the ratios and axis limits in the figures finite.
MAX_NAME_LENGTH = 400  # Fits a label with options; bounds the size of the page.
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]
Verdict = Literal["solved", "other-minimum", "failed", "false-success", "crashed", "timed-out", "not-applicable"]
Kind = Literal["linear", "nonnegative", "bounded", "nonlinear"]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Digits = Annotated[float, Meta(ge=0, le=100)]
Magnitude = Annotated[float, Meta(ge=0, le=MAX_MAGNITUDE)]
Coordinate = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Environment = dict[str, str | int | float | bool | None]
Pair = tuple[Coordinate, Coordinate]

_MAX_SOLVERS, _MAX_RUNS = 200, 1_000_000  # Far more than a page can show; bounds the work that a file can cause.
MAX_PROBLEM_FIGURES = 4  # Of each figure that shows one problem or family, to keep the page short.
_MAX_GRID_SIZE = 200  # Bounds the time to draw the contours of a landscape.
_MIN_RELATIVE_WIDTH, _MIN_SCALE = 1e-9, 1e-90  # matplotlib cannot place ticks on a much narrower axis.
MIN_SECONDS = 1e-9  # The resolution of the timer: a shorter time was not measured.


class Run(Struct):
    """One solver on one problem. The fields are described in the manual, under the results format."""

    problem: Name
    solver: Name
    verdict: Verdict
    digits: Digits
    backend: Name | None = None
    label: Name = ""
    seconds: Seconds = 0.0
    timed_alone: bool = False
    success: bool | None = None
    status: str = ""
    message: str = ""
    reason: str = ""
    cost: float | None = None
    backward_error: Magnitude | None = None
    orthogonality_loss: Magnitude | None = None
    kkt_residual: Magnitude | None = None
    iterations: Count | None = None
    nfev: Count | None = None
    njev: Count | None = None
    nhev: Count | None = None
    x: list[float | None] = []
    history: list[tuple[Count, Magnitude]] = []
    path: list[Pair] = []

    def __post_init__(self) -> None:
        self.label = self.label or self.solver


class Landscape(Struct):
    """log₁₀ of the cost of a two-parameter problem on an even grid: one row for each y."""

    x: Pair
    y: Pair
    log_cost: list[list[Coordinate | None]]

    def __post_init__(self) -> None:
        rows = self.log_cost
        if not (2 <= len(rows) <= _MAX_GRID_SIZE and all(len(row) == len(rows) for row in rows)):
            raise ValueError(f"log_cost must be a square of 2 to {_MAX_GRID_SIZE} rows")
        if not all(b - a > _MIN_RELATIVE_WIDTH * max(abs(a), abs(b), _MIN_SCALE) for a, b in (self.x, self.y)):
            raise ValueError("x and y must each run from a lower to a higher value")


class ProblemInfo(Struct):
    """The metadata of a problem that the report shows."""

    name: Name
    kind: Kind = "nonlinear"
    tags: list[str] = []
    source: str = ""
    rows: Count | None = None
    unknowns: Count | None = None
    reference: Literal["known", "best-found", "none"] = "known"
    cost: float | None = None
    cond: Magnitude | None = None
    required_digits: Digits | None = None
    solution: Pair | None = None
    landscape: Landscape | None = None


def check_grid_size(problem_count: int, solver_count: int) -> None:
    """Raise if the grid of runs exceeds the limits."""
    if solver_count > _MAX_SOLVERS or problem_count * solver_count > _MAX_RUNS:
        limits = f"the limits are {_MAX_SOLVERS} solvers and {_MAX_RUNS:,} runs"
        raise InputError(f"{solver_count} solvers on {problem_count} problems are too many: {limits}")


def count_equivalent_evaluations(unknowns: int, nfev: int, njev: int, nhev: int) -> int:
    """Evaluations, counting each derivative as the residual calls that finite differences would need."""
    return nfev + unknowns * njev + unknowns * (unknowns + 1) // 2 * nhev


def group_runs(runs: Iterable[Run], key: Callable[[Run], str] = lambda run: run.label) -> dict[str, list[Run]]:
    """The runs of each solver, or of each value of `key`, in order of first appearance."""
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)

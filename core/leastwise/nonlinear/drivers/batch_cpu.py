"""Running the batch driver on the CPU."""

from functools import lru_cache
from typing import Any, cast

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.addresses import get_address
from leastwise.compiler.kernels import Kernel, lean, link
from leastwise.compiler.stack import allocate_on_stack
from leastwise.nonlinear.drivers.batch import Batch, BatchOutput, Runner, fit_one, get_slots
from leastwise.nonlinear.drivers.formula_kernels import FormulaKernels
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import MATRIX_COUNT, VECTOR_COUNT, make_workspace

_LANES = 8  # The doubles in the widest vector register.
N = ROW_LENGTH = 0
"""n and n + 3, which `bind_globals` makes constants of the compiled code."""


@lean
def fit_all(batch: Batch, settings: Array, output: BatchOutput) -> None:
    like = output.cost
    w = make_workspace(allocate_on_stack((VECTOR_COUNT, N), like), allocate_on_stack((MATRIX_COUNT, N, N), like))
    G, g, row_buffer = (
        allocate_on_stack((N, N), like),
        allocate_on_stack((N,), like),
        allocate_on_stack((ROW_LENGTH,), like),
    )
    state = allocate_on_stack((1,), settings)
    for k in range(len(batch.Y)):
        fit_one(batch, k, w, settings, (state, G, g, row_buffer), output)


@lru_cache(maxsize=256)
def make_cpu_runner(parts: Parts, kernels: FormulaKernels, n: int) -> Runner:
    """The loop is compiled once for a method and an n, and calls each formula's kernels by their address."""
    data = _as_read_only(np.zeros((1, 1))), _as_read_only(np.zeros(1)), _as_read_only(np.zeros(1))
    arguments: tuple[Any, ...] = (*data, 1.0, 1.0, np.zeros(1))
    row = get_address(link(kernels.row, {}), *arguments, 0, np.zeros(1))
    accumulate = get_address(link(kernels.accumulate, {}), *arguments, np.zeros((1, 1)), np.zeros(1))
    loop = link(cast(Kernel, fit_all).bind_globals(N=n, ROW_LENGTH=n + 3), get_slots(parts))

    def run(batch: Batch, settings: Array, output: BatchOutput) -> None:
        # Read-only, so that every call has the types of the example.
        X, Y, weights, starts = map(_as_read_only, (*map(_pad_points, batch[:3]), batch.starts))
        addressed = Batch(X, Y, weights, starts, *batch[4:-2], row, accumulate)
        loop(addressed, settings, output)

    return run


def _pad_points(array: Array) -> Array:
    """Append points of zero weight to fill the last vector, since a scalar remainder loop is slower."""
    m = array.shape[-1]
    if not m % _LANES:
        return array
    padded = np.zeros((*array.shape[:-1], m + -m % _LANES))
    padded[..., :m] = array
    return padded


def _as_read_only(array: Array) -> Array:
    view = np.require(array, np.float64, ["C", "A"]).view(np.ndarray)
    view.flags.writeable = False
    return view

"""Many small problems in one call: `fit_many`, and `nnls` with many right-hand sides."""

from typing import Any

import numpy as np

import leastwise as lw
from leastwise.linalg import EPS

from .discovery import list_plugins
from .harness import TimingSettings, find_or_skip, set_unit
from .measurements import measure_peak_memory
from .models import MODELS, PIXELS, PIXELS_BY_NAME, SPOT, SPOT_NOISE, make_grid, make_stacked_nnls_problem


class _Batch(TimingSettings):
    result: Any = None

    def solve(self) -> Any:
        raise NotImplementedError

    def time_solve(self, *_: str) -> None:
        self.solve()

    @set_unit("bytes")
    def track_peak_memory(self, *_: str) -> int:
        return measure_peak_memory(self.solve)[1]


class FitMany(_Batch):
    """10,000 fits."""

    param_names = ("plugin", "model")
    params = ["auto", "lm-marquardt", "dogleg"], ["spot", "decay", "doublet"]

    def setup(self, plugin: str, model: str) -> None:
        if self.result is None:
            self.method = find_or_skip(plugin).name
            self.x: Any = PIXELS_BY_NAME if model == "spot" else make_grid(100)
            self.model = {"spot": SPOT, **MODELS}[model]
            self.Y, self.x_true = (
                SPOT.make_data(PIXELS, 10_000, SPOT_NOISE)
                if model == "spot"
                else self.model.make_data(make_grid(100), 10_000)
            )
            self.result = self.solve()

    def solve(self) -> Any:
        return lw.fit_many(self.model.formula, self.x, self.Y, self.model.p0, method=self.method, progress=False)

    @set_unit("digits")
    def track_digits_lost(self, *_: str) -> float:
        """The mean over fits of the digits lost in the worst parameter, out of double precision's 15.7."""
        errors = np.nan_to_num(np.abs(self.result.x / self.x_true - 1).max(axis=1), nan=1.0)
        return round(float(np.log10(np.clip(errors, EPS, 1) / EPS).mean()), 2)

    @set_unit("fits")
    def track_failures(self, *_: str) -> int:
        return int(np.sum(~self.result.success))


class ManySides(_Batch):
    """10,000 right-hand sides."""

    param_names = ("plugin", "matrix")
    params = list_plugins("nonnegative", "stacked"), ["random", "relaxometry"]

    def setup(self, plugin: str, matrix: str) -> None:
        if self.result is None:
            self.method = find_or_skip(plugin).name
            self.A, self.B = make_stacked_nnls_problem(matrix, 10_000)
            self.result = self.solve()

    def solve(self) -> Any:
        return lw.nnls(self.A, self.B, method=self.method)

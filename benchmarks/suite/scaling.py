"""Every plugin on the problem families of increasing size, dense and sparse, one problem at a time."""

import re
from typing import Any

import leastwise as lw
from leastwise.kit import Result, judge

from .discovery import list_families, list_plugins
from .harness import TimingSettings, count_digits_lost, find_or_skip, set_unit
from .measurements import measure_peak_memory

_MAX_NFEV = 200  # Newton-like methods need about ten evaluations; without a limit, gradient descent would take hours.
_MIN_PEAK_BYTES = 2**16  # Below this, Python's own objects dominate, and vary by more than asv's 10% threshold.

TOO_SLOW = {
    ("sparse-direct", "sparse/random@20000"): "the factor of a random pattern is nearly dense",
    ("sparse-direct", "sparse/wide@20000"): "the factor of a random pattern is nearly dense",
    ("lsmr", "sparse/second-differences@50000"): "the iterations needed grow with κ, which is 1e9",
}


class _Scaling(TimingSettings):
    family: str
    param_names = ("plugin", "size")
    result: Result | None = None

    def setup(self, plugin: str, size: str) -> None:
        if self.result is None:
            self.plugin, self.case = (
                find_or_skip(plugin),
                find_or_skip(f"{self.family}@{size}" if size else self.family),
            )
            if reason := TOO_SLOW.get((plugin, self.case.name)):
                raise NotImplementedError(reason)
            option_names = self.plugin.options if self.case.kind == "nonlinear" else ()
            self.options: dict[str, Any] = (
                {"max_nfev": _MAX_NFEV} if option_names is None or "max_nfev" in option_names else {}
            )
            try:
                self.result = self.solve()  # Compiles the kernels before the measurement.
            except lw.UnsupportedError as reason:
                raise NotImplementedError(reason) from None

    def solve(self) -> Result:
        return lw.solve(self.case.problem, method=self.plugin, **self.options)

    def time_solve(self, *_: str) -> None:
        self.solve()

    @set_unit("bytes")
    def track_peak_memory(self, *_: str) -> int:
        return max(measure_peak_memory(self.solve)[1], _MIN_PEAK_BYTES)

    @set_unit("digits")
    def track_digits_lost(self, *_: str) -> int:
        assert self.result is not None
        return count_digits_lost(
            self.case, judge(self.case.problem, self.result.x, self.result.success, self.case.reference)
        )


def _make_family_classes() -> dict[str, type]:
    """A class per family, so that its sizes share a plot: `scaling/tall` is `Tall`, `sparse/grid` `SparseGrid`."""
    classes = {}
    for family, (kind, sizes) in list_families().items():
        name = "".join(re.findall(r"[A-Za-z0-9]+", family.removeprefix("scaling/").title()))
        plugin_names = list_plugins(kind, "sparse") if family.startswith("sparse/") else list_plugins(kind)
        classes[name] = type(name, (_Scaling,), {"family": family, "params": (plugin_names, sizes)})
    return classes


globals().update(_make_family_classes())

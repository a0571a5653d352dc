"""Measurements that the asv suite and the speed table share: peak memory and start-up time."""

import tracemalloc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SETUP_SOURCE = """
import numpy as np
x = np.linspace(0.1, 5, 50)
y = 3 * np.exp(-x / 1.3) + 0.01 * np.cos(40 * x)
A = np.vander(x, 3)
def f(x, a, tau): return a * np.exp(-x / tau)
"""
FIRST_CALLS = {
    "lstsq": "lw.lstsq(A, y)",
    "nnls": "lw.nnls(A, y)",
    "least_squares": "lw.least_squares(lambda p: f(x, *p) - y, [1, 1])",
    "fit": "lw.fit('a*exp(-x/tau)', x, y, {'a': 1, 'tau': 1})",
    "fit_many": "lw.fit_many('a*exp(-x/tau)', x, np.tile(y, (100, 1)), {'a': 1, 'tau': 1})",
}


def make_first_call_source(call: str) -> str:
    """Source that imports leastwise and solves a small problem, to be run after `SETUP_SOURCE`."""
    return f"import leastwise as lw\nassert np.all({FIRST_CALLS[call]}.success)"


def measure_peak_memory(call: Callable[[], T]) -> tuple[T, int]:
    """The call's result, and the peak bytes that Python, NumPy and numba allocated for it."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

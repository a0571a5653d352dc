"""Start-up time of a new process: the import, and the first solve with a warm or an empty disk cache."""

import subprocess
import sys
from functools import cache

from .measurements import FIRST_CALLS, SETUP_SOURCE, make_first_call_source

_EMPTY_CACHE_SOURCE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""


@cache
def _warm_disk_cache(call: str) -> None:
    subprocess.run([sys.executable, "-c", SETUP_SOURCE + make_first_call_source(call)], check=True)


class Import:
    repeat = 5

    def timeraw_import(self) -> tuple[str, str]:
        return "import leastwise", "import numpy"

    def timeraw_list_plugins(self) -> tuple[str, str]:
        return "import leastwise as lw; lw.solvers(); lw.backends()", "import numpy"


class FirstAnswer:
    param_names = ("call",)
    params = (list(FIRST_CALLS),)
    repeat, warmup_time = 2, 0

    def setup(self, call: str) -> None:
        _warm_disk_cache(call)

    def timeraw_warm_cache(self, call: str) -> tuple[str, str]:
        return make_first_call_source(call), SETUP_SOURCE


class Compiling:
    param_names = ("call",)
    params = (list(FIRST_CALLS),)
    repeat, rounds, warmup_time, min_run_count = 1, 1, 0, 1

    def timeraw_empty_cache(self, call: str) -> tuple[str, str]:
        return make_first_call_source(call), SETUP_SOURCE + _EMPTY_CACHE_SOURCE

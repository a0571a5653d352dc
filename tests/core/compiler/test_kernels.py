"""Linking, and the disk cache as other processes see it."""

import os
import subprocess
import sys

import pytest

from leastwise.compiler.kernels import kernel, link, slot

CALLER = """
from callee import inner
from leastwise.kit import kernel

@kernel
def outer(x):
    return inner(x) + 1

if __name__ == "__main__":
    print(outer(2.0), len(outer.compiled.stats.cache_hits))
"""


@slot
def replaceable(x):
    return x


@kernel
def double(x):
    return 2 * x


@kernel
def caller(x):
    return replaceable(x) + 1


def test_link_accepts_kernel_or_python_function():
    arguments = []
    assert (caller(3), link(caller, {replaceable: double})(3)) == (4, 7)
    assert link(caller, {replaceable: lambda x: arguments.append(x) or 10})(3) == 11
    assert arguments == [3]


@pytest.fixture
def run_caller(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run_script(factor, preamble=""):
        source = f"{preamble}\nfrom leastwise.kit import kernel\n@kernel\ndef inner(x):\n    return {factor} * x\n"
        (tmp_path / "callee.py").write_text(source)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.run([sys.executable, "caller.py"], cwd=tmp_path, env=environment, capture_output=True)
        assert not process.stderr
        return process.stdout.decode().split()

    return run_script


def test_cache_is_used_unless_stale_or_corrupt(run_caller, tmp_path):
    assert run_caller(3) == ["7.0", "0"]
    assert run_caller(3) == ["7.0", "1"]
    assert run_caller(5) == ["11.0", "0"]
    for file in (tmp_path / "cache").rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:100])
    assert run_caller(5) == ["11.0", "0"]


@pytest.mark.skipif(os.name != "posix", reason="needs limits on file size")
def test_cache_write_failure_is_ignored(run_caller):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"
    assert run_caller(3, limit) == ["7.0", "0"]


def test_cache_without_writable_directory_is_skipped(run_caller):
    assert run_caller(3, "from numba.core import caching; caching.CacheImpl._locator_classes = []") == ["7.0", "0"]


def test_kernel_result_is_identical_when_compiled_and_cached(tmp_path):
    script = (
        "import numpy as np; import leastwise as lw; reduce = lw.backends()['householder'].reduce; "
        "A = np.random.default_rng(0).random((2000, 9)); print(reduce(A[:, :8], A[:, 8]).R.tolist())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2))
    assert fresh == cached


def test_cache_damaged_index_is_repaired(run_caller, tmp_path):
    assert run_caller(3) == ["7.0", "0"]
    for file in (tmp_path / "cache").rglob("*.nbi"):
        file.write_bytes(b"")
    assert (run_caller(3), run_caller(3)) == (["7.0", "0"], ["7.0", "1"])

"""The results in Markdown, a line at a time."""

import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

import psutil
from threadpoolctl import threadpool_info

from benchmarks.speed.resources import Metric
from benchmarks.speed.timing import CaseResult, Row

_GPU_QUERY_TIMEOUT_SECONDS = 20  # An idle driver takes seconds to start, and a broken one may hang.


def format_line(*cells: str) -> str:
    """One line of a table."""
    return f"| {' | '.join(cells)} |"


def _format_header(*titles: str) -> str:
    """The start of a table."""
    return f"\n{format_line(*titles)}\n{'|---' * len(titles)}|"


ROW_HEADER = _format_header("Row", "Cases", "Peer", "Target", "Mean", "Worst", "Worst case", "Speed", "As accurate")
CASE_HEADER = _format_header(
    "Row", "Case", "Ours", "Fastest peer", "Its time", "Ratio", "Our error", "Least peer error"
)
METRIC_HEADER = _format_header("Row", "Figure", "Measured", "Target", "Verdict")


def format_row(row: Row, results: list[CaseResult]) -> str:
    """A row's speedups against its targets."""
    mean = geometric_mean(result.speedup for result in results)
    worst = min(results, key=lambda result: result.speedup)
    is_met = mean >= row.min_mean_speedup and worst.speedup >= row.min_speedup
    verdict = _format_verdict(is_met) if row.min_mean_speedup or row.min_speedup else ""
    accurate_count = sum(result.is_accurate for result in results)
    accuracy = "yes" if accurate_count == len(results) else f"**{accurate_count} of {len(results)}**"
    return format_line(
        *_describe_row(row),
        f"{_format_number(mean)}×",
        f"{_format_number(worst.speedup)}×",
        worst.name,
        verdict,
        accuracy,
    )


def format_unmeasured_row(row: Row, reason: str) -> str:
    """A row that was skipped, or that raised."""
    return format_line(*_describe_row(row), "", "", "", reason, "")


def format_case(row: Row, result: CaseResult) -> str:
    """The times and errors of one case."""
    times = (
        _format_duration(result.seconds),
        result.peer,
        _format_duration(result.peer_seconds),
        f"{_format_number(result.speedup)}×",
    )
    our_error, peer_error = (
        f"{error:.1e}" if error < 1 else f"{error:.6g}" for error in (result.error, result.peer_error)
    )
    return format_line(
        f"`{row.name}`", result.name, *times, our_error if result.is_accurate else f"**{our_error}**", peer_error
    )


def format_metric(name: str, metric: Metric) -> str:
    """A metric against its target."""
    description, value, unit, limit, minimum = metric
    unit = unit if unit[0] in "%×" else f" {unit}"
    target = ("", "") if limit is None else (f"≤ {limit:g}{unit}", _format_verdict(value <= limit))
    target = target if minimum is None else (f"≥ {minimum:g}{unit}", _format_verdict(value >= minimum))
    return format_line(f"`{name}`", description, _format_number(value) + unit, *target)


def describe_machine() -> str:
    """The machine and the versions."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    pools = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', '?')}, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    machine = f"{processor}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        machine += f", {subprocess.check_output(query, text=True, timeout=_GPU_QUERY_TIMEOUT_SECONDS).splitlines()[0]}"
    return f"{machine}, {platform.system()}. {', '.join(_list_versions())}. BLAS: {', '.join(sorted(pools))}."


def _list_versions() -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    for package in ("leastwise", "NumPy", "SciPy", "numba", "Dask", "JAX", "Optimistix", "torch"):
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"


def _describe_row(row: Row) -> tuple[str, ...]:
    targets = [
        f"{word} ≥ {speedup:g}×"
        for word, speedup in (("mean", row.min_mean_speedup), ("all", row.min_speedup))
        if speedup
    ]
    return f"`{row.name}`", row.description, row.peer_description, ", ".join(targets) or "none"


def _format_verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _format_number(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_format_number(scale * seconds)} {unit}"

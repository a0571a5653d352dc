"""The environment and settings of a comparison."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from leastwise.kit import get_origin, sanitize_text
from leastwise_reports.records import Environment
from leastwise_reports.selection import Plan


def describe_environment(plan: Plan, command: str, worker_count: int) -> Environment:
    """Versions, BLAS, processor and settings."""
    suite = plan.suite
    environment: Environment = {
        "command": sanitize_text(command, 10_000),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
    }
    algorithms = [config.algorithm for config in plan.configs]
    packages = ["leastwise", "numpy", "scipy", "numba"]
    packages += [origin.package for descriptor in (*algorithms, *plan.cases) if (origin := get_origin(descriptor))]
    packages += [module for algorithm in algorithms for module in algorithm.requires]
    for package in dict.fromkeys(packages):
        with suppress(metadata.PackageNotFoundError):
            environment[package] = metadata.version(package)
    libraries = {
        " ".join(str(pool[key]) for key in ("internal_api", "version", "architecture") if pool.get(key))
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return environment | {
        "blas": "; ".join(sorted(libraries)) or "unknown",
        "blas_threads": 1,
        "processor": _read_processor_name(),
        "cores": psutil.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "workers": worker_count,
        **{key: getattr(suite, key) for key in ("seed", "jacobian", "repeats", "time_limit", "memory_limit")},
    }


def _read_processor_name() -> str:
    with suppress(OSError):  # On Linux, `platform` gives only the architecture.
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()

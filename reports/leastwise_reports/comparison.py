"""`compare`: run every solver on every problem, judge the answers, and write the report."""

import os
import shlex
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from leastwise import InputError
from leastwise_reports.output import annotate_write_errors, check_output_directory, write_report
from leastwise_reports.records import FORMAT, FilePath
from leastwise_reports.results import Results
from leastwise_reports.running.environment import describe_environment
from leastwise_reports.running.journal import Journal
from leastwise_reports.running.scheduler import Scheduler
from leastwise_reports.selection import convert_to_list, make_plan
from leastwise_reports.suite import make_suite


def compare(
    problems: Any = None,
    solvers: Any = None,
    out: FilePath | None = None,
    *,
    suite: FilePath | None = None,
    backends: Any = None,
    tags: Any = None,
    exclude: Any = None,
    jacobian: bool | None = None,
    repeats: int | None = None,
    time_limit: float | None = None,
    memory_limit: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    resume: bool = False,
    pdf: bool = False,
    progress: bool = True,
) -> Results:
    """Run each solver on each problem in worker processes, and judge every answer.

    An argument left as None takes its value from the suite file, or else its default.

    Args:
        problems: Names, globs, problem files, `Case`s or bare problems. By default, all but those tagged `timing`.
        solvers: Names, globs, descriptors, or dicts with `name`, `backend`, `options` and `label`. By default, all.
        out: The directory for the report. With None, nothing is written.
        suite: A suite file.
        backends: Run each solver that takes a backend once with each of these.
        tags: Keep only the problems with one of these tags.
        exclude: Leave out the problems with these tags, or whose names match these globs.
        jacobian: False withholds the problems' derivatives from the solvers.
        repeats: How many times each run is timed alone; 0 for not at all. By default, up to 3 within 10 ms.
        time_limit: Seconds for one solve, excluding compilation; by default 10.
        memory_limit: Megabytes by which a worker may grow; by default 4096.
        seed: For Python's and NumPy's global generators, set before each solve; by default 0.
        workers: Processes; by default one for each core, up to 8.
        resume: Keep the runs that the same comparison, interrupted, had finished in `out`.
        pdf: Save the figures as PDF as well as SVG.
        progress: Show a progress bar on standard error.
    """
    lists = {"problems": problems, "solvers": solvers, "backends": backends, "tags": tags, "exclude": exclude}
    arguments: dict[str, Any] = {key: convert_to_list(entries) for key, entries in lists.items()}
    arguments |= {"jacobian": jacobian, "repeats": repeats, "seed": seed, "workers": workers}
    arguments |= {"time_limit": time_limit, "memory_limit": memory_limit}
    plan = make_plan(make_suite(suite, arguments))
    if resume and out is None:
        raise InputError("resume needs out, the output directory of the interrupted comparison")
    console = Console(stderr=True, force_jupyter=False, quiet=not progress)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    progress_bar = Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False)
    with annotate_write_errors(out), progress_bar:
        journal = Journal(None if out is None else check_output_directory(out), plan)
        scheduler = Scheduler(plan, journal, journal.read_runs() if resume else [], progress_bar)
        runs = scheduler.run()
    environment = describe_environment(plan, _format_command(suite, arguments), len(scheduler.workers))
    results = Results(format=FORMAT, environment=environment, problems=scheduler.problems, runs=runs)
    if out is not None:
        write_report(results, out, pdf=pdf)
        journal.delete()
    return results


def _format_command(suite: FilePath | None, arguments: dict[str, Any]) -> str:
    """The command line that repeats this comparison; or the call, if it was given objects."""
    specified = {key: value for key, value in arguments.items() if value is not None}
    entries = [entry for value in specified.values() if isinstance(value, list) for entry in value]
    if any(not isinstance(entry, str | os.PathLike) for entry in entries):
        specified |= {"suite": os.fspath(suite)} if suite else {}
        return f"compare({', '.join(f'{key}={_format_argument(value)}' for key, value in specified.items())})"
    words = ["leastwise", "compare", *([os.fspath(suite)] if suite else [])]
    for key, value in specified.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words += [f"--{key.replace('_', '-')}", text]
    return shlex.join(words)


def _format_argument(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_argument, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_format_argument(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, str | int | float | os.PathLike):
        return repr(value)
    return f"<{type(value).__name__} {getattr(value, 'name', '')}".strip() + ">"

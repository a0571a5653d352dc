"""`leastwise check`: the conformance suite."""

import argparse
from collections import Counter
from collections.abc import Callable

from leastwise.base.errors import InputError
from leastwise.base.text import sanitize_text
from leastwise.conformance.subjects import resolve_subjects
from leastwise.conformance.suite import CHECKS, plan_tasks


def add_arguments(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Run the conformance suite on a solver, a backend or a collection of problems."""
    parser.add_argument("names", nargs="*", metavar="NAME", help="from `leastwise list`, or an entry point")
    parser.add_argument("--only", action="append", default=[], metavar="A,B", help="run only these checks")
    parser.add_argument("--list", action="store_true", help="list the checks and their rules, without running them")
    return run_command


def run_command(arguments: argparse.Namespace) -> int:
    """Print a line for each check as it runs, and then each failure in full."""
    if not (arguments.names or arguments.list):
        raise InputError("check needs the NAME of a solver, a backend or a collection; `leastwise list` shows them")
    only = [name.strip() for names in arguments.only for name in names.split(",")]
    tasks = plan_tasks(resolve_subjects(arguments.names), {}, only) if arguments.names else []
    if arguments.list:
        for check in {task.check.name: task.check for task in tasks}.values() or CHECKS.values():
            print(f"{check.group:<10}  {check.name:<16}  {check.summary}")
        return 0
    outcomes = []
    for index, task in enumerate(tasks):
        if index == 0 or task.subject is not tasks[index - 1].subject:
            print(sanitize_text(task.subject.name))
        # Print the name before running, so that a hang or a crash identifies its check.
        print(f"  {task.check.group:<10}  {task.check.name:<16}  ", end="", flush=True)
        outcomes.append(outcome := task.run())
        label = f"fails as expected: {sanitize_text(outcome.excuse)}" if outcome.excuse else "ok"
        print(label if outcome.ok else "FAILED")
    for outcome in outcomes:
        if not outcome.ok or (outcome.failure and only):
            print(f"\n{outcome._replace(excuse='') if outcome.failure else outcome}")
    counts = Counter(
        "failed" if not outcome.ok else "failed as expected" if outcome.excuse else "passed" for outcome in outcomes
    )
    print(f"\n{', '.join(f'{count} {status}' for status, count in sorted(counts.items(), reverse=True))}.")
    return 1 if counts["failed"] else 0

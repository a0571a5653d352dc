"""The three hooks. Each is called once, and returns descriptors."""

from collections.abc import Iterable

import pluggy

from leastwise.problem.descriptors import Backend, Case, Solver

HOOK_VERSION = 1
"""A plugin module that sets its own `HOOK_VERSION` higher than this is listed as too new, and not run."""

hookspec = pluggy.HookspecMarker("leastwise")
hookimpl = pluggy.HookimplMarker("leastwise")


@hookspec
def leastwise_solvers() -> Iterable[Solver]:
    """Return this plugin's solvers: each a `Solver`, or a `Method` for the built-in loop."""
    return ()


@hookspec
def leastwise_backends() -> Iterable[Backend]:
    """Return this plugin's linear backends."""
    return ()


@hookspec
def leastwise_problems() -> Iterable[Case]:
    """Return this plugin's test problems."""
    return ()

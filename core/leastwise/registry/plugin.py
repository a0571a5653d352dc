"""One plugin: loading it, checking its hooks, and calling them."""

import traceback
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import pluggy

from leastwise.base.errors import PluginError
from leastwise.base.text import suggest_name
from leastwise.problem.descriptors import Backend, Case, Solver
from leastwise.registry import hookspecs

DESCRIPTOR_TYPES: dict[str, type] = {"solvers": Solver, "backends": Backend, "problems": Case}
_HOOKS = [f"leastwise_{role}" for role in DESCRIPTOR_TYPES]


class Origin(NamedTuple):
    """Where a descriptor came from: the name of the entry point, and the package that declares it."""

    plugin: str
    package: str


class Plugin:
    """A module or object with hooks, or a single descriptor. The constructor raises if its hooks are invalid."""

    def __init__(self, source: object, origin: Origin) -> None:
        self.source, self.origin = source, origin
        self.called_roles: set[str] = set()
        # One manager per plugin: in a shared one, an exception or a hook wrapper would affect the others.
        self.manager = pluggy.PluginManager("leastwise")
        self.manager.add_hookspecs(hookspecs)
        for role, descriptor_type in DESCRIPTOR_TYPES.items():
            if isinstance(self.source, descriptor_type):
                source = SimpleNamespace(**{f"leastwise_{role}": hookspecs.hookimpl(lambda: [self.source])})
        self._require_known_hooks(source)
        self.manager.register(source, origin.plugin)

    def list_descriptors(self, role: str) -> list[Any]:
        """Call the hook for `solvers`, `backends` or `problems`, and check the types that it returns."""
        hook, expected_type = getattr(self.manager.hook, f"leastwise_{role}"), DESCRIPTOR_TYPES[role]
        if not hook.get_hookimpls():
            return []
        descriptors: list[Any] = []
        for returned in hook() or [None]:
            descriptors += returned if isinstance(returned, Iterable) else [returned]
        for descriptor in descriptors:
            if not isinstance(descriptor, expected_type):
                actual = "None" if descriptor is None else f"a {type(descriptor).__name__}"
                raise PluginError(f"{hook.name} must return a list of {expected_type.__name__}, but gave {actual}")
        return descriptors

    def _require_known_hooks(self, source: object) -> None:
        version = getattr(source, "HOOK_VERSION", hookspecs.HOOK_VERSION)
        if not isinstance(version, int):
            raise PluginError(f"HOOK_VERSION must be an integer, not {version!r}")
        if version > hookspecs.HOOK_VERSION:
            current = hookspecs.HOOK_VERSION
            raise PluginError(f"it needs hook version {version}, and this is {current}; upgrade leastwise")
        marks = {name: self.manager.parse_hookimpl_opts(source, name) for name in dir(source)}
        for name, mark in marks.items():
            if mark is None and name in _HOOKS:
                raise PluginError(f"{name} is not a function marked with @hookimpl")
            if mark and (hook := mark.get("specname") or name) not in _HOOKS and not mark.get("optionalhook"):
                hint = suggest_name(hook, _HOOKS, cutoff=0, template="Did you mean {}?")
                raise PluginError(f"there is no hook named {hook}. {hint}")
        if not any(marks.values()):
            raise PluginError(f"it has no function marked with @hookimpl; the hooks are {', '.join(_HOOKS)}")


def format_exception(error: BaseException) -> str:
    """Return an exception's type and message, even if its `__str__` raises."""
    return str(error) if type(error) is PluginError else "".join(traceback.format_exception_only(error)).strip()

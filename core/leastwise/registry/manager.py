"""Every descriptor by name. Each plugin's exceptions are caught and recorded, so they affect no other plugin."""

import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, NamedTuple

from leastwise.base.errors import PluginError
from leastwise.base.text import suggest_name
from leastwise.registry.plugin import DESCRIPTOR_TYPES, Origin, Plugin, format_exception

BUILT_IN = "leastwise"
# Solvers and backends share the names that `method=` takes, so they are collected together.
_NAMESPACES = {"solvers": ("solvers", "backends"), "backends": ("solvers", "backends"), "problems": ("problems",)}


class BrokenPlugin(NamedTuple):
    """A plugin, or one of its descriptors, that cannot be used, and why."""

    name: str
    package: str
    reason: str
    entry_point: str
    install: str = ""
    """The command that installs what it needs, if nothing else is wrong."""


class Registry:
    """The installed and registered plugins. Each hook is called once, when its table is first needed.

    Built-in plugins load first and then the others by package name. One that looks others up while it is being
    imported, or inside its hook, sees those before it.
    """

    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self.owners: dict[Any, Plugin] = {}
        self.unusable: list[BrokenPlugin] = []
        self._tables: dict[str, dict[str, Any]] = {role: {} for role in DESCRIPTOR_TYPES}
        self._complete: dict[str, dict[str, Any]] = {}
        self._active_tasks: set[object] = set()
        self._lock = threading.RLock()

    def get_table(self, role: str) -> dict[str, Any]:
        """Return the usable `solvers`, `backends` or `problems` by name."""
        if role in self._complete:
            return self._complete[role]
        with self._lock:
            if not self._active_tasks:
                with self._mark_active("imports"):
                    self._import_plugins()
            if (roles := _NAMESPACES[role]) not in self._active_tasks:
                with self._mark_active(roles):
                    for plugin in self.plugins:
                        self._call_hooks(plugin, roles)
                if not (self._pending or self._active_tasks):
                    self._complete[role] = self._tables[role]
            return self._tables[role]

    def find(self, name: str, *roles: str) -> Any:
        """Return the descriptor of that name, or raise a `PluginError` that says why there is none."""
        if not isinstance(name, str):
            raise PluginError(f"a {_format_roles(roles)} is chosen by its name or its descriptor, not by {name!r:.80}")
        for role in roles:
            if (descriptor := self.get_table(role).get(name)) is not None:
                return descriptor
        raise PluginError(self._explain_missing(name, roles))

    def add(self, source: object, origin: Origin) -> Plugin:
        """Register a plugin now, or raise and leave the registry unchanged."""
        with self._lock:
            for role in DESCRIPTOR_TYPES:
                self.get_table(role)
            unusable_count = len(self.unusable)
            with self._record_failure(origin):
                plugin = Plugin(source, origin)
                self.plugins.append(plugin)
                for roles in dict.fromkeys(_NAMESPACES.values()):
                    self._call_hooks(plugin, roles)
                if len(self.unusable) == unusable_count:
                    return plugin
                self.remove(plugin)
            reason = self.unusable[unusable_count].reason
            del self.unusable[unusable_count:]
            raise PluginError(f"{origin.plugin!r} cannot be registered: {reason}")

    def remove(self, plugin: Plugin) -> None:
        """Remove a plugin and its descriptors, if it is still registered."""
        with self._lock:
            if plugin in self.plugins:
                self.plugins.remove(plugin)
            for table in self._tables.values():
                for name in [name for name, descriptor in table.items() if self.owners[descriptor] is plugin]:
                    del self.owners[table.pop(name)]

    @cached_property
    def _pending(self) -> list[tuple[Origin, Any]]:
        """The entry points not yet loaded, built-ins first."""
        points = entry_points(group="leastwise")
        # Reading a package's name parses its metadata, so do it once per package.
        packages = {dist: (dist and dist.name) or "?" for dist in {point.dist for point in points}}
        pending = [(Origin(point.name, packages[point.dist]), point) for point in points]
        return sorted(pending, key=lambda item: (item[0].package != BUILT_IN, item[0].package))

    def _import_plugins(self) -> None:
        importing = _list_importing_modules()
        for origin, point in list(self._pending):
            # Defer a plugin that the user is importing and whose top level called the registry: it is incomplete.
            module, unusable_count = point.value.partition(":")[0].strip(), len(self.unusable)
            if module in importing:
                continue
            with self._record_failure(origin):
                source = point.load()
                if not any(plugin.source is source for plugin in self.plugins):  # Two entry points may share it.
                    self.plugins.append(Plugin(source, origin))
            if len(self.unusable) > unusable_count and any(module.startswith(f"{name}.") for name in importing):
                self.unusable.pop()  # Its parent package is still being imported, so retry later.
            else:
                self._pending.remove((origin, point))

    def _call_hooks(self, plugin: Plugin, roles: tuple[str, ...]) -> None:
        for role in roles:
            if role not in plugin.called_roles:
                with self._record_failure(plugin.origin):
                    for descriptor in plugin.list_descriptors(role):
                        self._add_descriptor(descriptor, plugin, role)
                plugin.called_roles.add(role)

    def _add_descriptor(self, descriptor: Any, plugin: Plugin, role: str) -> None:
        name, (entry_point, package) = descriptor.name, plugin.origin
        tables = [self._tables[other] for other in _NAMESPACES[role]]
        conflicts = [self.owners[table[name]].origin.package for table in tables if name in table]
        # `auto` looks up built-ins by name, so an unusable built-in still reserves its name.
        conflicts += [BUILT_IN for broken in self.unusable if broken[:2] == (name, BUILT_IN) and package != BUILT_IN]
        requires = getattr(descriptor, "requires", {})
        for field in ("requires", "known_failures"):
            if not isinstance(getattr(descriptor, field, {}), Mapping):
                raise PluginError(f"{field} of {name!r} must be a dict")
        # Finding a submodule would import its package.
        missing = [module for module in requires if find_spec(module.partition(".")[0]) is None]
        if conflicts:
            reason = f"the name {name!r} is a duplicate of one in {conflicts[0]}"
            self.unusable.append(BrokenPlugin(name, package, reason, entry_point))
        elif missing:
            install = str(requires[missing[0]])
            reason = f"it needs {missing[0]}, which is not installed: {install}"
            self.unusable.append(BrokenPlugin(name, package, reason, entry_point, install))
        else:
            self.owners[descriptor], self._tables[role][name] = plugin, descriptor

    def _explain_missing(self, name: str, roles: tuple[str, ...]) -> str:
        for role, table in self._tables.items():
            if name in table:
                return f"{name!r} is a {role[:-1]}, not a {_format_roles(roles)}"
        for broken in self.unusable:
            if name in (broken.name, broken.entry_point) or name.startswith(f"{broken.name}/"):
                return f"{name!r} (from {broken.package}) cannot be used: {broken.reason}"
        known = [key for role in roles for key in self._tables[role]] + [broken.name for broken in self.unusable]
        return f"there is no {_format_roles(roles)} named {name!r:.200}. {suggest_name(name, known)}"

    @contextmanager
    def _record_failure(self, origin: Origin) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.unusable.append(BrokenPlugin(origin.plugin, origin.package, format_exception(error), origin.plugin))

    @contextmanager
    def _mark_active(self, task: object) -> Iterator[None]:
        self._active_tasks.add(task)
        try:
            yield
        finally:
            self._active_tasks.remove(task)


def _list_importing_modules() -> set[str]:
    frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>"]
    return {frame.f_globals.get("__name__", "") for frame in frames}


def _format_roles(roles: tuple[str, ...]) -> str:
    return " or ".join(role[:-1] for role in roles)


REGISTRY = Registry()

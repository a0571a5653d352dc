"""The public calls that list, find, register and remove plugins."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from types import MappingProxyType
from typing import Any

from leastwise.base.errors import PluginError
from leastwise.problem.descriptors import Backend, Case, Policy, Solver
from leastwise.registry.manager import REGISTRY, BrokenPlugin
from leastwise.registry.plugin import DESCRIPTOR_TYPES, Origin, Plugin

_RUNTIME_PACKAGE = "this process"


def solvers() -> Mapping[str, Solver]:
    """The installed solvers, by name."""
    return MappingProxyType(dict(REGISTRY.get_table("solvers")))


def backends() -> Mapping[str, Backend]:
    """The installed linear backends, by name."""
    return MappingProxyType(dict(REGISTRY.get_table("backends")))


def problems() -> Mapping[str, Case]:
    """The installed test problems, by name. None is built until it is used."""
    return MappingProxyType(dict(REGISTRY.get_table("problems")))


def broken_plugins() -> list[BrokenPlugin]:
    """The plugins that are installed but cannot be used, each with its package and the reason."""
    return [plugin for plugin in list_unusable_plugins() if not plugin.install]


def list_unusable_plugins() -> list[BrokenPlugin]:
    """The broken plugins, and those that only lack a dependency."""
    for role in DESCRIPTOR_TYPES:
        REGISTRY.get_table(role)
    return list(REGISTRY.unusable)


def find_descriptor(name: str, *roles: str) -> Any:
    """The descriptor of that name among `roles` (`solvers`, `backends`, `problems`; by default all).

    Raises a `PluginError` that gives the reason if the plugin is broken, or suggests the nearest name.
    """
    return REGISTRY.find(name, *(roles or DESCRIPTOR_TYPES))


def get_policy() -> Policy:
    """The descriptor of `auto`, which the core asks for every choice of backend, reader and retry."""
    return REGISTRY.get_table("solvers").get("auto") or REGISTRY.find("auto", "solvers")


def get_origin(descriptor: Solver | Backend | Case) -> Origin | None:
    """The entry point and the package that a descriptor came from; None if it is not registered."""
    plugin = REGISTRY.owners.get(descriptor)
    return plugin.origin if plugin else None


def register(plugin: object, *, replace: bool = False) -> AbstractContextManager[Any]:
    """Add a descriptor, or a module or object with hooks, without packaging it.

    It stays until `unregister`, or until the end of the `with` block if the call opens one. With `replace`, it
    replaces one registered earlier under its name, as when a notebook's cell is run again.
    """
    name = _get_name(plugin)
    if previous := _find_registered(name):
        if not replace:
            raise PluginError(f"{name!r} is registered already; pass replace=True, or unregister({name!r}) first")
        REGISTRY.remove(previous)
    try:
        added = REGISTRY.add(plugin, Origin(name, _RUNTIME_PACKAGE))
    except PluginError:
        if previous:
            REGISTRY.add(previous.source, previous.origin)
        raise
    registration = ExitStack()
    registration.callback(REGISTRY.remove, added)
    return registration


def unregister(plugin: object) -> None:
    """Remove what `register` added, given the same object or its name."""
    name = plugin if isinstance(plugin, str) else _get_name(plugin)
    if not (registered := _find_registered(name)):
        raise PluginError(f"{name!r} was not added by register()")
    REGISTRY.remove(registered)


def _find_registered(name: str) -> Plugin | None:
    return next((plugin for plugin in REGISTRY.plugins if plugin.origin == (name, _RUNTIME_PACKAGE)), None)


def _get_name(plugin: object) -> str:
    if isinstance(plugin, Solver | Backend | Case):
        return plugin.name
    return str(getattr(plugin, "__name__", type(plugin).__name__))

"""Resolves names and descriptors to the subjects that are checked."""

from collections.abc import Iterable
from typing import Any

from leastwise.base.errors import InputTypeError, PluginError
from leastwise.base.text import suggest_name
from leastwise.conformance.framework import Collection, Subject
from leastwise.problem.descriptors import Backend, Case, Solver
from leastwise.registry.calls import backends, get_origin, list_unusable_plugins, problems, solvers


def resolve_subjects(plugin: Any) -> list[Subject]:
    """The subjects for a name, a descriptor or a list of either. All the cases in a list form one collection."""
    entries = list(plugin) if isinstance(plugin, Iterable) and not isinstance(plugin, str) else [plugin]
    if not (entries and all(isinstance(entry, str | Solver | Backend | Case) for entry in entries)):
        raise InputTypeError(f"plugin must be a name, Solver, Backend or Case, or a list of them, not {plugin!r:.80}")
    subjects: list[Subject] = [entry for entry in entries if isinstance(entry, Solver | Backend)]
    subjects += [subject for entry in entries if isinstance(entry, str) for subject in _find_subjects(entry)]
    if cases := [entry for entry in entries if isinstance(entry, Case)]:
        subjects.append(Collection(cases[0].name.partition("/")[0], cases))
    return subjects


def _find_subjects(name: str) -> list[Subject]:
    """The descriptors whose name, name prefix or entry point is `name`."""

    def is_match(descriptor: Solver | Backend | Case) -> bool:
        origin = get_origin(descriptor)
        has_prefix = isinstance(descriptor, Case) and descriptor.name.startswith((f"{name}/", f"{name}@"))
        return descriptor.name == name or has_prefix or (origin is not None and origin.plugin == name)

    algorithms: list[Solver | Backend] = [*solvers().values(), *backends().values()]
    subjects: list[Subject] = [algorithm for algorithm in algorithms if is_match(algorithm)]
    if cases := [case for case in problems().values() if is_match(case)]:
        subjects.append(Collection(name, cases))
    unusable = [plugin for plugin in list_unusable_plugins() if name in (plugin.name, plugin.entry_point)]
    subjects += [plugin for plugin in unusable if not plugin.install]
    if subjects:
        return subjects
    if unusable:
        raise PluginError(f"{name!r} cannot be checked: {unusable[0].reason}")
    names = [plugin.name for plugin in (*algorithms, *list_unusable_plugins())]
    names += [part for case_name in problems() for part in (case_name, case_name.partition("/")[0])]
    raise PluginError(f"there is no solver, backend or collection named {name!r:.200}. {suggest_name(name, names)}")

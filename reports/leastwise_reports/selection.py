"""Resolving the names, globs, files and objects of a suite to cases and solver configurations."""

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

import leastwise as lw
from leastwise import InputError, InputTypeError
from leastwise.kit import Backend, Case, Solver, find_descriptor, require_options, sanitize_text
from leastwise_reports.records import MAX_NAME_LENGTH, check_grid_size
from leastwise_reports.suite import SolverEntry, Suite, is_file_pattern

_MAX_PATTERN_LENGTH = 1000  # Bounds the time that fnmatch takes to compile a glob.


@dataclass(frozen=True)
class SolverConfig:
    """One column of the comparison: a solver with its backend and options."""

    label: str
    algorithm: Solver | Backend
    backend: Backend | None
    options: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """A suite, with its problems and solvers looked up."""

    suite: Suite
    cases: list[Case]
    configs: list[SolverConfig]

    def __reduce__(self) -> tuple[Any, ...]:
        # Where processes cannot fork, each worker looks the names up again.
        return make_plan, (self.suite,)


def make_plan(suite: Suite) -> Plan:
    """Resolve every entry, so that an invalid name or option raises before anything runs."""
    cases = _select_cases(suite)
    configs = _select_configs(suite)
    if suite.solvers is None:
        kinds = {case.kind for case in cases}
        configs = [config for config in configs if kinds.intersection(config.algorithm.kinds)]
    if not configs:
        raise InputError("solvers selects nothing")
    if suite.problems is None:
        kinds = {kind for config in configs for kind in config.algorithm.kinds}
        cases = [case for case in cases if case.kind in kinds] or cases
    check_grid_size(len(cases), len(configs))
    return Plan(suite, cases, configs)


def convert_to_list(entries: Any) -> list[Any] | None:
    """One entry or any collection of them, as a list. A table of descriptors, such as `lw.solvers()`, is its values."""
    if entries is None:
        return None
    if isinstance(entries, Mapping) and not isinstance(entries.get("name"), str | Solver | Backend):
        return [_make_case(name, entry) if _is_problem(entry) else entry for name, entry in entries.items()]
    return list(entries) if isinstance(entries, Iterable) and not isinstance(entries, str | Mapping) else [entries]


def _split_entries(entries: Any) -> Iterator[Any]:
    """Each entry once, with comma-separated names split."""
    seen = set()
    for entry in convert_to_list(entries) or ():
        if not isinstance(entry, str) or (is_file_pattern(entry) and os.path.isfile(entry)):
            yield entry
            continue
        for part in map(str.strip, entry.split(",")):
            if len(part) > _MAX_PATTERN_LENGTH:
                raise InputError(f"a name or glob has at most {_MAX_PATTERN_LENGTH} characters: {part[:40]!r}...")
            if part and part not in seen:
                seen.add(part)
                yield part


def _match_descriptors(pattern: str, table: Mapping[str, Any], *roles: str) -> list[Any]:
    """The descriptor named `pattern`, or else those that it matches as a glob, a collection or a problem's variants."""
    if pattern in table:
        return [table[pattern]]
    names = fnmatch.filter(table, pattern) or fnmatch.filter(table, f"{pattern}[/@]*")
    return [table[name] for name in names] or [find_descriptor(pattern, *roles)]


def _select_cases(suite: Suite) -> list[Case]:
    installed, tags = lw.problems(), set(_split_entries(suite.tags))
    selected: dict[str, Case] = {}
    loaded: dict[str, list[Case]] = {}
    if suite.problems is None:
        selected = {name: case for name, case in installed.items() if "timing" in tags or "timing" not in case.tags}
    for number, entry in enumerate(_split_entries(suite.problems), 1):
        if isinstance(entry, os.PathLike) or (isinstance(entry, str) and is_file_pattern(entry)):
            cases = _load_files(os.fspath(entry), loaded)
        elif isinstance(entry, str):
            cases = _match_descriptors(entry, installed, "problems")
        elif isinstance(entry, Case) or _is_problem(entry):
            cases = [entry if isinstance(entry, Case) else _make_case(f"problem-{number}", entry)]
        else:
            raise InputTypeError(f"problems takes names, globs, files, cases and problems, not {type(entry).__name__}")
        for case in cases:
            if selected.setdefault(case.name, case) is not case:
                raise InputError(f"two different problems are named {case.name!r}")
    known_tags = {tag for case in selected.values() for tag in case.tags}
    if unknown := tags - known_tags:
        listed = ", ".join(sorted(known_tags)) or "none"
        raise InputError(f"none of the problems has the tag {min(unknown)!r:.80}; their tags are: {listed}")
    excluded = list(_split_entries(suite.exclude))
    cases = [
        case
        for case in selected.values()
        if (not tags or tags.intersection(case.tags))
        and not any(pattern in case.tags or fnmatch.fnmatchcase(case.name, pattern) for pattern in excluded)
    ]
    if not cases:
        raise InputError("problems, tags and exclude select no problem")
    return cases


def _load_files(pattern: str, loaded: dict[str, list[Case]]) -> list[Case]:
    if "\0" in pattern:
        raise InputError(f"{pattern!r} is not a path")
    paths = [pattern] if os.path.isfile(pattern) else sorted(filter(os.path.isfile, glob.glob(pattern)))
    if not paths:
        raise InputError(f"there is no problem file {sanitize_text(pattern)}")
    for path in paths:
        if os.path.realpath(path) not in loaded:
            loaded[os.path.realpath(path)] = lw.load_problem(path)
    return [case for path in paths for case in loaded[os.path.realpath(path)]]


def _is_problem(entry: object) -> bool:
    return isinstance(entry, lw.LinearProblem | lw.NonlinearProblem)


def _make_case(name: str, problem: Any) -> Case:
    return Case(name, problem.kind, lambda: problem)


def _select_configs(suite: Suite) -> list[SolverConfig]:
    installed = {**lw.solvers(), **lw.backends()}
    selected: dict[str, SolverConfig] = {}
    for entry in installed.values() if suite.solvers is None else _split_entries(suite.solvers):
        try:
            spec = msgspec.convert(entry, SolverEntry) if isinstance(entry, Mapping) else SolverEntry(entry)
        except msgspec.ValidationError as error:
            keys = ", ".join(SolverEntry.__struct_fields__)
            raise InputError(f"bad entry in solvers: {sanitize_text(error)}. The keys are {keys}.") from None
        algorithms = _resolve_descriptors("solvers", spec.name, installed, "solvers", "backends")
        backends = _resolve_descriptors("backends", spec.backend or suite.backends, lw.backends(), "backends")
        if spec.backend and not any(map(_accepts_backend, algorithms)):
            raise InputError(f"{spec.name!r} takes no backend")
        for algorithm in algorithms:
            if isinstance(algorithm, Solver) and algorithm.options is not None and "nonlinear" in algorithm.kinds:
                require_options(algorithm.name, spec.options, algorithm.options)
            for backend in backends if backends and _accepts_backend(algorithm) else [None]:
                config = SolverConfig(_make_label(spec, algorithm, backend), algorithm, backend, spec.options)
                other = selected.setdefault(config.label, config)
                if (other.algorithm, other.backend, repr(other.options)) != (algorithm, backend, repr(spec.options)):
                    raise InputError(f"two different solvers are labelled {config.label!r}; give each a label")
        check_grid_size(0, len(selected))
    return list(selected.values())


def _resolve_descriptors(argument: str, entries: Any, table: Mapping[str, Any], *roles: str) -> list[Any]:
    descriptors: list[Any] = []
    for entry in _split_entries(entries):
        if not isinstance(entry, str | Backend) and not (isinstance(entry, Solver) and "solvers" in roles):
            raise InputTypeError(f"{argument} takes names, globs and descriptors, not {type(entry).__name__}")
        descriptors += _match_descriptors(entry, table, *roles) if isinstance(entry, str) else [entry]
    return list(dict.fromkeys(descriptors))


def _accepts_backend(algorithm: Solver | Backend) -> bool:
    return isinstance(algorithm, Solver) and (algorithm.options is None or "backend" in algorithm.options)


def _make_label(spec: SolverEntry, algorithm: Solver | Backend, backend: Backend | None) -> str:
    options = ", ".join(f"{key}={value!r}" for key, value in spec.options.items())
    label = algorithm.name + (f"+{backend.name}" if backend else "") + (f" ({options})" if options else "")
    return sanitize_text(spec.label or label, MAX_NAME_LENGTH)

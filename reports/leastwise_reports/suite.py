"""A suite: the problems, solvers and settings of a comparison, from a TOML file or from arguments."""

from glob import escape
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli
from msgspec import Meta, Struct

from leastwise import InputError
from leastwise.kit import read_record
from leastwise_reports.records import FORMAT, FilePath, Name

Patterns = Annotated[list[Any], Meta(max_length=10_000)]


class SolverEntry(Struct, forbid_unknown_fields=True):
    """A solver, or a glob of them, with the backends and options to run it with."""

    name: Any
    backend: Any = None
    options: dict[str, Any] = {}
    label: Name | None = None


class Suite(Struct, forbid_unknown_fields=True):
    """The keys of a suite file, which are also the arguments of `compare`."""

    format: int = FORMAT
    problems: Patterns | str | None = None
    solvers: Patterns | str | None = None
    backends: Patterns | str | None = None
    tags: list[str] | str | None = None
    exclude: list[str] | str | None = None
    jacobian: bool = True
    repeats: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    time_limit: Annotated[float, Meta(gt=0, le=1e7)] = 10.0
    memory_limit: Annotated[float, Meta(gt=0, le=1e9)] = 4096.0
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    workers: Annotated[int, Meta(ge=1, le=256)] | None = None


def make_suite(path: FilePath | None, arguments: dict[str, Any]) -> Suite:
    """The suite in a file, if there is one, with its values overridden by the arguments that are not None."""
    suite = Suite() if path is None else _read_suite(Path(path))
    overrides = {key: value for key, value in arguments.items() if value is not None}
    try:
        return msgspec.convert(msgspec.structs.asdict(suite) | overrides, Suite)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def is_file_pattern(pattern: str) -> bool:
    """Whether an entry of `problems` is the path of a problem file, or a glob of paths."""
    return pattern.lower().endswith(".toml")


def _read_suite(path: Path) -> Suite:
    suite = read_record(path, _parse_suite, Suite, version=FORMAT, megabytes=1)
    if suite.problems is not None:
        # Paths are relative to the suite file, so that it can be moved with its problem files.
        suite.problems = [
            Path(escape(str(path.parent)), entry) if isinstance(entry, str) and is_file_pattern(entry) else entry
            for entry in ([suite.problems] if isinstance(suite.problems, str) else suite.problems)
        ]
    return suite


def _parse_suite(text: str) -> dict[str, Any]:
    table = tomli.loads(text)
    if not table:
        raise ValueError("it is empty")
    if unknown := [key for key in table if key not in Suite.__struct_fields__]:
        key, keys = unknown[0], ", ".join(Suite.__struct_fields__)
        raise ValueError(f"there is no key {key!r:.40}. The keys are {keys}. (A problem file goes after --problems.)")
    return table

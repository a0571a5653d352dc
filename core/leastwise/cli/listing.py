"""`leastwise list`: the installed plugins, those with a missing dependency, and the broken ones."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from leastwise.base.errors import InputError
from leastwise.base.text import sanitize_text, suggest_name
from leastwise.problem.descriptors import KINDS, Backend, Case, Solver
from leastwise.registry.calls import backends, get_origin, list_unusable_plugins, problems, solvers

Row = Sequence[str]
_MAX_COLUMN_WIDTH = 48  # A longer cell overflows, so that it does not widen every row.


def add_arguments(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Show the solvers, backends and problems that are installed, and any broken plugin."""
    parser.add_argument(
        "what", nargs="?", metavar="WHAT", help="solvers, backends, problems, a name, a collection or a glob: in detail"
    )
    return run_command


def run_command(arguments: argparse.Namespace) -> int:
    """Print the overview, or the details that match WHAT."""
    sections = _make_details(arguments.what) if arguments.what else _make_overview()
    print("\n\n".join(f"{sanitize_text(title)}\n{_format_table(rows)}" for title, rows in sections.items() if rows))
    return 0


def _make_overview() -> dict[str, list[Row]]:
    collections: dict[tuple[str, str], list[Case]] = {}
    for name, case in problems().items():
        collections.setdefault((name.partition("/")[0], _get_package(case)), []).append(case)
    ordered = sorted(solvers().values(), key=lambda solver: [kind not in solver.kinds for kind in KINDS])
    return {
        "Solvers": [(item.name, _get_package(item), _format_kinds(item.kinds), item.summary) for item in ordered],
        "Backends": [(item.name, _get_package(item), item.accuracy, item.summary) for item in backends().values()],
        "Problems (`leastwise list COLLECTION` names each one)": [
            (name, package, _format_kinds({case.kind for case in cases}), f"{len(cases):>4}, such as {cases[0].name}")
            for (name, package), cases in collections.items()
        ],
        **_list_unusable(lambda _: True),
    }


def _make_details(pattern: str) -> dict[str, list[Row]]:
    def is_match(name: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern) or name.startswith((f"{pattern}/", f"{pattern}@"))

    sections: dict[str, list[Row]] = {}
    for role, table in (("solvers", solvers()), ("backends", backends())):
        sections |= {name: _describe_algorithm(table[name]) for name in table if role == pattern or is_match(name)}
    cases = [case for name, case in problems().items() if pattern == "problems" or is_match(name)]
    sections["Problems"] = [(case.name, case.kind, " ".join(sorted(map(str, case.tags)))) for case in cases]
    sections |= _list_unusable(is_match)
    if not any(sections.values()):
        known = ["solvers", "backends", "problems", *solvers(), *backends(), *problems()]
        raise InputError(f"nothing installed matches {pattern!r:.200}. {suggest_name(pattern, known)}")
    return sections


def _describe_algorithm(algorithm: Solver | Backend) -> list[Row]:
    options = algorithm.options if isinstance(algorithm, Solver) else None
    fields = {
        "summary": algorithm.summary,
        "source": algorithm.source,
        "package": _get_package(algorithm),
        "solves": _format_kinds(algorithm.kinds),
        "takes": ", ".join(sorted(algorithm.takes)),
        "accuracy": algorithm.accuracy,
        "options": ", ".join(sorted(options or ())),
    }
    failures = [("fails", f"{check}: {reason}") for check, reason in algorithm.known_failures.items()]
    return [*((name, value) for name, value in fields.items() if value), *failures]


def _list_unusable(is_match: Callable[[str], bool]) -> dict[str, list[Row]]:
    plugins = [plugin for plugin in list_unusable_plugins() if is_match(plugin.name) or is_match(plugin.entry_point)]
    return {
        "Unavailable": [(plugin.name, plugin.package, plugin.reason) for plugin in plugins if plugin.install],
        "Broken": [(plugin.name, plugin.package, plugin.reason) for plugin in plugins if not plugin.install],
    }


def _get_package(descriptor: Solver | Backend | Case) -> str:
    return origin.package if (origin := get_origin(descriptor)) else ""


def _format_kinds(kinds: Iterable[str]) -> str:
    return "any kind" if set(kinds) == set(KINDS) else ", ".join(kind for kind in KINDS if kind in kinds)


def _format_table(rows: list[Row]) -> str:
    cells = [[sanitize_text(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*cells)]
    return "\n".join("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in cells)

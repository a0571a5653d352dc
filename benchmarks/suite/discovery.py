"""The plugins and problems of the working tree, whichever commit is being measured.

asv passes a benchmark its parameters by index, and imports the suite anew for each commit. A list taken from the
installed commit would shift, and one plugin's results would be filed under another's name. So the lists come from a
separate process, which runs this file against the working tree's sources.
"""

import json
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TAGS = ("quick", "ill-conditioned", "rank-deficient")


def list_plugins(*traits: str) -> list[str]:
    """The solvers and backends with all these traits: kinds of problem, capabilities, or `backend`."""
    return [name for name, plugin_traits in _load_inventory()["plugins"].items() if set(traits) <= set(plugin_traits)]


def list_problem_sets(kind: str) -> list[str]:
    """The tags and collections that select standard problems of a kind."""
    cases = {
        name: tags
        for name, (case_kind, *tags) in _load_inventory()["problems"].items()
        if case_kind == kind and "timing" not in tags
    }
    used_tags = [tag for tag in TAGS if any(tag in tags for tags in cases.values())]
    return [*used_tags, *dict.fromkeys(f"{name.partition('/')[0]}/*" for name in cases)]


def list_families() -> dict[str, tuple[str, list[str]]]:
    """The problems for timing, by what comes before the `@` of their names: each family's kind, and its sizes."""
    families: dict[str, tuple[str, list[str]]] = {}
    for name, (kind, *tags) in _load_inventory()["problems"].items():
        if "timing" in tags:
            family, _, size = name.partition("@")
            families.setdefault(family, (kind, []))[1].append(size)
    return families


@cache
def _load_inventory() -> dict[str, dict[str, list[str]]]:
    return json.loads(subprocess.check_output([sys.executable, "-P", __file__]))


def _collect_inventory() -> dict[str, dict[str, list[str]]]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    sys.path[:0] = [str((ROOT / package).parent) for package in packages]
    import leastwise as lw
    from leastwise.kit import Backend, Case, Solver, get_origin

    sources = []
    for name in project["project"]["entry-points"]["leastwise"].values():
        try:
            sources.append(resolve_name(name))
        except ImportError as error:
            print(f"{name} is left out of the benchmarks: {error}", file=sys.stderr)

    def list_descriptors(role: str) -> list[Any]:
        """Built-ins from their hooks, so that a missing extra shifts no index; then those of other packages."""
        descriptor_type = {"solvers": Solver, "backends": Backend, "problems": Case}[role]
        built_in: list[Any] = []
        for source in sources:  # An entry point names either a descriptor or a module with hooks.
            is_descriptor = isinstance(source, descriptor_type)
            built_in += [source] if is_descriptor else getattr(source, f"leastwise_{role}", list)()
        origins = {descriptor: get_origin(descriptor) for descriptor in getattr(lw, role)().values()}
        return built_in + [
            descriptor for descriptor, origin in origins.items() if origin and origin.package != "leastwise"
        ]

    plugins = {
        plugin.name: [*plugin.kinds, *plugin.takes, "backend" if isinstance(plugin, Backend) else "solver"]
        for plugin in list_descriptors("solvers") + list_descriptors("backends")
    }
    problems = {case.name: [case.kind, *case.tags] for case in list_descriptors("problems")}
    return {"plugins": plugins, "problems": problems}


if __name__ == "__main__":
    json.dump(_collect_inventory(), sys.stdout)

"""`leastwise new`: a small, working plugin package to edit."""

import argparse
import re
import shutil
from collections.abc import Callable
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from leastwise.base.errors import InputError
from leastwise.registry.calls import backends, list_unusable_plugins, problems, solvers

KINDS = ("solver", "backend", "problems")
_MAX_NAME_LENGTH = 60  # Keeps the derived file names well within file system limits.


def add_arguments(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Create the directory NAME: an installable plugin, with an example to edit and its conformance test."""
    parser.add_argument("name", metavar="NAME", help="letters and digits, with - or _ between words")
    parser.add_argument("--kind", choices=KINDS, default="solver", help="(default: %(default)s)")
    return run_command


def run_command(arguments: argparse.Namespace) -> int:
    """Write the package, removing it on failure, and print the next steps."""
    name, kind, directory = arguments.name, arguments.kind, Path(arguments.name)
    if not re.fullmatch(r"[a-zA-Z0-9]+([-_][a-zA-Z0-9]+)*", name) or len(name) > _MAX_NAME_LENGTH:
        rule = f"up to {_MAX_NAME_LENGTH} letters and digits, with - or _ between words"
        raise InputError(f"NAME must be {rule}, not {name!r:.80}")
    # The prefix keeps a name such as `json` or `scipy` from shadowing or replacing another package.
    package = "leastwise-" + name.lower().replace("_", "-").removeprefix("leastwise-")
    module = package.replace("-", "_")
    if directory.is_symlink() or directory.exists():
        raise InputError(f"{name} exists already; choose another NAME, or move it away")
    used_names = {item.partition("/")[0] for item in problems()} | {item.name for item in list_unusable_plugins()}
    if name in {*solvers(), *backends(), *used_names} or find_spec(module):
        raise InputError(f"the name {name!r} is taken by something that is installed; choose another NAME")

    variables = {"name": name, "package": package, "module": module}
    variables["compare"] = _render_template(f"compare_{kind}", variables).strip()
    sources = {"pyproject.toml": "pyproject", "README.md": "readme", f"{module}.py": kind, f"test_{module}.py": "test"}
    directory.mkdir()
    try:
        for file_name, template in sources.items():
            (directory / file_name).write_text(_render_template(template, variables), "utf-8")
    except BaseException:
        shutil.rmtree(directory)
        raise
    print(f"Created {directory / module}.py, a working example to edit. Next:\n")
    print(f"  pip install -e ./{name}\n  leastwise check {name}\n  leastwise compare {variables['compare']}")
    return 0


def _render_template(name: str, variables: dict[str, str]) -> str:
    text = files("leastwise.cli").joinpath("templates", f"{name}.txt").read_text("utf-8")
    return Template(text).substitute(variables)

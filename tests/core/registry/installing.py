"""Installs packages into a directory as pip would, and runs Python with that directory on its path."""

import json
import os
import subprocess
import sys
from textwrap import dedent

HEADER = "import leastwise as lw\nfrom leastwise.kit import *\ndef compute_step(model, radius, p): p[:] = 0.0\n"


def make_plugin_source(*descriptors, hook="leastwise_solvers"):
    """Return the source of a hook that returns these expressions; a bare name becomes a `Method` of that name."""
    expressions = ", ".join(item if "(" in item else f"Method({item!r}, compute_step)" for item in descriptors)
    return f"@hookimpl\ndef {hook}():\n    return [{expressions}]\n"


def install_plugin(directory, package, source="", *, points=None, modules=None):
    """Install a package with, by default, one module and one entry point named after it."""
    module = package.replace("-", "_")
    for path, text in (modules or {f"{module}.py": source}).items():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_text(HEADER + dedent(text), "utf-8")
    info = directory / f"{module}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[leastwise]", *(points or [f"{package} = {module}"])]))


def run_python(directory, *arguments):
    search_path = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "PYTHONUTF8": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=directory, capture_output=True, encoding="utf-8", timeout=300)


def evaluate_expression(directory, expression, setup=""):
    """Evaluate an expression in a new process, and return its value through JSON."""
    process = run_python(
        directory, "-c", f"import json, leastwise as lw\n{dedent(setup)}\nprint(json.dumps({expression}))"
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])

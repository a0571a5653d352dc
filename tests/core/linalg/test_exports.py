"""`leastwise.linalg` is public, so the manual lists all of it."""

import inspect
import re
from pathlib import Path

from leastwise import linalg


def test_manual_lists_exactly_the_exported_names():
    page = (Path(__file__).resolve().parents[3] / "docs" / "linalg.md").read_text("utf-8")
    documented = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))))
    assert documented == {
        name for name, value in vars(linalg).items() if name[0] != "_" and not inspect.ismodule(value)
    }

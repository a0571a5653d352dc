import re
import tomllib
from pathlib import Path

import pytest

from core.registry.installing import install_plugin, run_python
from leastwise.cli import main


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("kind", "name"), [("solver", "My_LM"), ("backend", "json"), ("problems", "2nd-set")])
def test_new_package_passes_own_test_through_entry_point(kind, name, tmp_path):
    assert main(["new", name, "--kind", kind]) == 0
    directory = tmp_path / name
    project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
    points = [f"{point} = {module}" for point, module in project["entry-points"]["leastwise"].items()]
    install_plugin(directory, project["name"], points=points, modules={"unused.py": ""})

    process = run_python(directory, "-m", "pytest", "-q", "-p", "no:hypothesispytest")

    assert process.returncode == 0, process.stdout
    assert int(re.findall(r"(\d+) passed", process.stdout)[-1]) >= 6


@pytest.mark.parametrize("name", ["", "..", "a/b", "../up", "two words", 'a"b', "a\n", "x" * 61, "é", "a--b"])
def test_new_invalid_name_is_rejected(name, tmp_path, capsys):
    assert main(["new", name]) == 2
    assert "NAME must be" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["dogleg", "svd", "nist", "plugins"])
def test_new_installed_name_is_rejected(name, capsys):
    assert main(["new", name]) == 2
    assert "is taken" in capsys.readouterr().err


def test_new_existing_directory_is_not_overwritten(tmp_path):
    main(["new", "mine"])
    (tmp_path / "mine" / "leastwise_mine.py").write_text("my work")
    assert main(["new", "mine"]) == 2
    assert (tmp_path / "mine" / "leastwise_mine.py").read_text() == "my work"


def test_new_on_full_disk_leaves_no_files(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    assert main(["new", "mine"]) == 2
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("solver", "--solvers mine,lm-marquardt,scipy-trf --problems nist"),
        ("backend", "--solvers mine,householder,numpy-lstsq --problems nist-linear"),
        ("problems", "--problems mine"),
    ],
)
def test_new_each_kind_suggests_its_comparison(kind, options, tmp_path, capsys):
    assert main(["new", "mine", "--kind", kind]) == 0
    assert capsys.readouterr().out.endswith(f"  leastwise compare {options}\n")
    assert f"\nleastwise compare {options}\n```" in (tmp_path / "mine" / "README.md").read_text()

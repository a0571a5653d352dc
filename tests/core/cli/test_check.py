from dataclasses import replace

import pytest

import leastwise as lw
from core.conformance.faulty import FAULTS
from core.registry.installing import install_plugin, make_plugin_source, run_python
from leastwise.cli import main
from leastwise.conformance.suite import CHECKS

DOUBLE_COST = FAULTS["cost"][0][0]


@pytest.mark.parametrize("name", ["householder", "nnls", "nist-linear", "nist/Misra1a", "mgh/rosenbrock@10x"])
def test_check_conforming_plugin_exits_0(name, capsys):
    assert main(["check", name]) == 0
    assert capsys.readouterr().out.endswith(" passed.\n")


def test_check_failure_exits_1_and_rerun_command_fails(capsys):
    with lw.register(DOUBLE_COST):
        assert main(["check", "faulty", "--only", "counts,cost"]) == 1
        output = capsys.readouterr().out
        assert output.endswith("1 passed, 1 failed.\n")
        assert main(output.partition("rerun: leastwise ")[2].splitlines()[0].split()) == 1


def test_check_known_failure_prints_reason_and_is_strict(capsys):
    with lw.register(replace(DOUBLE_COST, known_failures={"cost": "No half.\x1b[2J", "counts": "Stale."})):
        assert main(["check", "faulty", "--only", "cost"]) == 0
        assert "fails as expected: No half. [2J" in capsys.readouterr().out
        assert main(["check", "faulty", "--only", "counts"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["doglegs"], "Did you mean 'dogleg'?"),
        (["NIST"], "Did you mean 'nist'?"),
        (["svd", "--only", "reductoin"], "Did you mean 'reduction'?"),
        (["svd", "--only", "budget"], "does not apply"),
        ([], "needs the NAME"),
    ],
)
def test_check_invalid_input_exits_2(arguments, message, capsys):
    assert main(["check", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_check_list_option_prints_every_check(capsys):
    assert main(["check", "--list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(CHECKS)


def test_check_unloadable_or_duplicate_plugin_fails_loading(tmp_path):
    install_plugin(tmp_path, "unloadable", "import not_a_module")
    install_plugin(tmp_path, "duplicate", make_plugin_source("svd"))

    process = run_python(tmp_path, "-m", "leastwise", "check", "unloadable", "duplicate", "svd", "--only", "loading")

    assert process.returncode == 1
    assert "No module named 'not_a_module'" in process.stdout
    assert process.stdout.count("duplicate of one in leastwise") == 2

import re
from pathlib import Path

import pytest

import leastwise as lw
import leastwise.testing
from core.conformance.faulty import CORRECT_PLUGINS, FAULTS
from leastwise.conformance.suite import CHECKS
from leastwise.testing import CheckFailure, check


def test_faults_cover_every_check():
    # Only an installed plugin can fail to load; the CLI tests cover that check.
    assert {*FAULTS, "loading"} == set(CHECKS)


@pytest.mark.parametrize(
    ("name", "plugin", "message"),
    [pytest.param(name, *fault, id=f"{name}-{k}") for name, faults in FAULTS.items() for k, fault in enumerate(faults)],
)
def test_check_faulty_plugin_raises(name, plugin, message):
    with pytest.raises(CheckFailure, match=re.escape(message)):
        check(plugin, only=name)


@pytest.mark.parametrize("plugin", CORRECT_PLUGINS)
def test_check_correct_plugin_passes(plugin):
    outcomes = check(plugin)
    assert len(outcomes) >= 6
    assert not any(outcome.failure for outcome in outcomes)


def test_check_failure_reports_input_expectation_and_reproduction():
    plugin = FAULTS["zero-columns"][0][0]
    with pytest.raises(CheckFailure) as failure:
        check(plugin, only="zero-columns")

    lines = dict(line.strip().split(": ", 1) for line in str(failure.value).splitlines()[1:])
    assert "last column is zero" in lines["given"]
    assert lines["expected"] == "no exception"
    assert "faulty.py, line" in lines["got"]
    assert lines["rerun"] == "leastwise check faulty --only zero-columns"
    with lw.register(plugin), pytest.raises(ValueError, match="Singular"):
        exec(lines["in Python"], {"lw": lw, "leastwise": leastwise})


def test_hooks_page_quotes_every_check_summary():
    page = (Path(__file__).parents[3] / "docs" / "hooks.md").read_text("utf-8")
    assert [name for name, definition in CHECKS.items() if f"| `{name}` | {definition.summary} |" not in page] == []

"""Suite files, and choosing what to compare."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.cli import main
from leastwise_reports import compare
from leastwise_reports.selection import make_plan
from leastwise_reports.suite import make_suite


def load_plan(path=None, **arguments):
    return make_plan(make_suite(path, arguments))


def list_case_names(**arguments):
    return [case.name for case in load_plan(**arguments).cases]


def test_suite_format_1_loads_and_runs(fixture_directory):
    results = compare(suite=fixture_directory / "suite.toml", progress=False)

    assert [info.name for info in results.problems] == ["nist/Misra1a", "nist/Misra1b", "lab/plane"]
    assert results.labels() == ["dogleg+householder", "lm-marquardt+svd", "lm-marquardt+mgs", "hasty"]
    settings = {"jacobian": False, "repeats": 2, "time_limit": 30, "memory_limit": 2000, "seed": 7, "workers": 1}
    assert settings.items() <= results.environment.items()
    _, svd, _, hasty = results.runs[:4]
    assert (svd.solver, svd.backend, svd.verdict, svd.njev) == ("lm-marquardt", "svd", "solved", 0)
    assert (hasty.solver, hasty.verdict) == ("bfgs", "failed")


def test_make_suite_argument_overrides_file(fixture_directory):
    suite = load_plan(fixture_directory / "suite.toml", seed=1, jacobian=True).suite
    assert (suite.seed, suite.jacobian, suite.repeats) == (1, True, 2)


def test_suite_problem_paths_are_relative_to_directory_with_special_characters(fixture_directory, tmp_path):
    directory = tmp_path / "run [2], b"
    directory.mkdir()
    (directory / "mine.toml").write_bytes((fixture_directory / "problem.toml").read_bytes())
    (directory / "suite.txt").write_text('problems = ["mine.toml", "*.toml"]', encoding="utf-8-sig", newline="\r\n")
    assert list_case_names(path=directory / "suite.txt") == list_case_names(problems=[str(directory / "mine.toml")])


def test_make_plan_default_excludes_only_timing_problems():
    assert list_case_names() == [name for name, case in lw.problems().items() if "timing" not in case.tags]
    assert len(list_case_names()) >= 250
    assert list_case_names(tags="timing") == [name for name, case in lw.problems().items() if "timing" in case.tags]


def test_make_plan_overlapping_patterns_select_each_problem_once():
    assert list_case_names(problems="nist/Misra1a, nist/Misra1a*") == ["nist/Misra1a", "nist/Misra1a@start2"]
    assert len(list_case_names(problems="nist")) == 54
    assert len(list_case_names(problems="nist", exclude="*@*")) == 27


def test_make_plan_omitted_problems_or_solvers_match_kinds_of_the_other():
    assert {case.kind for case in load_plan(solvers="householder").cases} == {"linear"}
    assert "dogleg" not in [config.label for config in load_plan(problems="nist-linear").configs]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("format = 2", "format is 2"),
        ('solver = ["auto"]', "no key 'solver'"),
        ("solvers = [", "suite file"),
        ("solvers = []", "selects nothing"),
        ("solvers = [1]", "not int"),
        ('solvers = "lm-marquart"', "Did you mean 'lm-marquardt'"),
        ('solvers = [{ name = "dogleg", option = {} }]', "unknown field `option`"),
        ('solvers = [{ name = "dogleg", options = { max_nfe = 5 } }]', "Did you mean 'max_nfev'"),
        ('solvers = [{ name = "svd", backend = "mgs" }]', "takes no backend"),
        ('solvers = [{ name = "lm-*", label = "lm" }]', "labelled 'lm'"),
        ('problems = "nits/*"', "no problem named"),
        ('problems = "absent.toml"', "no problem file"),
        ('tags = "quik"', "quick"),
        ('exclude = "*"', "select no problem"),
        ("time_limit = nan", "time_limit"),
        ("repeats = -1", "repeats"),
        ("workers = 100000", "workers"),
        pytest.param("a = " + "[" * 50_000, "nested", id="deep"),
        pytest.param("#" * 2**21, "larger than 1 MB", id="large"),
    ],
)
def test_compare_invalid_suite_fails_before_writing(tmp_path, capsys, text, words):
    (tmp_path / "suite.toml").write_text(text)
    assert main(["compare", str(tmp_path / "suite.toml"), "--out", str(tmp_path / "out")]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_make_plan_duplicate_problem_name_raises(cases):
    with pytest.raises(lw.InputError, match="named 'toy/1'"):
        load_plan(problems=[cases[0], lw.Case("toy/1", "nonlinear", cases[1].build)])


FRAGMENTS = [
    "",
    "[",
    "]",
    "{",
    "}",
    '"',
    "=",
    ",",
    "\n",
    "*",
    "[]",
    "{}",
    "nan",
    "-1",
    "1e999",
    "true",
    "\\u0000",
    "1979-05-27",
]


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(70, 470), st.integers(0, 12), st.sampled_from(FRAGMENTS)), min_size=1, max_size=2)
)
def test_make_suite_corrupted_file_loads_or_raises_input_error(fixture_directory, tmp_path, edits):
    text = (fixture_directory / "suite.toml").read_text().replace(', "problem.toml"', "").replace(', "mine"', "")
    for index, length, fragment in edits:
        text = text[:index] + fragment + text[index + length :]
    (tmp_path / "suite.toml").write_text(text)
    try:
        outcome = load_plan(tmp_path / "suite.toml").cases
    except lw.InputError as error:
        outcome = str(error)
    assert len(outcome) > 0

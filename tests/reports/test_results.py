"""Results files: opening them, ranking from them, writing them, and comparing two."""

import csv
import errno
import io
import json
import os
import re
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.cli import main
from leastwise.problem.descriptors import KINDS
from leastwise.verification.verdict import VERDICTS
from leastwise_reports import Results, Run, diff, load_results, rank, write_report
from leastwise_reports.figures import FIGURE_NAMES, draw_figures
from leastwise_reports.figures.profiles import compute_performance_ratios
from leastwise_reports.output import encode_results
from leastwise_reports.page import render_page
from leastwise_reports.ranking import summarize_ranking
from leastwise_reports.records import Kind, Verdict
from leastwise_reports.results import list_rankings
from leastwise_reports.tables import format_csv, format_latex, format_markdown, make_digits_table, make_ranking_table
from leastwise_reports.terminal import print_rankings


def make_results(*rows):
    runs = [Run(problem, solver, verdict, digits, seconds=time) for problem, solver, verdict, digits, time in rows]
    return Results(format=1, runs=runs)


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def test_results_format_lists_every_verdict_and_kind():
    assert (get_args(Verdict), get_args(Kind)) == (VERDICTS, KINDS)


def test_load_results_format_1_round_trips(saved_results, fixture_directory):
    assert json.loads(encode_results(saved_results)) == json.loads((fixture_directory / "results.json").read_bytes())
    assert {run.verdict for run in saved_results.runs} == set(VERDICTS)


def test_report_command_redraws_from_results_file_alone(fixture_directory, tmp_path, capsys):
    assert main(["report", str(fixture_directory / "results.json"), "--out", str(tmp_path), "--pdf"]) == 0
    first = read_files(tmp_path)
    figures = {Path(name).stem for name in first if name.startswith("figures/")}
    expected = {"error-1", "orthogonality", "profile-linear", "data-profile", "digits-and-time-linear", "paths-1"}
    assert expected <= figures <= set(FIGURE_NAMES)
    assert all(first[f"figures/{name}.pdf"].startswith(b"%PDF") for name in figures)
    assert "lm-marquardt ranks first: it solves 2 of 3" in capsys.readouterr().out

    assert main(["report", str(tmp_path)]) == 0
    assert read_files(tmp_path) == {name: content for name, content in first.items() if not name.endswith(".pdf")}


def test_report_command_needs_only_documented_run_keys(tmp_path):
    run = {"problem": "p", "solver": "s", "backend": None, "verdict": "solved", "digits": 5, "seconds": 0.1}
    (tmp_path / "mine.json").write_text(json.dumps({"format": 1, "environment": {}, "runs": [run]}))
    assert main(["report", str(tmp_path / "mine.json")]) == 0
    assert "s ranks first" in (tmp_path / "mine-report" / "index.html").read_text(encoding="utf-8")


def test_rank_orders_by_solved_false_successes_digits_and_time():
    results = make_results(
        *[("p", "overclaims", "solved", 16, 1), ("q", "overclaims", "false-success", 0, 1)],
        *[("p", "inaccurate", "solved", 5, 1), ("q", "inaccurate", "failed", 0, 1)],
        *[("p", "slow", "solved", 9, 3), ("q", "slow", "failed", 0, 1)],
        *[("p", "fast", "solved", 9, 2), ("q", "fast", "failed", 0, 9)],
        *[("p", "robust", "solved", 4, 8), ("q", "robust", "solved", 5, 10)],
        *[("p", "absent", "not-applicable", 0, 0)],
    )
    standings = rank(results)["nonlinear"]
    assert [standing.label for standing in standings] == ["robust", "fast", "slow", "inaccurate", "overclaims"]
    assert (standings[0].digits, standings[0].seconds, standings[1].seconds) == (4.5, 9, 2)
    assert summarize_ranking(list_rankings(results)[0]) == [
        "robust ranks first: it solves 2 of 2, with 4.5 correct digits on average.",
        "overclaims has more digits on average: 8.0.",
        "False successes: overclaims 1.",
    ]


def test_rank_rarely_supported_problems_do_not_offset_failures():
    results = make_results(
        *[(problem, solver, "solved", 9, 1) for problem in "pq" for solver in ("qr", "svd", "both")],
        *[(problem, solver, "solved", 9, 1) for problem in ("sparse", "sparser") for solver in ("both", "iterative")],
        *[("p", "iterative", "solved", 9, 1), ("q", "iterative", "failed", 0, 1)],
    )
    assert [standing.label for standing in rank(results)["nonlinear"]] == ["both", "qr", "svd", "iterative"]


def test_print_rankings_without_reference_prints_note(capsys):
    results = make_results(("p", "a", "solved", 16, 1))
    results.problems[0].reference = "best-found"
    print_rankings(results)
    assert "no known answer to 1 of the problems" in capsys.readouterr().out


def test_summarize_ranking_speedup_uses_problems_solved_by_both():
    rows = [
        ("p", "a", "solved", 9, 8),
        ("q", "a", "solved", 9, 2),
        ("p", "b", "solved", 5, 1),
        ("q", "b", "solved", 5, 1),
    ]
    results = make_results(*rows)
    assert "b solves 2 and is 4.0 times as fast" in summarize_ranking(list_rankings(results)[0])[1]


def test_performance_ratios_are_relative_to_minimum_per_problem():
    ratios = compute_performance_ratios({"a": {"p": 2, "q": 9}, "b": {"p": 6, "q": 3, "r": 5}})
    assert ratios == {"a": {"p": 1, "q": 3}, "b": {"p": 3, "q": 1, "r": 1}}


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1"])
def test_format_csv_escapes_spreadsheet_formulas(name):
    results = make_results((name, name, "solved", 5, 1))
    text = format_csv(results.runs, results.problems)
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_format_latex_and_markdown_escape_special_characters():
    tables = [make_ranking_table(*list_rankings(make_results(("p", r"[a]_\input{b}%$&|<i>", "solved", 5, 1))))]
    assert r"{[}a]\_\textbackslash{}input\{b\}\%\$\&\textbar{}\textless{}i\textgreater{} & 1/1" in format_latex(tables)
    assert r"| \[a\]\_\\input{b}%\$&amp;\|&lt;i&gt; |" in format_markdown(tables)


@pytest.mark.parametrize(
    ("verdict", "digits", "code"),
    [("solved", 8.6, 0), ("solved", 12, 0), ("solved", 8.4, 1), ("failed", 9, 1), ("not-applicable", 0, 1)],
)
def test_diff_command_lower_accuracy_exits_with_1(tmp_path, capsys, verdict, digits, code):
    (tmp_path / "a.json").write_bytes(
        encode_results(make_results(("p", "s", "solved", 9, 1), ("q", "s", "solved", 9, 1)))
    )
    (tmp_path / "b.json").write_bytes(encode_results(make_results(("p", "s", verdict, digits, 50))))
    assert main(["diff", str(tmp_path / "a.json"), str(tmp_path / "b.json")]) == code
    assert f"{code} got worse" in (out := capsys.readouterr().out)
    assert "1 only in BEFORE" in out


def test_diff_failure_to_false_success_is_worse():
    (change,) = diff(make_results(("p", "s", "failed", 0, 1)), make_results(("p", "s", "false-success", 2, 1)))
    assert change.worse


def test_diff_without_common_runs_raises():
    with pytest.raises(lw.InputError, match="no run in common"):
        diff(make_results(("p", "s", "solved", 9, 1)), make_results(("q", "s", "solved", 9, 1)))


def test_write_report_full_disk_keeps_previous_report(saved_results, tmp_path, monkeypatch):
    write_report(make_results(("p", "s", "failed", 0, 0)), tmp_path)
    earlier, write = read_files(tmp_path), Path.write_bytes

    def write_until_full(path, content):
        if content.startswith(b'{"format"'):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.raises(OSError, match=r"cannot write the report in .*No space"):
        write_report(saved_results, tmp_path)
    assert read_files(tmp_path) == earlier


def test_compare_unwritable_directory_fails_before_any_run(tmp_path, capsys, make_solver):
    (tmp_path / "file").touch()
    with lw.register(make_solver("mine", lambda problem: (tmp_path / "ran").touch())):
        assert main(["compare", "--solvers", "mine", "--out", str(tmp_path / "file" / "report")]) == 2
    assert "cannot write the report in" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "truncated"),
        (b"[]", "Expected `object`"),
        (b'{"format": 2, "runs": 0}', "format is 2"),
        (b'{"format": 1}', "`runs`"),
        (b'{"format": 1, "runs": [{"problem": "p", "solver": "s", "verdict": "won", "digits": 1}]}', "runs[0].verdict"),
        ("{}".encode("utf-16"), "not UTF-8"),
        pytest.param(b"[" * 200_000, "nested", id="deep"),
    ],
)
def test_load_results_invalid_file_error_names_path_and_cause(tmp_path, content, words):
    (tmp_path / "results.json").write_bytes(content)
    with pytest.raises(lw.InputError, match=rf"results\.json.*{re.escape(words)}"):
        load_results(tmp_path)


ODD_VALUES = [None, True, 0, -1, 5e-324, 1e99, 1e308, 10**30, "", "\x1b[2J", "$\\", [], {}, [[]], [0, 0], [[0, 0]]]


def walk_tree(node):
    """Every (container, key) in a JSON tree; of a long list of numbers, only the first few."""
    for key in (
        node
        if isinstance(node, dict)
        else range(len(node) if node and isinstance(node[0], dict) else min(len(node), 2))
    ):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from walk_tree(node[key])


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_load_results_corrupted_file_renders_or_raises_input_error(fixture_directory, tmp_path, random):
    tree = json.loads((fixture_directory / "results.json").read_bytes())
    tree["runs"] = [run for run in tree["runs"] if run["verdict"] != "not-applicable"]
    node, key = random.choice(list(walk_tree(tree)))
    node[key] = random.choice(ODD_VALUES)
    (tmp_path / "results.json").write_text(json.dumps(tree))
    try:
        results = load_results(tmp_path)
    except lw.InputError:
        return
    assert "</html>" in render_page(results, draw_figures(results) if random.random() < 0.1 else [])
    assert "\x1b" not in format_markdown(map(make_digits_table, list_rankings(results)))


def test_compare_unrelated_index_html_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "index.html").write_text("my site")
    assert main(["compare", "--quick", "--out", str(tmp_path)]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert read_files(tmp_path) == {"index.html": b"my site"}


def test_report_command_does_not_rewrite_its_input(tmp_path):
    (tmp_path / "results.json").write_text(text := '{"format": 1, "note": "mine", "runs": []}')
    assert main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "results.json").read_text() == text

import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import leastwise as lw
from leastwise.cli import main
from support import assert_allclose, make_perturbation

T = np.linspace(-1, 4, 11)
V = 10 * np.exp(-T / 2) + 1 + 0.05 * make_perturbation(11, 3)
S = np.linspace(0.1, 0.5, 11)
DECAY = "--model a*exp(-x/tau)+c --start a=5,tau=1,c=0"
START = {"a": 5, "tau": 1, "c": 0}


def format_table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns)), ""]).lstrip()


DATA = format_table("time,signal,error", T, V, S)


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    """Run the command on a file with this text; return its exit code, and its JSON or whatever else it printed."""
    monkeypatch.chdir(tmp_path)

    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    def run(text, options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        code = main(["fit", "data.csv", *shlex.split(options)])
        out, err = capsys.readouterr()
        return code, json.loads(out, parse_constant=reject_constant) if out.startswith("{") else out + err

    return run


def get_parameters(result, field="value"):
    return [parameter[field] for parameter in result["parameters"].values()]


def test_fit_straight_line_matches_closed_form(fit):
    code, result = fit("x y\n0 1\n1 3\n2 2\n3 6\n", "--model a+b*x --start a=0,b=0 --json")
    assert (code, result["success"], result["rows"]) == (0, True, 4)
    assert_allclose(get_parameters(result), [0.9, 1.4], 1e-12)
    assert_allclose(result["cost"], 2.1, 1e-12)
    assert_allclose(get_parameters(result, "stderr"), np.sqrt([2.1 * 0.7, 2.1 / 5]), 1e-10)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (DATA, DECAY),
        (format_table("", T, V), DECAY),
        (format_table("Y,X", V, T), DECAY),
        (format_table("", V, S, T), DECAY + " --x 3 --y 1"),
        (format_table("name,Time (s),Signal (V)", "abcdefghijk", T, V), DECAY),
        (format_table("Signal (V),Time (s)", V, T), DECAY + " --x time --y 'signal (v)'"),
        (format_table("signal,time", V, T), "--model a*exp(-time/tau)+c --start a=5,tau=1,c=0"),
        (DATA, "--model a*exp(-t/tau)+c --start 'a = 5, tau = 1' --start c=0"),
        (DATA, "--model a*exp(-t/tau)+c --start a=5,tau=1,c=0 --x time"),
        (format_table("ms,v", 1000 * T, np.exp(V)), DECAY + " --x ms/1000 --y log(col2)"),
    ],
    ids=range(10),
)
def test_fit_column_selection_matches_python_fit(fit, text, options):
    assert_allclose(get_parameters(fit(text, options + " --json")[1]), lw.fit("a*exp(-x/tau)+c", T, V, START).x, 1e-8)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--sigma error", {"sigma": S}),
        ("--sigma 3 --absolute-sigma", {"sigma": S, "absolute_sigma": True}),
        ("--sigma sqrt(y)", {"sigma": np.sqrt(V)}),
        ("--sigma 0.5 --absolute-sigma", {"sigma": np.full(11, 0.5), "absolute_sigma": True}),
        ("--bounds tau=:1.5,c=-1:", {"bounds": {"tau": (-np.inf, 1.5), "c": (-1, np.inf)}}),
        ("--fix c", {"fixed": ["c"]}),
        ("--fix c=1", {"fixed": {"c": 1}}),
        ("--loss huber --f-scale 0.01", {"loss": "huber", "f_scale": 0.01}),
        ("--method dogleg", {"method": "dogleg"}),
    ],
)
def test_fit_options_match_python_keywords(fit, options, settings):
    result, expected = fit(DATA, f"{DECAY} {options} --json")[1], lw.fit("a*exp(-x/tau)+c", T, V, START, **settings)
    assert_allclose(get_parameters(result), expected.x, 1e-8)
    assert_allclose(get_parameters(result, "stderr"), expected.stderr, 1e-6)


@pytest.mark.parametrize(
    ("model", "x"),
    [("a*u+b*v", ""), ("a*x1+b*x2", "--x u,v"), ("a*p+b*q", "--x q=2 --x p=u"), ("a*u+b*v", "--x v --x u")],
)
def test_fit_several_predictors_recovers_parameters(fit, model, x):
    result = fit(format_table("u,v,w", T, V, 2 * T - 3 * V), f"--model {model} --start a=1,b=1 {x} --json")[1]
    assert_allclose(get_parameters(result), [2, -3], 1e-12)


@pytest.mark.parametrize(("header", "x"), [("X,Y,Z", ""), ("", "--x 1,2")])
def test_fit_predictor_named_y_recovers_parameters(fit, header, x):
    result = fit(format_table(header, T, V, 2 * T - 3 * V), f"--model a*x+b*y {x} --json")[1]
    assert_allclose(get_parameters(result), [2, -3], 1e-12)
    assert len(result["columns"]) == 3


def test_fit_linear_parameters_without_start_are_solved(fit):
    result = fit(format_table("", T, 3 * np.exp(-T / 2) + 1), "--model a*exp(-x/tau)+c --start tau=1 --json")[1]
    assert_allclose([result["parameters"][name]["value"] for name in START], [3, 2, 1], 1e-9)


def test_fit_range_is_closed_and_ignores_invalid_cells_outside(fit):
    code, out = fit(DATA + "5,n/a,0\n", DECAY + " --sigma error --range -0.5:3")
    assert code == 0
    printed_values = [float(item.partition("=")[2]) for item in out.split()[-1].split(",")]
    assert_allclose(printed_values, lw.fit("a*exp(-x/tau)+c", T[1:9], V[1:9], START, sigma=S[1:9]).x, 1e-9)
    assert "Used 8 of the 12 rows" in out
    assert "x = column 1 ('time')" in out
    assert "sigma = column 3 ('error')" in out


def test_fit_skip_bad_omits_and_lists_invalid_rows(fit):
    result = fit(DATA + "5,,1\n6,1,0\n", DECAY + " --sigma error --skip-bad --json")[1]
    assert (result["rows"], result["notes"]) == (11, ["Skipped lines 13-14 for bad values."])


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (DATA + "5,oops,1\n", DECAY, "line 13, column 2 ('signal'): 'oops'"),
        (DATA + "?,1,1\n", DECAY + " --range 0:2", "line 13, column 1"),
        (DATA + "5,1,0\n6,1,0\n", DECAY + " --sigma error", "zero in 2 rows with x from 5 to 6: lines 13-14"),
        (DATA + "5,-1,1\n", DECAY + " --sigma sqrt(y)", "sqrt(y) is not finite in 1 row"),
        (DATA, DECAY + " --y counts", "no column 'counts'. The columns are 1 'time'"),
        (DATA, DECAY + " --x 1 --y time", "both a predictor and y"),
        (DATA, DECAY + " --range 50:60", "x runs from -1 to 4"),
        (DATA, DECAY + " --range 3:1", "LOW <= HIGH"),
        (DATA, DECAY + " --fix d=1", "'d'"),
        (DATA, DECAY + " --start a=2", "twice"),
        (DATA, DECAY + " --method nope", "nope"),
        (DATA, DECAY + " --plot missing/fit.png", "directory"),
        (DATA, DECAY + " --plot fit", ".png"),
        (DATA, "--model a*exp(-x/tau) --start a=1,5,tau=1", "decimal points"),
        (DATA, "--model a*exp(-x/tau) --start a=1", "tau"),
        (DATA, "--model __import__('os') --start a=1", "__import__"),
        (format_table("when,v,s", ["12:00"] * 11, V, S), DECAY, "Pass --x"),
        (DATA, "--model a*x+b*y --start a=1,b=1", "--x y=COL"),
        (DATA, "--model a*sqrt(2-x) --start a=1", "line 9"),
        (format_table("name,run,t,v", "abcdefghijk", S, T, V), DECAY, "Pass --x"),
        (DATA, "--model a*exp(-x/tau) --start a=1 --bounds tau=1:2", "--start has no value for 'tau'"),
        (DATA, "--model a*b --start a=1 --bounds b=1:2", "x supplies, and --start has no value for 'b'"),
    ],
    ids=range(22),
)
def test_fit_invalid_input_exits_2_with_cause(fit, text, options, expected_message):
    code, message = fit(text, options)
    assert code == 2
    assert expected_message in message


def test_fit_exhausted_budget_exits_1(fit):
    code, result = fit(DATA, DECAY + " --max-nfev 2 --json")
    assert (code, result["success"]) == (1, False)


def test_fit_json_undetermined_stderr_is_null(fit):
    result = fit(DATA, "--model a*b*x+c --start a=1,b=1,c=0 --json")[1]
    assert result["parameters"]["a"]["stderr"] is None
    assert result["parameters"]["a"]["undetermined"]


def test_fit_output_files_keep_solution_and_literal_labels(fit, tmp_path):
    text = DATA.replace("signal", r"$\oops{$")
    options = " --sigma error --range 0:4 --bounds tau=0:1.5 --json --save-problem p.toml --plot p.svg"
    result = fit(text, DECAY + options)[1]
    (case,) = lw.load_problem(tmp_path / "p.toml")
    assert_allclose(lw.solve(case).x, get_parameters(result), 1e-8)
    assert r"oops" in (tmp_path / "p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("output", ["--save-problem ./data.csv", "--plot link.png"])
def test_fit_output_same_as_input_is_rejected(fit, tmp_path, output):
    (tmp_path / "link.png").symlink_to("data.csv")
    code, message = fit(DATA, f"{DECAY} {output}")
    assert (code, (tmp_path / "data.csv").read_text()) == (2, DATA)
    assert "overwrite" in message


def test_fit_output_same_as_redirected_stdin_is_rejected(tmp_path):
    (path := tmp_path / "data.csv").write_text(DATA)
    command = [sys.executable, "-m", "leastwise", "fit", "-", *DECAY.split(), "--save-problem", path]
    with path.open() as file:
        assert subprocess.run(command, stdin=file, capture_output=True).returncode == 2
    assert path.read_text() == DATA


# The reference fits below were computed independently, with SciPy.


def test_fit_muon_decay_matches_reference(fit, shared_data):
    text = (shared_data / "field" / "HIFI_160973_muon_count_full.txt").read_text()
    options = "--model A*exp(-l*x) --start A=60000,l=0.65 --sigma E --json"
    result = fit(text, options + " --range 0.5:12")[1]
    assert result["rows"] == 719
    assert_allclose([*get_parameters(result), 2 * result["cost"]], [54153.65, 0.4517141, 941.22985], 2e-7)
    code, message = fit(text, options)
    assert code == 2
    assert "column 3 ('E') is zero in 337 rows" in message


def test_fit_gold_4f_spectrum_matches_reference(fit, shared_data):
    peaks = [f"h{k}*(e/(1+((x-c{k})/w)^2)+(1-e)*2^(-((x-c{k})/w)^2))" for k in (1, 2)]
    start = "h1=5e4,c1=88.5,h2=7e4,c2=92,w=0.5,e=0.5,a=5000,b=0"
    text = (shared_data / "field" / "clean_Au_4f.csv").read_text()
    result = fit(text, f"--model {'+'.join(peaks)}+a+b*(x-90) --start {start} --sigma sqrt(y) --json")[1]
    expected = [63356.23, 88.68413, 90338.31, 92.35694, 0.3547017, 0.4955682, 6055.364, -638.8847, 8366.2523]
    assert_allclose([*get_parameters(result), 2 * result["cost"]], expected, 5e-7)


@pytest.mark.parametrize(
    ("header", "columns"), [(1, ["--x", "concentration", "--y", "fraction infectivity"]), (0, ["--x", "4", "--y", "5"])]
)
def test_fit_dose_response_from_stdin_matches_reference(shared_data, monkeypatch, capsys, header, columns):
    lines = (shared_data / "field" / "Doud_et_al_2018-neutdata.csv").read_bytes().splitlines(keepends=True)
    selected = lines[:header] + [line for line in lines if line.startswith(b"FI6v3,WT,")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"".join(selected))))
    assert main(["fit", "-", "--model", "1/(1+(c/m)^s)", "--start", "m=0.01,s=1", "--json", *columns]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["rows"] == 36
    assert_allclose(get_parameters(result)[0], 0.0170294, 0, 5e-8)
    assert_allclose([get_parameters(result)[1], 2 * result["cost"]], [2.279320, 0.10049291], 5e-7)


def test_fit_plot_on_full_disk_keeps_existing_file(fit, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.png").write_text("earlier")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    code, message = fit(DATA, f"{DECAY} --plot fit.png")
    assert code == 2
    assert "cannot write fit.png: No space left" in message
    assert (tmp_path / "fit.png").read_text() == "earlier"


def test_main_interrupt_while_loading_exits_130(fit, monkeypatch):
    def raise_interrupt(**selection):
        raise KeyboardInterrupt

    monkeypatch.setattr("leastwise.cli.entry_points", raise_interrupt)
    assert fit(DATA, DECAY) == (130, "leastwise: interrupted\n")

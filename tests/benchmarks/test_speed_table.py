import time

import numpy as np
import pytest
from benchmarks.speed import gpu_linear, tables, timing
from benchmarks.speed.__main__ import main
from benchmarks.speed.reference_solutions import compute_relative_error, make_linear_problem, refine_solution
from benchmarks.speed.timing import CaseResult, Row, SpeedCase
from benchmarks.suite.models import MODELS, PIXELS, PIXELS_BY_NAME, SPOT, make_grid

import leastwise as lw


@pytest.mark.parametrize(
    ("m", "n", "options"),
    [(200, 10, {}), (200, 10, {"cond": 1e8}), (90, 12, {"rank": 7}), (8, 50, {}), (60, 5, {"rhs_count": 3})],
)
def test_make_linear_problem_solution_has_minimum_norm(m, n, options):
    A, b, x, error_floor = make_linear_problem(m, n, **options)

    assert compute_relative_error(np.linalg.pinv(A, rtol=1e-13) @ b, x) <= error_floor


def test_refine_solution_reaches_optimum_and_rejects_wrong_face():
    A, b = np.eye(2), np.array([2.0, -1.0])

    assert refine_solution(A, b, np.array([1.0, 0.0]), lower=0)[0].tolist() == [2, 0]
    for x_wrong in ([0.0, 1.0], [1.0, 1.0]):
        with pytest.raises(ArithmeticError):
            refine_solution(A, b, np.array(x_wrong), lower=0)


@pytest.mark.parametrize("name", [*MODELS, "spot"])
def test_model_formula_fit_recovers_true_parameters(name):
    model, x, named_x = (
        (SPOT, PIXELS, PIXELS_BY_NAME) if name == "spot" else (MODELS[name], make_grid(60), make_grid(60))
    )
    (y,), (x_true,) = model.make_data(x, 1)

    assert lw.fit(model.formula, named_x, y, model.p0).x == pytest.approx(x_true, rel=1e-7)


@pytest.fixture
def make_call(monkeypatch):
    """Makes calls that advance a fake clock by `seconds` and return `error`."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timing, "wait_for_idle_threads", lambda: None)

    def make(seconds, error):
        def call():
            now[0] += seconds
            return error

        return call

    return make


def test_measure_case_compares_time_with_fastest_peer_and_error_with_most_accurate(make_call):
    peers = {"fast": make_call(0.5, 1e-3), "accurate": make_call(1.0, 1e-9)}

    result = timing.measure_case(SpeedCase("", make_call(0.25, 1e-6), peers, float))

    assert (result.peer, result.speedup, result.is_accurate) == ("fast", 2, False)


def test_measure_case_peer_above_required_error_is_ignored(make_call):
    peers = {"fast": make_call(0.5, 1e-3), "accurate": make_call(1.0, 1e-9)}

    result = timing.measure_case(
        SpeedCase("", make_call(0.25, 1e-6), peers, float, required_error=1e-5, peer_work_fraction=0.5)
    )

    assert (result.peer, result.speedup, result.is_accurate) == ("accurate", 8, True)


def test_measure_case_nan_error_is_not_accurate(make_call):
    assert not timing.measure_case(
        SpeedCase("", make_call(1, np.nan), {"peer": make_call(1, np.nan)}, float)
    ).is_accurate


@pytest.mark.parametrize(
    ("min_mean_speedup", "min_speedup", "verdict"), [(3.9, 2, "met"), (4.1, 2, "**missed**"), (3, 2.1, "**missed**")]
)
def test_format_row_verdict_requires_both_targets(min_mean_speedup, min_speedup, verdict):
    results = [CaseResult(name, 1, 0, "peer", seconds, 0, True) for name, seconds in [("slow", 2), ("fast", 8)]]

    line = tables.format_row(Row("row", "", "", list, min_mean_speedup, min_speedup), results)

    assert line.endswith(f"| 4.00× | 2.00× | slow | {verdict} | yes |")


def test_main_missing_data_file_skips_row_with_reason(tmp_path, capsys):
    assert main(["sparse/surveys", "--data", str(tmp_path)]) == 0
    assert "skipped: needs `illc1033.mtx`" in capsys.readouterr().out


def test_main_unknown_row_exits_with_2(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["lstq"])
    assert "no row matches 'lstq'" in capsys.readouterr().err


@pytest.mark.parametrize("row", gpu_linear.make_rows("cpu", size_divisor=500), ids=lambda row: row.name)
def test_gpu_linear_row_on_cpu_tensors_recovers_planted_solution(row):
    pytest.importorskip("torch")
    for case in row.make_cases():
        assert case.compute_error(case.leastwise_call()) <= case.error_floor
        assert case.compute_error(case.peers["torch"]()) <= 10 * case.error_floor


def test_gpu_linear_peer_that_raises_is_given_fewer_rows(monkeypatch):
    torch = pytest.importorskip("torch")
    lstsq = torch.linalg.lstsq

    def solve_with_row_limit(A, b, driver):
        if len(A) > 5000:
            raise RuntimeError("too many rows")
        return lstsq(A, b, driver=driver)

    monkeypatch.setattr(torch.linalg, "lstsq", solve_with_row_limit)
    small, large = gpu_linear.make_rows("cpu", size_divisor=500)[0].make_cases()

    assert (small.peer_work_fraction, large.peer_work_fraction) == (1, 0.1)
    assert "extrapolated" in large.name
    assert large.compute_error(large.peers["torch"]()) <= 10 * large.error_floor


def test_main_without_torch_skips_gpu_rows_with_reason(monkeypatch, capsys):
    monkeypatch.setattr(gpu_linear, "find_spec", lambda name: None)
    assert main(["gpu/lstsq*"]) == 0
    assert capsys.readouterr().out.count("skipped: needs a GPU and PyTorch") == 3

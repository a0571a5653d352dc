"""Running the grid, with correct and faulty solvers."""

import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import time

import numba
import numpy as np
import psutil
import pytest

import leastwise as lw
from leastwise.kit import Solver
from leastwise_reports import compare, load_results, rank


def run_compare(*arguments, **keywords):
    return compare(*arguments, **{"progress": False, "repeats": 0, "workers": 1} | keywords)


def index_by_label(results):
    return {run.label: run for run in results.runs}


def raise_segfault(problem):
    faulthandler.disable()
    os.kill(os.getpid(), signal.SIGSEGV)


def allocate_memory(problem):
    kept = []
    for _ in range(100):
        kept.append(np.ones(2**20))
        time.sleep(0.002)
    time.sleep(60)


def raise_unsupported(problem):
    raise lw.UnsupportedError("not this one")


def test_compare_hang_crash_and_false_success_affect_only_their_own_runs(cases, make_solver):
    solvers = [
        make_solver("hangs", lambda problem: ctypes.PyDLL(None).sleep(60)),  # It holds the GIL too.
        make_solver("crashes", raise_segfault),
        Solver("lies", lambda problem: lw.Result(problem.x0, 0.0, np.zeros(1))),
        make_solver("works"),
    ]
    others = set(psutil.Process().children())  # Such as a fork server that an earlier test started.
    results = run_compare(cases[:2], solvers, time_limit=2, workers=2)

    expected = [("timed-out", 0), ("crashed", 0), ("false-success", 0), ("solved", 16)]
    assert [(run.verdict, run.digits) for run in results.runs] == 2 * expected
    assert "Segmentation fault" in index_by_label(results)["crashes"].reason
    assert index_by_label(results)["lies"].cost == 0.5 * 8**2
    assert rank(results)["nonlinear"][0].label == "works"
    left = set(psutil.Process().children()) - others
    assert not [child for child in left if "resource_tracker" not in str(child.cmdline())]


@pytest.mark.parametrize(
    ("before_solve", "verdict", "words"),
    [
        (lambda problem: 1 / 0, "crashed", "ZeroDivisionError"),
        (lambda problem: sys.exit(3), "crashed", "SystemExit"),
        (lambda problem: os._exit(0), "crashed", "exit code 0"),
        (allocate_memory, "crashed", "memory limit of 200 MB"),
        (raise_unsupported, "not-applicable", "not this one"),
    ],
)
def test_compare_run_without_answer_records_verdict_and_reason(cases, make_solver, before_solve, verdict, words):
    bad, good = run_compare(cases[0], [make_solver("bad", before_solve), make_solver("good")], memory_limit=200).runs
    assert (bad.verdict, good.verdict) == (verdict, "solved")
    assert words in bad.reason


def test_compare_problem_build_error_affects_only_its_row(cases, make_solver):
    broken, intact = run_compare([lw.Case("broken", "nonlinear", lambda: [][0]), cases[0]], make_solver("works")).runs
    assert (broken.verdict, intact.verdict) == ("crashed", "solved")
    assert "could not be built" in broken.reason


def test_compare_solver_overwriting_input_affects_neither_judge_nor_next_solver():
    def overwrite_input(problem):
        problem.b[:] = 0
        return lw.Result(np.zeros(2), 0.0, problem.b)

    def solve_exactly(problem):
        return lw.Result(problem.b.copy(), 0.0, 0 * problem.b)

    solvers = [Solver(solve.__name__, solve, kinds="linear") for solve in (overwrite_input, solve_exactly)]
    runs = run_compare(lw.LinearProblem(np.eye(2), [1, 2]), solvers).runs
    assert [run.verdict for run in runs] == ["false-success", "solved"]


def test_compare_counts_evaluations_independently_of_solver(cases, make_solver):
    (counted,) = run_compare(cases[0], make_solver("probes", lambda problem: problem.jac(problem.x0))).runs
    assert (counted.nfev, counted.njev) == (2, 1)
    assert counted.history == [(2, 40.5), (3, 0.0)]


def test_compare_jacobian_false_withholds_jacobian(cases, make_solver):
    needs_it = make_solver("needs-it", lambda problem: problem.jac(problem.x0))
    assert run_compare(cases[0], needs_it, jacobian=False).runs[0].verdict == "crashed"


def test_compare_compilation_is_excluded_from_time_and_limit(cases, make_solver):
    def compile_slowly(problem):
        with numba.core.compiler_lock.global_compiler_lock:
            time.sleep(1.2)

    (compiled,) = run_compare(cases[0], make_solver("compiles", compile_slowly), time_limit=1).runs
    assert compiled.verdict == "solved"
    assert compiled.seconds < 1


def test_compare_timing_repeats_run_last_in_one_process(cases, make_solver, tmp_path):
    def log_pid(problem):
        with open(tmp_path / "log", "a") as log:
            print(os.getpid(), file=log)

    results = run_compare(cases, make_solver("notes", log_pid), repeats=4, workers=2)

    calls = (tmp_path / "log").read_text().split()
    assert (len(calls), len(set(calls[3:]))) == (3 + 3 * 4, 1)
    assert all(run.timed_alone for run in results.runs)


def test_compare_without_reference_judges_against_lowest_minimum():
    wells = lw.NonlinearProblem(lambda x: np.array([x[0] ** 2 - 1, (x[0] - 1) / 2, 1]), [-2.0])
    answers = {"low": 1, "high": -(2 + 2**0.5) / 4, "slope": 3}
    solvers = [Solver(name, lambda problem, x=x: lw.Result(np.array([x]), 0, None)) for name, x in answers.items()]

    results = run_compare({"wells": wells}, solvers)

    assert [run.verdict for run in results.runs] == ["solved", "other-minimum", "false-success"]
    assert (results.problems[0].reference, results.problems[0].cost) == ("best-found", 0.5)


def test_compare_seed_sets_global_generator(cases):
    guess = Solver("guess", lambda problem: lw.Result(np.random.rand(1), 0, None))  # noqa: NPY002
    assert run_compare(cases[0], guess, seed=7).runs[0].x == [np.random.RandomState(7).rand()]


def test_compare_finds_registered_plugin_and_writes_nothing_without_out(cases, make_solver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lw.register(make_solver("mine")), lw.register(cases[0]):
        results = run_compare("toy/*", ["mine", {"name": "mine", "options": {"error": 1e-6}}, "householder"])
    assert [(run.label, round(run.digits)) for run in results.runs[:2]] == [("mine", 16), ("mine (error=1e-06)", 6)]
    assert results.runs[2].verdict == "not-applicable"
    assert "| mine " in repr(results)
    assert not list(tmp_path.iterdir())


def test_compare_spawn_start_method_resolves_names(monkeypatch):
    monkeypatch.setattr("leastwise_reports.running.workers.START_METHOD", "spawn")
    assert run_compare("nist-linear/Norris", "householder").runs[0].verdict == "solved"


UNGUARDED_SCRIPT = """
import os, pathlib, sys, time
import leastwise as lw
from leastwise.cli import main
from leastwise.kit import Solver

def solve(problem):
    log = pathlib.Path("calls")
    calls = log.read_text().split() if log.exists() else []
    log.write_text(" ".join([*calls, str(os.getpid())]))
    if len(calls) == 2:
        pathlib.Path("waiting").touch()
        time.sleep(60)
    return lw.Result(problem.x0 * 0, 0.0, None)

lw.register(Solver("mine", solve))
for k in range(3):
    lw.register(lw.Case(f"toy/{k}", "nonlinear", lambda: lw.NonlinearProblem(lambda x: x, [1.0])))
options = "--solvers mine --problems toy --workers 1 --repeats 0 --time-limit 90 --out out"
sys.exit(main(["compare", *options.split(), *sys.argv[1:]]))
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_compare_resume_after_signal_keeps_finished_runs(tmp_path, stop):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.json").write_text("earlier")
    command = [sys.executable, "script.py"]

    def reset_sigint_handler():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=reset_sigint_handler
    ) as first:
        while not (tmp_path / "waiting").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.05)
        worker = psutil.Process(int((tmp_path / "calls").read_text().split()[-1]))
        first.send_signal(stop)
        message = first.stderr.read()
    if stop == signal.SIGINT:
        assert (first.returncode, "--resume" in message, "Traceback" in message) == (130, True, False)
    assert not psutil.wait_procs([worker], timeout=3)[1] or worker.status() == psutil.STATUS_ZOMBIE
    assert (tmp_path / "out" / "results.json").read_text() == "earlier"
    (journal,) = (tmp_path / "out").glob("unfinished-*")
    journal.write_bytes(journal.read_bytes() + b'\n{"problem": "toy/2", "sol')

    subprocess.run([*command, "--resume"], cwd=tmp_path, check=True, capture_output=True)

    assert len((tmp_path / "calls").read_text().split()) == 4
    assert [run.verdict for run in load_results(tmp_path / "out").runs] == 3 * ["solved"]
    assert not journal.exists()


def test_compare_measures_orthogonality_only_if_backend_forms_q():
    cgs, householder, svd = run_compare("linear/sweep-zero@1e10", "cgs,householder,svd").runs
    assert cgs.orthogonality_loss > 0.1
    assert householder.orthogonality_loss < 1e-14
    assert svd.orthogonality_loss is None

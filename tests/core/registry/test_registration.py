import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Backend, Case, Solver, find_descriptor, get_origin, hookimpl
from leastwise.registry import manager


def make_constant_solver(name, value=1.0):
    return Solver(name, lambda problem: lw.Result(np.array([value]), 0.0, np.zeros(1)), kinds={"linear"})


def solve_with(name):
    return lw.lstsq([[1.0]], [1.0], method=name).x[0]


class MultiHookPlugin:
    def __init__(self, backend):
        self.backend = backend

    @hookimpl
    def leastwise_solvers(self):
        return [make_constant_solver("first")]

    @hookimpl
    def leastwise_backends(self):
        return [Backend(self.backend, abs)]

    @hookimpl
    def leastwise_problems(self):
        return [Case("mine/one", "linear", lambda: lw.LinearProblem([[2.0]], [4.0]))]


def test_register_as_context_manager_removes_solver_on_exit():
    with lw.register(make_constant_solver("mine", 7.0)):
        assert solve_with("mine") == 7.0
        assert get_origin(lw.solvers()["mine"]).package == "this process"
    with pytest.raises(lw.PluginError, match="no solver or backend named 'mine'"):
        solve_with("mine")


def test_unregister_by_object_or_name_removes_every_descriptor():
    before = [list(table()) for table in (lw.solvers, lw.backends, lw.problems)]
    plugin = MultiHookPlugin("second")
    for handle in (plugin, "MultiHookPlugin"):
        lw.register(plugin)
        assert lw.solve("mine/one").x[0] == 2.0
        assert "second" in lw.backends()
        lw.unregister(handle)
        assert [list(table()) for table in (lw.solvers, lw.backends, lw.problems)] == before


@pytest.mark.parametrize(
    ("plugin", "expected_message"), [(MultiHookPlugin("dogleg"), "duplicate"), (3, "no function marked")]
)
def test_register_invalid_plugin_leaves_registry_unchanged(plugin, expected_message):
    broken = lw.broken_plugins()
    with pytest.raises(lw.PluginError, match=expected_message):
        lw.register(plugin)
    assert "first" not in lw.solvers()
    assert "mine/one" not in lw.problems()
    assert lw.broken_plugins() == broken


def test_register_existing_name_needs_replace_and_valid_plugin():
    with lw.register(make_constant_solver("mine", 1.0)):
        with pytest.raises(lw.PluginError, match="replace=True"):
            lw.register(make_constant_solver("mine", 2.0))
        lw.register(make_constant_solver("mine", 3.0), replace=True)
    with pytest.raises(lw.PluginError, match="pip install absent"):
        lw.register(Solver("mine", abs, requires={"absent": "pip install absent"}), replace=True)
    assert solve_with("mine") == 3.0
    lw.unregister("mine")


def test_register_built_in_name_cannot_replace_or_remove():
    with pytest.raises(lw.PluginError, match="duplicate"):
        lw.register(make_constant_solver("householder"), replace=True)
    with pytest.raises(lw.PluginError, match="not added by register"):
        lw.unregister("householder")


@pytest.mark.parametrize(
    ("name", "role", "expected_message"),
    [
        ("lm-marquart", "solvers", "Did you mean 'lm-marquardt'"),
        ("SVD", "backends", "Did you mean 'svd'"),
        ("nist/misra1a", "problems", "Did you mean 'nist/Misra1a'"),
        ("dogleg", "backends", "is a solver, not a backend"),
        ("?" * 10**6, "solvers", "leastwise list"),
        (["svd"], "backends", "by its name"),
    ],
    ids=range(6),
)
def test_find_descriptor_unknown_name_gives_hint(name, role, expected_message):
    with pytest.raises(lw.PluginError, match=expected_message):
        find_descriptor(name, role)


def test_find_descriptor_after_loading_takes_no_lock(monkeypatch):
    solver = find_descriptor("dogleg", "solvers")
    monkeypatch.setattr(manager.REGISTRY, "_lock", None)
    assert find_descriptor("dogleg", "solvers") is solver


@pytest.mark.parametrize("status", [True, "converged", 1])
def test_run_solver_invalid_status_raises_plugin_error(status):
    solver = Solver("no-status", lambda problem: lw.Result(problem.x0, 0.0, problem.x0, status))
    with pytest.raises(lw.PluginError, match="'no-status' must give a Status"):
        lw.least_squares(lambda x: x, [1.0], method=solver)

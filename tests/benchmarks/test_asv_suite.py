import numpy as np
import pytest
from benchmarks.suite import discovery, standard

import leastwise as lw
from leastwise.kit import Backend, Solver
from leastwise.problem.descriptors import KINDS
from leastwise_plugins.dense.householder import reduce_by_householder


def make_benchmark(plugin):
    benchmark = standard.Linear()
    benchmark.setup(plugin, "quick")
    return benchmark


@pytest.mark.parametrize("kind", KINDS)
def test_list_plugins_includes_every_installed_plugin(kind):
    installed = {name for name, plugin in {**lw.solvers(), **lw.backends()}.items() if kind in plugin.kinds}

    assert installed <= set(discovery.list_plugins(kind))


def test_discovery_puts_every_problem_in_a_set_or_family():
    timed = {f"{family}@{size}" for family, (_, sizes) in discovery.list_families().items() for size in sizes}

    for name, case in lw.problems().items():
        assert name in timed or f"{name.partition('/')[0]}/*" in discovery.list_problem_sets(case.kind)


def test_setup_missing_plugin_skips_benchmark():
    with pytest.raises(NotImplementedError):
        make_benchmark("not-written-yet")


def test_track_digits_lost_single_precision_loses_over_8_digits():
    single = Backend("single", lambda A, b: reduce_by_householder(A.astype(np.float32).astype(float), b))

    with lw.register(single):
        assert make_benchmark("single").track_digits_lost() > make_benchmark("householder").track_digits_lost() + 8


def test_setup_plugin_that_always_raises_fails_benchmark():
    with lw.register(Solver("raising", lambda problem: 1 / 0, kinds=["linear"])), pytest.raises(ZeroDivisionError):
        make_benchmark("raising")

import leastwise as lw
from leastwise.kit import get_origin
from leastwise.testing import parametrize_with_checks

DESCRIPTORS = [*lw.solvers().values(), *lw.backends().values(), *lw.problems().values()]
ENTRY_POINTS = sorted(
    {get_origin(descriptor).plugin for descriptor in DESCRIPTORS if get_origin(descriptor).package == "leastwise"}
)


@parametrize_with_checks(ENTRY_POINTS)
def test_built_in_conforms(check):
    check()


def test_broken_plugins_lists_no_built_in():
    assert [plugin for plugin in lw.broken_plugins() if plugin.package == "leastwise"] == []


def test_known_failures_built_in_declared_only_by_peers():
    failing = [descriptor for descriptor in DESCRIPTORS if getattr(descriptor, "known_failures", None)]
    built_in = [descriptor for descriptor in failing if get_origin(descriptor).package == "leastwise"]
    assert all(descriptor.solve.__module__.startswith("leastwise_plugins.peers.") for descriptor in built_in)

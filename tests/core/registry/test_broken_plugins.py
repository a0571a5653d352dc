import sys

import pytest

import leastwise as lw
from core.registry.installing import evaluate_expression, install_plugin, make_plugin_source

HOOK = "@hookimpl\ndef leastwise_solvers():\n    "
BROKEN = {
    "import-error": ("import not_a_module", "No module named 'not_a_module'"),
    "syntax-error": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit(3)", "SystemExit: 3"),
    "base-exception": ("raise GeneratorExit('odd')", "GeneratorExit: odd"),
    "unprintable": ("class Odd(Exception):\n    __str__ = None\nraise Odd", "Odd"),
    "hook-raises": (HOOK + "return 1 / 0", "ZeroDivisionError"),
    "hook-exits": (HOOK + "raise SystemExit", "SystemExit"),
    "generator-raises": (HOOK + "yield Method('half', compute_step)\n    raise OSError('late')", "late"),
    "returns-none": (HOOK + "pass", "list of Solver, but gave None"),
    "returns-text": (HOOK + "return 'lm'", "but gave a str"),
    "wrong-descriptor": (make_plugin_source("Backend('b', abs)"), "list of Solver, but gave a Backend"),
    "bad-capability": (make_plugin_source("Solver('s', abs, takes={'bonds'})"), "'bonds'"),
    "bad-requires": (make_plugin_source("Solver('s', abs, requires=['no_such_module'])"), "requires"),
    "misspelt": (make_plugin_source("s", hook="leastwise_solver"), "Did you mean leastwise_solvers?"),
    "unmarked": (make_plugin_source("s").replace("@hookimpl", ""), "leastwise_solvers is not a function marked"),
    "no-hooks": ("", "no function marked"),
    "hook-arguments": (make_plugin_source("s").replace("solvers()", "solvers(config)"), "config"),
    "too-new": ("HOOK_VERSION = 2\n" + make_plugin_source("s", hook="leastwise_future"), "hook version 2"),
    "odd-version": ("HOOK_VERSION = '1'\n" + make_plugin_source("s"), "must be an integer"),
    "broken-problems": ("@hookimpl\ndef leastwise_problems():\n    raise KeyError('data')", "KeyError"),
}
INVALID_ENTRY_POINTS = {"no-module": "nowhere", "no-attribute": "no_attribute:plugin"}
if sys.version_info < (3, 15):  # From then on it raises in every reader of entry points, including numba and pytest.
    INVALID_ENTRY_POINTS["bad-reference"] = "not a module!"
SNAPSHOT_SCRIPT = """
def get_error(call, name):
    try:
        call(name)
    except lw.PluginError as error:
        return str(error)

from leastwise.kit import find_descriptor, get_origin
names = {*lw.solvers(), *lw.backends()}
broken_names = [plugin.name for plugin in lw.broken_plugins()]
snapshot = {
    "packages": {name: get_origin(find_descriptor(name)).package for name in names},
    "problems": list(lw.problems()),
    "broken": lw.broken_plugins(),
    "errors": {name: get_error(find_descriptor, name) for name in [*broken_names, "unavailable", "exit"]},
    "case": get_error(lw.solve, "broken-problems/first"),
    "x": lw.lstsq([[2.0]], [6.0]).x.tolist(),
}
"""
WRAPPER = "@hookimpl(wrapper=True)\ndef leastwise_solvers():\n    yield\n    return []"
VARIANTS = """
@hookimpl
def leastwise_problems():
    return [Case("copy/" + name, case.kind, case.build) for name, case in lw.problems().items() if "Misra1a" in name]
"""


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """The registry's state in a process that has all of these plugins installed."""
    directory = tmp_path_factory.mktemp("site")
    for package, (source, _) in BROKEN.items():
        install_plugin(directory, package, source)
    for package, target in INVALID_ENTRY_POINTS.items():
        install_plugin(directory, package, points=[f"{package} = {target}"])
    install_plugin(directory, "a-duplicate", make_plugin_source("householder", "dogleg", "unique", "shared"))
    install_plugin(directory, "b-duplicate", make_plugin_source("shared", "twice", "twice"))
    install_plugin(
        directory,
        "unavailable",
        make_plugin_source("Solver('unavailable', abs, requires={'absent.part': 'pip install absent'})"),
    )
    install_plugin(directory, "a-wrapper", WRAPPER)
    install_plugin(
        directory,
        "a-lookup-on-import",
        "assert lw.solvers()['dogleg'] and lw.problems()\n" + make_plugin_source("on-import"),
    )
    install_plugin(
        directory,
        "a-lookup-in-hook",
        HOOK + "lw.problems()\n    return [Method('in-hook', lw.solvers()['dogleg'].step)]",
    )
    install_plugin(directory, "a-variants", VARIANTS)
    install_plugin(
        directory,
        "a-registers",
        "lw.register(Method('by-register', compute_step))\n" + make_plugin_source("by-hook"),
    )
    install_plugin(directory, "aliased", make_plugin_source("one", "two"), points=["one = aliased", "two = aliased"])
    pair = {"left.py": make_plugin_source("left"), "right.py": make_plugin_source("right")}
    install_plugin(directory, "same-point", points=["point = left", "point = right"], modules=pair)
    install_plugin(directory, "same-point-too", make_plugin_source("elsewhere"), points=["point = same_point_too"])
    install_plugin(directory, "takes-a-point", make_plugin_source("not-auto"), points=["auto = takes_a_point"])
    install_plugin(directory, "lone", "solver = Method('lone', compute_step)", points=["lone = lone:solver"])
    install_plugin(
        directory,
        "optional",
        make_plugin_source("optional") + "@hookimpl(optionalhook=True)\ndef leastwise_future(): pass",
    )
    install_plugin(directory, "zz-last", make_plugin_source("last"))
    return evaluate_expression(directory, "snapshot", SNAPSHOT_SCRIPT)


def get_reasons(snapshot, package):
    return {name: reason for name, source, reason, *_ in snapshot["broken"] if source == package}


@pytest.mark.parametrize("package", BROKEN)
def test_broken_plugin_is_listed_and_raises_on_lookup(snapshot, package):
    [(name, reason)] = get_reasons(snapshot, package).items()
    assert BROKEN[package][1] in reason
    assert reason in snapshot["errors"][name]
    assert package in snapshot["errors"][name]
    assert package not in snapshot["packages"].values()


@pytest.mark.parametrize("package", INVALID_ENTRY_POINTS)
def test_invalid_entry_point_is_listed_as_broken(snapshot, package):
    assert list(get_reasons(snapshot, package)) == [package]


def test_registry_with_broken_plugins_keeps_others_usable(snapshot):
    assert {*lw.solvers(), *lw.backends(), "last"} <= set(snapshot["packages"])
    assert set(lw.problems()) <= set(snapshot["problems"])
    assert snapshot["x"] == [3.0]


def test_registry_duplicate_name_prefers_built_in_then_package_order(snapshot):
    owners = [snapshot["packages"][name] for name in ("householder", "dogleg", "unique", "shared", "twice")]
    assert owners == ["leastwise", "leastwise", "a-duplicate", "a-duplicate", "b-duplicate"]
    assert set(get_reasons(snapshot, "a-duplicate")) == {"householder", "dogleg"}
    assert "duplicate of one in a-duplicate" in get_reasons(snapshot, "b-duplicate")["shared"]
    assert "duplicate of one in b-duplicate" in get_reasons(snapshot, "b-duplicate")["twice"]


def test_plugin_lookup_during_loading_succeeds(snapshot):
    assert {"on-import", "in-hook", "by-register", "by-hook"} <= set(snapshot["packages"])
    assert "copy/nist/Misra1a" in snapshot["problems"]


def test_entry_points_sharing_module_or_name_all_load(snapshot):
    assert {"one", "two", "left", "right", "elsewhere", "not-auto", "lone", "optional"} <= set(snapshot["packages"])
    assert snapshot["packages"]["auto"] == "leastwise"


def test_broken_plugins_excludes_valid_plugins(snapshot):
    expected = {*BROKEN, *INVALID_ENTRY_POINTS, "a-duplicate", "b-duplicate", "a-wrapper"}
    assert {package for _, package, *_ in snapshot["broken"]} - {
        plugin.package for plugin in lw.broken_plugins()
    } == expected


def test_lookup_error_gives_remedy(snapshot):
    assert "pip install absent" in snapshot["errors"]["unavailable"]
    assert "Did you mean 'exits'?" in snapshot["errors"]["exit"]
    assert "KeyError" in snapshot["case"]


def test_plugin_imported_by_user_first_can_query_registry(tmp_path):
    install_plugin(tmp_path, "eager", "base = lw.solvers()['dogleg']\n" + make_plugin_source("eager"))
    nested = {"parent/__init__.py": "lw.solvers()\nNAME = 'nested'", "parent/hooks.py": "from parent import NAME\n"}
    nested["parent/hooks.py"] += make_plugin_source("Method(NAME, compute_step)")
    install_plugin(tmp_path, "nested", points=["nested = parent.hooks"], modules=nested)
    for first in ("eager", "parent"):
        assert {"eager", "nested"} <= set(evaluate_expression(tmp_path, "list(lw.solvers())", f"import {first}"))


def test_registry_interrupt_while_loading_propagates_and_resumes(tmp_path):
    interrupt_once = "import sys\nif not hasattr(sys, 'seen'):\n    sys.seen = True\n    raise KeyboardInterrupt\n"
    install_plugin(tmp_path, "a-slow", interrupt_once + make_plugin_source("slow"))
    install_plugin(tmp_path, "b-later", make_plugin_source("later"))
    setup = "try:\n    lw.solvers()\nexcept KeyboardInterrupt:\n    names = list(lw.solvers())"
    assert {"auto", "slow", "later"} <= set(evaluate_expression(tmp_path, "names", setup))


def test_registry_concurrent_lookups_call_each_hook_once(tmp_path):
    hook = HOOK + "calls.append(time.sleep(0.05))\n    return [Method('slow', compute_step)]"
    install_plugin(tmp_path, "slow", "import time\ncalls = []\n" + hook)
    setup = """
    from concurrent.futures import ThreadPoolExecutor
    solvers = lw.solvers
    seen = list(ThreadPoolExecutor(6).map(lambda _: "slow" in solvers(), range(6)))
    import slow
    """
    assert evaluate_expression(tmp_path, "[seen, len(slow.calls)]", setup) == [[True] * 6, 1]

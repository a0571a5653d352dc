import contextlib
import copy
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tomli
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import leastwise
from leastwise import InputError, LinearProblem, Reference, load_problem, save_problem
from leastwise.io.problem_files import schema
from leastwise.kit import compute_cost
from support import assert_allclose

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-1" / "problem.toml"
FIT = FIXTURE.read_text(encoding="utf-8")
LINEAR = """format = 1
[linear]
A = [[1, 0], [0, 1], [1, 1]]
b = [1, 2, 4]
lower = 0
upper = [1, inf]
weights = [1, 1, 1]
ridge = 0
[reference]
x = [1, 2.5]
cost = 0.25
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.toml"


def test_load_problem_format_1_fixture_keeps_every_field():
    first, second = pickle.loads(pickle.dumps(load_problem(FIXTURE)))
    problem, reference = second.problem, second.reference
    assert (first.name, second.name, second.kind) == ("lab/plane", "lab/plane@start2", "nonlinear")
    assert (second.tags, second.source[:11]) == ({"mine", "outliers"}, "Four points")
    assert (problem.loss, problem.f_scale) == ("huber", 3)
    assert_allclose([first.problem.x0, problem.x0], [[1, 1.5, 10], [-2.5, 4, 10]], 0)
    assert_allclose(problem.bounds, [[-np.inf, 0, 10], [np.inf, np.inf, 10]], 0)
    assert_allclose(problem.fun(reference.x), [1, -1, 1, -1], 0)
    assert_allclose([reference.x, reference.stderr], [[3, 2, 10], [1, 0.125, 0]], 0)
    assert reference.cost == compute_cost(problem, reference.x) == 2
    assert (reference.digits, reference.attainable, reference.other_costs, reference.cond) == (16, 14.5, (), 8)


def test_load_problem_bom_and_crlf_are_accepted(path):
    path.write_bytes(LINEAR.replace("\n", "\r\n").encode("utf-8-sig"))
    (case,) = load_problem(path)
    assert (case.name, case.kind, compute_cost(case.problem, case.reference.x)) == (
        "mine",
        "bounded",
        pytest.approx(0.25),
    )


def test_save_problem_fit_round_trips(path):
    u, v = np.meshgrid([1.0, 2, 3], [0.1, 0.7])
    y, sigma = np.sqrt(u + v), u / 7
    starts = [{"k": np.float32(0.5), "a": 2, "c": 1 / 3}, {"a": 3, "k": 1, "c": 5}]
    options = {"bounds": {"k": (0, None), "a": (None, None)}, "fixed": "c", "loss": "cauchy", "f_scale": 2}
    save_problem(path, "a*exp(-k*u) + c*v", {"u": u, "v": v}, y, starts, sigma=sigma, **options)
    first, second = (case.problem for case in load_problem(path))
    assert_allclose([first.x0, second.x0], [[0.5, 2, 1 / 3], [1, 3, 1 / 3]], 0)
    assert_allclose(first.bounds, [[0, -np.inf, 1 / 3], [np.inf, np.inf, 1 / 3]], 0)
    assert_allclose(first.fun(first.x0), ((2 * np.exp(-u / 2) + v / 3 - y) / sigma).ravel(), 1e-13)
    assert (first.loss, first.f_scale) == ("cauchy", 2)


def test_save_problem_poisson_loss_uses_y_as_counts(path):
    save_problem(path, leastwise.Formula("a*x"), [1, 2], [3, 0], {"a": 1}, loss="poisson", bounds=(0, 9))
    problem = load_problem(path)[0].problem
    assert_allclose([problem.counts, np.ravel(problem.bounds)], [[3, 0], [0, 9]], 0)


@given(arrays(complex, (3, 2), elements=st.complex_numbers(allow_nan=False, allow_infinity=False)), st.booleans())
@settings(max_examples=30)
def test_save_problem_linear_round_trips_exactly(A, bounded):
    A, options = (A.real, {"bounds": (0, [1, np.inf])}) if bounded else (A, {"weights": [1, 0, 2], "ridge": 0.1})
    problem, reference = (
        LinearProblem(A, A[::-1], **options),
        Reference(A[:2], 0.1, unique=False, other_costs=(0.7,), cond=3.0),
    )
    with tempfile.TemporaryDirectory() as directory:
        save_problem(f"{directory}/a,b.toml", problem, reference=reference, tags="mine")
        (case,) = load_problem(f"{directory}/a,b.toml")
    for key in ("A", "b", "bounds", "weights", "ridge", "kind"):
        np.testing.assert_equal(getattr(case.problem, key), getattr(problem, key))
    np.testing.assert_equal(vars(case.reference), vars(reference))
    assert (case.name, case.tags) == ("a_b", {"mine"})


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (FIT, "format = 1", "format = 2\nnew_key = 1", "format is 2.*upgrade"),
        (FIT, "format = 1", "format = true", "format = 1"),
        (FIT, "format = 1", "", "format = 1"),
        (FIT, "f_scale", "fscale", "fscale"),
        (FIT, "[24, 28,", '[24, "28",', r"fit\.y\[1\]"),
        (FIT, "[24, 28,", "[24, nan,", r"fit\.y\[1\] is nan"),
        (FIT, "[24, 28,", "[24; 28,", "line 17"),
        (FIT, "[24, 28,", "[24,5, 28,", r"fit\.x\.u must have shape \(5,\)"),
        (FIT, "[1, 1, 0.5,", "[1, 0, 0.5,", "sigma must be positive"),
        (FIT, '"y/2"', '"log(y - 24)"', r"response\[0\] is -inf"),
        (FIT, '"huber"', '"hubert"', "loss must be one of"),
        (FIT, '"huber"', '"poisson"', "sigma cannot be used"),
        (FIT, "b = 4, ", "", r"starts\[1\] has no value for 'b'"),
        (FIT, "b = 4, ", "b = 4, z = 1, ", r"starts\[1\] has 'z'"),
        (FIT, "b = 4,", "b = -4,", r"starts\[1\] has b = -4"),
        (FIT, "{ b = [0,", "{ B = [0,", "'B'.*not a parameter"),
        (FIT, "{ b = [0, inf]", '{ "τ" = [0, 1]', "τ is fixed at 10"),
        (FIT, "a*u +", "__import__('os') +", "__import__"),
        (FIT, "[3, 2, 10]", "[3, 2]", r"reference\.x must have shape \(3,\)"),
        (FIT, "cost = 2", "cost = inf", r"reference\.cost"),
        (FIT, "[reference]", "[linear]\nb = [1]\n[reference]", "either"),
        (LINEAR, "[1, 1]]", "[1]]", r"linear\.A must be a rectangular"),
        (LINEAR, "[1, 2, 4]", "[1, 2]", "A has 3 rows"),
        (LINEAR, "ridge = 0", "degree = 2", "either A, or x and degree"),
        (LINEAR, "ridge = 0", "degree = 1000000000", "degree"),
        (LINEAR, "lower = 0", "lower = 2", "no value"),
        (LINEAR, "lower = 0", "lower = " + "9" * 400, "lower"),
        (LINEAR, "lower = 0", "lower = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_load_problem_invalid_file_names_file_and_cause(path, text, old, new, message):
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=rf"(?s)mine\.toml: .*{message}"):
        load_problem(path)


def test_load_problem_missing_binary_or_oversized_file_raises(path):
    with pytest.raises(InputError, match=r"cannot read .*mine\.toml"):
        load_problem(path)
    path.write_text(LINEAR, encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        load_problem(path)
    os.truncate(path, (schema.MAX_MEGABYTES << 20) + 1)
    with pytest.raises(InputError, match="64 MB"):
        load_problem(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": lambda x, a: a * x}, "formula"),
        ({"model": LinearProblem([[1]], [1])}, "holds its own data"),
        ({"p0": [1.0]}, "p0 must be a dict"),
        ({"p0": {"b": 1}}, "'b'"),
        ({"y": [1, np.nan]}, r"y\[1\]"),
        ({"y": np.ma.masked_equal([1, 2], 2)}, "masked"),
        ({"sigma": np.eye(2)}, "sigma must have one entry for each y"),
        ({"bounds": {"a": (2, 1)}}, "bounds of 'a'"),
        ({"fixed": ["z"]}, "'z'"),
        ({"reference": 3}, "reference"),
    ],
)
def test_save_problem_invalid_input_keeps_existing_file(path, changes, message):
    path.write_text("old")
    with pytest.raises(InputError, match=message):
        save_problem(path, **{"model": "a*x", "x": [1, 2], "y": [1, 2], "p0": {"a": 1}} | changes)
    assert path.read_text() == "old"


def test_save_problem_on_full_disk_keeps_only_existing_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        save_problem(path, LinearProblem([[1]], [1]))
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("mine.toml", "old")]


def test_save_problem_through_symlink_keeps_link_and_permissions(path):
    link = path.with_name("link.toml")
    path.touch(mode=0o600)
    link.symlink_to(path)
    save_problem(link, LinearProblem([[2]], [1]))
    assert (link.is_symlink(), path.stat().st_mode & 0o777, load_problem(path)[0].problem.A) == (True, 0o600, 2)


def assert_evaluates_or_raises_input_error(content):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "fuzz.toml").write_bytes(content)
        cases = []
        with contextlib.suppress(InputError):
            cases = load_problem(Path(directory, "fuzz.toml"))
    for case in cases:
        problem = case.problem
        x = problem.x0 if case.kind == "nonlinear" else np.zeros((problem.A.shape[1], *problem.b.shape[1:]))
        assert compute_cost(problem, x) >= 0


KEYS = st.sampled_from(
    sorted({key for table in schema.Table.__subclasses__() for key in table.__struct_fields__} | {"a"})
)
VALUES = st.recursive(
    st.floats() | st.integers() | st.booleans() | st.text(max_size=4) | KEYS | st.dates(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.sampled_from([tomli.loads(FIT), tomli.loads(LINEAR)]), st.data())
@settings(max_examples=400)
def test_load_problem_random_value_loads_or_raises_input_error(document, data):
    node = document = copy.deepcopy(document)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 3))):
            break
        node = node[key]
    node[data.draw(st.just(key) | KEYS) if isinstance(node, dict) else key] = data.draw(VALUES)
    assert_evaluates_or_raises_input_error(tomli_w.dumps(document).encode())


@given(st.sampled_from([FIT.encode(), LINEAR.encode()]), st.integers(0, 600), st.integers(0, 30), st.binary(max_size=3))
@settings(max_examples=300)
def test_load_problem_corrupted_text_loads_or_raises_input_error(content, offset, deleted_count, inserted):
    offset %= len(content)
    assert_evaluates_or_raises_input_error(content[:offset] + inserted + content[offset + deleted_count :])

"""A stack is solved on its device, and only the members that fail there are copied to the host."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import leastwise as lw
from block_fixtures import set_device_block_size
from leastwise.linalg import EPS
from leastwise_plugins.distributed import array_api
from leastwise_problems.matrices import draw_gaussian, draw_integers, make_conditioned_matrix
from support import assert_allclose


@pytest.fixture(autouse=True)
def no_cheap_refinement(monkeypatch):
    monkeypatch.setattr("leastwise_plugins.auto.linear.blocks.MAX_CHEAP_ENTRIES", 0)


@settings(max_examples=30)
@given(n=st.integers(1, 8), extra_rows=st.integers(0, 30), power=st.integers(0, 3), seed=st.integers(0, 99))
def test_lstsq_stack_recovers_planted_solution_on_device(on_device, to_numpy, n, extra_rows, power, seed):
    rng, m, cond = np.random.default_rng(seed), n + extra_rows, 10.0**power
    U, V = np.linalg.qr(rng.normal(size=(7, m, m))).Q, np.linalg.qr(rng.normal(size=(7, n, n))).Q
    A, x = U[..., :n] * np.geomspace(1, 1 / cond, n) @ V, 1 + rng.random((7, n))
    residual, scales = U[..., n:].sum(axis=2) / cond / np.sqrt(m), 2.0 ** rng.integers(-60, 60, (7, n))
    matrix = on_device(A * scales[:, None])

    result = lw.lstsq(matrix, on_device((A @ x[..., None])[..., 0] - residual))

    assert (result.route, result.backend, result.success) == ("mgs", "array-api", True)
    assert result.x.device == result.residual.device == matrix.device
    # With ‖r‖ ≤ 1/κ both terms of Wedin's bound are at most κε; the factor 30 covers the dimensions.
    assert (norm(to_numpy(result.x) * scales - x, axis=1) <= 30 * cond * EPS * norm(x, axis=1)).all()
    assert_allclose(to_numpy(result.residual), residual, 0, 100 * EPS)
    assert_allclose(result.cost, (residual**2).sum(axis=1) / 2, 1e-10, 1e-27)
    assert result.rank.tolist() == [n] * 7
    assert result.statuses.tolist() == [lw.Status.CONVERGED] * 7
    ratios = np.linalg.cond(A / norm(A, axis=1, keepdims=True)) / result.cond
    assert 0.999 < ratios.min() <= ratios.max() < 1.001 * n


@pytest.mark.parametrize("refine", [None, False])
def test_lstsq_stack_copies_only_failed_members_to_host(on_device, to_numpy, monkeypatch, refine):
    A, b = draw_gaussian(40, 12, 3), draw_gaussian(40, 12)
    A[1], A[4, :, 2], A[9], b[12] = make_conditioned_matrix(12, 3, 1e9), A[4, :, 0], 0.0, 0.0
    A[15, :, 1] *= 1e-200
    A[20] *= 1e200
    b[25] *= 1e-300
    A[30, 5, 2], b[30, 5] = 1e20, 1e20  # A stiff row that leaves the scaled columns well conditioned.
    A[39], b[39] = 1e-200 * A[39], 1e150 * b[39]  # x overflows.
    shapes, to_host = [], array_api.to_host
    monkeypatch.setattr(array_api, "to_host", lambda array: shapes.append(tuple(array.shape)) or to_host(array))

    result, expected = lw.lstsq(on_device(A), on_device(b), refine=refine), lw.lstsq(A, b, refine=refine)

    assert shapes == [(40, 2), (8, 12, 3), (8, 12)]
    assert (result.status, result.message) == (lw.Status.NOT_FINITE, expected.message)
    assert result.statuses.tolist() == expected.statuses.tolist()
    assert result.rank.tolist() == expected.rank.tolist()
    assert_allclose(to_numpy(result.x)[:39], expected.x[:39], 1e-11)
    assert_allclose(to_numpy(result.residual)[:39], expected.residual[:39], 0, 1e-13)
    assert_allclose(result.cost[:39], expected.cost[:39], 1e-13)


@pytest.mark.parametrize(
    "options", [{"weights": np.arange(9.0)}, {"ridge": 2.0}, {"refine": True}, {"bounds": (0, 1)}, {"method": "svd"}]
)
def test_lstsq_stack_with_options_matches_host(on_device, to_numpy, options):
    A, b = draw_gaussian(5, 9, 3), draw_gaussian(5, 9)
    result, expected = lw.lstsq(on_device(A), on_device(b), **options), lw.lstsq(A, b, **options)
    assert_allclose(to_numpy(result.x), expected.x, 4 * EPS)
    assert_allclose(result.cost, expected.cost, 4 * EPS)


@pytest.mark.parametrize(("shape", "is_complex"), [((3, 2, 5), False), ((0, 5, 2), False), ((3, 5, 2), True)])
def test_lstsq_wide_empty_or_complex_stack_matches_host(on_device, to_numpy, shape, is_complex):
    A, b = draw_gaussian(*shape, complex_=is_complex), draw_gaussian(*shape[:2])
    assert_allclose(to_numpy(lw.lstsq(on_device(A), on_device(b), refine=False).x), lw.lstsq(A, b).x, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_lstsq_narrow_stack_and_host_rhs_compute_in_float64(on_device, to_numpy, monkeypatch, dtype):
    set_device_block_size(monkeypatch, 2**20)
    A, b = draw_integers(50, 20, 3), draw_gaussian(50, 20)

    result = lw.lstsq(on_device(A.astype(dtype)), b, residual=False)

    assert (result.route, result.residual) == ("mgs", None)
    assert_allclose(to_numpy(result.x), lw.lstsq(A, b).x, 0, 1e-15)


@pytest.mark.parametrize(("name", "index", "value"), [("A", (3, 2, 1), np.nan), ("b", (4, 7), np.inf)])
def test_lstsq_stack_nonfinite_entry_reports_index_in_whole_stack(on_device, name, index, value):
    arrays = {"A": draw_gaussian(6, 9, 3), "b": draw_gaussian(6, 9)}
    arrays[name][index] = value
    with pytest.raises(lw.InputError, match=rf"{name}\[{', '.join(map(str, index))}\] is {value}"):
        lw.lstsq(*map(on_device, arrays.values()))


@pytest.mark.parametrize("options", [{"refine": "yes"}, {"refin": False}])
def test_lstsq_stack_invalid_option_raises(on_device, options):
    with pytest.raises(lw.InputError, match="refin"):
        lw.lstsq(on_device(draw_gaussian(6, 9, 3)), on_device(draw_gaussian(6, 9)), **options)

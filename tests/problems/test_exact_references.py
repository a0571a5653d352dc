import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import leastwise
from leastwise.kit import LinearProblem, judge
from leastwise_problems.references.linear import compute_exact_reference
from support import assert_allclose

CASES = leastwise.problems()
LINEAR = [name for name in CASES if name.startswith("linear/")]
BOUNDED = [name for name in CASES if name.startswith(("nonnegative/", "bounded/"))]

to_fractions = np.frompyfunc(Fraction, 1, 1)


@st.composite
def draw_small_system(draw):
    m, n = draw(st.integers(1, 5)), draw(st.integers(1, 4))
    entries = st.integers(-2, 2).map(float)
    return draw(arrays(float, (m, n), elements=entries)), draw(arrays(float, m, elements=entries))


@given(draw_small_system())
def test_exact_reference_any_shape_and_rank_has_minimum_norm(system):
    A, b = system
    reference = compute_exact_reference(LinearProblem(A, b))
    assert_allclose(reference.x, np.linalg.pinv(A, rcond=1e-10) @ b, 0, atol=1e-12)
    assert reference.unique == (np.linalg.matrix_rank(A) == A.shape[1])


@given(draw_small_system())
def test_exact_reference_bounded_minimizes_over_all_active_sets(system):
    A, b = system
    costs = []
    for sides in itertools.product([-0.5, np.nan, 1], repeat=A.shape[1]):
        free, x = np.isnan(sides), np.nan_to_num(sides)
        x[free] = np.linalg.pinv(A[:, free], rcond=1e-10) @ (b - A @ x)
        costs.append(np.sum((A @ np.clip(x, -0.5, 1) - b) ** 2) / 2)
    assert_allclose(compute_exact_reference(LinearProblem(A, b, bounds=(-0.5, 1))).cost, min(costs), 0, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["sweep-large@1e16", "hilbert@12", "scaled-rows-and-columns", "complex@1e11", "wide@1e11"]
)
def test_exact_reference_ill_conditioned_matches_mpmath(name):
    case = CASES[f"linear/{name}"]
    with mpmath.workdps(100):
        A, b = mpmath.matrix(case.problem.A.tolist()), mpmath.matrix(case.problem.b.tolist())
        x = A.H * mpmath.lu_solve(A * A.H, b) if A.rows < A.cols else mpmath.lu_solve(A.H * A, A.H * b)
        assert_allclose(case.reference.x, [complex(value) for value in x], 3e-16)


@pytest.mark.parametrize("name", BOUNDED)
def test_exact_reference_bounded_satisfies_kkt_in_rational_arithmetic(name):
    problem, reference = CASES[name].problem, CASES[name].reference
    (lower, upper), A, x = problem.bounds, to_fractions(problem.A), to_fractions(reference.x)
    free = (lower < reference.x) & (reference.x < upper)
    if reference.unique and free.any():  # Undo the rounding of x, which would hide multipliers as small as 1e-20.
        with mpmath.workdps(80):
            G, g = A[:, free].T @ A[:, free], A[:, free].T @ (A @ x - to_fractions(problem.b))
            step = mpmath.lu_solve(mpmath.matrix(G.tolist()), mpmath.matrix(g.tolist()))
            x[free] -= [Fraction(str(value)) for value in step]
        assert_allclose(reference.x, x.astype(float), 3e-16)
    gradient = (A.T @ (A @ x - to_fractions(problem.b))).astype(float)
    size = np.linalg.norm(problem.A, axis=0) * np.linalg.norm(problem.b)
    tolerance = (1e-50 if reference.unique else 1e-15) * size
    assert ((lower <= reference.x) & (reference.x <= upper)).all()
    assert (gradient <= tolerance)[reference.x > lower].all()
    assert (gradient >= -tolerance)[reference.x < upper].all()


def test_attainable_digits_match_qr_accuracy():
    gaps = []
    for name in LINEAR:
        problem, reference = CASES[name].problem, CASES[name].reference
        if reference.unique and reference.attainable > 1:
            Q, R = np.linalg.qr(problem.A)
            gaps.append(
                judge(problem, np.linalg.solve(R, Q.conj().T @ problem.b), True, reference).digits
                - reference.attainable
            )
    assert min(gaps) > -1
    assert np.median(gaps) < 2

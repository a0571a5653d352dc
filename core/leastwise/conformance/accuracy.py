"""Checks of a solution against the error bound of the declared accuracy class, and of a backend's reduction."""

from typing import Any

import numpy as np

import leastwise as lw
from leastwise.api.dispatch import solve
from leastwise.base.arrays import EPS, Array
from leastwise.conformance.framework import Item, define_check, expect, expect_close, format_array
from leastwise.conformance.generators import DECAY, draw_noise, make_decay_batch
from leastwise.conformance.samples import SAMPLES, SOLUTION_RTOL
from leastwise.conformance.trials import Trial, select_subject, select_trials
from leastwise.linalg.reduction import Reduction
from leastwise.nonlinear.method import Method
from leastwise.problem.descriptors import Backend
from leastwise.registry.calls import get_policy

_MARGIN = 50  # Covers the dimensions in an error bound, and the rounding of the sample itself.
_ITERATIVE_RTOL = 1e-5  # An iterative method stops at a tolerance, so it is allowed a further error of this times κ.
_MAX_USEFUL_ERROR = 1e-3  # An error bound above this leaves fewer than three digits, so no accuracy is required.
_FACTOR_RTOL = 1e-10  # Far above the rounding error of factoring a well-conditioned sample, even through AᵀA.
_SHAPE_TOPICS = ("basic", "small-shapes", "rank-deficiency", "zero-columns", "wide", "complex")


def _has_reduction(algorithm: object) -> bool:
    return isinstance(algorithm, Backend) and not algorithm.damped


@define_check("accuracy", select_trials("conditioning"))
def check_error_bound(trial: Trial) -> None:
    """As κ grows to 1e10, the error stays within the bound of the declared class.

    A method may report failure where that bound leaves fewer than three digits, and an iterative one anywhere.
    """
    reference, accuracy = trial.reference, trial.accuracy
    assert reference is not None and reference.x is not None and reference.cond is not None  # noqa: PT018
    x_norm, cond = float(np.linalg.norm(reference.x)), reference.cond
    wedin_bound = _MARGIN * EPS * cond * (1 + cond * np.sqrt(2 * reference.cost) / x_norm)
    bounds = {"squares-condition": _MARGIN * EPS * cond**2, "iterative": wedin_bound + _ITERATIVE_RTOL * cond}
    bound, result = bounds.get(accuracy, wedin_bound), trial.solve()
    trial.expect_valid_status(result)
    if result.success or (accuracy != "iterative" and bound < _MAX_USEFUL_ERROR):
        error = np.linalg.norm(result.x - reference.x) / x_norm
        expected = f"success and a relative error of at most {bound:.2g}, for accuracy={accuracy!r}"
        expect(result.success and error <= bound, expected, f"{error:.2g}, with status {result.status}")


@define_check("accuracy", select_trials("several-sides"))
def check_several_sides(trial: Trial) -> None:
    """Several right-hand sides, or a stack of problems, give the same results as separate solves."""
    problem, result, stacked = trial.problem, trial.solve(), trial.problem.A.ndim == 3
    pairs = zip(problem.A, problem.b) if stacked else ((problem.A, b.copy()) for b in problem.b.T)
    separate_results = [solve(problem.with_data(*pair), method=trial.target) for pair in pairs]
    for name in ("x", "residual", "cost"):
        expected = np.stack([getattr(separate, name) for separate in separate_results], axis=0 if stacked else -1)
        expect_close(name, getattr(result, name), expected, SOLUTION_RTOL)


@define_check("accuracy", select_trials(*_SHAPE_TOPICS, when=_has_reduction))
def check_reduction(trial: Trial) -> None:
    """R is upper triangular, ‖Ax − b‖² = ‖R x[permutation] − c‖² + ρ² at every x, and any rank given is correct."""
    A, b, (reduction, permutation) = trial.problem.A, trial.problem.b, _reduce_sample(trial)
    R, n = reduction.R, A.shape[1]
    expect(R.ndim == 2 and len(R) <= n == R.shape[1], f"R to have {n} columns and no more rows", f"shape {R.shape}")
    expect(np.shape(reduction.c) == (len(R),), f"c to have shape {(len(R),)}", np.shape(reduction.c))
    expect(not np.tril(R, -1).any(), "zeros below the diagonal of R", R)
    expect(sorted(permutation) == list(range(n)), f"a permutation of 0 to {n - 1}", permutation)
    for x in (np.zeros(n), *draw_noise(2 * n + 2, n)):
        original = np.linalg.norm(A @ x - b) ** 2
        reduced = np.linalg.norm(R @ x[permutation] - reduction.c) ** 2 + reduction.rho**2
        expected = f"‖R x[permutation] − c‖² + ρ² = {original:.12g} at x = {format_array(x)}"
        expect(abs(reduced - original) <= _FACTOR_RTOL * (1 + original), expected, f"{reduced:.12g}")
    rank = np.linalg.matrix_rank(A)
    expect(reduction.rank in (None, rank), f"a rank of {rank}, or None", reduction.rank)


@define_check("accuracy", select_trials("basic", "complex", when=_has_reduction))
def check_extras(trial: Trial) -> None:
    """If they are offered, `q` and `qr` give an orthonormal Q with QR = A, and `reduce_another` the c of a new b."""
    reduction, permutation = _reduce_sample(trial)
    A = trial.problem.A[:, permutation]
    factors = [(reduction.q(), reduction.R, A)] if reduction.q else []
    factors += [(*reduction.qr(), trial.problem.A)] if reduction.qr else []
    for Q, R, product in factors:
        expect_close("QR", Q @ R, product, _FACTOR_RTOL)
        expect_close("QᴴQ", Q.conj().T @ Q, np.eye(Q.shape[1]), _FACTOR_RTOL)
    if reduction.reduce_another:
        b = draw_noise(len(A)).astype(A.dtype)
        c = reduction.reduce_another(b.copy())
        expect_close("Rᴴc = Aᴴb", reduction.R.conj().T @ c, A.conj().T @ b, _FACTOR_RTOL, "for another b")


@define_check("accuracy", select_trials(*_SHAPE_TOPICS, "conditioning", when=_has_reduction))
def check_damped_solves(trial: Trial) -> None:
    """For λ from 1e-8 to 100, the damped solve from R and c matches that of the stacked matrix [A; √λ I]."""
    A, b, (reduction, permutation) = trial.problem.A, trial.problem.b, _reduce_sample(trial)
    stable = trial.accuracy == "backward-stable"
    if not stable and trial.reference and (trial.reference.cond or 1) ** 2 * EPS > _MAX_USEFUL_ERROR:
        return
    for damping in (1e-8, 1e-4, 1.0, 100.0):
        trial.variation = f"λ = {damping:g}"
        x = _solve_damped(A, b, damping)[permutation]
        cond, x_norm = np.sqrt(1 + 1 / damping), np.linalg.norm(x)  # Every sample has ‖A‖ near 1.
        residual_norm = np.linalg.norm(A[:, permutation] @ x - b) + (0 if stable else x_norm)
        bound = _MARGIN * EPS * cond * (x_norm + np.linalg.norm(b) + cond * residual_norm)
        error = np.linalg.norm(_solve_damped(reduction.R, reduction.c, damping) - x)
        expect(error <= bound, f"an error of at most {bound:.2g} in x = {format_array(x)}", f"{error:.2g}")


def _list_inner_trials(subject: Any) -> list[Trial]:
    names = ("nonlinear/plain", "nonlinear/box@differences", "nonlinear/repeated-column", "nonlinear/3x7")
    samples = [SAMPLES[name] for name in names] if isinstance(subject, Backend) else []
    return [Trial(subject, sample) for sample in samples if sample.needs <= {*subject.takes, "bounds"}]


@define_check("accuracy", _list_inner_trials)
def check_inner_solves(trial: Trial) -> None:
    """As the `backend` of the nonlinear method that `auto` tries first, it solves nonlinear problems."""
    method = get_policy().list_attempts({})[0][0]
    trial.record_call(f"lw.solve(problem, method={method!r}, backend={trial.target.name!r})")
    trial.expect_solved(solve(trial.problem, method=method, backend=trial.target))


@define_check("accuracy", select_subject(Method, f"noisy curves of {DECAY}"))
def check_batches(item: Item) -> None:
    """For a `Method`, `fit_many` agrees with `fit` to 6 digits, whatever the number of threads or the chunk size."""
    from threadpoolctl import threadpool_limits

    method, (x, Y, p0) = item.target, make_decay_batch()
    for thread_count, chunk_size in ((1, 1000), (2, 5), (3, 1)):
        call = f"lw.fit_many({DECAY!r}, x, Y, p0, method={method.name!r}, chunk_size={chunk_size})"
        item.code = f"x, Y, p0 = leastwise.conformance.generators.make_decay_batch(); {call}"
        item.variation = f"{thread_count} thread(s)"
        with threadpool_limits(thread_count):
            batch = lw.fit_many(DECAY, x, Y, p0, method=method, chunk_size=chunk_size)
        for k, y in enumerate(Y):
            fit = lw.fit(DECAY, x, y, p0, method=method)
            is_close = not fit.success or np.allclose(batch.x[k], fit.x, rtol=SOLUTION_RTOL, atol=0)
            expected = f"x = {format_array(fit.x)} and success={fit.success} for curve {k}, as from fit"
            actual = f"x = {format_array(batch.x[k])} and success={batch.success[k]}"
            expect(fit.success == batch.success[k] and is_close, expected, actual)


def _reduce_sample(trial: Trial) -> tuple[Reduction, Array]:
    """The backend's reduction of the sample, and its column permutation."""
    trial.record_call(f"lw.backends()[{trial.target.name!r}].reduce(problem.A, problem.b)")
    reduction = trial.target.reduce(trial.problem.A.copy(), trial.problem.b.copy())
    expect(isinstance(reduction, Reduction), "a Reduction", type(reduction).__name__)
    permutation = range(reduction.R.shape[-1]) if reduction.permutation is None else reduction.permutation
    return reduction, np.asarray(permutation)


def _solve_damped(A: Array, b: Array, damping: float) -> Array:
    n = A.shape[1]
    return np.linalg.lstsq(np.vstack([A, np.sqrt(damping) * np.eye(n)]), np.concatenate([b, np.zeros(n)]))[0]

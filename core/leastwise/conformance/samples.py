"""Every input that the suite gives to a solver or a backend, by name and by topic."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from leastwise.conformance import generators
from leastwise.conformance.generators import Instance, make_decay, make_dependent_matrix, make_matrix, plant_solution
from leastwise.problem.descriptors import KINDS
from leastwise.problem.nonlinear import LOSSES

LINEAR, NONLINEAR = ("linear", "nonnegative", "bounded"), ("nonlinear",)
ROUNDING_RTOL = 1e-12  # The rounding error of a short, well-conditioned computation, with a margin of about 1000.
REPEAT_RTOL = 1e-9  # A repeated computation may sum in another order, in another thread or memory layout.
SOLUTION_RTOL = 1e-6  # Two code paths to one solution may stop at different iterates.


class Sample(NamedTuple):
    """One input of the suite."""

    name: str  # `kind/problem`. A nonlinear one also exists without its Jacobian, as `kind/problem@differences`.
    kind: str
    topic: str  # The key by which checks select it.
    description: str  # For a failure report.
    make: Callable[[], Instance]  # Returns a new copy of the problem, and its reference if that is known.
    needs: frozenset[str]  # The capabilities that it requires.
    may_fail: bool  # Whether a failure status is acceptable.


def _expand(
    topic: str,
    name: str,
    description: str,
    make: Callable[[str], Instance],
    kinds: Collection[str] = KINDS,
    needs: str = "",
    may_fail: bool = False,
) -> Iterator[Sample]:
    """The sample `make(kind)` for each of `kinds`, and the nonlinear one again without its Jacobian."""
    capabilities = frozenset(needs.split())
    for kind in kinds:
        yield Sample(f"{kind}/{name}", kind, topic, description, partial(make, kind), capabilities, may_fail)
        if kind == "nonlinear":
            remake = partial(_make_variant, make, kind, jac=None)
            text = f"{description}, with no Jacobian"
            yield Sample(f"{kind}/{name}@differences", kind, topic, text, remake, capabilities, may_fail)


def _make_variant(make: Callable[[str], Any], kind: str, **changes: Any) -> Instance:
    """The nonlinear problem `make(kind)` with another x0 or jac, and so with the same reference."""
    problem, reference = make(kind)
    return problem.replace(**changes), reference


def _plant_in(A: Any, **options: Any) -> Callable[[str], Instance]:
    return partial(plant_solution, A=A, **options)


def _generate_basic() -> Iterator[Sample]:
    yield from _expand("basic", "plain", "12 × 5 with κ = 3", _plant_in(make_matrix()))
    make = _plant_in(make_matrix(30, 8, 2), residual_norm=0, active=False)
    yield from _expand("basic", "exact", "30 × 8 with κ = 2 and no residual", make)
    yield from _expand("basic", "straight", "Ax − b, with one jac array", lambda _: generators.make_affine(), NONLINEAR)
    for name, start in (("box", 0.5), ("start-on-bounds", -1.0)):
        make = partial(_make_variant, _plant_in(make_matrix(), box=True), x0=np.full(5, start))
        text = f"12 × 5 within [−1, 3], from {start}, with two bounds active"
        yield from _expand("bounds", name, text, make, NONLINEAR, "bounds")
    for loss in LOSSES[1:]:
        scale, needs = (20, "poisson") if loss == "poisson" else (1, "loss")
        make = partial(lambda _, **options: make_decay([3.5, 0.9], **options), scale=scale, loss=loss)
        yield from _expand("losses", loss, f"a decay under the {loss} loss", make, NONLINEAR, needs)
    for name, text in (("multiple", "three right-hand sides"), ("stacked", "a stack of three problems")):
        make = partial(generators.make_multiple_rhs, stacked=name == "stacked")
        yield from _expand("several-sides", name, text, make, LINEAR, name)


def _generate_ill_conditioned() -> Iterator[Sample]:
    for power, norm in ((2, 0), (4, 0), (6, 0), (8, 0), (10, 0), (2, 1), (4, 1), (6, 1e-5), (12, 0), (14, 0)):
        name, text = f"cond-1e{power}-residual-{norm:g}", f"40 × 8 with κ = 1e{power} and a residual of {norm:g}"
        make = _plant_in(make_matrix(40, 8, 10.0**power), residual_norm=norm, active=False)
        topic = "conditioning" if power <= 10 else "false-convergence"
        yield from _expand(topic, name, text, make, KINDS if power <= 4 else LINEAR, may_fail=True)


def _generate_false_convergence() -> Iterator[Sample]:
    expand = partial(_expand, "false-convergence", kinds=NONLINEAR, may_fail=True)
    yield from expand("rosenbrock", "Rosenbrock's valley", lambda _: generators.make_rosenbrock())
    yield from expand("plateau", "a decay from rate 80, where the model is ≈ 0", lambda _: make_decay([1.0, 80.0]))
    yield from expand("faint", "a decay of height 1e-9", lambda _: make_decay([1.0, 2.0], scale=1e-9))
    yield from expand("distant-peak", "a peak of width 1 at t = 1e9", lambda _: generators.make_distant_peak())
    yield from expand("faint", "12 × 5 with entries near 1e-9", _plant_in(make_matrix(), scale=1e-9), kinds=LINEAR)


def _generate_degenerate() -> Iterator[Sample]:
    low_rank = np.round(3 * generators.draw_noise(12, 2)) @ np.round(3 * generators.draw_noise(2, 5)) / 64
    for topic, name, text, A in (
        ("rank-deficiency", "repeated-column", "with its first column twice", make_dependent_matrix(1)),
        ("rank-deficiency", "multiple-columns", "with two multiples of column 0", make_dependent_matrix(2, 0.5)),
        ("rank-deficiency", "rank-2", "of rank 2", low_rank),
        ("zero-columns", "zero-last-column", "whose last column is zero", make_dependent_matrix(0)),
        ("zero-columns", "zero-first-column", "whose first column is zero", make_dependent_matrix(0)[:, ::-1].copy()),
    ):
        yield from _expand(topic, name, f"12 × 5 {text}", _plant_in(A, active=name != "rank-2"), needs="rank-deficient")
    make = _plant_in(np.zeros((6, 3)), active=False)
    yield from _expand("zero-columns", "zero-matrix", "6 × 3 of zeros", make, LINEAR, "rank-deficient")
    for m, n in ((3, 7), (1, 4), (1, 1), (6, 1), (4, 4)):
        topic, needs = ("wide", "wide") if m < n else ("small-shapes", "")
        yield from _expand(topic, f"{m}x{n}", f"{m} × {n}", _plant_in(make_matrix(m, n, 2), active=False), needs=needs)
    make = _plant_in(make_matrix() + 0.1j * generators.draw_noise(5, 12).T)
    yield from _expand("complex", "complex", "12 × 5 and complex", make, ("linear", "nonlinear"), "complex")


def _generate_extreme_scales() -> Iterator[Sample]:
    def expand(name: str, text: str, failing_kinds: Collection[str], **options: Any) -> Iterator[Sample]:
        for sample in _expand("extreme-scales", name, f"12 × 5 with {text}", _plant_in(make_matrix(), **options)):
            yield sample._replace(may_fail=sample.kind in failing_kinds)

    for scale in (1e-100, 1e100):
        yield from expand(f"size-{scale:g}", f"residuals near {scale:g}", (), scale=scale)
        yield from expand(f"unit-{scale:g}", f"unknowns near {scale:g}", NONLINEAR, units=scale)
    for scale in (1e-200, 1e200):
        yield from expand(f"size-{scale:g}", f"residuals near {scale:g}, out of range if squared", KINDS, scale=scale)
    yield from expand("mixed-units", "unknowns from 1e-12 to 1e12", NONLINEAR, units=np.geomspace(1e-12, 1e12, 5))


def _generate_special_points() -> Iterator[Sample]:
    expand = partial(_expand, "nan-at-trial", kinds=NONLINEAR)
    for value in (np.nan, np.inf):
        make: Any = partial(lambda _, value: generators.make_undefined_at_trial(value), value=value)
        yield from expand(f"{value}-at-trial", f"12 × 5, {value} at the first trial point", make)
    yield from expand("logarithm", "log x = 0, NaN below zero", lambda _: generators.make_logarithm())
    for name, norm in (("at-optimum", 0.3), ("at-root", 0.0)):
        make = _plant_in(make_matrix(), residual_norm=norm, at_optimum=True)
        yield from _expand("start-at-optimum", name, f"12 × 5 from its solution, with ‖r‖ = {norm:g}", make, NONLINEAR)
    yield from _expand("start-at-optimum", "zero-side", "12 × 5 with b = 0", generators.make_zero_rhs, LINEAR)


_GROUPS = _generate_basic(), _generate_ill_conditioned(), _generate_false_convergence(), _generate_degenerate()
SAMPLES = {sample.name: sample for sample in chain(*_GROUPS, _generate_extreme_scales(), _generate_special_points())}

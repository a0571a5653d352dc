"""The nonlinear collection."""

from collections.abc import Callable
from functools import partial

from leastwise.kit import Case
from leastwise_problems.mgh.cases import list_other_sizes
from leastwise_problems.nonlinear import equations, fits
from leastwise_problems.references.planting import Planted, make_planted_case

TABLE: dict[str, tuple[Callable[[], Planted], str, str]] = {
    "tangent-circle": (equations.make_tangent_circle, "rank-deficient zero-residual", "A line that touches a circle"),
    "sphere-and-plane": (equations.make_sphere_and_plane, "wide zero-residual", "Two equations in four unknowns"),
    "rosenbrock-in-a-box": (equations.make_bounded_rosenbrock, "bounded", "Rosenbrock's valley, cut off by a bound"),
    "redundant-factor": (
        fits.make_redundant_factor,
        "rank-deficient quick",
        "Only the product of two parameters matters",
    ),
    "redundant-shift": (fits.make_redundant_shift, "rank-deficient", "An exponential with an amplitude and a shift"),
    "one-decay-as-two": (fits.make_redundant_decay, "rank-deficient zero-residual", "Two exponentials fitted to one"),
    "picoamps": (fits.make_picoamp_decay, "badly-scaled", "A decay of picoamperes over nanoseconds"),
    "distant-peak": (fits.make_distant_peak, "badly-scaled", "A line of width 1e3 at a frequency of 9e9"),
    "noisy-decay": (fits.make_noisy_decay, "large-residual", "A decay whose noise is as large as its signal"),
    "capped-rate": (fits.make_capped_rate, "bounded quick", "A decay whose rate is pressed against an upper bound"),
    "zero-baseline": (fits.make_zero_baseline, "bounded", "A peak on a baseline that would be negative"),
    "start-on-bounds": (fits.make_start_on_bounds, "bounded", "Saturation, from a corner of the box to its interior"),
    "fixed-parameter": (
        fits.make_fixed_parameter,
        "bounded",
        "A logistic curve with its ceiling fixed by equal bounds",
    ),
    "outliers-soft-l1": (partial(fits.make_outliers, "soft_l1"), "outliers", "A decay with one point in ten far off"),
    "outliers-huber": (partial(fits.make_outliers, "huber"), "outliers quick", "A decay with one point in ten far off"),
    "outliers-cauchy": (partial(fits.make_outliers, "cauchy"), "outliers", "A decay with one point in ten far off"),
    "outliers-arctan": (partial(fits.make_outliers, "arctan"), "outliers", "A decay with one point in ten far off"),
    "impedance": (fits.make_impedance, "complex badly-scaled", "The impedance of a resistor and an RC pair"),
    "free-induction": (fits.make_free_induction, "complex", "A damped complex oscillation"),
}


def list_cases() -> list[Case]:
    """Every case of the collection."""
    return [
        make_planted_case(f"nonlinear/{name}", "nonlinear", *entry) for name, entry in TABLE.items()
    ] + list_other_sizes()

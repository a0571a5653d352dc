"""The options of the minimizer: validated, with their defaults, and stored in a state."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError, InputTypeError
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import STATE, State
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Iterate

XTOL = 1e-11  # NIST certifies 11 digits, and each further one costs an iteration on a large residual.
_MIN_ITERATIONS, _ITERATIONS_PER_PARAMETER = 2500, 100  # Enough for a textbook method in a curved valley.
# Every other option lies between 0 and 1.
_RANGES = {"grow": (1.0, math.inf), **dict.fromkeys(("first_radius", "restraint", "straight_steps"), (0.0, math.inf))}
_ZERO_ALLOWED = {"restraint": 0, "straight_steps": 0, "accept_ratio": 0, "ftol": 0}


def get_default_budget(problem: NonlinearProblem, parts: Parts) -> int:
    """The default `max_nfev`: a number of iterations, times the calls that each takes."""
    n = len(problem.x0)
    jacobian_count = n + 1 if parts.needs_hessian and problem.hess is None else 1
    return max(_MIN_ITERATIONS, _ITERATIONS_PER_PARAMETER * n) * (1 if problem.jac else (n + 1) * jacobian_count)


def make_settings(parts: Parts, **options: float) -> Array:
    """An array of one state, which holds the method's options and is otherwise zero."""
    state = np.zeros(1, STATE)
    for name, value in {"xtol": XTOL, **parts.defaults, **options}.items():
        if name == "ftol":
            raise InputError("ftol is not offered for a compiled batch of fits; use xtol")
        state[name] = validate_option(name, value)
    return state


def validate_option(name: str, value: Any) -> float:
    low, high = _RANGES.get(name, (0.0, 1.0))
    if not (isinstance(value, (int, float, np.number)) and (low < value < high or value == _ZERO_ALLOWED.get(name))):
        raise InputError(f"{name} must be a number between {low} and {high}, not {value!r}")
    return float(value)


def make_state(parts: Parts, options: dict[str, float]) -> State:
    """The state in which a solve begins."""
    template = _get_state_bytes(parts, *[(name, validate_option(name, value)) for name, value in options.items()])
    return np.frombuffer(bytearray(template), STATE)[0]


@lru_cache(maxsize=256)
def _get_state_bytes(parts: Parts, *options: tuple[str, float]) -> bytes:
    return make_settings(parts, **dict(options)).tobytes()


def wrap_callback(callback: Callable[..., Any]) -> Callable[[Iterate], bool]:
    """SciPy's convention: x, or the iterate if the parameter is named `intermediate_result`; True or StopIteration."""
    if not callable(callback):
        raise InputTypeError(f"callback must be a function, not {type(callback).__name__}")
    try:
        takes_iterate = "intermediate_result" in inspect.signature(callback).parameters
    except ValueError:  # Some built-in functions have no signature.
        takes_iterate = False

    def call(point: Iterate) -> bool:
        try:
            return bool(callback(intermediate_result=point) if takes_iterate else callback(point.x))
        except StopIteration:
            return True

    return call

"""Validating a solver's options and its result."""

from typing import Any

from leastwise.base.errors import InputTypeError, PluginError
from leastwise.base.text import suggest_name
from leastwise.problem.descriptors import Problem, Solver
from leastwise.problem.result import Result, Status


def run_solver(solver: Solver, problem: Problem, options: dict[str, Any]) -> Result:
    """Check the options, call the solver, and set the result's `method` if it is empty."""
    if options and solver.options is not None:
        require_options(solver.name, options, solver.options)
    result: object = solver.solve(problem, **options)
    if not isinstance(result, Result):
        raise PluginError(f"{solver.name!r} must return a Result, but returned {type(result).__name__}")
    if result.method:
        return result
    if not isinstance(result.status, Status):
        raise PluginError(f"{solver.name!r} must give a Status, such as Status.CONVERGED, but gave {result.status!r}")
    return result.replace(method=solver.name)


def require_options(name: str, given: dict[str, Any], known: frozenset[str]) -> None:
    """Raise an `InputTypeError` for the first option in `given` that is not in `known`."""
    for option in given:
        if option not in known:
            hint = suggest_name(option, known, f"Its options: {', '.join(sorted(known)) or 'none'}.", cutoff=0.6)
            raise InputTypeError(f"{name!r} has no option {option!r}. {hint}")

"""`solve`: looks up the solver or backend by name, and dispatches on the kind of problem."""

from typing import Any

from leastwise.base.errors import InputTypeError, UnsupportedError
from leastwise.linear.driver import solve_linear
from leastwise.problem.descriptors import Backend, Case, Problem, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result
from leastwise.registry.manager import REGISTRY
from leastwise.registry.validation import run_solver


def solve(
    problem: Problem | Case | str,
    *,
    method: str | Solver | Backend = "auto",
    backend: str | Backend = "auto",
    **options: Any,
) -> Result:
    """Solve a problem of any kind: a `LinearProblem`, a `NonlinearProblem`, a `Case`, or the name of one.

    `method` and `backend` are names or descriptors. Further keywords are the solver's own options.
    """
    if not isinstance(problem, LinearProblem | NonlinearProblem):
        case = REGISTRY.find(problem, "problems") if isinstance(problem, str) else problem
        if not isinstance(case, Case):
            raise InputTypeError(f"problem must be a problem, a Case or the name of one, not {type(problem).__name__}")
        problem = case.problem
    algorithm = method if isinstance(method, Solver | Backend) else REGISTRY.find(method, "solvers", "backends")
    if reason := algorithm.get_unsupported_reason(problem):
        raise UnsupportedError(reason)
    if backend != "auto":
        options["backend"] = backend if isinstance(backend, Backend) else REGISTRY.find(backend, "backends")
    if isinstance(problem, LinearProblem):
        return solve_linear(problem, algorithm, options)
    assert isinstance(algorithm, Solver)
    return run_solver(algorithm, problem, options)

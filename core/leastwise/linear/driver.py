"""Dispatch on the storage of a linear problem, and transform it into one that the plugin accepts."""

from functools import partial
from typing import Any

import numpy as np

from leastwise.linear import transforms
from leastwise.linear.backend_solve import solve_by_backend
from leastwise.linear.blocks.driver import solve_in_blocks
from leastwise.linear.sparse.driver import solve_sparse
from leastwise.problem.descriptors import Backend, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Result
from leastwise.registry.validation import require_options, run_solver

_REAL = np.dtype(np.float64)


def solve_linear(problem: LinearProblem, algorithm: Solver | Backend, options: dict[str, Any]) -> Result:
    """Solve with a solver or a backend, after removing every feature that `algorithm.takes` does not declare."""
    if problem.in_blocks:
        return solve_in_blocks(problem, algorithm, options, solve_linear)
    if problem.storage != "dense" or (algorithm.damped and problem.A.ndim == 2):
        return solve_sparse(problem, algorithm, options)
    A, b = problem.A, problem.b
    is_basic = b.ndim == 1 and A.dtype is b.dtype is _REAL and problem.weights is None and not problem.ridge and A.size
    if not is_basic and (result := _solve_transformed(problem, algorithm, options)):
        return result
    if "unchecked" not in algorithm.takes:
        problem.require_finite()
    if isinstance(algorithm, Solver):
        return run_solver(algorithm, problem, options)
    require_options(algorithm.name, options, frozenset())
    return solve_by_backend(algorithm, A, b)


def _solve_transformed(problem: LinearProblem, algorithm: Solver | Backend, options: dict[str, Any]) -> Result | None:
    """Apply one transform and solve recursively. Returns None if the algorithm accepts the problem as it is."""
    A, b, takes = problem.A, problem.b, algorithm.takes
    is_weighted, is_empty = problem.weights is not None or problem.ridge, not (A.size and b.size)
    needs_loop = A.ndim == 3 and (isinstance(algorithm, Backend) or "stacked" not in takes)
    needs_loop |= A.ndim == b.ndim == 2 and "multiple" not in takes
    needs_embedding = "c" in (A.dtype.kind, b.dtype.kind) and "complex" not in takes
    if not (is_weighted or is_empty or needs_loop or needs_embedding or A.dtype != b.dtype):
        return None
    problem.require_finite()  # Before any transform, so that the error gives the caller's index.
    solve = partial(solve_linear, algorithm=algorithm, options=options)
    if is_weighted:
        # A method that squares κ may satisfy wide equations without finding their minimum-norm solution.
        takes_wide = "wide" in takes and algorithm.accuracy != "squares-condition"
        return transforms.solve_weighted(problem, solve, takes_wide=takes_wide)
    if is_empty:
        return transforms.solve_empty(problem, algorithm.name)
    if needs_embedding:
        return transforms.solve_as_real(problem, solve)
    if needs_loop:
        return transforms.solve_separately(problem, solve)
    return solve(problem.with_data(A.astype(np.complex128, copy=False), b.astype(np.complex128, copy=False)))

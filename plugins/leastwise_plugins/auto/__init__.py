"""The default method, and every choice of route, backend and retry. It chooses only among built-in plugins."""

from functools import partial
from typing import Any

from leastwise.kit import Backend, LinearProblem, Policy, Problem, Result, find_descriptor
from leastwise.linalg import get_storage
from leastwise_plugins.auto import bounded, nonlinear, readers, sparse
from leastwise_plugins.auto.linear import blocks, dense
from leastwise_plugins.bounded import interior_point


def solve(problem: Problem, **options: Any) -> Result:
    if not isinstance(problem, LinearProblem):
        return nonlinear.solve(problem, **options)
    policy = sparse if problem.storage != "dense" else dense if problem.bounds is None else bounded
    return policy.solve(problem, **options)


def select_backend(A: Any) -> Backend:
    """Householder QR for a dense matrix, since it is backward stable at any rank and scale."""
    return (
        find_descriptor("householder", "backends") if get_storage(A) == "dense" else sparse.select_jacobian_backend(A)
    )


POLICY = Policy(
    "auto",
    solve,
    kinds=("linear", "nonnegative", "bounded", "nonlinear"),
    takes={"rank-deficient", "wide", "complex", "multiple", "stacked", "unchecked", "sparse", "operator", "weighted"}
    | {"bounds", "loss", "poisson", "linear-starts"},
    summary="The fastest route that is safe for the problem.",
    select_backend=select_backend,
    select_gram_backend=partial(find_descriptor, "normal-equations", "backends"),
    select_block_reader=readers.select_block_reader,
    solve_blocks=blocks.solve_blocks,
    solve_block_stack=blocks.solve_stack,
    reduce_blocks=blocks.reduce_blocks,
    solve_damped_bounded=interior_point.solve,
    list_attempts=nonlinear.list_attempts,
)

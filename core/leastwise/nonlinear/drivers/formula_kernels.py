"""A formula as two kernels: one for a single row of the linear model, and one that sums JᵀJ over all of them.

They are written out as source, with each sum in a variable of its own, so that the sums stay in vector registers.
The source holds only numbers and names made here, never the user's text.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from leastwise.compiler import functions
from leastwise.compiler.kernels import Kernel, lean
from leastwise.expression.graph import chain_multiply
from leastwise.expression.model import BoundFormula
from leastwise.expression.program import PROGRAM_FUNCTIONS
from leastwise.nonlinear.loss import LINEAR, POISSON, compute_loss, compute_weight

_SOURCE = """
def evaluate_point(p, X, y, weights, i):
    {loads}
    {statements}
    weight = weights[i]
    return {weighted}

def row(X, y, weights, f_scale, curvature_floor, p, i, out):
    r, {derivatives} = evaluate_point(p, X, y, weights, i)
    out[{n} + 2] = r
    {weighting}
    {stores}
    out[{n}], out[{n} + 1] = r, root
    return cost

def accumulate(X, y, weights, f_scale, curvature_floor, p, G, g):
    total = {sums} = 0.0
    for i in range(len(y)):
        r, {derivatives} = evaluate_point(p, X, y, weights, i)
        {weighting}
        total += cost
        {additions}
    {results}
    return total
"""


class FormulaKernels(NamedTuple):
    """Each returns twice the cost of its rows, in the units of `compute_loss`."""

    row: Callable[..., float]
    """Writes row i of the weighted Jacobian in `out`, then the residual, its weight and its unweighted value."""
    accumulate: Callable[..., float]
    """Writes JᵀJ into the upper triangle of G, and Jᵀr into g."""


@lru_cache(maxsize=256)
def generate_kernels(model: BoundFormula, loss: int) -> FormulaKernels:
    program, n = model.generate_program(), len(model.parameters)
    columns = [f"d{j}" for j in range(n)]
    sums = {f"G[{j}, {k}]": (f"G{j}_{k}", f"d{j} * d{k}") for j in range(n) for k in range(j, n)}
    sums |= {f"g[{j}]": (f"g{j}", f"d{j} * r") for j in range(n)}
    scale = "y[i]" if loss == POISSON else "f_scale"
    weighting = [
        f"cost = compute_loss({loss}, r, {scale})",
        f"root, r = compute_weight({loss}, r, {scale}, curvature_floor)",
    ]
    source = _SOURCE.format(
        n=n,
        loads="; ".join(
            [f"p{j} = p[{j}]" for j in range(n)] + [f"x{k} = X[{k}, i]" for k in range(len(model.predictors))]
        ),
        statements="; ".join(program.setup + program.body),
        # A point that is left out has no weight, and its NaN must not count.
        weighted=", ".join(f"apply_weight(weight, {term})" for term in [f"{program.value} - y[i]", *program.gradient]),
        derivatives=", ".join(columns) + ",",
        weighting="cost, root = r * r, 1.0"
        if loss == LINEAR
        else "; ".join(weighting + [f"{d} *= root" for d in columns]),
        stores="; ".join(f"out[{j}] = d{j}" for j in range(n)),
        sums=" = ".join(name for name, _ in sums.values()),
        additions="; ".join(f"{name} += {term}" for name, term in sums.values()),
        results="; ".join(f"{target} = {name}" for target, (name, _) in sums.items()),
    )
    namespace: dict[str, Any] = {
        name: getattr(functions, name, None) or getattr(math, name, None) for name in PROGRAM_FUNCTIONS
    }
    namespace |= {
        "abs": abs,
        "min": min,
        "max": max,
        "chain_multiply": chain_multiply,
        "apply_weight": _apply_weight,
        "compute_loss": compute_loss,
        "compute_weight": compute_weight,
    }
    namespace["__name__"] = __name__
    exec(compile(source, __file__, "exec"), namespace)  # Under this file's name, so that numba can cache it.
    # Only the sums may be reordered: in the model, (x − c) + d is not x + (d − c).
    namespace["evaluate_point"] = Kernel(namespace["evaluate_point"], inline=True, allocates=False)
    return FormulaKernels(
        Kernel(namespace["row"], allocates=False), Kernel(namespace["accumulate"], reorder=True, allocates=False)
    )


@lean
def _apply_weight(weight: float, value: float) -> float:
    return weight * value if weight else 0.0

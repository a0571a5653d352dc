"""Choosing among several attempts at one problem: retries, further starts, or those of a compiled batch."""

import math

from leastwise.problem.result import Result

COST_TIE = 1e-8  # Costs that agree to √ε belong to one minimum, since the tolerances on x leave about that much.


def select_best_result(results: list[Result], zero_cost: float = 0.0) -> Result:
    """The first success that ties with the lowest cost, or else the lowest. Costs below `zero_cost` all tie."""
    lowest = min(results, key=lambda result: math.inf if math.isnan(result.cost) else result.cost)
    max_cost = lowest.cost * (1 + COST_TIE) + zero_cost
    return next((result for result in results if result.success and result.cost <= max_cost), lowest)

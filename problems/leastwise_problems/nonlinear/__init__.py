"""Nonlinear problems with what the classical sets lack: bounds, outliers, redundancy and complex residuals."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.nonlinear.cases import list_cases

    return list_cases()

"""NIST's 27 certified nonlinear regressions, each from both of its starts."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.nist.cases import list_cases

    return list_cases()

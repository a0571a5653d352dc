"""NIST's 11 certified linear regressions."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.nist_linear.cases import list_cases

    return list_cases()

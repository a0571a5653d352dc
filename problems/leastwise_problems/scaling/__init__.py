"""Families that grow in size, for timing."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.scaling.cases import list_cases

    return list_cases()

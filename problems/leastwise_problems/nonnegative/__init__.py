"""Linear problems with x ≥ 0."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.nonnegative.cases import list_cases

    return list_cases()

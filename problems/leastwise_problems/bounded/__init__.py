"""Linear problems with x in a box."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.bounded.cases import list_cases

    return list_cases()

"""Linear problems that are difficult for a known reason: conditioning, scaling, rank or shape."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.linear.cases import list_cases

    return list_cases()

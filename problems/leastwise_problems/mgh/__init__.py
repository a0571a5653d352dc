"""The 35 problems of Moré, Garbow and Hillstrom (ACM TOMS 7(1), 1981), each from x0, 10·x0 and 100·x0."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.mgh.cases import list_cases

    return list_cases()

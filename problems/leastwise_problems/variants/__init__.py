"""A sample of the other collections, from perturbed starts and in random units."""

from leastwise.kit import Case, hookimpl


@hookimpl
def leastwise_problems() -> list[Case]:
    from leastwise_problems.variants.cases import list_cases

    return list_cases()

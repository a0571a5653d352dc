"""The cases that are perturbed, rescaled or both."""

import dataclasses

from leastwise.kit import Case
from leastwise_problems import bounded, mgh, nist, nist_linear, nonlinear, nonnegative
from leastwise_problems.transforms import perturbed, rescaled

PERTURBED = ["nist/Chwirut2", "nist/Rat43", "mgh/wood", "mgh/osborne-1"]
RESCALED = [
    *("nist/Misra1a", "nist/Thurber", "mgh/rosenbrock", "mgh/helical-valley", "nonlinear/outliers-huber"),
    *("nist-linear/Longley", "nist-linear/Filip", "nonnegative/deconvolution@2", "bounded/barcode@1"),
]
BOTH = [
    *("nist/MGH17@start2", "nist/Kirby2", "mgh/bard", "mgh/beale", "mgh/box-3d", "mgh/brown-dennis"),
    *("mgh/powell-singular", "nonlinear/capped-rate"),
]


def list_cases() -> list[Case]:
    """Every variant."""
    collections = (nist, nist_linear, mgh, nonlinear, nonnegative, bounded)
    originals = {case.name: case for collection in collections for case in collection.leastwise_problems()}
    variants = [
        *(perturbed(originals[name]) for name in PERTURBED),
        *(rescaled(originals[name]) for name in RESCALED),
        *(rescaled(perturbed(originals[name])) for name in BOTH),
    ]
    return [dataclasses.replace(case, name=f"variants/{case.name.replace('/', '-')}") for case in variants]

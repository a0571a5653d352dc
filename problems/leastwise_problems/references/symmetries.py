"""Maps that select one of several equivalent minimisers, for `Reference.canonical`."""

from collections.abc import Sequence

import numpy as np

from leastwise.linalg import Array


def sort_terms(x: Array, terms: Sequence[Sequence[int]], *, descending: bool = False) -> Array:
    """x with its interchangeable terms in order. Each term is a row of indices, and sorts by the first."""
    x, rows = np.array(x, dtype=float), np.array(terms)
    keys = x[rows[:, 0]]
    x[rows] = x[rows[np.argsort(-keys if descending else keys)]]
    return x


def normalize_signs(x: Array, *groups: Sequence[int]) -> Array:
    """x with each group of indices negated where necessary, so that the group's first entry is positive."""
    x = np.array(x, dtype=float)
    for group in groups:
        x[list(group)] *= np.copysign(1.0, x[group[0]])
    return x

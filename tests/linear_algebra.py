"""Test matrices, and the minimum-norm least-squares solution of double-precision data in exact arithmetic."""

from fractions import Fraction

import numpy as np

EPS = 2.0**-52
STABLE_METHODS = ["auto", "householder", "mgs", "svd"]
BACKENDS = ["householder", "mgs", "svd", "cgs", "normal-equations"]
METHODS = ["auto", *BACKENDS]


def make_conditioned_matrix(m, n, cond, seed=0, residual=0.0):
    """A with κ = `cond`, and b = A·ones plus a residual of that norm, orthogonal to the range of A."""
    rng, k = np.random.default_rng(seed), min(m, n)
    U, V = np.linalg.qr(rng.normal(size=(m, min(m, k + 1)))).Q, np.linalg.qr(rng.normal(size=(n, k))).Q
    A = U[:, :k] * np.geomspace(1, 1 / cond, k) @ V.T
    return A, A @ np.ones(n) + residual * U[:, -1]


def make_low_rank_matrix(m, n, rank, seed=0):
    """A matrix of small integers whose rank is at most `rank`."""
    rng = np.random.default_rng(seed)
    return (rng.integers(-9, 10, (m, rank)) @ rng.integers(-9, 10, (rank, n))).astype(float)


def compute_relative_error(x, expected):
    scale = abs(np.asarray(expected)).max() or 1.0
    return np.linalg.norm(x / scale - expected / scale)


def compute_exact_solution(A, b):
    """(x, rank), with x rounded once."""
    x, rank = solve_exactly(*(np.vectorize(Fraction, otypes=[object])(v) for v in (A, b)))
    return x.astype(float), rank


def solve_exactly(A, b):
    """(x, rank) for fractions. x = Gz for any z with G²z = Aᵀb, where G = AᵀA."""
    G = A.T @ A
    M, pivots = np.column_stack([G @ G, A.T @ b]), []
    for j in range(len(G)):
        if rows := [i for i in range(len(pivots), len(G)) if M[i, j]]:
            k = len(pivots)
            M[[k, rows[0]]] = M[[rows[0], k]]
            row = M[k] / M[k, j]
            M -= np.outer(M[:, j], row)
            M[k] = row
            pivots.append(j)
    return G[:, pivots] @ M[: len(pivots), -1], len(pivots)

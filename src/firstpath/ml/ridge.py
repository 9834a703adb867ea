"""Solving (K + diag(noise)) a = y, as both the Gaussian process and the LS-SVM must."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from firstpath.core.arrays import Floats, Ints
from firstpath.ml.rbf import Basis, Expansion
from firstpath.ml.splits import sample_rows

EXACT_ROWS = 3000
INDUCING_POINTS = 400
CANDIDATES_PER_POINT = 4
CHUNK_ROWS = 2048


class RidgeSolution(NamedTuple):
    """A solution and its Cholesky factors.

    Exact: `cholesky_factor` is that of K + diag(noise). With inducing points, `inducing_cholesky_factor` is
    L, that of their Gram matrix, and `cholesky_factor` is that of I + F' diag(1 / noise) F, where
    F = K(rows, points) L^-T.
    """

    expansion: Expansion
    cholesky_factor: Floats
    inducing_cholesky_factor: Floats | None


def solve_ridge(
    X: Floats,
    y: Floats,
    links: Ints,
    transform: Floats,
    noise: Floats,
    *,
    exact_rows: int,
    inducing_count: int,
    bias: bool,
) -> RidgeSolution:
    """Exact up to `exact_rows`; beyond, on inducing points, in linear time and constant memory.

    With `bias`, an offset that has no penalty is solved for too.
    """
    targets = np.column_stack([y, np.ones(len(y))])
    if len(X) <= exact_rows:
        basis, inducing_cholesky_factor = Basis(X.copy(), transform), None
        system = basis.compute_gram(X)
        system.flat[:: len(X) + 1] += noise
        cholesky_factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
        weights = cho_solve((cholesky_factor, True), targets, check_finite=False)
        sums = weights.sum(axis=0)
    else:
        max_count = CANDIDATES_PER_POINT * inducing_count
        basis, inducing_cholesky_factor = Basis(
            X[sample_rows(links, max_count, max_count)], transform
        ).select_inducing_points(inducing_count)
        normal_matrix, right_hand_side = _accumulate_normal_equations(basis, X, targets, noise)
        whitening = solve_triangular(inducing_cholesky_factor, np.eye(len(basis)), lower=True)
        values, vectors = np.linalg.eigh(whitening @ normal_matrix @ whitening.T)
        cholesky_factor = cholesky(
            (vectors * (1.0 + np.maximum(values, 0.0))) @ vectors.T, lower=True
        )  # clipping removes negative eigenvalues due to rounding
        weights = whitening.T @ cho_solve((cholesky_factor, True), whitening @ right_hand_side)
        sums = (1.0 / noise) @ targets - right_hand_side[:, 1] @ weights
    offset = float(sums[0] / sums[1]) if bias and sums[1] > 0.0 else 0.0
    return RidgeSolution(
        Expansion(basis, weights[:, 0] - offset * weights[:, 1], offset),
        cholesky_factor,
        inducing_cholesky_factor,
    )


def _accumulate_normal_equations(
    basis: Basis, X: Floats, targets: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    normal_matrix, right_hand_side = (
        np.zeros((len(basis), len(basis))),
        np.zeros((len(basis), targets.shape[1])),
    )
    for start in range(0, len(X), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        scales = noise[rows, None] ** -0.5
        gram = basis.compute_gram(X[rows])
        gram *= scales
        normal_matrix += gram.T @ gram
        right_hand_side += gram.T @ (scales * targets[rows])
    return normal_matrix, right_hand_side

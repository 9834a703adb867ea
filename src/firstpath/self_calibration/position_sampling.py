"""The E-step: one position for each round, drawn from its posterior.

Residuals at a posterior mode are too small, since the mode has absorbed part of the errors. Those at a draw
have the distribution of the true errors, if the model is right.
"""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.densities import compute_error_densities, sample_columns
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.positioning.site import pad_to_3d

# The importance proposal is an equal mixture of Gaussians, with covariances factor^2 C + floor^2 I.
PROPOSAL_FACTORS, PROPOSAL_FLOORS_M = np.array([1.2, 2.5, 1.0]), np.array([0.01, 0.1, 0.7])
SAMPLES_PER_PROPOSAL = 64


def sample_gaussian_offsets(covariances: Floats, rng: np.random.Generator) -> Floats:
    """Draw from N(0, C) for each of `covariances`, shape (rounds, 3, 3)."""
    stds_m, axes = _decompose_covariances(covariances)
    return np.einsum("rij,rj->ri", axes, stds_m * rng.normal(size=stds_m.shape))


def sample_posterior_offsets(
    rounds: RoundBatch,
    range_likelihoods: Floats,
    centres: Floats,
    covariances: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Draw from each round's exact posterior, by importance resampling. All rows must be valid ranges.

    Parameters
    ----------
    centres, covariances : ndarray, shapes (rounds, 3) and (rounds, 3, 3)
        A Gaussian approximation, on which the proposal is built. An axis of zero variance is known.

    Returns
    -------
    ndarray, shape (rounds, 3)
        The draws minus `centres`, in metres.
    """
    stds_m, axes = _decompose_covariances(covariances)
    is_free = stds_m[:, None] > 0.0
    proposal_stds_m = np.hypot(PROPOSAL_FACTORS[:, None] * stds_m[:, None], PROPOSAL_FLOORS_M[:, None])
    samples = (is_free * proposal_stds_m).repeat(SAMPLES_PER_PROPOSAL, axis=1)  # in the frame of `axes`
    samples *= rng.normal(size=samples.shape)
    squares = np.square(samples)
    normalizers = np.prod(1.0 / proposal_stds_m, axis=2, where=is_free)
    proposal = np.exp(-0.5 * squares @ (proposal_stds_m**-2).mT) @ normalizers[:, :, None]

    # |c + R s - a|^2 = |v|^2 + 2 v.s + |s|^2, with v = R'(c - a).
    indices = rounds.compute_round_indices()
    vectors = np.einsum("rij,ri->rj", axes[indices], centres[indices] - pad_to_3d(rounds.anchors))
    squared_m2 = 2.0 * np.einsum("rkj,rj->rk", samples[indices], vectors) + squares.sum(axis=2)[indices]
    distances_m = np.sqrt(np.abs(squared_m2 + np.square(vectors).sum(axis=1, keepdims=True)))
    densities = compute_error_densities(range_likelihoods, range_likelihoods[:, [MEASURED]] - distances_m)
    log_weights = np.add.reduceat(np.log(densities), rounds.starts[:-1]) - np.log(proposal[:, :, 0])
    chosen = sample_columns(np.exp(log_weights - log_weights.max(axis=1, keepdims=True)), rng)
    return np.einsum("rij,rj->ri", axes, samples[np.arange(len(samples)), chosen])


def _decompose_covariances(covariances: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(covariances)
    return np.sqrt(np.where(variances > 1e-12 * variances[:, -1:], variances, 0.0)), axes

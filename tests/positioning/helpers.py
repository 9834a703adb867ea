import numpy as np

from firstpath.core.fixes import Fixes
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, view_likelihood_fields
from firstpath.positioning.posterior.kernels import solve_posterior
from firstpath.positioning.solver_config import SolverConfig

NLOS_FRACTION = 0.4
EXCESS_M, POSITIVE_SCALE_M, NEGATIVE_SCALE_M = np.array(
    [[0.0, 0.3, 1.2], [0.06, 0.3, 1.0], [0.06, 0.12, 0.3]]
)


def compute_ranges(anchors, tags):
    return np.linalg.norm(np.asarray(tags, float)[..., None, :] - anchors, axis=-1)


def compute_errors(fixes, tags):
    """Horizontal errors."""
    return np.linalg.norm(fixes.position[..., :2] - np.asarray(tags)[..., :2], axis=-1)


def compute_misleading_fraction(fixes, tags):
    return np.mean(
        (fixes.status == "ok") & (compute_errors(fixes, tags) > np.maximum(0.5, 2 * fixes.radius95_m))
    )


def compute_nees(fixes, tags, dimensions):
    """The normalized estimation error squared of each fix."""
    errors = (fixes.position - tags)[:, :dimensions]
    return np.einsum(
        "ri,rij,rj->r", errors, np.linalg.inv(fixes.covariance[:, :dimensions, :dimensions]), errors
    )


def simulate_rounds(rng, round_count, anchor_count, dimensions=2, has_nlos=True):
    """Anchors, tags, and the likelihoods from which each range's error was drawn."""
    size_m, shape = np.array([15.0, 10.0, 6.0 * (dimensions == 3)]), (round_count, anchor_count)
    anchors, tags = rng.random((*shape, 3)) * size_m, rng.random((round_count, 3)) * size_m
    weights = rng.dirichlet([3.0, 1.4, 0.6], shape) if has_nlos else np.tile([1.0, 0, 0], (*shape, 1))
    k = (rng.random((*shape, 1)) > weights.cumsum(axis=2)).sum(axis=2)
    is_positive = rng.random(shape) < (POSITIVE_SCALE_M / (POSITIVE_SCALE_M + NEGATIVE_SCALE_M))[k]
    scales_m = np.where(is_positive, POSITIVE_SCALE_M[k], -NEGATIVE_SCALE_M[k])
    ranges_m = compute_ranges(anchors, tags) + EXCESS_M[k] + np.abs(rng.standard_t(5, shape)) * scales_m
    range_likelihoods = np.zeros((*shape, LIKELIHOOD_SIZE))
    fields = view_likelihood_fields(range_likelihoods)
    fields["weight"], fields["centre_m"] = weights, ranges_m[..., None] - EXCESS_M
    fields["positive_error_scale_m"], fields["negative_error_scale_m"] = POSITIVE_SCALE_M, NEGATIVE_SCALE_M
    fields["measured_m"] = fields["corrected_m"] = ranges_m
    return anchors, tags, range_likelihoods


def solve_simulated_rounds(anchors, range_likelihoods, height=0.0, reference=None, **config):
    round_count, anchor_count = anchors.shape[:2]
    values = solve_posterior(
        anchor_count * np.arange(round_count + 1),
        anchors.reshape(-1, 3),
        np.full(round_count, height),
        range_likelihoods.reshape(-1, LIKELIHOOD_SIZE),
        SolverConfig(nlos_fraction=NLOS_FRACTION, **config).to_array(),
        None if reference is None else np.full((round_count * anchor_count, 3), reference),
    )
    return Fixes(values, 3)

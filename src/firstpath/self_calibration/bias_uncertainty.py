"""Carrying what a log leaves undetermined into every fix.

The solvers treat the ranges of a round as independent, apart from one common bias. The biases' posterior is
far from independent: it is widest along the patterns that mimic a shift of the tag. So each anchor gets the
independent variance that gives a least-squares fix the same variance as the full posterior does.
"""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.round_batch import RoundBatch
from firstpath.positioning.site import pad_to_3d
from firstpath.tracking.smoothing.batch import BatchSolution
from firstpath.tracking.smoothing.factors import index_anchors

MAX_PROBE_POSITIONS = 200
MAX_PROBE_ANCHORS = 12  # the nearest, which dominate a fix on a large site
# A clock's scale error is parts per million, so a learned range scale stands for a bias that follows signal
# strength. That bias follows the antenna's pattern too, and there it mimics a shift, which no log reveals.
# The shift is taken to be as large as the part that the log did reveal, up to the radios' usual range.
MAX_SHIFT_STD_M = 0.2
MIN_SHIFT_STD_M = 0.02  # an antenna's phase centre moves this much with direction


class BiasUncertainty(NamedTuple):
    """Standard deviations, in metres.

    Attributes
    ----------
    common_std_m : float
        Of the anchors' mean bias, at the mean range.
    anchor_stds_m : ndarray, shape (anchors,)
        Of each anchor's deviation from that mean.
    shift_std_m : float
        Of an undetectable shift of the positions, along each axis.
    equivalent_stds_m : ndarray, shape (1 + anchors,)
        Independent errors with the same effect: for any other anchor, then for each of the log's.
    """

    common_std_m: float
    anchor_stds_m: Floats
    shift_std_m: float
    equivalent_stds_m: Floats


def estimate_bias_uncertainty(log: RoundBatch, solution: BatchSolution, anchors: Floats) -> BiasUncertainty:
    """Summarize the site posterior of `solution`, which was solved on `log` and its `anchors`."""
    count, covariance, ranges_m = len(solution.anchor_ids), solution.site_covariance, log.measurements.range_m
    ranges_m = ranges_m[np.isfinite(ranges_m)] if np.isfinite(ranges_m).any() else np.zeros(1)
    lower_m, median_m, upper_m = np.quantile(ranges_m, [0.16, 0.5, 0.84])
    revealed_m = abs(solution.range_scale) * (upper_m - lower_m) / 2.0
    shift_std_m = float(np.clip(revealed_m, MIN_SHIFT_STD_M, MAX_SHIFT_STD_M))
    # Linear functions of the site parameters: the common bias, the range scale and the anchors' biases.
    mean_bias = np.concatenate([[1.0, median_m], np.full(count, 1.0 / count)])
    deviations = np.column_stack([np.zeros((count, 2)), np.eye(count) - 1.0 / count])
    variances = np.einsum("ai,ai->a", deviations @ covariance, deviations)

    positions = solution.positions[np.isfinite(solution.positions[:, 0])]
    correlation_factors = []
    for position in positions[:: 1 + len(positions) // MAX_PROBE_POSITIONS]:
        distances_m = np.maximum(np.linalg.norm(position - anchors, axis=1), 1e-3)
        nearest = np.argsort(distances_m)[:MAX_PROBE_ANCHORS]
        gain = np.linalg.pinv((position - anchors[nearest])[:, :2] / distances_m[nearest, None])  # dx / dr
        design = deviations[nearest]
        design[:, 1] = distances_m[nearest] - distances_m[nearest].mean()
        sensitivity, anchor_gains = gain @ design, np.square(gain).sum(axis=0)
        full_m2 = np.sum(sensitivity @ covariance * sensitivity)
        correlation_factors.append(full_m2 / (anchor_gains @ variances[nearest] + 1e-18))
    equivalent_m2 = np.append(solution.anchor_bias_std_m**2, np.median(correlation_factors) * variances)
    return BiasUncertainty(
        float(np.sqrt(mean_bias @ covariance @ mean_bias)),
        np.sqrt(variances),
        shift_std_m,
        np.sqrt(equivalent_m2),
    )


def get_anchor_positions(log: RoundBatch) -> Floats:
    """Return a position, shape (anchors, 3), for each anchor in the batch estimator's order."""
    indices = index_anchors(log)
    positions = np.empty((len(indices.ids), log.anchors.shape[1]))
    if log.reference_anchors is not None:
        is_difference = indices.references >= 0
        positions[indices.references[is_difference]] = log.reference_anchors[is_difference]
    positions[indices.anchors] = log.anchors
    return pad_to_3d(positions)

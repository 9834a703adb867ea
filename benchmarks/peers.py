"""The position solvers that firstpath is measured against, written as an experienced NumPy user would.

All of them are local methods that start at the anchors' centroid.
"""

import functools

import numpy as np
from scipy.optimize import leastsq

BLOCK_ROUNDS = 1_000  # keeps a block's arrays in the CPU cache
GAUSS_NEWTON_ITERATIONS, IRLS_ITERATIONS = 6, 100
IRLS_MIN_RESIDUAL_M = 1e-6
DAMPING = 1e-9
GTSAM_HUBER_THRESHOLD_M = 0.1


def solve_blocked_numpy(anchors, ranges, norm="l2", weights=None, height=None):
    """Gauss-Newton (l2) or iteratively reweighted least squares (l1), vectorised across blocks of rounds.

    anchors: (n, d) or (rounds, n, d). ranges, weights: (rounds, n); NaN is a missing range.
    height: the tag's z under 3D anchors, a scalar or (rounds,). Returns (rounds, d), or (rounds, 2) with it.
    """
    anchors = np.broadcast_to(anchors, (*ranges.shape, np.shape(anchors)[-1]))
    if (is_missing := np.isnan(ranges)).any():
        ranges, weights = np.nan_to_num(ranges), ~is_missing * (1.0 if weights is None else weights)
    positions = np.empty((len(ranges), anchors.shape[2] if height is None else 2))
    for start in range(0, len(ranges), BLOCK_ROUNDS):
        block = slice(start, start + BLOCK_ROUNDS)
        coordinates = np.ascontiguousarray(anchors[block].T)  # (d, n, rounds): rounds are the SIMD axis
        vertical = None if height is None else coordinates[2] - np.broadcast_to(height, len(ranges))[block]
        positions[block] = _solve_block(
            coordinates[: positions.shape[1]],
            1e-18 if vertical is None else vertical * vertical + 1e-18,
            np.ascontiguousarray(ranges[block].T),
            None if weights is None else np.ascontiguousarray(weights[block].T),
            norm,
        ).T
    return positions


def _solve_block(anchors, vertical_squared, ranges, weights, norm):
    position = anchors.mean(axis=1)
    for _ in range(GAUSS_NEWTON_ITERATIONS if norm == "l2" else IRLS_ITERATIONS):
        jacobian = position[:, None] - anchors
        distances = np.sqrt(np.einsum("dnr,dnr->nr", jacobian, jacobian) + vertical_squared)
        jacobian *= 1.0 / distances
        residuals = ranges - distances
        weighted = jacobian if weights is None else jacobian * weights
        if norm == "l1":
            weighted = weighted * (1.0 / np.maximum(np.abs(residuals), IRLS_MIN_RESIDUAL_M))
        position += _solve_normal_equations(
            np.einsum("inr,jnr->ijr", weighted, jacobian), np.einsum("dnr,nr->dr", weighted, residuals)
        )
    return position


def _solve_normal_equations(matrix, vector):
    """Cramer's rule, which for (2, 2, rounds) or (3, 3, rounds) is much faster than `np.linalg.solve`."""
    if len(vector) == 2:
        xx, xy, yy = matrix[0, 0], matrix[0, 1], matrix[1, 1]
        step = np.array([yy * vector[0] - xy * vector[1], xx * vector[1] - xy * vector[0]])
        return step / (xx * yy - xy * xy + DAMPING)
    adjugate = np.cross(matrix[[1, 2, 0]], matrix[[2, 0, 1]], axis=1)
    return np.einsum("ijr,jr->ir", adjugate, vector) / ((adjugate[0] * matrix[0]).sum(axis=0) + DAMPING)


def solve_leastsq(anchors, ranges, initial_position=None):
    """One l2 fix by MINPACK with an analytic Jacobian. anchors: (n, d). ranges: (n,), all finite."""

    def compute_residuals(position):
        offsets = position - anchors
        return np.sqrt(np.vecdot(offsets, offsets)) - ranges

    def compute_jacobian(position):
        offsets = position - anchors
        return offsets.T / np.sqrt(np.vecdot(offsets, offsets))

    initial_position = anchors.mean(axis=0) if initial_position is None else initial_position
    return leastsq(compute_residuals, initial_position, Dfun=compute_jacobian, col_deriv=True, xtol=1e-6)[0]


def solve_gtsam(anchors, ranges):
    """One 2D fix by GTSAM's Levenberg-Marquardt with a Huber loss. anchors: (n, 2). ranges: (n,)."""
    import gtsam  # here, so that scripts that use only the other peers do not pay for its import

    range_noise, anchor_noise = _make_gtsam_noise_models()
    graph, values, tag_key = gtsam.NonlinearFactorGraph(), gtsam.Values(), len(anchors)
    values.insert(tag_key, anchors.mean(axis=0))
    for key, (anchor, range_m) in enumerate(zip(anchors, ranges, strict=True)):
        values.insert(key, anchor)
        graph.add(gtsam.PriorFactorPoint2(key, anchor, anchor_noise))
        graph.add(gtsam.RangeFactor2(tag_key, key, range_m, range_noise))
    return gtsam.LevenbergMarquardtOptimizer(graph, values).optimize().atPoint2(tag_key)


@functools.cache
def _make_gtsam_noise_models():
    from gtsam import noiseModel

    loss = noiseModel.mEstimator.Huber.Create(GTSAM_HUBER_THRESHOLD_M)
    return noiseModel.Robust.Create(loss, noiseModel.Unit.Create(1)), noiseModel.Constrained.All(2)

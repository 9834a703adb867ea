"""The batch estimator's normal equations, written densely and with numerical Jacobians."""

import numpy as np

from firstpath.tracking.smoothing.kernels.measurements import ANCHOR_PAIR, ARRIVAL, DIFFERENCE, RANGE
from firstpath.tracking.smoothing.kernels.motion import INITIAL_SPEED_STD_M_S


def predict_values(solver, parameters):
    """Each factor's value. `parameters` are the knots, the site parameters, and one offset for each group."""
    dimensions, records = solver.dimensions, solver.factors.records
    knots, site, offsets = np.split(parameters, np.cumsum([dimensions * len(solver.knots), len(solver.site)]))
    knots, groups, values = knots.reshape(-1, dimensions), np.unique(records["group"]).tolist(), []

    def displace_anchor(position, anchor):
        start = solver.first_coordinate + 2 * anchor
        return position if solver.first_coordinate < 0 else position + np.append(site[start : start + 2], 0.0)

    for record, anchor, other in zip(
        records, solver.factors.anchors, solver.factors.other_anchors, strict=True
    ):
        kind, knot, _, other_index, group, common_bias, fraction, height_m, _ = record.tolist()
        anchor, other, gain = (
            displace_anchor(anchor, record["anchor"]),
            displace_anchor(other, other_index),
            1.0 + site[1],
        )
        position = other
        if kind != ANCHOR_PAIR:
            position = (1 - fraction) * knots[knot] + fraction * knots[knot + (fraction > 0)]
            position = position if np.isnan(height_m) else np.append(position[:2], height_m)
        value = gain * np.linalg.norm(position - anchor) + site[2 + record["anchor"]]
        if kind == DIFFERENCE:
            value -= gain * np.linalg.norm(position - other) + site[2 + other_index]
        elif kind == ARRIVAL:
            value += offsets[groups.index(group) - (-1 in groups)]
        else:
            value += site[common_bias] + (0.0 if kind == RANGE else site[2 + other_index])
        values.append(value)
    return np.array(values)


def compute_motion_information(solver):
    """D^T W D for the velocity changes of each segment, and its initial velocity."""
    dimensions, intervals_s = solver.dimensions, solver.intervals_s
    identity, information = np.eye(len(intervals_s)), 0.0
    for k in np.flatnonzero(intervals_s):
        change, variances = (
            (identity[k + 1] - identity[k]) / intervals_s[k],
            np.full(3, INITIAL_SPEED_STD_M_S**2),
        )
        if k and intervals_s[k - 1]:
            change = change - (identity[k] - identity[k - 1]) / intervals_s[k - 1]
            variances = solver.psds[k, [0, 0, 1]] * (intervals_s[k - 1] + intervals_s[k]) / 2
        information = information + np.kron(np.outer(change, change), np.diag(1 / variances[:dimensions]))
    return information + np.zeros((dimensions * len(identity),) * 2)


def solve_dense(solver):
    """Return the step and the covariance of [knots, site] for the weights and scores in `solver.terms`."""
    dimensions, records = solver.dimensions, solver.factors.records
    knots = solver.knots[:, :dimensions].ravel()
    count, parameters = len(knots), np.concatenate([knots, solver.site, np.zeros(solver.offset_count)])
    steps = 1e-5 * np.eye(len(parameters))
    jacobian = (
        np.transpose(
            [predict_values(solver, parameters + s) - predict_values(solver, parameters - s) for s in steps]
        )
        / 2e-5
    )
    weights, scores = solver.discounts * solver.terms.weights, solver.discounts * solver.terms.scores

    is_tag, curvatures = records["knot"] >= 0, np.zeros(len(solver.knots))
    np.subtract.at(curvatures, records["knot"][is_tag], (scores * _compute_inverse_ranges(solver))[is_tag])
    is_damped = (np.arange(dimensions) == 2) | (solver.first_coordinate < 0)
    precisions = solver.knot_precisions[:, :dimensions].ravel()
    motion = compute_motion_information(solver)
    information, gradient = jacobian.T @ (weights[:, None] * jacobian), jacobian.T @ scores
    information[:count, :count] += motion + np.diag(
        precisions + np.outer(np.maximum(curvatures, 0), is_damped).ravel()
    )
    site = slice(count, count + len(solver.site))
    information[site, site] += np.diag(1 / solver.site_variances)
    gradient[site] -= solver.site / solver.site_variances
    covariance = np.linalg.inv(information)

    # The site step comes from the measurements alone; the knots then follow it, under their priors too.
    site_step, is_rest = (covariance @ gradient)[site], np.ones(len(parameters), bool)
    is_rest[site] = False
    gradient[:count] += precisions * (solver.knot_means[:, :dimensions].ravel() - knots) - motion @ knots
    rest_step = np.linalg.solve(
        information[np.ix_(is_rest, is_rest)], (gradient - information[:, site] @ site_step)[is_rest]
    )
    return np.concatenate([rest_step[:count], site_step]), covariance[: site.stop, : site.stop]


def _compute_inverse_ranges(solver):
    records, knots = solver.factors.records, solver.knots
    fractions, indices = records["fraction"][:, None], np.maximum(records["knot"], 0)
    positions = (1 - fractions) * knots[indices] + fractions * knots[indices + (records["fraction"] > 0)]
    positions[:, 2] = np.where(np.isnan(records["height_m"]), positions[:, 2], records["height_m"])
    inverses = [
        1 / np.linalg.norm(positions - a, axis=1)
        for a in (solver.factors.anchors, solver.factors.other_anchors)
    ]
    return inverses[0] - np.where(records["kind"] == DIFFERENCE, inverses[1], 0.0)

"""Tracker steps on simulated walks with persistent NLOS, against a gated EKF with a common bias."""

from itertools import count

import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import ExtendedKalmanFilter
from scipy.linalg import block_diag

import firstpath as fp
from tests.tracking.walks import HALL, compute_ranges, draw_persistent_errors, make_rounds, make_waypoint_walk

TABLE = "Tracking"
STEP_S = 0.1
PEER_RANGE_STD_M, GATE_STDS = 0.2, 3.0


def simulate_walks(tag_count, step_count, anchors):
    """Return times (steps,), paths (steps, tags, 2) and ranges (steps, tags, anchors)."""
    rng, times_s = np.random.default_rng(0), STEP_S * np.arange(step_count)
    paths = [make_waypoint_walk(rng, times_s, 1.2) for _ in range(tag_count)]
    ranges = [
        compute_ranges(anchors, path) + draw_persistent_errors(rng, path, anchors, 0.2) for path in paths
    ]
    return times_s, np.stack(paths, axis=1), np.stack(ranges, axis=1)


def track_with_filterpy(anchors, start, ranges):
    """State: x, y, vx, vy, common bias. One vector update a round; the gate zeroes rows of the Jacobian."""
    ekf = ExtendedKalmanFilter(dim_x=5, dim_z=len(anchors))
    ekf.x, ekf.P, ekf.R = (
        np.append(start, [0.0] * 3),
        np.diag([0.1, 0.1, 1, 1, 0.1]),
        PEER_RANGE_STD_M**2 * ekf.R,
    )
    ekf.F[[0, 1], [2, 3]] = STEP_S
    ekf.Q = block_diag(Q_continuous_white_noise(2, STEP_S, 1.0, block_size=2, order_by_dim=False), 1e-6)
    jacobian, positions = np.zeros((len(anchors), 5)), []
    for measured in ranges:
        ekf.predict()
        offsets = ekf.x[:2] - anchors
        distances = np.hypot(offsets[:, 0], offsets[:, 1])
        jacobian[:, :2], jacobian[:, 4] = offsets / distances[:, None], 1.0
        innovations = measured - distances - ekf.x[4]
        variances = (jacobian @ ekf.P * jacobian).sum(axis=1) + PEER_RANGE_STD_M**2
        jacobian[innovations**2 > GATE_STDS**2 * variances] = 0.0
        ekf.update(innovations, lambda _: jacobian, lambda _: 0.0)
        positions.append(ekf.x[:2])
    return positions


def compare_with_filterpy(compare_timings, work, ours, anchors, paths, ranges, publish):
    """`ours` gives positions ordered as `paths`. The peer follows the first tags from their true starts."""
    step_count, tag_count = paths.shape[:2]
    peer_steps, peer_tags = min(step_count, 500), min(tag_count, max(500 // step_count, 1))

    def run_peer():
        return [
            track_with_filterpy(anchors, paths[0, tag], ranges[:peer_steps, tag]) for tag in range(peer_tags)
        ]

    our_error, peer_error = (
        np.linalg.norm(positions[:peer_steps, :peer_tags] - paths[:peer_steps, :peer_tags], axis=2).mean()
        for positions in (np.reshape(ours(), paths.shape), np.swapaxes(run_peer(), 0, 1))
    )
    assert our_error < peer_error
    accuracy = {
        "firstpath": f"mean error {our_error:.2f} m",
        "filterpy EKF": f"mean error {peer_error:.2f} m",
    }
    peers = {"filterpy EKF": (run_peer, peer_steps * peer_tags)}
    compare_timings(
        work, ours, peers, table=TABLE, items=step_count * tag_count, accuracy=accuracy, publish=publish
    )


@pytest.mark.parametrize(
    ("tag_count", "step_count", "anchor_count"), [(1, 5_000, 5), (30, 200, 5), (1_000, 50, 5), (1, 2_000, 32)]
)
def test_step(compare_timings, tag_count, step_count, anchor_count):
    anchors = np.vstack([HALL, np.random.default_rng(0).uniform([0, 0], [20, 12], (anchor_count - 5, 2))])
    times_s, paths, ranges = simulate_walks(tag_count, step_count, anchors)
    tracker, tags, hours = fp.Tracker(anchors), [f"tag{index}" for index in range(tag_count)], count()
    calls = [(float(times_s[k]), ranges[k, i], tags[i]) for k in range(step_count) for i in range(tag_count)]

    def run_tracker():
        start_s = 3600.0 * next(hours)
        return [tracker.update(start_s + time_s, row, tag=tag).position for time_s, row, tag in calls]

    work = f"Tracker step from Python, {anchor_count} ranges, {tag_count:,} tag{'s' * (tag_count > 1)}"
    compare_with_filterpy(
        compare_timings, work, run_tracker, anchors, paths, ranges, anchor_count == 5 and tag_count != 30
    )


def test_log(compare_timings):
    times_s, paths, ranges = simulate_walks(100, 500, HALL)
    rounds = make_rounds(HALL, times_s.repeat(100), ranges.reshape(-1, 5), np.tile(np.arange(100), 500))

    def run_tracker():
        return fp.Tracker().estimate_positions(rounds).position

    work = "Tracker step in a log of 50,000, 5 ranges, 100 tags"
    compare_with_filterpy(compare_timings, work, run_tracker, HALL, paths, ranges, False)


@pytest.mark.parametrize("column", ["tdoa_m", "toa_m"])
def test_time_differences(compare_timings, column):
    times_s, _, ranges = simulate_walks(1, 5_000, HALL)
    site, ranges = fp.Tracker(HALL).site, ranges[:, 0]
    differences = {(index, 0): ranges[:, index] - ranges[:, 0] for index in range(1, 5)}
    rounds = site.make_rounds(
        is_batch=True, time_s=times_s, **{column: differences if column == "tdoa_m" else ranges}
    )
    range_rounds = site.make_rounds(ranges, is_batch=True, time_s=times_s)
    peers = {"the same walk as ranges": (lambda: fp.Tracker().estimate_positions(range_rounds), len(ranges))}
    work = f"Tracker step in a log, {column}, 5 anchors"
    compare_timings(
        work,
        lambda: fp.Tracker().estimate_positions(rounds),
        peers,
        table=TABLE,
        items=len(ranges),
        publish=column == "tdoa_m",
    )


@pytest.mark.parametrize("parameter", ["tdoa_m", "toa_m"])
def test_time_difference_step(compare_timings, parameter):
    times_s, _, ranges = simulate_walks(1, 5_000, HALL)
    times_s, ranges = times_s.tolist(), ranges[:, 0]

    def run_tracker(name, rows, **options):
        tracker = fp.Tracker(HALL)
        return [
            tracker.update(t, **{name: row}, **options).position for t, row in zip(times_s, rows, strict=True)
        ]

    rows, options = (
        (ranges - ranges[:, :1], {"reference_anchor": 0}) if parameter == "tdoa_m" else (ranges, {})
    )
    compare_timings(
        f"Tracker step from Python, {parameter}, 5 anchors",
        lambda: run_tracker(parameter, rows, **options),
        {"the same walk as ranges": (lambda: run_tracker("ranges", ranges), len(ranges))},
        table=TABLE,
        items=len(ranges),
        publish=parameter == "tdoa_m",
    )

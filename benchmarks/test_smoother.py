"""The Smoother and anchor calibration, on simulated walks with 5 cm of noise and spells of NLOS."""

import tracemalloc
from functools import partial

import gtsam
import numpy as np
import pytest
from gtsam import noiseModel

import firstpath as fp
from benchmarks.peers import solve_blocked_numpy
from firstpath.self_calibration.anchors.frames import align_layout
from tests.tracking.smoothing.simulated_logs import ANCHORS, compute_rmse, simulate_walk

TABLE = "Smoothing and anchor calibration"
RATE_HZ = 10.0
NLOS_SPELL_ROUNDS = 20
NLOS_FRACTION = 0.1
GTSAM_RANGE_STD_M = 0.05
# What the Smoother learns from this log; and a stiffer prior, which only the true path can show to be better.
GTSAM_PSDS_M2_S3 = {"GTSAM, the same motion prior": 0.03, "GTSAM, tuned against the truth": 0.001}
GTSAM_RELATIVE_TOLERANCE = 1e-3  # the default, 1e-5, takes 1.7 times as long


def simulate_log(duration_s):
    time_s, positions, ranges = simulate_walk(duration_s, RATE_HZ)
    generator, shape = np.random.default_rng(1), (len(time_s) // NLOS_SPELL_ROUNDS, len(ANCHORS))
    excess_m = generator.exponential(0.7, shape) * (generator.random(shape) < NLOS_FRACTION)
    return time_s, positions, ranges + excess_m.repeat(NLOS_SPELL_ROUNDS, axis=0)


def make_gtsam_problem(ranges, psd_m2_s3):
    """Robust range factors and our motion prior, all in C++. It has no bias states and learns nothing."""
    graph, values, first_anchor_key = gtsam.NonlinearFactorGraph(), gtsam.Values(), len(ranges)
    loss = noiseModel.mEstimator.Cauchy.Create(2.0)
    range_noise = noiseModel.Robust.Create(loss, noiseModel.Isotropic.Sigma(1, GTSAM_RANGE_STD_M))
    for key, anchor in enumerate(ANCHORS, first_anchor_key):
        values.insert(key, anchor)
        graph.add(gtsam.PriorFactorPoint2(key, anchor, noiseModel.Isotropic.Sigma(2, 1e-4)))
    stencil, zero, unit_noise = (
        np.eye(2) / np.sqrt(psd_m2_s3 / RATE_HZ**3),
        np.zeros(2),
        noiseModel.Unit.Create(2),
    )
    for key, (position, row) in enumerate(
        zip(solve_blocked_numpy(ANCHORS, ranges, "l2"), ranges.tolist(), strict=True)
    ):
        values.insert(key, position)
        for anchor_key, range_m in enumerate(row, first_anchor_key):
            graph.add(gtsam.RangeFactor2(key, anchor_key, range_m, range_noise))
        if key >= 2:
            origin = gtsam.Values()
            for neighbour in range(key - 2, key + 1):
                origin.insert(neighbour, zero)
            factor = gtsam.JacobianFactor(
                key - 2, stencil, key - 1, -2 * stencil, key, stencil, zero, unit_noise
            )
            graph.add(gtsam.LinearContainerFactor(factor, origin))
    return graph, values


def optimize_gtsam(graph, values):
    parameters = gtsam.LevenbergMarquardtParams()
    parameters.setRelativeErrorTol(GTSAM_RELATIVE_TOLERANCE)
    result = gtsam.LevenbergMarquardtOptimizer(graph, values, parameters).optimize()
    return gtsam.utilities.extractPoint2(result)[: -len(ANCHORS)]


@pytest.mark.parametrize("duration_s", [10, 600])
def test_smoother_against_gtsam(compare_timings, duration_s):
    time_s, positions, ranges = simulate_log(duration_s)
    smoother = fp.Smoother(ANCHORS)
    # Only GTSAM's optimization is timed: not its graph, its initial values or any covariance.
    peers = {
        name: partial(optimize_gtsam, *make_gtsam_problem(ranges, psd))
        for name, psd in GTSAM_PSDS_M2_S3.items()
    }
    accuracy = {name: f"RMSE {compute_rmse(peer(), positions):.3f} m" for name, peer in peers.items()}
    fixes = compare_timings(
        f"Smooth {duration_s} s at 10 Hz, 5 anchors",
        lambda: smoother.smooth(time_s, ranges),
        {name: (peer, 1) for name, peer in peers.items()},
        table=TABLE,
        accuracy=accuracy,
        publish=duration_s == 600,
    )
    accuracy["firstpath"] = f"RMSE {compute_rmse(fixes.position, positions):.3f} m"


@pytest.mark.parametrize("hours", [1, 6])
def test_long_log(compare_timings, hours):
    time_s, positions, ranges = simulate_log(3600 * hours)
    smoother = fp.Smoother(ANCHORS)
    tracemalloc.start()
    fixes = smoother.smooth(time_s, ranges)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    compare_timings(
        f"Smooth {hours} h at 10 Hz, 5 anchors",
        lambda: smoother.smooth(time_s, ranges),
        table=TABLE,
        rounds=3 if hours == 1 else 1,
        accuracy={"firstpath": f"RMSE {compute_rmse(fixes.position, positions):.3f} m"},
        figures={"peak allocation": f"{peak_bytes / 1e6:.0f} MB"},
        publish=hours == 1,
    )


def test_tdoa_against_ranges(compare_timings):
    time_s, _, ranges = simulate_log(600)
    smoother, differences_m = fp.Smoother(ANCHORS), ranges - ranges[:, :1]
    compare_timings(
        "Smooth 600 s of TDOA",
        lambda: smoother.smooth(time_s, tdoa_m=differences_m, reference_anchor=0),
        {"the same from ranges": (lambda: smoother.smooth(time_s, ranges), 1)},
        table=TABLE,
        publish=False,
    )


def format_aligned_rmse(calibration, anchor_ids, anchors):
    estimated, expected = calibration.positions[calibration.get_indices(anchor_ids), :2], anchors[:, :2]
    return f"RMSE {compute_rmse(align_layout(estimated, expected, np.ones(len(expected))), expected):.3f} m"


@pytest.mark.parametrize(("anchor_count", "size_m"), [(20, (60, 40)), (200, (160, 120))])
def test_anchor_calibration_from_pairs(compare_timings, anchor_count, size_m):
    site = fp.simulate(
        size_m=size_m, anchor_count=anchor_count, unsurveyed=True, points=4, rounds=1, waveforms=False
    )
    initial, accuracy = dict(zip(site.anchor_ids, site.rough_anchors, strict=True)), {}
    calibration = compare_timings(
        f"Calibrate {anchor_count} anchors, 0.5 m off, from ranges between them",
        lambda: fp.calibrate_anchors(site.anchor_ranges, initial),
        table=TABLE,
        rounds=1,
        accuracy=accuracy,
        publish=anchor_count == 200,
    )
    accuracy["firstpath"] = format_aligned_rmse(calibration, site.anchor_ids, site.anchors)


def test_anchor_calibration_from_a_walk(compare_timings):
    time_s, _, ranges = simulate_log(3600)
    ids, accuracy = list("ABCDE"), {}
    log = {"time_s": time_s.repeat(len(ids)), "anchor": np.tile(ids, len(time_s)), "range_m": ranges.ravel()}
    calibration = compare_timings(
        "Calibrate 5 unknown anchors from 1 h at 10 Hz",
        lambda: fp.calibrate_anchors(log),
        table=TABLE,
        rounds=1,
        accuracy=accuracy,
        publish=False,
    )
    accuracy["firstpath"] = format_aligned_rmse(calibration, ids, ANCHORS)

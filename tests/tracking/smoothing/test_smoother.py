import numpy as np
import pytest

import firstpath as fp
from firstpath.core.estimator import Estimator
from firstpath.core.round_batch import concatenate_rounds, select_rounds
from firstpath.error_models.base import make_likelihoods
from firstpath.tracking.smoothing import smoother as smoother_module
from firstpath.tracking.smoothing.batch import BatchConfig, solve_batch
from tests.tracking.smoothing.simulated_logs import (
    ANCHORS,
    ANCHORS_3D,
    compute_distances,
    compute_rmse,
    make_path,
    make_rounds,
    simulate_walk,
)

CEILING = np.column_stack([ANCHORS, np.full(5, 3.0)])


def compute_errors(fixes, positions):
    return np.linalg.norm(fixes.position[:, :2] - positions[:, :2], axis=1)


def add_noise(ranges, std_m=0.05):
    return ranges + np.random.default_rng(0).normal(0, std_m, ranges.shape)


def make_measurements(kind, ranges):
    return {
        "ranges": {"ranges": ranges},
        "tdoa": {"tdoa_m": ranges - ranges[:, :1], "reference_anchor": 0},
        "toa": {"toa_m": ranges + np.linspace(1e6, 2e6, len(ranges))[:, None]},
        "chain": {"tdoa_m": {(k, k - 1): ranges[:, k] - ranges[:, k - 1] for k in range(1, ranges.shape[1])}},
        "mixed": {"tdoa_m": ranges - ranges[:, 1:2], "reference_anchor": 1, "ranges": {0: ranges[:, 0]}},
    }[kind]


@pytest.mark.parametrize("anchors", [ANCHORS, ANCHORS_3D], ids=["2d", "3d"])
@pytest.mark.parametrize("kind", ["ranges", "tdoa", "toa", "chain", "mixed"])
def test_halves_the_error_of_single_rounds(kind, anchors):
    time_s, positions, ranges = simulate_walk(anchors=anchors)
    fixes = fp.Smoother(anchors).smooth(time_s, **make_measurements(kind, ranges))
    assert compute_rmse(fixes.position[:, :2], positions[:, :2]) < 0.5 * compute_rmse(
        fp.multilaterate(anchors, ranges)[:, :2], positions[:, :2]
    )
    assert (compute_errors(fixes, positions) < fixes.radius95_m).all()
    assert np.mean(fixes.status == "ok") > 0.98
    assert compute_rmse(fixes.velocity, np.gradient(positions, time_s, axis=0)) < 0.2


def test_choice_of_reference_does_not_change_the_trajectory():
    time_s, _, ranges = simulate_walk()
    ranges[100:150, 0] += 1.0
    first, second = (
        fp.Smoother(ANCHORS).smooth(time_s, tdoa_m=ranges - ranges[:, [k]], reference_anchor=k)
        for k in (0, 3)
    )
    assert first.position == pytest.approx(second.position, abs=0.005)
    assert compute_rmse(first.position, make_path(time_s)) < 0.05


def test_nees_matches_the_dimension():
    """Trajectories drawn from the motion prior, with Student-t noise and biases as the priors describe."""
    generator, time_s, values = np.random.default_rng(0), np.arange(900) / 10, []
    config = BatchConfig(common_bias_std_m=0.05, anchor_bias_std_m=0.01, range_scale_std=1e-5)
    anchors = 30.0 * (ANCHORS - (5, 4))
    for _ in range(10):
        positions = (
            np.cumsum(np.cumsum(generator.normal(0, np.sqrt(0.02 * 0.1), (900, 2)), axis=0), axis=0) / 10
        )
        ranges = (
            compute_distances(positions, anchors) + generator.normal(0, 0.05) + generator.normal(0, 0.01, 5)
        )
        rounds, _ = make_rounds(
            anchors, ranges=ranges + 0.1 * generator.standard_t(5, ranges.shape), time_s=time_s
        )
        measured_m = rounds.measurements.range_m
        solution = solve_batch(rounds, make_likelihoods(measured_m, measured_m, 0.13), config)
        errors = (solution.positions[:, :2] - positions)[..., None]
        values.append(np.mean(errors.mT @ np.linalg.solve(solution.covariances[:, :2, :2], errors)))
    assert 1.5 < np.mean(values) < 2.3


def test_radius_covers_errors_that_are_correlated_in_time():
    time_s, positions, ranges = simulate_walk(120.0, 50.0, noise_m=0.02)
    coarse = np.random.default_rng(1).normal(0, 0.12, (121, 5))
    ranges += np.column_stack([np.interp(time_s, np.arange(121), column) for column in coarse.T])
    fixes = fp.Smoother(ANCHORS).smooth(time_s, ranges)
    assert np.mean(compute_errors(fixes, positions) < fixes.radius95_m) > 0.9
    assert np.median(fixes.radius95_m) < 3 * compute_rmse(fixes.position, positions)


@pytest.mark.parametrize(
    ("kind", "anchor_count", "limit"),
    [("ranges", 3, 0.1), ("ranges", 4, 0.01), ("ranges", 6, 0.01), ("tdoa", 4, 0.1), ("tdoa", 6, 0.01)],
)
@pytest.mark.parametrize("fault", ["nlos", "moved"])
def test_persistent_fault_is_rarely_misleading(fault, kind, anchor_count, limit):
    anchors = np.array(
        [[0, 0], [10, 0], [5, 8]] if anchor_count == 3 else [*ANCHORS, [5, 9]][:anchor_count], float
    )
    generator, time_s, is_misleading = np.random.default_rng(0), np.arange(100) / 10, []
    for run in range(30):
        angles = generator.uniform(0, 7) + 0.5 * time_s * (run % 2)
        positions = (
            anchors.mean(axis=0)
            + generator.uniform(-1, 1, 2)
            + 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
        )
        is_faulty = np.arange(anchor_count) == generator.integers(anchor_count)
        actual = anchors + (fault == "moved") * np.outer(is_faulty, generator.normal(0, 1, 2))
        ranges = add_noise(compute_distances(positions, actual)) + (
            fault == "nlos"
        ) * is_faulty * generator.uniform(0.5, 2)
        fixes = fp.Smoother(anchors).smooth(time_s, **make_measurements(kind, ranges))
        is_misleading.append(
            (fixes.status == "ok")
            & (compute_errors(fixes, positions) > np.maximum(0.5, 2 * fixes.radius95_m))
        )
    assert np.mean(is_misleading) <= limit


def test_stale_and_zero_ranges_are_removed():
    time_s, positions, ranges = simulate_walk()
    ranges[100:, 0], ranges[200:, 1] = ranges[99, 0], 0.0
    fixes = fp.Smoother(ANCHORS).smooth(time_s, ranges)
    assert compute_errors(fixes, positions).max() < 0.2
    assert fixes.ranges_used[[0, -1]].tolist() == [5, 3]


def test_gap_is_interpolated_with_a_growing_radius():
    time_s, positions, ranges = simulate_walk()
    ranges[100:180] = np.nan
    fixes = fp.Smoother(ANCHORS).smooth(time_s, ranges)
    assert np.flatnonzero(fixes.status != "ok").tolist() == list(range(100, 180))
    assert set(fixes.status[100:180]) == {"coasting"}
    assert (compute_errors(fixes, positions) < fixes.radius95_m).all()
    assert fixes.radius95_m[140] > 10 * fixes.radius95_m[50]


def test_sudden_motion_after_a_long_rest():
    time_s = np.arange(3000) / 10
    positions = np.column_stack([2 + np.clip(3.0 * (time_s - 200), 0, 6), np.full(3000, 3.0)])
    fixes = fp.Smoother(ANCHORS).smooth(time_s, add_noise(compute_distances(positions)))
    assert compute_errors(fixes, positions).max() < 0.2


@pytest.mark.parametrize("interval_s", [0.001, 4.0, 600.0])
def test_any_measurement_rate(interval_s):
    time_s = 1.7e9 + interval_s * np.arange(200)
    positions = make_path(time_s - time_s[0])
    fixes = fp.Smoother(ANCHORS + 5e6).smooth(time_s, add_noise(compute_distances(positions)))
    assert compute_rmse(fixes.position - 5e6, positions) < 0.06
    assert set(fixes.status) == {"ok"}


def test_one_range_at_a_time():
    time_s, positions, ranges = simulate_walk(rate_hz=20.0)
    ranges[np.arange(5) != np.arange(len(time_s))[:, None] % 5] = np.nan
    assert compute_rmse(fp.Smoother(ANCHORS).smooth(time_s, ranges).position, positions) < 0.04


@pytest.mark.parametrize(
    "distort", [lambda time_s: np.floor(time_s + 0.35), lambda time_s: time_s % 12.0], ids=["coarse", "reset"]
)
def test_faulty_clock(distort):
    time_s, positions, ranges = simulate_walk()
    assert compute_rmse(fp.Smoother(ANCHORS).smooth(distort(time_s), ranges).position, positions) < 0.03


def test_collinear_anchors_are_ambiguous_unless_bounded():
    anchors = np.array([[0.0, -2.0], [4.0, -2.0], [7.0, -2.0], [11.0, -2.0]])
    time_s, positions, ranges = simulate_walk(anchors=anchors)
    fixes = fp.Smoother(anchors).smooth(time_s, ranges)
    assert set(fixes.status) == {"ambiguous"}
    assert (compute_errors(fixes, positions) < fixes.radius95_m).mean() > 0.9
    assert len(set(np.sign(fixes.position[:, 1] + 2.0))) == 1
    bounded = fp.Smoother(anchors, bounds=(-5, -2, 15, 10)).smooth(time_s, ranges)
    assert compute_rmse(bounded.position, positions) < 0.1
    assert set(bounded.status) == {"ok"}


def test_bounds_hold():
    time_s, _, ranges = simulate_walk()
    fixes = fp.Smoother(ANCHORS, bounds=(0, 0, 8.4, 8)).smooth(time_s, ranges)
    assert fixes.position[:, 0].max() == pytest.approx(8.4, abs=1e-9)


@pytest.mark.parametrize(
    ("side", "sign", "status"), [(None, -1, "ambiguous_z"), ("below", -1, "ok"), ("above", 1, "ok")]
)
def test_side_of_coplanar_anchors(side, sign, status):
    time_s, positions, ranges = simulate_walk(anchors=CEILING)
    fixes = fp.Smoother(CEILING, side=side).smooth(time_s, ranges)
    assert fixes.position[:, 2] - 3 == pytest.approx(sign * (3 - positions[:, 2]), abs=0.3)
    assert np.mean(fixes.status == status) > 0.95


def test_height_known_in_some_rounds():
    time_s, positions, ranges = simulate_walk(anchors=ANCHORS_3D)
    fixes = fp.Smoother(ANCHORS_3D).smooth(
        time_s, ranges, height=np.where(time_s < 15, positions[:, 2], np.nan)
    )
    assert fixes.position[:150, 2].tolist() == positions[:150, 2].tolist()
    assert (fixes.covariance[:, 2, 2] > 0).tolist() == (time_s >= 15).tolist()
    assert compute_rmse(fixes.position, positions) < 0.08


def test_ranges_in_feet_are_not_ok():
    time_s, _, ranges = simulate_walk()
    assert "ok" not in fp.Smoother(ANCHORS).smooth(time_s, ranges / 0.3048).status


def test_too_few_anchors_and_short_logs():
    time_s, positions, ranges = simulate_walk(2.0)
    smoother = fp.Smoother(ANCHORS)
    assert set(smoother.smooth(time_s, {0: ranges[:, 0]}).status) == {"too_few"}
    assert len(smoother.smooth([], np.empty((0, 5)))) == 0
    single = smoother.smooth(time_s[:1], ranges[:1])[0]
    assert single.status == "ok"
    assert np.linalg.norm(single.position - positions[0]) < single.radius95_m < 0.4


def test_tags_are_independent():
    smoother, logs = fp.Smoother(ANCHORS), [simulate_walk(10.0, seed=seed) for seed in range(3)]
    batches = [
        smoother.site.make_rounds(log[2] + 0.1 * tag, is_batch=True, time_s=log[0], tag=tag)
        for tag, log in enumerate(logs)
    ]
    interleaved = select_rounds(concatenate_rounds(batches), np.arange(300).reshape(3, 100).T.ravel())
    fixes = smoother.estimate_positions(interleaved)
    assert isinstance(smoother, Estimator)
    for tag, batch in enumerate(batches):
        assert fixes.values[tag::3] == pytest.approx(smoother.estimate_positions(batch).values)


def test_windows_match_one_solve_and_bound_the_rounds_held(monkeypatch):
    time_s, _, ranges = simulate_walk(300.0)
    smoother = fp.Smoother(ANCHORS)
    rounds = smoother.site.make_rounds(ranges, is_batch=True, time_s=time_s)
    expected = smoother.estimate_positions(rounds).position
    monkeypatch.setattr(smoother_module, "WINDOW_ROWS", 2000)
    monkeypatch.setattr(smoother_module, "MIN_WINDOW_ROWS", 2000)
    assert smoother.estimate_positions(rounds).position == pytest.approx(expected, abs=0.025)

    read = []
    pieces = (
        read.append(start) or (select_rounds(rounds, np.arange(start, start + 30)), start)
        for start in range(0, 3000, 30)
    )
    results = [(start, read[-1], fixes.position) for _, start, fixes in smoother.iter_fixes(pieces)]
    assert [start for start, _, _ in results] == read
    assert max(latest - start for start, latest, _ in results) < 500
    assert np.vstack([position for *_, position in results]) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("time_s", "ranges", "message"),
    [
        ([0, np.nan], np.ones((2, 5)), "time_s must be finite"),
        ([0, 1, 2], np.ones((2, 5)), "time_s must have shape"),
        ([0, 1], np.ones((2, 4)), "ranges must have shape"),
        (None, np.ones((2, 5)), "requires a time_s"),
    ],
)
def test_invalid_arguments(time_s, ranges, message):
    with pytest.raises(fp.InputError, match=message):
        fp.Smoother(ANCHORS).smooth(time_s, ranges)

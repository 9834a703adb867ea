"""A fix is `ok` only if its radius can be trusted."""

import numpy as np
import pytest

from firstpath.tracking.tracker import Tracker
from tests.tracking.walks import (
    HALL,
    ROOM,
    TIMES_S,
    compute_errors,
    compute_ranges,
    make_circle,
    make_rounds,
    make_waypoint_walk,
    track_resting_tag,
)

TRIANGLE = np.array([[0.0, 0.0], [12.0, 0.0], [6.0, 9.0]])
RECTANGLE = np.array([[0.0, 0.0], [12.0, 0.0], [12.0, 9.0], [0.0, 9.0]])
CEILING = np.column_stack([ROOM, np.full(4, 2.5)])


def simulate_faults(anchors, fault, speed_m_s, run_count=150):
    """One anchor is at fault from the first round. Returns errors, radii and `ok`, (runs, rounds) each."""
    rng, results = np.random.default_rng(0), []
    for _ in range(run_count):
        centre = anchors.mean(axis=0) + rng.uniform(-1, 1, 2)
        path, actual = make_circle(centre, 2.0, speed_m_s, TIMES_S[:120], rng.uniform(0, 7)), anchors.copy()
        index, angle = rng.integers(len(anchors)), rng.uniform(0, 7)
        actual[index] += 1.5 * (fault == "moved") * np.array([np.cos(angle), np.sin(angle)])
        ranges = compute_ranges(actual, path) + rng.normal(0, 0.05, (120, len(anchors)))
        ranges[:, index] += rng.uniform(0.5, 2) * (fault == "nlos")
        fixes = Tracker().estimate_positions(make_rounds(anchors, TIMES_S[:120], ranges))
        results.append([compute_errors(fixes, path), fixes.radius95_m, fixes.status == "ok"])
    errors, radii, is_ok = np.swapaxes(results, 0, 1)
    return errors, radii, is_ok > 0


@pytest.mark.parametrize(("fault", "speed_m_s"), [("nlos", 0.0), ("nlos", 1.0), ("moved", 0.0)])
@pytest.mark.parametrize(("anchors", "max_fraction"), [(TRIANGLE, 0.05), (RECTANGLE, 0.01)])
def test_fault_from_the_first_round_rarely_misleads(anchors, max_fraction, fault, speed_m_s):
    errors, radii, is_ok = simulate_faults(anchors, fault, speed_m_s)
    assert np.mean(is_ok & (errors > np.maximum(0.5, 2 * radii))) < max_fraction


@pytest.mark.parametrize(("anchors", "max_radius_m"), [(TRIANGLE, 0.45), (RECTANGLE, 0.25)])
def test_clean_ranges_are_ok_with_a_tight_radius(anchors, max_radius_m):
    _, radii, is_ok = simulate_faults(anchors, "none", 1.0, run_count=10)
    assert is_ok.mean() > 0.98 and np.median(radii) < max_radius_m


def test_motion_resolves_competing_hypotheses_and_repetition_does_not():
    (_, resting, _), (errors, moving, _) = (simulate_faults(RECTANGLE, "nlos", v, 40) for v in (0.0, 1.0))
    assert np.median(resting[:, -1]) > 0.8 * np.median(resting[:, 5])
    assert np.median(moving[:, -1]) < 0.7 * np.median(resting[:, -1]) and np.median(errors[:, -1]) < 0.08


def test_radius_covers_constant_biases_of_a_resting_tag():
    anchors = np.array([[0, 0, 2.42], [5.77, 0, 2.42], [5.55, 5.69, 2.42], [0, 5.65, 2.42]])
    path, times_s = np.tile([4.2, 2.6, 0.0], (3000, 1)), np.arange(3000) / 10
    ranges = compute_ranges(anchors, path) + np.array([-0.38, -0.11, -0.19, -0.41])
    ranges += np.random.default_rng(0).normal(0, 0.02, ranges.shape)
    for height in (0.0, np.nan):
        fixes = Tracker().estimate_positions(make_rounds(anchors, times_s, ranges, height=height))
        assert np.mean(compute_errors(fixes, path) <= fixes.radius95_m) > 0.9


@pytest.mark.parametrize("anchors", [ROOM, RECTANGLE])
def test_ranges_in_feet_are_not_ok(anchors):
    rng, is_ok = np.random.default_rng(0), []
    for speed_m_s in [0.0, 1.0] * 20:
        path = make_circle(anchors[2] * rng.uniform(0.3, 0.7, 2), 1.0, speed_m_s, TIMES_S[:60])
        ranges = (compute_ranges(anchors, path) + rng.normal(0, 0.05, (60, 4))) / 0.3048
        is_ok.append(Tracker().estimate_positions(make_rounds(anchors, TIMES_S[:60], ranges)).status == "ok")
    assert np.mean(np.array(is_ok)[:, 5:]) < 0.02


def test_cov_zz_covers_floor_slabs():
    anchors = np.array([[x, y, 3.0 * floor + 2.5] for floor in range(3) for x, y in HALL[:4]])
    rng, is_misleading = np.random.default_rng(0), []
    for floor in [0, 1, 2] * 15:
        path = np.column_stack([make_waypoint_walk(rng, TIMES_S[:80], 1.0), np.full(80, 3.0 * floor + 1.0)])
        slabs_m = np.abs(np.repeat(range(3), 4) - floor) * rng.uniform(0.3, 1.0, 12)
        ranges = compute_ranges(anchors, path) + slabs_m + rng.normal(0, 0.05, (80, 12))
        fixes = Tracker().estimate_positions(make_rounds(anchors, TIMES_S[:80], ranges))
        limits_m = np.maximum(1.0, 3 * np.sqrt(fixes.covariance[:, 2, 2]))
        is_misleading.append((fixes.status == "ok") & (np.abs(fixes.position[:, 2] - path[:, 2]) > limits_m))
    assert np.mean(is_misleading) < 0.05


def test_radius_allows_for_undetectable_nlos_in_3d():
    anchors = np.column_stack([RECTANGLE, [0.3, 4.0, 0.3, 4.0]])
    rng, is_misleading = np.random.default_rng(0), []
    for index in [0, 1, 2, 3] * 20:
        path = np.tile(rng.uniform([2, 2, 0.5], [10, 7, 2.5]), (50, 1))
        ranges = compute_ranges(anchors, path) + rng.normal(0, 0.05, (50, 4))
        ranges[:, index] += rng.uniform(0.5, 2)
        fixes = Tracker().estimate_positions(make_rounds(anchors, TIMES_S[:50], ranges))
        limits_m = np.maximum(0.5, 2 * fixes.radius95_m)
        is_misleading.append((fixes.status == "ok") & (compute_errors(fixes, path) > limits_m))
    assert np.mean(is_misleading) < 0.05


@pytest.mark.parametrize("use_single_ranges", [False, True])
@pytest.mark.parametrize("fault", ["zero", "stale"])
def test_invalid_ranges_count_as_missing(fault, use_single_ranges):
    tracker, path = Tracker(TRIANGLE), make_circle([6, 3], 2.0, 1.0, TIMES_S[:60])
    ranges = compute_ranges(TRIANGLE, path) + np.random.default_rng(0).normal(0, 0.03, (60, 3))
    ranges[30:, 2] = ranges[29, 2] * (fault == "stale")
    for time_s, row in zip(TIMES_S, ranges, strict=False):
        if use_single_ranges:
            fix = [tracker.update_range(time_s, index, range_m) for index, range_m in enumerate(row)][-1]
        else:
            fix = tracker.update(time_s, row)
    assert fix.ranges_used == (0 if use_single_ranges else 2)
    assert np.linalg.norm(fix.position - path[-1]) < 0.3


@pytest.mark.parametrize(
    ("options", "z", "status"),
    [
        ({}, 1, "ambiguous_z"),
        ({"side": "below"}, 1, "ok"),
        ({"side": "above"}, 4, "ok"),
        ({"height": 1.0}, 1, "ok"),
        ({"bounds": (0, 0, 3, 6, 4, 9)}, 4, "ok"),
    ],
)
def test_ceiling_anchors(options, z, status):
    fix = track_resting_tag(Tracker(CEILING, **options), CEILING, (2, 1, 1))[-1]
    assert np.allclose(fix.position, (2, 1, z), atol=0.1) and fix.status == status
    assert (fix.covariance[2, 2] == 0) == ("height" in options)


def test_tag_that_touches_the_anchors_plane_returns_below_it():
    path = np.column_stack([np.full((200, 2), [2, 1]), 2.5 - 0.2 * np.abs(TIMES_S - 10)])
    ranges = compute_ranges(CEILING, path) + np.random.default_rng(0).normal(0, 0.03, (200, 4))
    fixes = Tracker().estimate_positions(make_rounds(CEILING, TIMES_S, ranges))
    assert fixes.position[:, 2].max() < 2.51 and abs(fixes.position[-1, 2] - path[-1, 2]) < 0.4
    assert compute_errors(fixes, path).max() < 0.2 and set(fixes.status) == {"ambiguous_z"}


def test_collinear_anchors_stay_ambiguous_unless_bounds_decide():
    anchors = np.array([[0.0, 0.0], [10.0, 0.0], [20.0, 0.0]])
    fixes = track_resting_tag(Tracker(anchors), anchors, (7, 3))
    assert all(fix.status == "ambiguous" and fix.radius95_m > 6 for fix in fixes)
    assert np.allclose(np.abs(fixes[-1].position), (7, 3), atol=0.1)
    fix = track_resting_tag(Tracker(anchors, bounds=(0, -5, 20, 0)), anchors, (7, -3))[-1]
    assert fix.status == "ok" and np.allclose(fix.position, (7, -3), atol=0.1)


def test_silent_anchors_last_range_is_not_reused():
    tracker = Tracker(ROOM)
    track_resting_tag(tracker, ROOM, (2, 1))
    fixes = track_resting_tag(tracker, ROOM, (5, 3), start_s=2.0, round_count=6, silent=[3])
    assert np.allclose(fixes[-1].position, (5, 3), atol=0.05)
    assert (fixes[-1].status, fixes[-1].ranges_used) == ("ok", 3)
    assert all(fix.status != "ok" or np.allclose(fix.position, (5, 3), atol=fix.radius95_m) for fix in fixes)


@pytest.mark.parametrize("gap_s", [0.0, 1.0, 60.0])
@pytest.mark.parametrize("anchors", [HALL, HALL[:3], ROOM])
def test_tag_displaced_by_20_m_is_reacquired_within_five_rounds(anchors, gap_s):
    tracker = Tracker(anchors)
    track_resting_tag(tracker, anchors, (1, 1))
    fixes = track_resting_tag(tracker, anchors, (19, 10), start_s=2.0 + gap_s, round_count=5)
    errors = [np.linalg.norm(fix.position - (19, 10)) for fix in fixes]
    assert errors[-1] < 0.3 and fixes[-1].status == "ok"
    assert all(fix.status != "ok" or error < fix.radius95_m for fix, error in zip(fixes, errors, strict=True))


def test_two_seconds_of_outliers_are_flagged_and_the_track_recovers():
    rng, is_misleading = np.random.default_rng(0), []
    for _ in range(50):
        path = make_waypoint_walk(rng, TIMES_S[:60], 1.2)
        ranges = compute_ranges(HALL, path) + rng.normal(0, 0.05, (60, 5))
        ranges[20:40] = rng.uniform(0, 50, (20, 5))
        fixes = Tracker().estimate_positions(make_rounds(HALL, TIMES_S[:60], ranges))
        errors = compute_errors(fixes, path)
        assert errors[45:].max() < 0.3 and set(fixes.status[45:]) == {"ok"}
        is_misleading.append(((fixes.status == "ok") & (errors > fixes.radius95_m))[20:40])
    assert np.mean(is_misleading) < 0.03


@pytest.mark.parametrize("outlier_m", [-97.4, 0.0, 1.0, 212.6, np.inf])
def test_one_outlier_does_not_move_the_track(outlier_m):
    tracker = Tracker(ROOM)
    track_resting_tag(tracker, ROOM, (2, 1))
    ranges = [*compute_ranges(ROOM[:3], (2, 1)), outlier_m]
    for time_s in (2.0, 2.1, 2.2):
        assert np.allclose(tracker.update(time_s, ranges).position, (2, 1), atol=0.05)

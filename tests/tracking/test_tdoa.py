"""Tracks from differences and arrival times."""

import numpy as np
import pytest

from firstpath.tracking.tracker import Tracker
from tests.tracking.walks import HALL, TIMES_S, compute_ranges, compute_rms, make_circle

ANCHORS = np.vstack([HALL, [11.0, 0.0]])


def track_arrivals(arrivals_m, form, reference=0):
    tracker, rng, fixes = Tracker(ANCHORS), np.random.default_rng(1), []
    for time_s, row in zip(TIMES_S, arrivals_m, strict=False):
        differences = {(i, reference): row[i] - row[reference] for i in range(6) if i != reference}
        arguments = {
            "toa": {"toa_m": row + rng.uniform(-1e4, 1e4)},
            "tdoa": {"tdoa_m": differences},
            "mixed": {"ranges": {0: row[0]}, "tdoa_m": {(i, 5): row[i] - row[5] for i in range(1, 5)}},
        }
        fixes.append(tracker.update(time_s, **arguments[form]))
    return fixes


def get_errors(fixes, path):
    return np.linalg.norm([fix.position for fix in fixes] - path, axis=1)


@pytest.mark.parametrize("form", ["toa", "tdoa", "mixed"])
@pytest.mark.parametrize("nlos_index", [0, 2])  # 0 is the reference
def test_nlos_that_begins_on_any_link_is_removed(form, nlos_index):
    path = make_circle([10, 6], 3.0, 1.0, TIMES_S[:100])
    arrivals_m = compute_ranges(ANCHORS, path) + np.random.default_rng(0).normal(0, 0.05, (100, 6))
    arrivals_m[40:, nlos_index] += 1.5
    fixes = track_arrivals(arrivals_m, form)
    assert compute_rms(get_errors(fixes, path)) < 0.1 and fixes[-1].status == "ok"


def test_track_does_not_drift_on_after_its_tag_stops_outside_the_anchors():
    anchors, times_s = ANCHORS / 6, np.arange(150) / 10
    rng, ratios, last_errors_m = np.random.default_rng(0), [], []
    for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False):
        distances_m = np.minimum(times_s, 7.0)[:, None]
        path = anchors.mean(axis=0) + distances_m * [np.cos(angle), np.sin(angle)]
        tracker, arrivals_m = Tracker(anchors), rng.normal(compute_ranges(anchors, path), 0.05)
        fixes = [tracker.update(time_s, toa_m=row) for time_s, row in zip(times_s, arrivals_m, strict=True)]
        errors_m = get_errors(fixes, path)
        ratios += [m / fix.radius95_m for m, fix in zip(errors_m, fixes, strict=True) if fix.status == "ok"]
        last_errors_m.append(errors_m[-1])
    assert len(ratios) > 1000 and np.mean(np.array(ratios) <= 1) > 0.95
    assert np.median(last_errors_m) < 1.5


def test_choice_of_reference_changes_a_track_by_less_than_its_noise():
    path = make_circle([10, 6], 3.0, 1.0, TIMES_S[:60])
    arrivals_m = compute_ranges(ANCHORS, path) + np.random.default_rng(0).normal(0, 0.05, (60, 6))
    first, second = (track_arrivals(arrivals_m, "tdoa", reference) for reference in (0, 4))
    assert compute_rms(get_errors(first, np.array([fix.position for fix in second]))) < 0.02


@pytest.mark.parametrize("form", ["toa", "tdoa"])
@pytest.mark.parametrize("speed_m_s", [0.0, 1.0])
def test_fault_from_the_first_round_rarely_misleads(form, speed_m_s):
    rng, is_misleading = np.random.default_rng(0), []
    for index in list(range(6)) * 4:
        path, actual = make_circle([10, 6], 3.0, speed_m_s, TIMES_S[:40], rng.uniform(0, 7)), ANCHORS.copy()
        has_moved = rng.random() < 0.5
        actual[index] += has_moved * rng.normal(0, 1, 2)
        arrivals_m = compute_ranges(actual, path) + rng.normal(0, 0.05, (40, 6))
        arrivals_m[:, index] += (not has_moved) * rng.uniform(0.5, 2)
        fixes = track_arrivals(arrivals_m, form)
        for fix, error in zip(fixes, get_errors(fixes, path), strict=True):
            is_misleading.append(fix.status == "ok" and error > max(0.5, 2 * fix.radius95_m))
    assert np.mean(is_misleading) < 0.01


def test_pairs_one_at_a_time_at_450_hz_in_3d():
    rng, anchors = (
        np.random.default_rng(0),
        np.array([[x, y, z] for x in (0, 8) for y in (0, 7) for z in (0, 3)]),
    )
    tracker, times_s = Tracker(anchors), np.arange(2700) / 450
    path = np.column_stack([make_circle([4, 3.5], 1.5, 1.0, times_s), 1.2 + 0.3 * np.sin(times_s)])
    arrivals_m = compute_ranges(anchors, path) + rng.normal(0, 0.08, (2700, 8))
    arrivals_m[900:, 3] += 1.0
    pairs = np.argsort(rng.random((2700, 8)))[:, :2]
    fixes = [
        tracker.update(time_s, tdoa_m={(i, j): row[i] - row[j]})
        for time_s, row, (i, j) in zip(times_s, arrivals_m, pairs.tolist(), strict=True)
    ][200:]
    assert compute_rms(get_errors(fixes, path[200:])) < 0.15
    assert np.mean([fix.status == "ok" for fix in fixes]) > 0.95


def test_difference_beyond_the_baseline_is_not_used():
    tracker, ranges = Tracker(ANCHORS), compute_ranges(ANCHORS, (8, 5))
    for time_s in TIMES_S[:5]:
        tracker.update(time_s, toa_m=ranges)
    assert tracker.update(0.5, tdoa_m={(1, 0): 21.0}).status == "coasting"

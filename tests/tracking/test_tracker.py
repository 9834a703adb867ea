"""The Tracker's interface, and the life cycle of a track."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from firstpath.cli.commands.locate import command as locate_command
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.positioning.locator import Locator
from firstpath.tracking.config import TrackerConfig
from firstpath.tracking.tracker import Tracker
from tests.tracking.walks import (
    HALL,
    ROOM,
    TIMES_S,
    compute_errors,
    compute_ranges,
    compute_rms,
    make_rounds,
    make_waypoint_walk,
    track_resting_tag,
)

NO_RANGES = np.full(4, np.nan)


def test_first_fix_is_the_locators():
    ranges = compute_ranges(ROOM, (2, 1)) + np.array([0.02, 0.9, -0.03, 0.0])
    tracked, located = Tracker(ROOM).update(0.0, ranges), Locator(ROOM).locate(ranges)
    assert np.allclose(tracked.position, located.position) and not tracked.velocity.any()
    assert tracked.radius95_m == pytest.approx(located.radius95_m)


@pytest.mark.parametrize("anchor_ids", ["ABCD", [7, 8, 9, 10]])
def test_ranges_by_id_equal_ranges_by_index(anchor_ids):
    by_id, by_index = Tracker(ROOM, anchor_ids=anchor_ids), Tracker(ROOM)
    for k, ranges in enumerate(np.random.default_rng(0).normal(compute_ranges(ROOM, (2, 1)), 0.05, (12, 4))):
        ranges[k % 4] = np.nan
        mapping = {name: value for name, value in zip(anchor_ids, ranges, strict=True) if value > 0}
        assert np.allclose(by_id.update(k / 10, mapping).values, by_index.update(k / 10, ranges).values)


def test_silent_tag_coasts_until_the_timeout():
    tracker = Tracker(ROOM)
    assert tracker.update(0.0, NO_RANGES).status == "too_few"
    for time_s in TIMES_S[:21]:
        last = tracker.update(time_s, compute_ranges(ROOM, (1 + time_s, 1)))
    fix = tracker.update(3.0, NO_RANGES)
    assert (fix.status, fix.ranges_used) == ("coasting", 0) and fix.radius95_m > 3 * last.radius95_m
    assert np.allclose(fix.position, (4, 1), atol=0.1) and tracker.get_coast_timeout_s() == 3.0
    fix = tracker.update(5.1, NO_RANGES)
    assert fix.status == "too_few" and np.isnan(fix.position).all()


@pytest.mark.parametrize(("coast_timeout_s", "status"), [(None, "coasting"), (5.0, "too_few")])
def test_timeout_follows_the_tags_rate_unless_it_is_set(coast_timeout_s, status):
    tracker = Tracker(ROOM, config=TrackerConfig(coast_timeout_s=coast_timeout_s))
    for time_s in range(0, 41, 4):
        tracker.update(time_s, compute_ranges(ROOM, (2, 1)))
    assert tracker.get_coast_timeout_s() == pytest.approx(coast_timeout_s or 10.0, rel=0.01)
    assert tracker.update(48.0, NO_RANGES).status == status


def test_low_max_acceleration_gives_a_smoother_track():
    path = np.tile([2.0, 1.0], (200, 1))
    rounds = make_rounds(ROOM, TIMES_S, np.random.default_rng(0).normal(compute_ranges(ROOM, path), 0.1))
    trackers = Tracker(config=TrackerConfig(max_acceleration_m_s2=0.1)), Tracker()
    slow, default = (compute_rms(compute_errors(t.estimate_positions(rounds), path)[20:]) for t in trackers)
    assert slow < 0.8 * default


def test_locate_options_reach_the_tracker(tmp_path):
    ranges, log = compute_ranges(ROOM, (2, 1)), tmp_path / "log.csv"
    rows = [f"{t},{i},{x},{y},{ranges[i] + t / 100}" for t in (0, 1, 2) for i, (x, y) in enumerate(ROOM)]
    log.write_text("\n".join(["time_s,anchor,anchor_x,anchor_y,range_m", *rows, ""]))
    options = [], ["--coast-timeout", "0.5"], ["--max-acceleration", "0.1"]
    results = [CliRunner().invoke(locate_command, [str(log), "--track", *option]) for option in options]
    assert {result.exit_code for result in results} == {0} and len({r.stdout for r in results}) == 3
    assert "only with --track" in CliRunner().invoke(locate_command, [str(log), *options[1]]).output


def test_reconfigure_keeps_tracks():
    tracker, anchors = Tracker(ROOM), np.vstack([ROOM[1:], [-1.0, 2.0]])
    for time_s in TIMES_S[:20]:
        tracker.update(time_s, compute_ranges(ROOM, (1 + time_s, 1)))
    tracker.reconfigure(anchors, pickle.loads(pickle.dumps(tracker.model)))
    fix = tracker.update(2.0, compute_ranges(anchors, (3, 1)))
    assert np.allclose([fix.position, fix.velocity], [(3, 1), (1, 0)], atol=0.1) and fix.status == "ok"


def test_one_anchor_does_not_keep_a_track_alive():
    tracker = Tracker(ROOM)
    track_resting_tag(tracker, ROOM, (2, 1))
    fixes = track_resting_tag(tracker, ROOM, (2, 1), start_s=2.0, round_count=40, silent=[1, 2, 3])
    assert fixes[-1].status == "too_few"


@pytest.mark.parametrize("cause", ["forgotten", "timeout", "clock restarted", "evicted"])
def test_track_restarts(cause):
    tracker, start_s = Tracker(ROOM, max_tags=2), {"timeout": 9.0, "clock restarted": -5.0}.get(cause, 2.0)
    track_resting_tag(tracker, ROOM, (2, 1), tag="a")
    for other in ("b", "c") if cause == "evicted" else ():
        track_resting_tag(tracker, ROOM, (1, 1), tag=other)
    tracker.forget("a" if cause == "forgotten" else "never seen")
    actual, expected = (
        track_resting_tag(t, ROOM, (2.1, 1), start_s, tag="a") for t in (tracker, Tracker(ROOM))
    )
    assert np.array_equal([fix.values for fix in actual], [fix.values for fix in expected])


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 3]), st.sampled_from([2, 100]))
def test_any_ranges_give_valid_fixes_however_they_are_split_into_calls(seed, dimensions, max_tags):
    rng = np.random.default_rng(seed)
    anchors, count = rng.uniform(0, 20, (rng.choice([3, 5, 20]), dimensions)), 120
    times_s = np.cumsum(rng.choice([0.0, 0.05, -0.2, 2.0, -9.0], count, p=[0.1, 0.8, 0.05, 0.04, 0.01]))
    ranges = compute_ranges(anchors, rng.uniform(0, 20, dimensions)) + rng.normal(
        0, 0.1, (count, len(anchors))
    )
    is_invalid = rng.random(ranges.shape) < rng.random()
    ranges[is_invalid] = rng.choice([np.nan, np.nan, 0.0, 7.0, -3.0, 9e3, 1e300], is_invalid.sum())
    tags = rng.choice(list("abc"), count)

    def track_in_parts(edges):
        tracker = Tracker(max_tags=max_tags)
        parts = (make_rounds(anchors, times_s[a:b], ranges[a:b], tags[a:b]) for a, b in pairwise(edges))
        return [tracker.estimate_positions(part) for part in parts]

    (whole,), parts = (
        track_in_parts([0, count]),
        track_in_parts([0, *np.sort(rng.integers(0, count, 30)), count]),
    )
    assert np.array_equal(whole.values, np.concatenate([part.values for part in parts]), equal_nan=True)
    solved = whole[whole.status != "too_few"]
    assert np.isfinite(solved.values).all() and (np.linalg.eigvalsh(solved.covariance) > -1e-3).all()


def test_tags_are_independent_and_map_coordinates_change_nothing():
    rng = np.random.default_rng(0)
    paths = np.stack([make_waypoint_walk(rng, TIMES_S[:50], 1.2) for _ in range(9)], axis=1)
    ranges = compute_ranges(HALL, paths) + rng.normal(0, 0.05, (50, 9, 5))
    mixed = make_rounds(HALL + 5e6, TIMES_S[:50].repeat(9), ranges.reshape(-1, 5), np.tile(np.arange(9), 50))
    tracker = Tracker(HALL)
    expected = [tracker.update(TIMES_S[k], ranges[k, 4]).position for k in range(50)]
    assert np.allclose(Tracker().estimate_positions(mixed).position[4::9] - 5e6, expected, rtol=0, atol=1e-3)


def test_pickled_copy_continues_as_the_original():
    tracker = Tracker(ROOM)
    track_resting_tag(tracker, ROOM, (2, 1))
    copy = pickle.loads(pickle.dumps(tracker))
    actual, expected = (track_resting_tag(t, ROOM, (5, 3), start_s=2.0) for t in (copy, tracker))
    assert np.array_equal([fix.values for fix in actual], [fix.values for fix in expected])


UNTIMED_ROUND = RoundBatch(Measurements({"range_m": np.ones(4)}), np.array([0, 4]), ROOM, np.zeros(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tracker(ROOM).update(np.nan, np.ones(4)), "time_s must be"),
        (lambda: Tracker(ROOM).update("noon", np.ones(4)), "time_s must be"),
        (lambda: Tracker(ROOM).update(0, np.ones(3)), "shape"),
        (lambda: Tracker(ROOM).update(0, {"E": 1.0}), "unknown anchor 'E'"),
        (lambda: Tracker().update(0, np.ones(3)), "anchors"),
        (lambda: Tracker(ROOM).update_range(0, 4, 1.0), "unknown anchor '4'"),
        (lambda: Tracker(ROOM).update_range(0, 1, [1.0, 2.0]), "shape"),
        (lambda: Tracker(ROOM, max_tags=0), "max_tags"),
        (lambda: Tracker(ROOM, config={}), "TrackerConfig; got a dict"),
        (lambda: TrackerConfig(coast_timeout_s=-5), "coast_timeout_s must be in .*; got -5"),
        (lambda: TrackerConfig(max_acceleration_m_s2=np.nan), "max_acceleration_m_s2 must be"),
        (
            lambda: Tracker().estimate_positions(make_rounds(ROOM, NO_RANGES[:1], np.ones((1, 4)))),
            "finite time_s",
        ),
        (lambda: Tracker().estimate_positions(UNTIMED_ROUND), "time_s column"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()

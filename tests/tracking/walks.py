"""Simulated tags in a 20 x 12 m hall, with errors that the Tracker's own model does not describe."""

import numpy as np

from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.positioning.locator import Locator
from firstpath.tracking.tracker import Tracker

HALL = np.array([[0.0, 0.0], [20.0, 0.0], [20.0, 12.0], [0.0, 12.0], [9.0, 12.0]])
ROOM = np.array([[0.0, 0.0], [6.0, 0.0], [6.0, 4.0], [0.0, 4.0]])
TIMES_S = np.arange(200) / 10
TURN_S = 0.3


def make_waypoint_walk(rng, times_s, speed_m_s):
    """Straight lines between random points, each turn done within TURN_S."""
    points = rng.uniform([1, 1], [19, 11], (200, 2))
    along_m = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    walked_m = speed_m_s * (times_s[:, None] + np.linspace(0, TURN_S, 7))
    return np.column_stack([np.interp(walked_m, along_m, axis).mean(axis=1) for axis in points.T])


def make_circle(centre, radius_m, speed_m_s, times_s, phase=0.0):
    angles = phase + speed_m_s / radius_m * times_s
    return centre + radius_m * np.column_stack([np.cos(angles), np.sin(angles)])


def draw_white_errors(rng, path, anchors):
    return rng.normal(0, 0.1, (len(path), len(anchors)))


def draw_persistent_errors(rng, path, anchors, nlos_fraction):
    """3 cm of noise, 7 cm that depends on the position, and NLOS of about 0.8 m for about 50 rounds."""
    shape = len(path), len(anchors)
    waves = np.cos(
        path @ rng.normal(0, 0.5, (2, 8 * len(anchors))) + rng.uniform(0, 2 * np.pi, 8 * len(anchors))
    )
    intervals = np.cumsum(rng.random(shape) < 1 / 50, axis=0)
    excess = np.take_along_axis(
        (rng.random(shape) < nlos_fraction) * rng.exponential(0.8, shape), intervals, axis=0
    )
    return (
        rng.normal(0, 0.03, shape)
        + 0.035 * waves.reshape(*shape, 8).sum(axis=2)
        + excess * rng.normal(1, 0.05, shape)
    )


def compute_ranges(anchors, path):
    return np.linalg.norm(np.asarray(path)[..., None, :] - anchors, axis=-1)


def make_rounds(anchors, times_s, ranges, tags=None, height=np.nan):
    """ranges: (rounds, n). times_s: the same shape, or (rounds,)."""
    round_count, anchor_count = ranges.shape
    numbers = {
        "range_m": ranges.ravel(),
        "time_s": times_s.ravel() if times_s.ndim > 1 else times_s.repeat(anchor_count),
    }
    ids = {} if tags is None else {"tag": Ids.from_values(np.repeat(tags, anchor_count))}
    starts = anchor_count * np.arange(round_count + 1)
    return RoundBatch(
        Measurements(numbers, ids), starts, np.tile(anchors, (round_count, 1)), np.full(round_count, height)
    )


def compute_errors(fixes, path):
    return np.linalg.norm(fixes.position[:, :2] - path[:, :2], axis=1)


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


def track_and_locate(rounds):
    return Tracker().estimate_positions(rounds), Locator().estimate_positions(rounds)


def track_resting_tag(tracker, anchors, position, start_s=0.0, round_count=20, silent=(), **options):
    """Exact ranges at 10 Hz, without those of the anchors at the indices `silent`."""
    ranges = compute_ranges(anchors, position)
    ranges[list(silent)] = np.nan
    return [tracker.update(start_s + k / 10, ranges, **options) for k in range(round_count)]

"""A hall with known biases and spatially persistent NLOS, for the tests of fitting."""

import numpy as np

import firstpath as fp
from tests.calibration.burst_surveys import compute_bias

ANCHORS = np.array([(0.0, 0.0), (7.0, -1.0), (14.0, 0.0), (14.0, 9.0), (7.0, 10.0), (0.0, 9.0)])
BIASES_M = 0.25 + np.array([0.12, -0.1, 0.0, 0.15, -0.12, -0.05])
ANCHOR_MAP = dict(zip("ABCDEF", ANCHORS, strict=True))


def make_path(duration_s, rate_hz=10.0):
    """Return times and positions along a Lissajous figure, at about 1 m/s."""
    time_s = np.arange(0.0, duration_s, 1.0 / rate_hz)
    return time_s, (7.0, 4.5) + (6.0, 4.0) * np.sin(np.outer(time_s, (0.15, 0.24)) + np.array([0.0, 1.0]))


def draw_positions(count, seed=1):
    return np.random.default_rng(seed).uniform((1.0, 0.5), (13.0, 8.5), (count, 2))


def simulate_ranges(positions, biases_m=BIASES_M, scale=0.0, noise_m=0.04, seed=0):
    """Return ranges and true distances, shape (positions, anchors). A sixth of the floor is NLOS to each."""
    distances_m = np.linalg.norm(positions[:, None] - ANCHORS, axis=2)
    angles = np.random.default_rng(7).uniform(0.0, np.pi, (2, len(ANCHORS)))
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1)  # with a period of 6.3 m
    shadow, excess = np.cos(positions @ waves + np.arange(len(ANCHORS)))
    errors_m = (shadow > 0.85) * 0.6 * np.exp(0.6 * excess)
    errors_m += np.random.default_rng(seed).normal(0.0, noise_m, distances_m.shape)
    return (1.0 + scale) * distances_m + biases_m + errors_m, distances_m


def make_table(values, name="range_m", **round_columns):
    """Return a long-format table from `values`, shape (rounds, anchors), and per-round columns."""
    round_count, anchor_count = values.shape
    table = {key: np.repeat(column, anchor_count) for key, column in round_columns.items()}
    table["round"] = np.arange(round_count).repeat(anchor_count)
    return table | {"anchor": list(ANCHOR_MAP)[:anchor_count] * round_count, name: values.ravel()}


def make_tdoa_table(ranges_m, **round_columns):
    """Each anchor's reference is the one before it."""
    table = make_table(ranges_m - np.roll(ranges_m, 1, axis=1), "tdoa_m", **round_columns)
    return table | {"reference_anchor": list("FABCDE") * len(ranges_m)}


def score_model(model, anchor_count=6, **errors):
    """Return the mean error and the coverage at new positions."""
    positions = draw_positions(400, seed=99)
    ranges_m = simulate_ranges(positions, seed=99, **errors)[0][:, :anchor_count]
    locator = fp.Locator(ANCHORS[:anchor_count], model, anchor_ids="ABCDEF"[:anchor_count])
    fixes = locator.locate_many(ranges_m)
    errors_m = np.linalg.norm(fixes.position - positions, axis=1)
    return errors_m.mean(), np.mean(errors_m <= fixes.radius95_m)


def get_biases(model, range_m=7.0):
    """Return what `model` subtracts from a range to each anchor."""
    return compute_bias(model.calibration, range_m, anchor=list(ANCHOR_MAP))

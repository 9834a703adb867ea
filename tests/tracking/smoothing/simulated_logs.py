"""Simulated logs for the batch estimator and the Smoother."""

import numpy as np

from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.positioning.site import Site

ANCHORS = np.array([[0.0, 0.0], [10.0, 0.0], [10.0, 8.0], [0.0, 8.0], [5.0, -1.0]])
ANCHORS_3D = np.array([[0, 0, 0.2], [10, 0, 3], [10, 8, 0.3], [0, 8, 2.8], [5, -1, 1.5], [4, 9, 3.0]])


def make_path(time_s, dimensions=2):
    """A Lissajous figure at walking speed."""
    axes = [
        5 + 3.5 * np.sin(0.31 * time_s),
        4 + 2.8 * np.sin(0.23 * time_s + 1),
        1.4 + 0.5 * np.sin(0.4 * time_s),
    ]
    return np.column_stack(axes[:dimensions])


def compute_distances(positions, anchors=ANCHORS):
    return np.linalg.norm(positions[:, None] - anchors, axis=2)


def simulate_walk(duration_s=30.0, rate_hz=10.0, anchors=ANCHORS, noise_m=0.05, seed=0):
    """Return times, true positions and ranges."""
    time_s = np.arange(0.0, duration_s, 1.0 / rate_hz)
    positions = make_path(time_s, anchors.shape[1])
    noise = np.random.default_rng(seed).normal(0.0, noise_m, (len(time_s), len(anchors)))
    return time_s, positions, compute_distances(positions, anchors) + noise


def make_rounds(anchors=ANCHORS, **arguments):
    """Return a RoundBatch from the arguments of `Site.make_rounds`, and its default likelihoods."""
    rounds = Site(anchors, None, None, None, None, None).make_rounds(is_batch=True, **arguments)
    measurements = rounds.measurements
    return rounds, DEFAULT_MODEL.predict_likelihoods(
        measurements.with_numbers(range_m=measurements.get_values())
    )


def compute_rmse(estimated, expected):
    return np.sqrt(np.mean(np.sum((estimated[:, : expected.shape[1]] - expected) ** 2, axis=1)))

"""The fixed draws from a standard Student-t that every proposal scales, so that a fix is deterministic."""

import numpy as np

from firstpath.core.arrays import Array
from firstpath.positioning.posterior.likelihood import MAX_STATES

STRATIFIED_COUNT = 512  # each run of this many draws has one radius in every quantile


def _make_standard_draws(axes: tuple[int, ...]) -> Array:
    """Return draws, shape (4, MAX_STATES), of which every contiguous run is evenly spread.

    Their density is (1 + r^2)^-2 along two or three `axes`, and (1 + r^2)^-3 along four.
    """
    count, dimensions = MAX_STATES, len(axes)
    root = 2.0
    for _ in range(40):  # Roberts' low-discrepancy sequence steps by the powers of this root
        root = (1.0 + root) ** (1.0 / (dimensions + 1))
    uniform = (0.5 + np.arange(count) * root ** -np.arange(1.0, dimensions + 1)[:, None]) % 1.0

    angles = np.linspace(0.0, np.pi / 2, 512)  # the radius is tan(angle), whose density is bounded
    density = np.sin(angles) ** (dimensions - 1) * np.cos(angles) ** (1 if dimensions % 2 == 0 else 0)
    cumulative = np.cumsum(density) - density / 2
    ranks = uniform[0].reshape(-1, STRATIFIED_COUNT).argsort().argsort()
    quantiles = (ranks.ravel() + 0.5) / ranks.shape[1]
    radius = np.tan(np.interp(quantiles * cumulative[-1], cumulative, angles))

    off_plane, phase = (
        2.0 * uniform[-1] - 1.0 if dimensions == 3 else np.sqrt(uniform[-2]),
        2 * np.pi * uniform[-1],
    )
    in_plane = np.sqrt(1.0 - off_plane**2) if dimensions > 2 else 1.0
    azimuth = 2 * np.pi * uniform[1]
    others = [[], [off_plane], [off_plane * np.cos(phase), off_plane * np.sin(phase)]][dimensions - 2]
    draws = np.zeros((4, MAX_STATES), np.float32)
    draws[axes, :] = radius * np.array([in_plane * np.cos(azimuth), in_plane * np.sin(azimuth), *others])
    return draws


# Four rows for each value of estimates_z + 2 * has_offset.
STANDARD_DRAWS = np.vstack(
    [_make_standard_draws(axes) for axes in ((0, 1), (0, 1, 2), (0, 1, 3), (0, 1, 2, 3))]
)

"""How much of the site a log covers, and so how far the fit may depart from the default model.

An obstruction shadows metres of floor. Along a short path, NLOS on one link therefore looks like that
anchor's bias, however many rounds there are, and the posterior does not show the ambiguity.
"""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.ml.splits import count_group_sizes, encode_groups

# A cell with under this fraction of the usual round count holds stray fixes, and counts in proportion.
FULL_CELL_FRACTION = 0.5
MAX_BLOCK_SIZE_M = 2.0
BLOCKS_ACROSS_SITE = 8  # on a small site, blocks are smaller
MIN_BLOCK_COUNT, FULL_BLOCK_COUNT = 4.0, 15.0  # the weight is 0 up to the first, and 1 from the second
# Farther from the anchors' principal axis, in their own standard deviations, a mirror image fits as well.
MAX_OFFSET_STDS = 4.0
FULL_ANCHOR_COUNT = 4  # with three, a block gives half the evidence


class Coverage(NamedTuple):
    """The visited floor blocks, and the resulting weight in [0, 1] of the fit against the default."""

    block_count: float
    block_size_m: float
    weight: float


def measure_coverage(positions: Floats, anchors: Floats) -> Coverage:
    """Measure the coverage of `positions`, shape (rounds, 3) with NaN if unknown, among `anchors`, (n, 3)."""
    site_size_m = float(np.linalg.norm(np.ptp(anchors[:, :2], axis=0)))
    block_size_m = min(MAX_BLOCK_SIZE_M, site_size_m / BLOCKS_ACROSS_SITE) or MAX_BLOCK_SIZE_M
    centre = anchors[:, :2].mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(anchors[:, :2].T, bias=True))
    offsets_m = np.abs((positions[:, :2] - centre) @ axes[:, 0])
    if not (is_counted := offsets_m < MAX_OFFSET_STDS * np.sqrt(abs(variances[0]))).any():
        return Coverage(0.0, block_size_m, 0.0)
    blocks, weights = assign_floor_cells(positions[is_counted], block_size_m)
    block_count = float((weights / count_group_sizes(blocks)).sum())
    evidence = block_count * min((len(anchors) - 2) / (FULL_ANCHOR_COUNT - 2), 1.0)
    return Coverage(
        block_count, block_size_m, float(np.interp(evidence, (MIN_BLOCK_COUNT, FULL_BLOCK_COUNT), (0, 1)))
    )


def assign_floor_cells(positions: Floats, cell_size_m: float) -> tuple[Ints, Floats]:
    """Return the code of each position's square cell, and that cell's weight in (0, 1]."""
    # The grid is centred on the median position, so that a resting tag is in the middle of one cell.
    indices = np.rint((positions[:, :2] - np.median(positions[:, :2], axis=0)) / cell_size_m)
    cells = encode_groups(indices @ [1.0, 1j])
    round_counts = count_group_sizes(cells)
    return cells, np.minimum(round_counts / (FULL_CELL_FRACTION * np.median(round_counts)), 1.0)

"""The l1 and l2 solver on rounds of any size: plain measurements, or an error model's corrected ranges."""

import math

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, Ints, as_floats
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.range_likelihood import CORRECTED, MEASURED, P_NLOS
from firstpath.positioning.arrival_times import encode_reference_anchors
from firstpath.positioning.least_squares.differences import convert_differences
from firstpath.positioning.least_squares.lane_table import Problems
from firstpath.positioning.least_squares.solver import NO_ARRIVALS, NO_LOG_SCALES, NO_WEIGHTS, solve_problems
from firstpath.positioning.site import check_starts, pad_to_3d
from firstpath.positioning.solver_config import SolverConfig
from firstpath.utils.jit.decorators import jit_kernel

LOG_SHIFT_M = 1.0  # added to every error before its log is taken: a third of real errors are negative
NOISY_TIE_M = 0.3  # a mirror image on the other side must save more than one residual of this size


def multilaterate_rounds(
    rounds: RoundBatch,
    norm: str = "l2",
    *,
    weights: ArrayLike | None = None,
    side: str | None = None,
    bounds: ArrayLike | None = None,
) -> Floats:
    """Apply `multilaterate` to each round's `range_m`, `tdoa_m` and `toa_m`.

    `weights` has shape (rows,), and the result (rounds, d), in metres. Of the differences, only those of the
    largest connected group of anchors are used.
    """
    row_count, dimensions = len(rounds.measurements), rounds.anchors.shape[1]
    check_starts(rounds.starts, row_count)
    heights = as_floats(rounds.heights, "heights", len(rounds.starts) - 1)
    problems = Problems(
        rounds.starts,
        as_floats(rounds.anchors, "anchors", row_count, dimensions),
        heights if dimensions == 3 else np.zeros(len(heights)),
        as_floats(rounds.measurements.get_values(), "range_m", row_count),
        NO_WEIGHTS if weights is None else as_floats(weights, "weights", row_count),
        NO_ARRIVALS,
        NO_LOG_SCALES,
    )
    if (reference_anchors := encode_reference_anchors(rounds)) is not None:
        row_weights = np.ones(row_count) if weights is None else problems.weights
        problems = problems._replace(anchors=pad_to_3d(problems.anchors), weights=row_weights)
        problems = convert_differences(problems, reference_anchors)
    return solve_problems(problems, norm, SolverConfig(side, bounds).to_array())[:, :dimensions]


def solve_likelihoods(
    starts: Ints,
    anchors: Floats,
    heights: Floats,
    range_likelihoods: Floats,
    solver_config: Floats,
    *,
    norm: str,
    log_residuals: bool,
    prefers_los: bool,
) -> tuple[Floats, Ints]:
    """Return the positions of Song, Li, Tan and Zhong's methods, (rounds, 3), and the ranges used by each.

    prefers_los: use only the LOS ranges of a round that has three, or four in 3D.
    log_residuals: compare the log of the error that a position implies with the log of the predicted error
        (their eqs. 25 to 28), so that a large correction has less weight than a small one.
    """
    ranges_m, log_scales_m = np.empty(len(range_likelihoods)), NO_LOG_SCALES
    used_counts = np.empty(len(heights), np.int64)
    _select_ranges(starts, anchors, heights, range_likelihoods, prefers_los, ranges_m, used_counts)
    if log_residuals:
        log_scales_m = np.maximum(range_likelihoods[:, MEASURED] - ranges_m, 0.0) + LOG_SHIFT_M
    problems = Problems(starts, anchors, heights, ranges_m, NO_WEIGHTS, NO_ARRIVALS, log_scales_m)
    return solve_problems(problems, norm, solver_config, NOISY_TIE_M), used_counts


@jit_kernel
def _select_ranges(
    starts: Ints, anchors: Floats, heights: Floats, likelihoods: Floats, prefers_los: bool, ranges_m: Floats,
    used_counts: Ints,
) -> None:  # fmt: skip
    """Write the corrected range of each row that is to be used, and NaN for the others."""
    for k in range(len(heights)):
        valid_count = los_count = 0
        for row in range(starts[k], starts[k + 1]):
            total = likelihoods[row, MEASURED] + likelihoods[row, CORRECTED]
            is_valid = abs(total + anchors[row, 0] + anchors[row, 1] + anchors[row, 2]) < math.inf
            ranges_m[row] = likelihoods[row, CORRECTED] if is_valid else math.nan
            valid_count += is_valid
            los_count += is_valid & (likelihoods[row, P_NLOS] < 0.5)
        used_counts[k] = valid_count
        if prefers_los and los_count >= 3 + math.isnan(heights[k]):
            used_counts[k] = los_count
            for row in range(starts[k], starts[k + 1]):
                ranges_m[row] = ranges_m[row] if likelihoods[row, P_NLOS] < 0.5 else math.nan

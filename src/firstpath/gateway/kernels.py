"""The kernel that turns one live round into the arrays of the error model and the estimator."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.round_validity import check_rows
from firstpath.core.validity import VALID
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.model import NOMINAL_RANGE_M
from firstpath.utils.jit.decorators import jit_compact, jit_kernel

# What a row's anchors determine, whatever its tag and its value.
ROW_GEOMETRY = np.dtype(
    [
        ("anchor", float, 3),
        ("reference_anchor", float, 3),  # NaN for a range
        ("baseline_m", float),
        ("zero_offset_m", float),  # the error model's offset for a `tdoa_m` of 0
        ("curve_index", np.int64),
    ]
)
ROUND = np.dtype(
    [
        ("height_m", float),  # input
        ("tag_offset_m", float),  # input
        ("link_indices", np.int64, MAX_ANCHORS),  # input
        ("starts", np.int64, 2),
        ("anchors", float, (MAX_ANCHORS, 3)),
        ("curve_indices", np.int64, MAX_ANCHORS),
        ("offsets_m", float, MAX_ANCHORS),
        ("codes", np.int64, MAX_ANCHORS),
        ("baselines_m", float, MAX_ANCHORS),
        ("reference_anchors", float, (MAX_ANCHORS, 3)),
    ]
)


@jit_compact
def _skip_invalid_times(times_s: Floats, codes: Ints) -> None:
    """Give the tracker the epochs that it gets when the assembler removes the invalid rows."""
    first_row, last_row, latest_s, latest_valid_s = -1, 0, -math.inf, -math.inf
    for row in range(len(times_s)):
        latest_s = max(latest_s, times_s[row])
        if codes[row] == VALID:
            first_row, last_row = row if first_row < 0 else first_row, row
            latest_valid_s = max(latest_valid_s, times_s[row])
    if latest_valid_s < latest_s:
        times_s[last_row] = latest_s
    time_s = times_s[max(first_row, 0)]
    for row in range(len(times_s)):
        times_s[row] = time_s = times_s[row] if codes[row] == VALID else time_s


@jit_kernel
def load_round(
    geometries: Array, readings: Floats, times_s: Floats, rounds: Array, tags: Array, links: Array
) -> int:
    """Fill the ROUND in `rounds` from each row's ROW_GEOMETRY, and return the result of `check_rows`.

    The values are in ``readings[RANGE]``, which is left as `Model.prepare_inputs` would make it. `times_s`
    has one item, or one for each row.
    """
    round_, values_m = rounds[0], readings[RANGE]
    is_tdoa = not math.isnan(geometries[0].reference_anchor[0])
    round_.starts[1] = len(geometries)
    for row in range(len(geometries)):
        geometry = geometries[row]
        round_.curve_indices[row], round_.offsets_m[row] = geometry.curve_index, round_.tag_offset_m
        for axis in range(3):
            round_.anchors[row, axis] = geometry.anchor[axis]
        if is_tdoa:
            round_.baselines_m[row] = geometry.baseline_m
            for axis in range(3):
                round_.reference_anchors[row, axis] = geometry.reference_anchor[axis]
    flagged_count = check_rows(
        round_.starts, round_.link_indices, values_m, round_.baselines_m, tags, links, round_.codes
    )
    if flagged_count:
        _skip_invalid_times(times_s, round_.codes)
    for row in range(len(geometries) if is_tdoa else 0):
        round_.offsets_m[row], values_m[row] = geometries[row].zero_offset_m - values_m[row], NOMINAL_RANGE_M
    return flagged_count

"""Selecting the usable part of a log, and refusing one that contradicts its anchors."""

from itertools import combinations

import numpy as np

from firstpath.calibration.range_calibration import Calibration
from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch, select_rounds, select_rows
from firstpath.error_models.mixture.model import DEFAULT_ERROR_MODEL
from firstpath.error_models.model import Model
from firstpath.positioning.configuration_checks import check_configuration, find_likely_faults
from firstpath.tracking.smoothing.batch import BatchSolution

SEGMENT_COUNT = 32
MAX_ANCHOR_COUNT = 2_000  # the biases' normal equations are dense
MAX_SWAP_ANCHOR_COUNT = 12  # with more, trying every pair takes too long, and one swap is an outlier anyway
MAX_MEDIAN_ERROR_M, MAX_BIAS_DEVIATION_M, MAX_RANGE_SCALE = 1.0, 0.75, 0.2
_TRUTH_COLUMNS = ("tag_x", "tag_y", "tag_z", "true_range_m", "nlos")


def select_usable_rounds(log: RoundBatch, max_rows: int) -> RoundBatch:
    """Drop rows with no value or no anchor position, and cut a longer log to about `max_rows` rows."""
    is_usable = np.isfinite(log.measurements.get_values() + log.anchors[:, 0])
    if log.reference_anchors is not None:
        is_usable &= np.isnan(log.measurements.get_column("tdoa_m")) | np.isfinite(
            log.reference_anchors[:, 0]
        )
    if not is_usable.any():
        raise InputError("the log has no valid measurement to an anchor with a known position")
    is_kept = np.logical_or.reduceat(is_usable, log.starts[:-1])
    segment_fractions = np.arange(log.round_count) * (SEGMENT_COUNT / log.round_count) % 1.0
    is_kept &= segment_fractions < max_rows / is_usable.sum()
    is_usable = is_usable[is_kept[log.compute_round_indices()]]
    log = select_rows(select_rounds(log, np.flatnonzero(is_kept)), np.flatnonzero(is_usable))
    rows = log.measurements
    numbers = {name: column for name, column in rows.numbers.items() if name not in _TRUTH_COLUMNS}
    if not np.isfinite(rows.get_column("time_s")).all():
        numbers.pop("time_s", None)
    return log._replace(measurements=Measurements(numbers, rows.ids, rows.cir))


def check_log(log: RoundBatch, calibration: Calibration) -> None:
    """Raise `InputError` if another unit, or two anchors exchanged, would explain the log far better."""
    anchors = log.measurements.ids["anchor"]
    names = [anchors.names[code] for code in np.unique(anchors.codes)]
    if len(names) > MAX_ANCHOR_COUNT:
        raise InputError(f"a log may have at most {MAX_ANCHOR_COUNT:,} anchors; got {len(names):,}")
    model = Model(calibration, DEFAULT_ERROR_MODEL)
    check_configuration(log, model)
    if faults := find_likely_faults(
        log, model, combinations(names, 2) if len(names) <= MAX_SWAP_ANCHOR_COUNT else ()
    ):
        raise InputError(f"the ranges do not fit the anchors. It seems that {', or that '.join(faults)}")


def check_solution(solution: BatchSolution, errors_m: Floats) -> None:
    """Raise `InputError` if the biases, the range scale or the remaining errors are too large for UWB."""
    deviation_m = np.median(np.abs(solution.anchor_bias_m - np.median(solution.anchor_bias_m)))
    if (median_m := np.median(np.abs(errors_m))) > MAX_MEDIAN_ERROR_M:
        evidence = f"they differ by a median of {median_m:.1f} m"
    elif deviation_m > MAX_BIAS_DEVIATION_M:
        evidence = f"the anchors' biases would differ by a median of {deviation_m:.1f} m"
    elif abs(solution.range_scale) > MAX_RANGE_SCALE:
        evidence = f"the range scale would be off by {solution.range_scale:+.0%}"
    else:
        return
    raise InputError(
        f"the measurements contradict the anchors' positions: {evidence}. Check the anchors' ids and "
        "coordinates and the tag's height, or run calibrate-anchors first"
    )

"""Residuals of measurements against the fixes that came from them."""

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.fixes import Fixes
from firstpath.core.measurement_function import predict_measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import Model


def compute_residuals(rounds: RoundBatch, fixes: Fixes, model: Model) -> Floats:
    """Return each row's calibrated value minus its prediction at the fix, in metres; NaN without either.

    Residuals of `toa_m` are relative to their round's median, which estimates the clock offset.
    """
    rows, sizes = rounds.measurements, np.diff(rounds.starts)
    values_m = model.calibration.calibrate_ranges(rows)
    if rows.has_time_differences:
        values_m = np.where(np.isnan(values_m), model.calibration.calibrate_time_differences(rows), values_m)
    positions = fixes.position[:, : rounds.anchors.shape[1]].repeat(sizes, axis=0)
    residuals_m = values_m - predict_measurements(positions, rounds.anchors, rounds.reference_anchors)
    if "toa_m" in rows.numbers:
        is_toa = ~np.isnan(rows.numbers["toa_m"] + residuals_m)
        residuals_m[is_toa] = subtract_group_medians(
            residuals_m[is_toa], rounds.compute_round_indices()[is_toa], 1
        )
    return residuals_m


def subtract_group_medians(values: Floats, groups: Ints, min_size: int) -> Floats:
    """Return each value minus the upper median of its group, if that has at least `min_size` values."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    medians = values[np.lexsort((values, groups))][sizes.cumsum() - (sizes + 1) // 2]
    return values - np.where(sizes >= min_size, medians, 0)[inverse]

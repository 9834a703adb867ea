"""The `posterior` method's error model: from features to a range likelihood, at a fixed cost.

With e the calibrated range minus the true distance, and t2 a two-piece Student-t density,

    p(e | z) = sum over k in (LOS, mild, severe) of w_k t2(e - bias - excess_k; s_k exp(+-skew_k)).

Eleven parameters give w, bias, excess, s and skew; see parameters.py.
"""

import math

import numpy as np

from firstpath.calibration.kernels.bias_table import VARIANCE, calibrate_range
from firstpath.core.arrays import Array, Floats, Ints
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.mixture.parameters import (
    BLOCK_ROWS,
    LOG_EXCESS,
    LOG_ODDS,
    LOG_SCALE,
    LOS_BIAS,
    PADDED_COUNT,
    SKEW,
    predict_parameters,
)
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    CORRECTED,
    MEASURED,
    NEGATIVE_ERROR_SCALE,
    P_NLOS,
    POSITIVE_ERROR_SCALE,
    SIGMA,
    SIGMA_PER_SCALE,
    STUDENT_T_DOF,
    STUDENT_T_PEAK,
    WEIGHT,
    set_component,
)
from firstpath.utils.fast_exp import approximate_exp
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline, jit_kernel

CORRECTION_QUANTILE = 0.45
_BLOCK_PARAMETERS = BLOCK_ROWS * PADDED_COUNT
_MEAN_ABSOLUTE = 2.5 * STUDENT_T_PEAK  # of a standard component
# A Student-t of squared scale v times this has the Fisher information of a Gaussian of variance v.
_SCALE_PER_GAUSSIAN_VARIANCE = (STUDENT_T_DOF + 1.0) / (STUDENT_T_DOF + 3.0)
_QUANTILE_SCALE = 1.26  # u / sqrt(1 - u^2), times this, is a component's quantile at |2p - 1| = u, nearly


@jit_inline
def _write_components(
    range_likelihoods: Floats, row: int, measured_m: float, bias_m: float, bias_variance: float,
    exponentials: Floats,
) -> None:  # fmt: skip
    """`exponentials` are those of the row's parameters."""
    los_weight = 1.0 / (1.0 + exponentials[LOG_ODDS] + exponentials[LOG_ODDS + 1])
    for k in range(COMPONENTS):
        weight = los_weight * exponentials[LOG_ODDS + k - 1] if k else los_weight
        excess_m = exponentials[LOG_EXCESS + k - 1] if k else 0.0
        scale, skew = exponentials[LOG_SCALE + k], exponentials[SKEW + k]
        positive, negative = scale * skew, scale / skew
        if bias_variance > 0.0:
            positive = math.sqrt(positive * positive + bias_variance)
            negative = math.sqrt(negative * negative + bias_variance)
        set_component(range_likelihoods, row, k, weight, measured_m - bias_m - excess_m, positive, negative)
    range_likelihoods[row, MEASURED] = measured_m
    range_likelihoods[row, P_NLOS] = math.nan if math.isnan(measured_m) else 1.0 - los_weight


@jit_inline
def _write_summary(range_likelihoods: Floats, row: int) -> None:
    """Write CORRECTED and SIGMA, the RMS error about it.

    The correction is the CORRECTION_QUANTILE of the error, taking the components not to overlap. If that lies
    in the LOS component, only the LOS bias is removed, so that LOS ranges stay nearly unchanged.
    """
    k, cumulative = 0, 0.0
    while k < COMPONENTS - 1 and cumulative + range_likelihoods[row, WEIGHT + k] < CORRECTION_QUANTILE:
        cumulative += range_likelihoods[row, WEIGHT + k]
        k += 1
    corrected = range_likelihoods[row, CENTRE + k]
    if k:
        positive, negative = (
            range_likelihoods[row, POSITIVE_ERROR_SCALE + k],
            range_likelihoods[row, NEGATIVE_ERROR_SCALE + k],
        )
        quantile = min(max((CORRECTION_QUANTILE - cumulative) / range_likelihoods[row, WEIGHT + k], 0.1), 0.9)
        mode_quantile = negative / (positive + negative)
        u, scale = (
            ((quantile - mode_quantile) / (1.0 - mode_quantile), positive)
            if quantile > mode_quantile
            else ((quantile - mode_quantile) / mode_quantile, negative)
        )
        corrected -= _QUANTILE_SCALE * scale * u / math.sqrt(1.0 - u * u)

    variance = 0.0
    for k in range(COMPONENTS):
        positive, negative = (
            range_likelihoods[row, POSITIVE_ERROR_SCALE + k],
            range_likelihoods[row, NEGATIVE_ERROR_SCALE + k],
        )
        offset = corrected - range_likelihoods[row, CENTRE + k]
        component_variance = SIGMA_PER_SCALE**2 * (
            positive * positive - positive * negative + negative * negative
        )
        variance += range_likelihoods[row, WEIGHT + k] * (
            component_variance + offset * (offset + 2.0 * _MEAN_ABSOLUTE * (positive - negative))
        )
    range_likelihoods[row, CORRECTED], range_likelihoods[row, SIGMA] = corrected, math.sqrt(variance)


@jit_helper
def write_likelihoods(
    mixture: Array, curves: Floats, readings: Floats, cir: Array | None, curve_indices: Ints, offsets: Floats,
    start: int, range_likelihoods: Floats,
) -> None:  # fmt: skip
    """Fill `range_likelihoods` from the rows that begin at `start`, calibrating each range first."""
    parameters = allocate_stack_array(np.float64, 1, _BLOCK_PARAMETERS)
    exponentials = allocate_stack_array(np.float64, _BLOCK_PARAMETERS)
    for first in range(0, len(range_likelihoods), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(range_likelihoods) - first)
        distinct_count = predict_parameters(mixture, readings, cir, start + first, count, parameters)
        for k in range(distinct_count * PADDED_COUNT):
            exponentials[k] = approximate_exp(parameters[0, k])
        for i in range(count):
            row, column = start + first + i, min(i, distinct_count - 1) * PADDED_COUNT
            reading_m, curve_index, measured_m = readings[RANGE, row], curve_indices[row], math.nan
            if math.isfinite(reading_m):
                measured_m = calibrate_range(curves, curve_index, reading_m) - offsets[row]
            _write_components(
                range_likelihoods, first + i, measured_m, parameters[0, column + LOS_BIAS],
                curves[curve_index, VARIANCE] * _SCALE_PER_GAUSSIAN_VARIANCE, exponentials[column:],
            )  # fmt: skip
        for i in range(count):
            _write_summary(range_likelihoods, first + i)


@jit_kernel
def fill_likelihoods(
    mixture: Array, curves: Floats, readings: Floats, cir: Array | None, curve_indices: Ints, offsets: Floats,
    start: int, stop: int, range_likelihoods: Floats,
) -> None:  # fmt: skip
    write_likelihoods(
        mixture, curves, readings, cir, curve_indices, offsets, start, range_likelihoods[start:stop]
    )

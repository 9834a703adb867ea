"""A round as the posterior's loops read it: a table with one column, or term, for each measurement.

The state is (x, y, z, offset), in single precision and relative to the anchors' centroid, which resolves
0.1 mm over 1 km. A term's predicted value is

    |p - anchor| + offset_gain * offset - is_difference * |p - reference anchor|

In a round of ranges, the offset is their common bias. In a round with arrival times it is the clock offset,
which has a flat prior and applies to those alone.
"""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.fix_layout import COMMON_BIAS_STD, NLOS_CORRELATION, NLOS_FRACTION
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector
from firstpath.core.validity import MIN_RANGE_M
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    CORRECTED,
    MEASURED,
    POSITIVE_ERROR_SCALE,
    REGIME_ODDS,
    SIGMA_PER_SCALE,
    STUDENT_T_DOF,
    STUDENT_T_PEAK,
    WEIGHT,
    Component,
    get_component,
)
from firstpath.positioning.arrival_times import CLOCK
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import LANE_COUNT, store_lanes

# Rows of the table. Each component has four: see `range_likelihood.Component`.
ANCHOR, REFERENCE, OFFSET_GAIN, IS_DIFFERENCE, NOISY_PRECISION, NOISY_PEAK, LOS = 0, 3, 6, 7, 8, 9, 10
MILD_NLOS, SEVERE_NLOS, TERM_SIZE = LOS + 4, LOS + 8, LOS + 12
TERM_COLUMNS = MAX_ANCHORS + LANE_COUNT

CALIBRATED_BIAS_STD_M = 0.04  # the common bias of a calibrated device: half of all devices
MIN_NOISY_STD_M = 0.1  # a model with less common bias is calibrated, and needs no noisy regime
NOISY_SCALE_FACTOR = 1.2  # of a link's own bias in that regime, over common_bias_std_m
# The regime's prior odds are as high as the ranges of a good site can overrule: each redundant measurement
# is evidence of about 4 to 1 against it there. The odds are NOISY_ODDS_FACTOR * (2^redundancy - 1).
NOISY_ODDS_FACTOR, MAX_NOISY_ODDS = 0.005, 2.0
# Differences fit equally well all along an asymptote. The prior (1 + (r / R)^2)^-2 on the distance r from
# the centroid keeps their posterior proper. R is this many times the anchors' RMS radius.
POSITION_PRIOR_RADII = 1.5

MAX_RANGE_M, MAX_COORDINATE_M = 1e4, 1e9
MIN_LOS_WEIGHT = 0.2  # initial guesses take a measurement with more weight on LOS to be LOS


class RoundModel(NamedTuple):
    """What applies to all terms of a round. A precision is 1 / (nu scale^2)."""

    term_count: int
    estimates_z: bool
    has_offset: bool
    has_clock_offset: bool
    redundancy: int  # terms beyond the unknowns, of which the common bias is none
    has_noisy_regime: bool
    noisy_odds: np.float32
    narrow_bias_precision: np.float32
    narrow_bias_peak: np.float32  # relative to the wide component's
    wide_bias_precision: np.float32
    position_precision: np.float32  # 0 for a flat prior
    anchor_rms_radius_m: np.float32
    landmark: tuple[float, float]
    open_los_factor: np.float32  # what the first and the last NLOS regime multiply component weights by
    open_nlos_factor: np.float32
    walled_los_factor: np.float32
    walled_nlos_factor: np.float32


class TermLayout(NamedTuple):
    """The terms are ranges up to `range_stop`, arrival times up to `arrival_stop`, and then differences."""

    range_stop: int
    arrival_stop: int
    term_count: int
    centroid: Vector
    horizontal_rms_radius_m: float  # the anchors' RMS distance from the centroid
    rms_radius_m: float
    landmark: tuple[float, float]  # the x and y of the nearest anchor


@jit_inline
def make_round_model(solver_config: Floats, layout: TermLayout, estimates_z: bool) -> RoundModel:
    term_count, has_clock_offset = layout.term_count, layout.arrival_stop > layout.range_stop
    bias_std_m = solver_config[COMMON_BIAS_STD]
    wide_precision = SIGMA_PER_SCALE**2 / (STUDENT_T_DOF * max(bias_std_m, 1e-3) ** 2)
    narrowing = max(bias_std_m / CALIBRATED_BIAS_STD_M, 1.0)
    open_odds = 1.0 + solver_config[NLOS_CORRELATION] * (REGIME_ODDS[0] - 1.0)
    walled_odds = 1.0 + solver_config[NLOS_CORRELATION] * (REGIME_ODDS[2] - 1.0)
    open_factor = 1.0 / (1.0 + solver_config[NLOS_FRACTION] * (open_odds - 1.0))
    walled_factor = 1.0 / (1.0 + solver_config[NLOS_FRACTION] * (walled_odds - 1.0))
    redundancy, has_noisy_regime = (
        term_count - 2 - estimates_z - has_clock_offset,
        bias_std_m > MIN_NOISY_STD_M,
    )
    noisy_odds = min(NOISY_ODDS_FACTOR * ((1 << min(max(redundancy, 0), 16)) - 1), MAX_NOISY_ODDS)
    return RoundModel(
        term_count,
        estimates_z,
        has_clock_offset or bias_std_m > 0.0,
        has_clock_offset,
        redundancy,
        has_noisy_regime,
        np.float32(has_noisy_regime * noisy_odds),
        np.float32(wide_precision * narrowing * narrowing),
        np.float32(narrowing),
        np.float32(wide_precision),
        np.float32(0.0 if layout.range_stop else 1.0 / (POSITION_PRIOR_RADII * layout.rms_radius_m) ** 2),
        np.float32(layout.rms_radius_m),
        layout.landmark,
        np.float32(open_factor),
        np.float32(open_factor * open_odds),
        np.float32(walled_factor),
        np.float32(walled_factor * walled_odds),
    )


@jit_inline
def _set_likelihood(terms: Array, i: int, range_likelihoods: Floats, row: int, bias_std_m: float) -> None:
    for k in range(COMPONENTS):
        centre_m, positive_precision, negative_precision, peak_density = get_component(
            range_likelihoods, row, k
        )
        terms[LOS + 4 * k, i], terms[LOS + 4 * k + 3, i] = centre_m, peak_density
        terms[LOS + 4 * k + 1, i], terms[LOS + 4 * k + 2, i] = positive_precision, negative_precision
    if bias_std_m > MIN_NOISY_STD_M:
        scale_m2 = range_likelihoods[row, POSITIVE_ERROR_SCALE] ** 2 + (NOISY_SCALE_FACTOR * bias_std_m) ** 2
        weight = range_likelihoods[row, WEIGHT] + range_likelihoods[row, WEIGHT + 1]
        terms[NOISY_PRECISION, i] = 1.0 / (STUDENT_T_DOF * scale_m2)
        terms[NOISY_PEAK, i] = weight * STUDENT_T_PEAK / math.sqrt(scale_m2)


@jit_helper
def fill_terms(
    anchors: Floats, reference_anchors: Floats | None, range_likelihoods: Floats, solver_config: Floats,
    terms: Array, local_anchors: Floats, values_m: Floats,
) -> TermLayout:  # fmt: skip
    """Fill `terms` from the usable rows, and the anchors and values that initial guesses are made from."""
    rows = allocate_stack_array(np.int64, MAX_ANCHORS)
    count = range_stop = arrival_stop = 0
    sum_x = sum_y = sum_z = 0.0
    for kind in range(1 if reference_anchors is None else 3):  # ranges, arrival times, differences
        for row in range(len(anchors)):
            x, y, z = anchors[row, 0], anchors[row, 1], anchors[row, 2]
            is_usable = (
                (-MAX_RANGE_M if kind else MIN_RANGE_M) < range_likelihoods[row, MEASURED] < MAX_RANGE_M
            )
            if reference_anchors is not None:
                reference_x = reference_anchors[row, 0]
                is_usable &= kind == (0 if math.isnan(reference_x) else 1 if reference_x == CLOCK else 2)
            if is_usable and abs(x) + abs(y) + abs(z) < MAX_COORDINATE_M and count < MAX_ANCHORS:
                rows[count], sum_x, sum_y, sum_z = row, sum_x + x, sum_y + y, sum_z + z
                count += 1
        range_stop, arrival_stop = count if kind == 0 else range_stop, count if kind <= 1 else arrival_stop

    for k in range(TERM_SIZE):  # unused lanes must not hold subnormal numbers, which are slow
        store_lanes(terms, k, count // LANE_COUNT * LANE_COUNT, 0.0)
    centroid = sum_x / count, sum_y / count, sum_z / count
    horizontal_m2, vertical_m2, nearest = 0.0, 0.0, 0
    for i in range(count):
        row = rows[i]
        for d in range(3):
            terms[ANCHOR + d, i] = local_anchors[i, d] = anchors[row, d] - centroid[d]
            terms[REFERENCE + d, i] = (
                0.0 if reference_anchors is None else reference_anchors[row, d] - centroid[d]
            )
        terms[OFFSET_GAIN, i] = range_stop <= i < arrival_stop or range_stop == arrival_stop
        terms[IS_DIFFERENCE, i] = i >= arrival_stop
        _set_likelihood(terms, i, range_likelihoods, row, solver_config[COMMON_BIAS_STD])
        values_m[i] = range_likelihoods[
            row, CENTRE if range_likelihoods[row, WEIGHT] > MIN_LOS_WEIGHT else CORRECTED
        ]
        nearest = i if values_m[i] < values_m[nearest] and i < (range_stop or arrival_stop) else nearest
        horizontal_m2 += local_anchors[i, 0] ** 2 + local_anchors[i, 1] ** 2
        vertical_m2 += local_anchors[i, 2] ** 2
    radii_m = math.sqrt(horizontal_m2 / count), math.sqrt((horizontal_m2 + vertical_m2) / count)
    landmark = local_anchors[nearest, 0], local_anchors[nearest, 1]
    return TermLayout(range_stop, arrival_stop, count, centroid, radii_m[0], radii_m[1], landmark)


@jit_inline
def get_term_component(terms: Array, row: int, i: int) -> Component:
    """Return the LOS, MILD_NLOS or SEVERE_NLOS component of term `i`."""
    return terms[row, i], terms[row + 1, i], terms[row + 2, i], terms[row + 3, i]


@jit_inline
def get_term_vector(terms: Array, row: int, i: int) -> Vector:
    """Return the ANCHOR or the REFERENCE of term `i`."""
    return terms[row, i], terms[row + 1, i], terms[row + 2, i]

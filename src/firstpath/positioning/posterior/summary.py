"""The point estimate, the covariance and the radius of weighted samples."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.fix_layout import COVARIANCE, RADIUS95
from firstpath.positioning.posterior.lane_math import approximate_power_of_two
from firstpath.positioning.posterior.likelihood import LOG_DENSITY, X, Y, Z, load_states
from firstpath.positioning.posterior.region import SearchRegion, compute_region_prior
from firstpath.positioning.posterior.sampling import PREFERRED_WEIGHT, WEIGHT
from firstpath.utils.jit.decorators import jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast,
    get_lane_indices,
    load_lanes,
    select,
    store_lanes,
    sum_lanes,
)

type Position = tuple[np.float32, np.float32, np.float32]
type Moments = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]  # xx, xy, xz, yy, yz, zz

# The loss of an error is its length, but quadratic below SMOOTHING_M and saturating beyond SATURATION_M.
SMOOTHING_M, SATURATION_M = 0.15, 3.0
WEISZFELD_ITERATIONS = 3
BISECTIONS = 7
MAX_UNSAMPLED_RATIO, MIN_UNSAMPLED_RATIO, UNSAMPLED_VOLUME_RATIO = 1e-3, 1e-9, 3.0

_SQUARED_DISTANCE = LOG_DENSITY  # the row is free once the weights are known


@jit_inline
def load_displacements(samples: Array, start: int, position: Position) -> tuple[Lanes, Lanes, Lanes]:
    return (
        load_lanes(samples, X, start) - position[0],
        load_lanes(samples, Y, start) - position[1],
        load_lanes(samples, Z, start) - position[2],
    )


@jit_helper
def minimize_expected_loss(samples: Array, sample_count: int, position: Position) -> Position:
    """Return the local minimum of the expected loss near `position`, by Weiszfeld's iteration."""
    for _ in range(WEISZFELD_ITERATIONS):
        total = sum_x = sum_y = sum_z = broadcast(0.0)
        for start in range(0, sample_count, LANE_COUNT):
            dx, dy, dz = load_displacements(samples, start, position)
            squared_m2 = dx * dx + dy * dy + dz * dz
            denominator = math.sqrt(squared_m2 + SMOOTHING_M**2) * (squared_m2 + SATURATION_M**2)
            weight = load_lanes(samples, PREFERRED_WEIGHT, start) / denominator
            total += weight
            sum_x, sum_y, sum_z = sum_x + weight * dx, sum_y + weight * dy, sum_z + weight * dz
        normalizer = np.float32(1.0) / sum_lanes(total)
        position = (
            position[0] + sum_lanes(sum_x) * normalizer,
            position[1] + sum_lanes(sum_y) * normalizer,
            position[2] + sum_lanes(sum_z) * normalizer,
        )
    return position


@jit_inline
def _make_zero_moments() -> Moments:
    zero = broadcast(0.0)
    return zero, zero, zero, zero, zero, zero


@jit_inline
def _accumulate_moments(moments: Moments, weight: Lanes, dx: Lanes, dy: Lanes, dz: Lanes) -> Moments:
    xx, xy, xz, yy, yz, zz = moments
    wx, wy = weight * dx, weight * dy
    return xx + wx * dx, xy + wx * dy, xz + wx * dz, yy + wy * dy, yz + wy * dz, zz + weight * dz * dz


@jit_inline
def _add_to_covariance(moments: Moments, fix: Floats) -> None:
    xx, xy, xz = sum_lanes(moments[0]), sum_lanes(moments[1]), sum_lanes(moments[2])
    yy, yz, zz = sum_lanes(moments[3]), sum_lanes(moments[4]), sum_lanes(moments[5])
    for k, moment in enumerate((xx, xy, xz, xy, yy, yz, xz, yz, zz)):
        fix[COVARIANCE + k] += moment


@jit_helper
def write_uncertainty(
    samples: Array, sample_count: int, position: Position, tail_probability: float, fix: Floats
) -> None:
    """Write the second moments about `position`, and the radius that leaves `tail_probability` outside."""
    moments = _make_zero_moments()
    for start in range(0, sample_count, LANE_COUNT):
        dx, dy, dz = load_displacements(samples, start, position)
        weight = load_lanes(samples, WEIGHT, start)
        moments = _accumulate_moments(moments, weight, dx, dy, dz)
        store_lanes(samples, _SQUARED_DISTANCE, start, dx * dx + dy * dy)
    for k in range(9):
        fix[COVARIANCE + k] = 0.0
    _add_to_covariance(moments, fix)

    high_m2 = np.float32((fix[COVARIANCE] + fix[COVARIANCE + 4]) / tail_probability)  # Markov's inequality
    ratio = np.float32(2e-2)  # bisection on a logarithmic scale, down to the square of this ratio
    for _ in range(BISECTIONS):
        middle_m2, outside = high_m2 * ratio, broadcast(0.0)
        for start in range(0, sample_count, LANE_COUNT):
            is_outside = load_lanes(samples, _SQUARED_DISTANCE, start) > middle_m2
            outside += select(is_outside, load_lanes(samples, WEIGHT, start), 0.0)
        high_m2 = high_m2 if sum_lanes(outside) > np.float32(tail_probability) else middle_m2
        ratio = np.float32(math.sqrt(ratio))
    fix[RADIUS95] = math.sqrt(high_m2 * ratio)  # the middle of the last interval


@jit_helper
def add_unsampled_moments(
    guesses: Array, guess_count: int, log_density: float, region: SearchRegion, box: Array,
    position: Position, fix: Floats,
) -> None:  # fmt: skip
    """Add the second moments of improbable, distant guesses, which get few samples or none.

    Each stands for a hypothesis with several NLOS links. Its probability is taken as its density over the
    primary mode's `log_density`, times UNSAMPLED_VOLUME_RATIO. It is too small to change the radius.
    """
    moments = _make_zero_moments()
    for start in range(0, guess_count, LANE_COUNT):
        dx, dy, dz = load_displacements(guesses, start, position)
        ratio = approximate_power_of_two(min(load_lanes(guesses, LOG_DENSITY, start) - log_density, 0.0))
        is_unsampled = (
            (ratio < MAX_UNSAMPLED_RATIO)
            & (ratio > MIN_UNSAMPLED_RATIO)
            & (get_lane_indices() < guess_count - start)
        )
        weight = select(is_unsampled, ratio * UNSAMPLED_VOLUME_RATIO, 0.0)
        if region.is_bounded or region.has_side:
            weight *= compute_region_prior(region, box, load_states(guesses, start))
        moments = _accumulate_moments(moments, weight, dx, dy, dz)
    _add_to_covariance(moments, fix)

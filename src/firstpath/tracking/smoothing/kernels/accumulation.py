"""The terms that linearized measurement factors add to the normal equations."""

from typing import Any

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector
from firstpath.tracking.smoothing.kernels.measurements import (
    ANCHOR_DIRECTION,
    ANCHOR_PAIR,
    DIFFERENCE,
    FIRST_ANCHOR_BIAS,
    GEOMETRIC_VALUE,
    INVERSE_RANGE,
    OTHER_DIRECTION,
    RANGE,
    RANGE_SCALE,
    get_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline, jit_kernel

_MAX_SITE_TERMS = 3 * (MAX_ANCHORS + 1) + 1  # of a group: a round and its reference


@jit_inline
def _add_to_knot(
    border: Floats, first: int, dimensions: int, u: Vector, weight: float, score: float,
    indices: Array, values: Floats, count: int,
) -> None:  # fmt: skip
    """Add u w [v, score / w] to the border rows of one knot, where v is the sparse site Jacobian."""
    last = border.shape[1] - 2
    for axis in range(3):
        if axis < dimensions:
            border[first + axis, last] += u[axis] * score
            for term in range(count):
                border[first + axis, indices[term]] += u[axis] * weight * values[term]


@jit_inline
def _add_block(band: Floats, first: int, shift: int, dimensions: int, u: Vector, weight: float) -> None:
    """Add w u u^T to the block that begins at row `first` and column `first + shift`."""
    for a in range(3):
        for b in range(3):
            if a < dimensions and b < dimensions and shift + b >= a:
                band[first + a, shift + b - a] += weight * u[a] * u[b]


@jit_inline
def _add_factor(
    band: Floats, border: Floats, corner: Floats, dimensions: int, factor: Any, u: Vector,
    weight: float, score: float, indices: Array, values: Floats, count: int,
) -> None:  # fmt: skip
    """Add w J^T J and score J^T, where J is u at the factor's position and `values` at site `indices`."""
    for a in range(count):
        corner[indices[a], corner.shape[1] - 1] += values[a] * score
        for b in range(count):
            corner[indices[a], indices[b]] += weight * values[a] * values[b]
    if factor.knot < 0:
        return
    first, after = dimensions * factor.knot, factor.fraction
    before = 1.0 - after
    _add_block(band, first, 0, dimensions, u, weight * before * before)
    _add_to_knot(border, first, dimensions, u, weight * before, score * before, indices, values, count)
    if after > 0.0:
        _add_block(band, first, dimensions, dimensions, u, weight * before * after)
        first += dimensions
        _add_block(band, first, 0, dimensions, u, weight * after * after)
        _add_to_knot(border, first, dimensions, u, weight * after, score * after, indices, values, count)


@jit_inline
def _append_term(indices: Array, values: Floats, count: int, index: int, value: float) -> int:
    indices[count], values[count] = index, value
    return count + 1


@jit_inline
def _fill_site_jacobian(
    factor: Any, jacobians: Floats, i: int, first_coordinate: int, indices: Array, values: Floats
) -> int:
    """Write the nonzero derivatives by the site parameters, that by s first, and return their count."""
    count = _append_term(indices, values, 0, RANGE_SCALE, jacobians[i, GEOMETRIC_VALUE])
    count = _append_term(indices, values, count, FIRST_ANCHOR_BIAS + factor.anchor, 1.0)
    if factor.kind == RANGE or factor.kind == ANCHOR_PAIR:
        count = _append_term(indices, values, count, factor.common_bias, 1.0)
    if factor.other_anchor >= 0:
        sign = -1.0 if factor.kind == DIFFERENCE else 1.0
        count = _append_term(indices, values, count, FIRST_ANCHOR_BIAS + factor.other_anchor, sign)
    if first_coordinate >= 0:
        other_column = OTHER_DIRECTION if factor.kind == DIFFERENCE else ANCHOR_DIRECTION
        for axis in range(2):
            index = first_coordinate + 2 * factor.anchor + axis
            count = _append_term(indices, values, count, index, -jacobians[i, ANCHOR_DIRECTION + axis])
            if factor.other_anchor >= 0:
                index = first_coordinate + 2 * factor.other_anchor + axis
                count = _append_term(indices, values, count, index, jacobians[i, other_column + axis])
    return count


@jit_kernel
def add_measurement_factors(
    factors: Array, jacobians: Floats, terms: Array, discounts: Floats, dimensions: int,
    first_coordinate: int, band: Floats, border: Floats, corner: Floats, curvatures: Floats,
) -> None:  # fmt: skip
    """Add the factors, each multiplied by its discount, to the normal equations.

    The column after the site parameters is the right-hand side. `curvatures` receives, for each
    knot, the second-order term -sum(score / range) that Gauss-Newton omits.

    A group's offset is eliminated by subtracting (sum w J)^T (sum w J) / sum w: one more factor, with the
    group's mean Jacobian and a negative weight.
    """
    indices, values = allocate_stack_array(np.int64, 8), allocate_stack_array(np.float64, 8)
    group_indices = allocate_stack_array(np.int64, _MAX_SITE_TERMS)
    group_values = allocate_stack_array(np.float64, _MAX_SITE_TERMS)
    group_count, group_weight, group_score, gx, gy, gz = 1, 0.0, 0.0, 0.0, 0.0, 0.0
    group_indices[0], group_values[0] = RANGE_SCALE, 0.0
    for i in range(len(factors)):
        factor = factors[i]
        weight, score = discounts[i] * terms[0, i], discounts[i] * terms[1, i]
        x, y, z = get_vector(jacobians, i, ANCHOR_DIRECTION)
        other = get_vector(jacobians, i, OTHER_DIRECTION)
        u = x - other[0], y - other[1], z - other[2] if np.isnan(factor.height_m) else 0.0
        count = _fill_site_jacobian(factor, jacobians, i, first_coordinate, indices, values)
        _add_factor(band, border, corner, dimensions, factor, u, weight, score, indices, values, count)
        if factor.knot >= 0:
            curvatures[factor.knot] -= score * jacobians[i, INVERSE_RANGE]
        if factor.group < 0:
            continue
        group_weight, group_score = group_weight + weight, group_score + score
        gx, gy, gz = gx + weight * u[0], gy + weight * u[1], gz + weight * u[2]
        group_values[0] += weight * values[0]
        for term in range(1, count):
            group_count = _append_term(
                group_indices, group_values, group_count, indices[term], weight * values[term]
            )
        if i + 1 == len(factors) or factors[i + 1].group != factor.group:
            if group_weight > 0.0:
                _add_factor(
                    band, border, corner, dimensions, factor, (gx, gy, gz), -1.0 / group_weight,
                    -group_score / group_weight, group_indices, group_values, group_count,
                )  # fmt: skip
            group_count, group_weight, group_score, gx, gy, gz = 1, 0.0, 0.0, 0.0, 0.0, 0.0
            group_values[0] = 0.0

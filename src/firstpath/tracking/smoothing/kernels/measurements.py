"""Measurement factors: residuals, Jacobians and robust weights.

    range         (1 + s) |p - a| + c + b_a
    arrival       (1 + s) |p - a| + b_a + an offset that its group shares
    difference    (1 + s) (|p - a| - |p - r|) + b_a - b_r
    anchor pair   (1 + s) |r - a| + c + b_a + b_r

p is linear between two knots. The site parameters are the range scale s, common biases c, anchor biases b
and, if they are estimated, the horizontal displacement of each anchor from its nominal position.
"""

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.measurement_function import Vector, linearize_range
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    LIKELIHOOD_SIZE,
    NEGATIVE_ERROR_SCALE,
    OUTLIER_DENSITY,
    POSITIVE_ERROR_SCALE,
    STUDENT_T_DOF,
    WEIGHT,
    evaluate_component,
    make_component,
    write_difference_likelihood,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline, jit_kernel

RANGE, ARRIVAL, DIFFERENCE, ANCHOR_PAIR = range(4)

FACTOR = np.dtype(
    [
        ("kind", np.int32),
        ("knot", np.int32),  # the knot at or before the measurement; -1 for an anchor pair
        ("anchor", np.int32),
        ("other_anchor", np.int32),  # r; -1 if there is none
        ("group", np.int32),  # arrivals that share an offset are adjacent and simultaneous; otherwise -1
        ("common_bias", np.int32),  # the index of c among the site parameters
        ("fraction", np.float64),  # of the way to the next knot
        ("height_m", np.float64),  # the tag's z; NaN if it is estimated
        ("value_m", np.float64),  # the most probable noise-free value under LOS
    ],
    align=True,
)

# The site parameters begin with these; the anchors' displacements (x, y) follow their biases.
COMMON_BIAS, RANGE_SCALE, FIRST_ANCHOR_BIAS = 0, 1, 2

# Columns of a linearized factor: the derivative by s, the unit vectors from a and r to p, and 1 / |p - a|.
GEOMETRIC_VALUE, ANCHOR_DIRECTION, OTHER_DIRECTION, INVERSE_RANGE = 0, 1, 4, 7
JACOBIAN_SIZE = 8

# Rows of the error distributions: four for each component, weighted within LOS or NLOS, then P(LOS).
LOS_PRIOR = 4 * COMPONENTS
COMPONENT_ROWS = LOS_PRIOR + 1

_MIN_WEIGHT = 1e-9
_MIN_CURVATURE_RANGE_M = 0.3


@jit_inline
def get_vector(array: Floats, row: int, column: int) -> Vector:
    return array[row, column], array[row, column + 1], array[row, column + 2]


@jit_inline
def _get_anchor_position(anchors: Floats, i: int, anchor: int, site: Floats, first_coordinate: int) -> Vector:
    x, y, z = get_vector(anchors, i, 0)
    if first_coordinate < 0:
        return x, y, z
    return x + site[first_coordinate + 2 * anchor], y + site[first_coordinate + 2 * anchor + 1], z


@jit_kernel
def linearize_factors(
    factors: Array, anchors: Floats, other_anchors: Floats, knots: Floats, site: Floats,
    first_coordinate: int, residuals_m: Floats, jacobians: Floats,
) -> None:  # fmt: skip
    """Write each factor's predicted minus measured value, without group offsets, and its Jacobian.

    `anchors` and `other_anchors`, shape (factors, 3), are the nominal positions of a and r.
    `first_coordinate` is the index of the first anchor's displacement in `site`, or -1 if there is none.
    """
    for i in range(len(factors)):
        factor = factors[i]
        k, other, fraction = factor.knot, factor.other_anchor, factor.fraction
        bias_m = site[FIRST_ANCHOR_BIAS + factor.anchor]
        if factor.kind == ANCHOR_PAIR:
            position = _get_anchor_position(other_anchors, i, other, site, first_coordinate)
            bias_m += site[FIRST_ANCHOR_BIAS + other]
        else:
            x, y, z = get_vector(knots, k, 0)
            if fraction > 0.0:
                x += fraction * (knots[k + 1, 0] - x)
                y += fraction * (knots[k + 1, 1] - y)
                z += fraction * (knots[k + 1, 2] - z)
            position = x, y, z if np.isnan(factor.height_m) else factor.height_m
        anchor = _get_anchor_position(anchors, i, factor.anchor, site, first_coordinate)
        value_m, direction = linearize_range(position, anchor)
        jacobians[i, INVERSE_RANGE] = 1.0 / max(value_m, _MIN_CURVATURE_RANGE_M)
        other_direction = 0.0, 0.0, 0.0
        if factor.kind == DIFFERENCE:
            reference = _get_anchor_position(other_anchors, i, other, site, first_coordinate)
            other_range_m, other_direction = linearize_range(position, reference)
            jacobians[i, INVERSE_RANGE] -= 1.0 / max(other_range_m, _MIN_CURVATURE_RANGE_M)
            value_m -= other_range_m
            bias_m -= site[FIRST_ANCHOR_BIAS + other]
        elif factor.kind != ARRIVAL:
            bias_m += site[factor.common_bias]
        gain = 1.0 + site[RANGE_SCALE]
        residuals_m[i] = gain * value_m + bias_m - factor.value_m
        jacobians[i, GEOMETRIC_VALUE] = value_m
        for axis in range(3):
            jacobians[i, ANCHOR_DIRECTION + axis] = gain * direction[axis]
            jacobians[i, OTHER_DIRECTION + axis] = gain * other_direction[axis]


@jit_kernel
def fill_components(range_likelihoods: Floats, rows: Ints, factors: Array, components: Array) -> None:
    """Write the error distribution of each factor, from `rows` of `range_likelihoods`, for reweighting."""
    likelihood = allocate_stack_array(np.float64, 1, LIKELIHOOD_SIZE)
    for i in range(len(rows)):
        for column in range(LIKELIHOOD_SIZE):
            likelihood[0, column] = range_likelihoods[rows[i], column]
        if factors[i].kind == DIFFERENCE:
            write_difference_likelihood(likelihood, 0)
        components[LOS_PRIOR, i] = los_weight = likelihood[0, WEIGHT]
        for k in range(COMPONENTS):
            weight = likelihood[0, WEIGHT + k] / max(1.0 - los_weight, _MIN_WEIGHT) if k else 1.0
            centre_m = likelihood[0, CENTRE + k] - likelihood[0, CENTRE]
            scales_m = likelihood[0, POSITIVE_ERROR_SCALE + k], likelihood[0, NEGATIVE_ERROR_SCALE + k]
            component = make_component(weight, centre_m, scales_m[0], scales_m[1])
            for j in range(4):
                components[4 * k + j, i] = component[j]


@jit_kernel
def reweight_factors(
    components: Array, los_priors: Array, residuals_m: Floats, noise_scale: float, terms: Array
) -> None:
    """Write the quadratic majorizer of each factor's cost, -log L(residual / noise_scale).

    components: (COMPONENT_ROWS, factors), from `fill_components`.
    los_priors: (factors,), the probability of LOS before the factor's own residual is seen.
    terms: (4, factors), the weight in 1/m^2, the cost's negative slope in 1/m, L, and P(LOS).
    """
    inverse_scale, one = np.float32(1.0 / noise_scale), np.float32(1.0)
    gain = np.float32((STUDENT_T_DOF + 1.0) / noise_scale)
    for i in range(len(residuals_m)):
        residual = np.float32(residuals_m[i]) * inverse_scale
        total = np.float32(OUTLIER_DENSITY)
        weight = score = density = np.float32(0.0)
        for k in range(COMPONENTS - 1, -1, -1):  # LOS last
            component = (
                components[4 * k, i],
                components[4 * k + 1, i],
                components[4 * k + 2, i],
                components[4 * k + 3, i],
            )
            density, falloff, precision = evaluate_component(component, residual)
            density *= one - los_priors[i] if k else los_priors[i]
            total += density
            weight += density * falloff * precision
            score += density * falloff * precision * (component[0] - residual)
        terms[0, i], terms[1, i] = weight * gain * inverse_scale / total, score * gain / total
        terms[2, i], terms[3, i] = total, density / total

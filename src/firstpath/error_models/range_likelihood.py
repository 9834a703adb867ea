"""The likelihood of the true distance d, given one measured range: a row of LIKELIHOOD_SIZE numbers.

    L(d) = OUTLIER_DENSITY + sum_k w_k * 2 t0 / (s_k+ + s_k-) * (1 + (d - c_k)^2 / (nu s_k^2))^-3

The components k are LOS, mild NLOS and severe NLOS. Each is a two-piece Student-t with nu = 5 degrees of
freedom and standard peak density t0. Its scale s_k is s_k+ where the range error is positive (d < c_k), and
s_k- elsewhere. The published methods fill the first component and give the others no weight.

Kernels index a row by the offsets below. Other code uses `view_likelihood_fields`.
"""

import math
from typing import Any

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.utils.jit.decorators import jit_helper, jit_inline

COMPONENTS = 3

RANGE_LIKELIHOOD = np.dtype(
    [
        ("weight", np.float64, COMPONENTS),
        ("centre_m", np.float64, COMPONENTS),  # the most probable true distance
        ("positive_error_scale_m", np.float64, COMPONENTS),
        ("negative_error_scale_m", np.float64, COMPONENTS),
        ("measured_m", np.float64),  # the calibrated range; if NaN, the row is not used
        ("p_nlos", np.float64),
        ("corrected_m", np.float64),  # the point estimate of the true distance
        ("sigma_m", np.float64),  # the standard deviation of its error
    ]
)
WEIGHT, CENTRE, POSITIVE_ERROR_SCALE, NEGATIVE_ERROR_SCALE = 0, 3, 6, 9
MEASURED, P_NLOS, CORRECTED, SIGMA = 12, 13, 14, 15
LIKELIHOOD_SIZE = 16

STUDENT_T_DOF = 5.0
STUDENT_T_PEAK = 8.0 / (3.0 * math.pi * math.sqrt(STUDENT_T_DOF))  # t0
SIGMA_PER_SCALE = math.sqrt(STUDENT_T_DOF / (STUDENT_T_DOF - 2.0))
OUTLIER_DENSITY = 2e-4  # per metre: 1% of ranges, uniform over 50 m

# NLOS is correlated within a round. Each regime (open, mixed, behind a wall) scales every link's NLOS odds.
REGIME_ODDS = (1 / 20, 1.0, 4.0)
REGIME_WEIGHTS = (0.3, 0.4, 0.3)

# A component, prepared for evaluation: c, 1 / (nu s+^2), 1 / (nu s-^2), and the weighted peak density.
type Component = tuple[Any, Any, Any, Any]

# Single precision constants do not promote single precision arguments.
_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


def view_likelihood_fields(range_likelihoods: Floats) -> Array:
    """Return a writable view of rows, shape (..., LIKELIHOOD_SIZE), as `RANGE_LIKELIHOOD` records."""
    return range_likelihoods.view(RANGE_LIKELIHOOD)[..., 0]


@jit_inline
def evaluate_student_t(peak_density: Any, normalized_square: Any) -> tuple[Any, Any]:
    """Return the Student-t density and its falloff 1 / (1 + q), for q = residual^2 / (nu scale^2).

    Takes scalars of either precision in kernels, and arrays outside them.
    """
    falloff = _ONE / (_ONE + normalized_square)
    return (peak_density * falloff) * (falloff * falloff), falloff


@jit_inline
def evaluate_component(component: Component, distance_m: Any) -> tuple[Any, Any, Any]:
    """Return a component's weighted density at `distance_m`, its falloff, and 1 / (nu scale^2) there.

    The reweighted least-squares weight of the residual is (nu + 1) times the product of the last two.
    """
    centre_m, positive_precision, negative_precision, peak_density = component
    residual_m = distance_m - centre_m
    precision = positive_precision if residual_m < _ZERO else negative_precision
    density, falloff = evaluate_student_t(peak_density, precision * residual_m * residual_m)
    return density, falloff, precision


@jit_inline
def make_component(
    weight: float, centre_m: float, positive_scale_m: float, negative_scale_m: float
) -> Component:
    """Prepare a two-piece Student-t for `evaluate_component`."""
    return (
        centre_m,
        1.0 / (STUDENT_T_DOF * positive_scale_m * positive_scale_m),
        1.0 / (STUDENT_T_DOF * negative_scale_m * negative_scale_m),
        weight * 2.0 * STUDENT_T_PEAK / (positive_scale_m + negative_scale_m),
    )


@jit_inline
def get_component(range_likelihoods: Floats, row: int, k: int) -> Component:
    """Return component `k` of a row, prepared for `evaluate_component`."""
    return make_component(
        range_likelihoods[row, WEIGHT + k],
        range_likelihoods[row, CENTRE + k],
        range_likelihoods[row, POSITIVE_ERROR_SCALE + k],
        range_likelihoods[row, NEGATIVE_ERROR_SCALE + k],
    )


@jit_inline
def set_component(
    range_likelihoods: Floats, row: int, k: int,
    weight: float, centre_m: float, positive_scale_m: float, negative_scale_m: float,
) -> None:  # fmt: skip
    """Write component `k` of a row."""
    range_likelihoods[row, WEIGHT + k] = weight
    range_likelihoods[row, CENTRE + k] = centre_m
    range_likelihoods[row, POSITIVE_ERROR_SCALE + k] = positive_scale_m
    range_likelihoods[row, NEGATIVE_ERROR_SCALE + k] = negative_scale_m


@jit_inline
def set_single_component(
    range_likelihoods: Floats, row: int, measured_m: float, corrected_m: float, sigma_m: float, p_nlos: float
) -> None:
    """Write the row of a method that corrects a range to one number with a standard deviation."""
    scale_m = sigma_m / SIGMA_PER_SCALE
    for k in range(COMPONENTS):
        set_component(range_likelihoods, row, k, 1.0 if k == 0 else 0.0, corrected_m, scale_m, scale_m)
    range_likelihoods[row, MEASURED] = measured_m
    range_likelihoods[row, P_NLOS] = p_nlos
    range_likelihoods[row, CORRECTED] = corrected_m
    range_likelihoods[row, SIGMA] = sigma_m


@jit_helper
def write_difference_likelihood(range_likelihoods: Floats, row: int) -> None:
    """Convert a row from one link's likelihood to that of a difference of two such links, in place.

    The components become: both LOS; the anchor's link NLOS; and its mirror image, the reference's link NLOS.
    The last two merge the mild and severe components by their weights.
    """
    values = range_likelihoods[row]
    measured_m, los_weight = values[MEASURED], values[WEIGHT]
    los_scale_m = math.hypot(values[POSITIVE_ERROR_SCALE], values[NEGATIVE_ERROR_SCALE])
    excess_m = positive_scale_m = negative_scale_m = 0.0
    for k in range(1, COMPONENTS):
        fraction = values[WEIGHT + k] / max(1.0 - los_weight, 1e-12)
        excess_m += fraction * (values[CENTRE] - values[CENTRE + k])
        positive_scale_m += fraction * values[POSITIVE_ERROR_SCALE + k]
        negative_scale_m += fraction * values[NEGATIVE_ERROR_SCALE + k]
    positive_scale_m = math.hypot(math.hypot(positive_scale_m, excess_m), los_scale_m)
    negative_scale_m = math.hypot(negative_scale_m, los_scale_m)
    weight = 0.5 * (1.0 - los_weight * los_weight)
    set_component(range_likelihoods, row, 0, 1.0 - 2.0 * weight, measured_m, los_scale_m, los_scale_m)
    set_component(
        range_likelihoods, row, 1, weight, measured_m - excess_m, positive_scale_m, negative_scale_m
    )
    set_component(
        range_likelihoods, row, 2, weight, measured_m + excess_m, negative_scale_m, positive_scale_m
    )
    values[P_NLOS], values[CORRECTED], values[SIGMA] = (
        2.0 * weight,
        measured_m,
        math.sqrt(2.0) * values[SIGMA],
    )


def set_los_std(range_likelihoods: Floats, std_m: Floats) -> None:
    """Replace each row's LOS standard deviation by `std_m`, shape (rows,), except where that is NaN.

    An NLOS range has the same noise, so no scale of the other components stays below the new one.
    """
    fields, is_given = view_likelihood_fields(range_likelihoods), ~np.isnan(std_m)
    for name in ("positive_error_scale_m", "negative_error_scale_m"):
        fields[name][is_given, 0] = 0.0
        fields[name] = np.fmax(fields[name], std_m[:, None] / SIGMA_PER_SCALE)

"""The mixture's eleven parameters, each a sparse Gaussian process over the scaled features z:

    parameter(z) = intercept + linear_weights . z + sum over m of kernel_weights_m exp(-|z - u_m|^2 / 2),

with inducing points u. Outside the training data's bounds, the parameters revert linearly to `fallback`.
"""

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.error_models.feature_kernels import FEATURE_COUNT, write_row_features
from firstpath.utils.fast_exp import LOG2_E, approximate_exp2
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline
from firstpath.utils.jit.simd import LANE_COUNT, broadcast_double, load_lanes, store_lanes, sum_lanes

# Parameter indices. The first two groups have entries for mild and severe NLOS; the last two also for LOS.
LOG_ODDS = 0  # against LOS
LOG_EXCESS = 2  # of the component's mode over the LOS bias, m
LOS_BIAS = 4  # m
LOG_SCALE = 5  # m
SKEW = 8  # half the log of the ratio of the positive to the negative error scale
PARAMETER_COUNT = 11

INDUCING_POINT_COUNT = 48
MIXTURE_DTYPE = np.dtype(
    [
        ("lower_bound", np.float64, FEATURE_COUNT),  # of the training data; features are clamped
        ("upper_bound", np.float64, FEATURE_COUNT),
        ("extrapolation_margin", np.float64, FEATURE_COUNT),  # distance at which `fallback` takes over
        ("inverse_length_scale", np.float64, FEATURE_COUNT),  # 0 for an unused feature
        ("inducing_points", np.float64, (FEATURE_COUNT, INDUCING_POINT_COUNT)),
        ("kernel_weights", np.float64, (SKEW, INDUCING_POINT_COUNT)),  # the skews do not vary
        ("linear_weights", np.float64, (FEATURE_COUNT, PARAMETER_COUNT)),
        ("intercept", np.float64, PARAMETER_COUNT),
        ("fallback", np.float64, PARAMETER_COUNT),  # for a row outside the domain
    ],
    align=True,
)

PADDED_COUNT = PARAMETER_COUNT + 1  # a whole number of vectors
BLOCK_ROWS = 16
_BLOCK_KERNELS = BLOCK_ROWS * INDUCING_POINT_COUNT


@jit_inline
def _list_used_features(mixture: Array, used: Ints) -> int:
    count = 0
    for f in range(FEATURE_COUNT):
        used[count] = f
        count += mixture[0]["inverse_length_scale"][f] > 0.0
    return count


@jit_inline
def _scale_features(mixture: Array, used: Ints, features: Floats) -> float:
    """Clamp and scale the `used` features in place. Return the weight of the model against its fallback."""
    model, in_domain_weight = mixture[0], 1.0
    for f in used:
        lower, upper = model["lower_bound"][f], model["upper_bound"][f]
        clamped = min(features[f], upper) if features[f] > lower else lower
        if clamped != features[f]:
            weight = 1.0 - abs(features[f] - clamped) / model["extrapolation_margin"][f]
            in_domain_weight = min(in_domain_weight, weight) if weight > 0.0 else 0.0  # 0 for a NaN feature
        features[f] = clamped * model["inverse_length_scale"][f]
    return in_domain_weight


@jit_inline
def _write_exponents(mixture: Array, used: Ints, z: Floats, exponents: Floats, start: int) -> None:
    """Write the base-2 logarithm of each inducing point's kernel, from column `start` on."""
    points = mixture[0]["inducing_points"]
    for m in range(0, INDUCING_POINT_COUNT, 2 * LANE_COUNT):
        first = second = broadcast_double(0.0)
        for f in used:
            a, b = load_lanes(points, f, m) - z[f], load_lanes(points, f, m + LANE_COUNT) - z[f]
            first, second = first + a * a, second + b * b
        store_lanes(exponents, 0, start + m, -0.5 * LOG2_E * first)
        store_lanes(exponents, 0, start + m + LANE_COUNT, -0.5 * LOG2_E * second)


@jit_inline
def _sum_terms(
    mixture: Array, used: Ints, z: Floats, in_domain_weight: float, kernels: Floats, start: int,
    parameters: Floats, first: int,
) -> None:  # fmt: skip
    """Fill `parameters` from column `first` on, given the values of `kernels` from column `start` on."""
    model = mixture[0]
    low = high = broadcast_double(0.0)  # the two overlap, to cover PARAMETER_COUNT
    for f in used:
        low += z[f] * load_lanes(model["linear_weights"], f, 0)
        high += z[f] * load_lanes(model["linear_weights"], f, PARAMETER_COUNT - LANE_COUNT)
    store_lanes(parameters, 0, first + PARAMETER_COUNT - LANE_COUNT, high)
    store_lanes(parameters, 0, first, low)
    for k in range(SKEW if len(used) else 0):
        total = broadcast_double(0.0)
        for m in range(0, INDUCING_POINT_COUNT, LANE_COUNT):
            total += load_lanes(model["kernel_weights"], k, m) * load_lanes(kernels, 0, start + m)
        parameters[0, first + k] += sum_lanes(total)
    for k in range(PARAMETER_COUNT):
        value = in_domain_weight * (parameters[0, first + k] + model["intercept"][k])
        parameters[0, first + k] = value + (1.0 - in_domain_weight) * model["fallback"][k]
    parameters[0, first + PARAMETER_COUNT] = 0.0


@jit_inline
def predict_parameters(
    mixture: Array, readings: Floats, cir: Array | None, start: int, count: int, parameters: Floats
) -> int:
    """Write PADDED_COUNT parameters for each of `count` rows, at most BLOCK_ROWS, that begin at `start`.

    Returns how many sets were written: without features, one serves all rows. Each step runs on all the
    rows, so that the processor overlaps their long chains of dependencies.
    """
    used = allocate_stack_array(np.int64, FEATURE_COUNT)
    used = used[: _list_used_features(mixture, used)]
    features = allocate_stack_array(np.float64, BLOCK_ROWS, FEATURE_COUNT)
    weights = allocate_stack_array(np.float64, BLOCK_ROWS)
    kernels = allocate_stack_array(np.float64, 1, _BLOCK_KERNELS)
    weights[0], count = 1.0, count if len(used) else 0
    for i in range(count):
        write_row_features(readings, cir, start + i, features[i])
    for i in range(count):
        weights[i] = _scale_features(mixture, used, features[i])
    for i in range(count):
        _write_exponents(mixture, used, features[i], kernels, i * INDUCING_POINT_COUNT)
    for m in range(count * INDUCING_POINT_COUNT):
        kernels[0, m] = approximate_exp2(kernels[0, m])
    for i in range(max(count, 1)):
        column = i * INDUCING_POINT_COUNT
        _sum_terms(mixture, used, features[i], weights[i], kernels, column, parameters, i * PADDED_COUNT)
    return max(count, 1)

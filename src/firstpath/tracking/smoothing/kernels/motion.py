"""The motion prior: white-noise acceleration, discretized on knots with intervals h.

    v_k = (p_k+1 - p_k) / h_k          v_k - v_k-1 ~ N(0, q_k (h_k-1 + h_k) / 2)

q is the power spectral density (PSD) of the acceleration, in m^2/s^3. ``intervals_s[k]`` is h_k, and 0 at
the last knot of a segment. Arrays of PSDs have a horizontal and a vertical column.
"""

from firstpath.core.arrays import Floats, Ints
from firstpath.utils.jit.decorators import jit_inline, jit_kernel

INITIAL_SPEED_STD_M_S = 5.0


@jit_kernel
def assign_knots(
    times_s: Floats, segments: Ints, min_interval_s: float, knots: Ints, knot_times_s: Floats
) -> int:
    """Write the knot at or before each of the sorted `times_s`, and the knots' times; return their count.

    Each segment ends with a knot after its last time.
    """
    count = 0
    for i in range(len(times_s)):
        if i == 0 or segments[i] != segments[i - 1] or times_s[i] - knot_times_s[count - 1] >= min_interval_s:
            knot_times_s[count] = times_s[i]
            count += 1
        knots[i] = count - 1
        if i + 1 == len(times_s) or segments[i + 1] != segments[i]:
            knot_times_s[count] = knot_times_s[count - 1] + min_interval_s
            count += 1
    return count


@jit_inline
def _get_stencil(intervals_s: Floats, k: int) -> tuple[float, float, float]:
    """Return the coefficients of p_k-1, p_k and p_k+1 in v_k - v_k-1."""
    before, after = 1.0 / intervals_s[k - 1], 1.0 / intervals_s[k]
    return before, -before - after, after


@jit_kernel
def add_motion_factors(
    knots: Floats, intervals_s: Floats, psds: Floats, dimensions: int, band: Floats, border: Floats
) -> None:
    """Add the prior to the normal equations, whose right-hand side is the last column of `border`."""
    last = border.shape[1] - 1
    for k in range(len(knots)):
        if intervals_s[k] == 0.0:
            continue
        is_first = k == 0 or intervals_s[k - 1] == 0.0
        a, b, c = (
            (0.0, -1.0 / intervals_s[k], 1.0 / intervals_s[k]) if is_first else _get_stencil(intervals_s, k)
        )
        for axis in range(dimensions):
            variance = 0.5 * psds[k, axis // 2] * (intervals_s[k - 1] + intervals_s[k])
            weight = 1.0 / (INITIAL_SPEED_STD_M_S**2 if is_first else variance)
            change = a * (knots[k - 1, axis] - knots[k, axis]) + c * (knots[k + 1, axis] - knots[k, axis])
            i = dimensions * k + axis
            band[i - dimensions, 0] += weight * a * a
            band[i - dimensions, dimensions] += weight * a * b
            band[i - dimensions, 2 * dimensions] += weight * a * c
            band[i, 0] += weight * b * b
            band[i, dimensions] += weight * b * c
            band[i + dimensions, 0] += weight * c * c
            border[i - dimensions, last] -= weight * a * change
            border[i, last] -= weight * b * change
            border[i + dimensions, last] -= weight * c * change


@jit_kernel
def measure_accelerations(
    knots: Floats, intervals_s: Floats, psds: Floats, dimensions: int, covariance: Floats, statistics: Floats
) -> None:
    """Add each knot's evidence about q to `statistics`, shape (knots, 4), given the band of the covariance.

    Columns 0 and 1 get (v_k - v_k-1)^2 / h. Columns 2 and 3 get the degrees of freedom that the
    measurements determine, 1 - posterior variance / prior variance. Their ratio is MacKay's update of q.
    """
    for k in range(1, len(knots)):
        if intervals_s[k] == 0.0 or intervals_s[k - 1] == 0.0:
            continue
        a, b, c = _get_stencil(intervals_s, k)
        inverse_interval = 2.0 / (intervals_s[k - 1] + intervals_s[k])
        for axis in range(dimensions):
            change = a * (knots[k - 1, axis] - knots[k, axis]) + c * (knots[k + 1, axis] - knots[k, axis])
            i = dimensions * k + axis
            before, here, after = covariance[i - dimensions], covariance[i], covariance[i + dimensions]
            variance = a * (a * before[0] + 2.0 * (b * before[dimensions] + c * before[2 * dimensions]))
            variance += b * (b * here[0] + 2.0 * c * here[dimensions]) + c * c * after[0]
            statistics[k, axis // 2] += change * change * inverse_interval
            statistics[k, 2 + axis // 2] += max(1.0 - variance * inverse_interval / psds[k, axis // 2], 0.0)


@jit_kernel
def sum_neighbours(values: Floats, decays: Floats, sums: Floats) -> None:
    """Write two-sided exponential sums of the rows of `values`. ``decays[k]`` applies from row k to k + 1."""
    for column in range(values.shape[1]):
        total = 0.0
        for k in range(len(values)):
            sums[k, column] = total = total + values[k, column]
            total *= decays[k]
        total = 0.0
        for k in range(len(values) - 1, -1, -1):
            total *= decays[k]
            sums[k, column] += total
            total += values[k, column]


@jit_kernel
def propagate_maxima(values: Floats, decays: Floats) -> None:
    """Raise each of `values` to the largest of the others, decayed as in `sum_neighbours`."""
    for k in range(1, len(values)):
        values[k] = max(values[k], decays[k - 1] * values[k - 1])
    for k in range(len(values) - 2, -1, -1):
        values[k] = max(values[k], decays[k] * values[k + 1])


@jit_kernel
def add_knot_priors(
    knots: Floats, means: Floats, precisions: Floats, curvatures: Floats, first_damped_axis: int,
    dimensions: int, band: Floats, border: Floats,
) -> None:  # fmt: skip
    """Add an independent Gaussian prior on each coordinate, and the positive `curvatures` as damping.

    The damping keeps steps finite where the Jacobian vanishes, as in the plane of coplanar anchors.
    """
    for k in range(len(knots)):
        for axis in range(dimensions):
            i = dimensions * k + axis
            band[i, 0] += precisions[k, axis] + (axis >= first_damped_axis) * max(curvatures[k], 0.0)
            border[i, border.shape[1] - 1] += precisions[k, axis] * (means[k, axis] - knots[k, axis])


@jit_kernel
def update_knots(knots: Floats, steps: Floats, dimensions: int, gain: float, max_step_m: float) -> float:
    """Add `gain` times `steps`, limited to `max_step_m` on each axis; return their mean fourth power."""
    total = 0.0
    for k in range(len(knots)):
        for axis in range(dimensions):
            step_m = min(max(gain * steps[dimensions * k + axis, 0], -max_step_m), max_step_m)
            knots[k, axis] += step_m
            total += step_m**4
    return total / max(len(knots), 1)


@jit_kernel
def interpolate_covariances(
    band: Floats, left: Floats, right: Floats, dimensions: int, knots: Ints, fractions: Floats,
    covariances: Floats,
) -> None:  # fmt: skip
    """Write the covariance, shape (n, 3, 3), of (1 - f) p_k + f p_k+1 for each of `knots` and `fractions`.

    The knots' covariance is `band` plus ``left @ right.T``.
    """
    for n in range(len(knots)):
        i, after = dimensions * knots[n], fractions[n]
        j, before = i + dimensions, 1.0 - after
        for a in range(dimensions):
            for b in range(a, dimensions):
                cross = band[i + a, dimensions + b - a] + band[i + b, dimensions + a - b]
                total = (
                    before * (before * band[i + a, b - a] + after * cross)
                    + after * after * band[j + a, b - a]
                )
                for c in range(left.shape[1]):
                    total += (before * left[i + a, c] + after * left[j + a, c]) * (
                        before * right[i + b, c] + after * right[j + b, c]
                    )
                covariances[n, a, b] = covariances[n, b, a] = total

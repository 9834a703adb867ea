"""Operations on the Gaussian (x, P) of each motion mode."""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.tracking.kernels.state import (
    FIRST_LINK_STATE,
    MANEUVER,
    MAX_STATES,
    MODE_COUNT,
    OFFSET_STATE,
    QUIET,
    Record,
    count_states,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact, jit_helper, jit_inline

TINY = 1e-12


@jit_inline
def _count_columns(track: Record) -> int:
    """Round up to whole SIMD vectors, which is faster than a remainder loop. Unused states are zero."""
    return (count_states(track) + 3) & -4


@jit_helper
def apply_rank_one_update(
    track: Record, mode: int, column: Floats, mean_gain: float, covariance_gain: float
) -> None:
    """x += mean_gain c and P += covariance_gain c cᵀ, for c = `column`."""
    width = _count_columns(track)
    for j in range(width):
        track.mean[mode, j] += mean_gain * column[j]
    for i in range(count_states(track)):
        factor = covariance_gain * column[i]
        for j in range(width):
            track.covariance[mode, i, j] += factor * column[j]


@jit_helper
def project_state(
    track: Record, mode: int, jacobian: Floats, path: int, reference_path: int, column: Floats
) -> tuple[float, float]:
    """Fill `column` with P hᵀ. Return h P hᵀ, and h x over the error states, in which the model is linear.

    Of the links' states, h = `jacobian` is nonzero only in the pairs at `path` and at `reference_path`.
    """
    covariance, width = track.covariance, _count_columns(track)
    for j in range(width):
        value = (
            jacobian[path] * covariance[mode, path, j] + jacobian[path + 1] * covariance[mode, path + 1, j]
        )
        for i in range(FIRST_LINK_STATE):
            value += jacobian[i] * covariance[mode, i, j]
        column[j] = value
    for i in range(reference_path, reference_path + 2 * (reference_path != path)):
        for j in range(width):
            column[j] += jacobian[i] * covariance[mode, i, j]
    variance = error = 0.0
    for j in range(width):
        variance += jacobian[j] * column[j]
        error += jacobian[j] * track.mean[mode, j] * (j >= OFFSET_STATE)
    return variance, error


@jit_helper
def mix_modes(track: Record, into_quiet: float, into_maneuver: float, factors: Floats) -> None:
    """Replace each mode by its moment-matched mixture with a fraction of the other. Then P = F P F.

    F = diag(`factors`) acts on the covariance only. Both steps share one pass over it.
    """
    mean, covariance, width = track.mean, track.covariance, _count_columns(track)
    gap = allocate_stack_array(np.float64, MAX_STATES)
    for j in range(width):
        gap[j] = mean[MANEUVER, j] - mean[QUIET, j]
        mean[QUIET, j] += into_quiet * gap[j]
        mean[MANEUVER, j] -= into_maneuver * gap[j]
    for i in range(count_states(track)):
        row_gap, row_factor = gap[i], factors[i]
        for j in range(width):
            quiet, maneuver = covariance[QUIET, i, j], covariance[MANEUVER, i, j]
            difference, outer, factor = maneuver - quiet, row_gap * gap[j], row_factor * factors[j]
            quiet += into_quiet * ((1.0 - into_quiet) * outer + difference)
            maneuver += into_maneuver * ((1.0 - into_maneuver) * outer - difference)
            covariance[QUIET, i, j], covariance[MANEUVER, i, j] = factor * quiet, factor * maneuver


@jit_compact
def reset_state(track: Record, state: int, mean: float, variance: float) -> None:
    """Replace a state by an independent draw from N(mean, variance)."""
    for mode in range(MODE_COUNT):
        for j in range(count_states(track)):
            track.covariance[mode, state, j] = track.covariance[mode, j, state] = 0.0
        track.mean[mode, state], track.covariance[mode, state, state] = mean, variance


@jit_compact
def set_marginal(track: Record, mode: int, state: int, mean: float, variance: float) -> None:
    """Give one state a new marginal, and keep the distribution of the others conditional on it."""
    column = allocate_stack_array(np.float64, MAX_STATES)
    for j in range(_count_columns(track)):
        column[j] = track.covariance[mode, state, j]
    precision = 1.0 / column[state]
    mean_gain = (mean - track.mean[mode, state]) * precision
    apply_rank_one_update(track, mode, column, mean_gain, (variance * precision - 1.0) * precision)

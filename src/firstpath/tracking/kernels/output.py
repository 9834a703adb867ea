"""From a track's state to a fix: position, covariance, radius and status."""

import math

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import (
    AMBIGUOUS_Z,
    COVARIANCE,
    HIGH,
    LOW,
    OK,
    POOR_FIT,
    POSITION,
    POSITION_STD,
    RADIUS95,
    STATUS,
    VELOCITY,
)
from firstpath.positioning.ambiguity import classify_secondary_mode
from firstpath.tracking.kernels.constants import ERRORS, INTEGRITY
from firstpath.tracking.kernels.mirror import resolve_mirror_image
from firstpath.tracking.kernels.state import (
    MAX_LINKS,
    MODE_COUNT,
    VELOCITY_STATE,
    Record,
    get_covariance,
    get_mean,
)
from firstpath.tracking.kernels.validation import is_unresolved
from firstpath.tracking.radius import CIRCULAR_RADIUS95, compute_radius95
from firstpath.utils.jit.decorators import jit_compact, jit_inline

MAX_FLAT_THICKNESS_M = 0.1
XX, XY, YY, ZZ = COVARIANCE, COVARIANCE + 1, COVARIANCE + 4, COVARIANCE + 8


@jit_inline
def _clip_to_bounds(value: float, axis: int, solver_config: Floats) -> float:
    return float(min(max(value, solver_config[LOW + axis]), solver_config[HIGH + axis]))


@jit_compact
def write_fix(track: Record, solver_config: Floats, fix: Floats) -> None:
    """Hold the track to the bounds and the side, and fill every field of `fix` but RANGES_USED."""
    axis_count = 2 + track.estimates_z
    for mode in range(MODE_COUNT):
        for axis in range(axis_count):
            clipped = _clip_to_bounds(track.mean[mode, axis], axis, solver_config)
            if clipped != track.mean[mode, axis]:
                track.mean[mode, axis], track.mean[mode, VELOCITY_STATE + axis] = clipped, 0.0
    shift, has_mirror = resolve_mirror_image(track, solver_config)

    # Consider terms, which no measurement reduces. Anchors without states have persistent errors too.
    variance = ERRORS.phase_centre_std_m**2
    if track.link_count == MAX_LINKS:
        variance += track.links[0].los_variance / MAX_LINKS
    for i in range(3):
        position, fix[VELOCITY + i] = get_mean(track, i), get_mean(track, VELOCITY_STATE + i)
        fix[POSITION + i] = _clip_to_bounds(position, i, solver_config) if i < axis_count else position
        for j in range(i + 1):
            covariance = 0.0
            if i < axis_count:
                covariance = get_covariance(track, i, j) + track.hypothesis_covariance[i, j]
                covariance += variance * (i == j)
                covariance += solver_config[POSITION_STD] ** 2 * (i == j and i < 2)
            fix[COVARIANCE + 3 * i + j] = fix[COVARIANCE + 3 * j + i] = covariance
    radius_m = max(compute_radius95(fix[XX], fix[XY], fix[YY]), track.protection_radius_m)
    status = track.status_limit

    if has_mirror:
        horizontal_m = math.sqrt(shift[0] * shift[0] + shift[1] * shift[1])
        vertical_m = max(abs(shift[2]), 2.0 * math.sqrt(fix[ZZ]))
        if track.estimates_z and track.plane_thickness_m < MAX_FLAT_THICKNESS_M:
            vertical_m = math.inf  # even in the plane, where the linearized variance of z is too small
        status = min(status, classify_secondary_mode(1.0, math.inf, horizontal_m, vertical_m))
        radius_m += horizontal_m
        for i in range(axis_count):
            for j in range(axis_count):
                fix[COVARIANCE + 3 * i + j] += 0.5 * shift[i] * shift[j]
    if (track.status_limit != OK or is_unresolved(track)) and track.snapshot_radius_m > radius_m:
        added_variance = (track.snapshot_radius_m**2 - radius_m**2) / CIRCULAR_RADIUS95**2
        fix[XX] += added_variance
        fix[YY] += added_variance
        radius_m = track.snapshot_radius_m
    if track.ambiguous_z_variance:
        fix[ZZ], status = max(fix[ZZ], track.ambiguous_z_variance), min(status, AMBIGUOUS_Z)
    is_unchecked = track.los_count <= axis_count and track.deviance > INTEGRITY.max_unchecked_deviance
    if is_unchecked or track.is_in_feet:
        status = min(status, POOR_FIT)
    fix[RADIUS95], fix[STATUS] = radius_m, status

"""Mirror images: ranges to collinear or coplanar anchors fit two positions equally well."""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import HIGH, LOW, SIDE
from firstpath.core.measurement_function import Vector, compute_range
from firstpath.positioning.constraints import (
    MIN_LEVEL_COSINE,
    compute_side_clearance,
    make_side_constraint,
    reflect_in_plane,
)
from firstpath.positioning.geometry import add_scaled, dot, fit_plane
from firstpath.tracking.kernels.state import (
    MAX_LINKS,
    MODE_COUNT,
    VELOCITY_STATE,
    Record,
    count_states,
    get_mean_vector,
    get_vector,
    set_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact

MAX_RESIDUAL_M = 0.4  # a mirror image whose ranges differ by more, as a root sum of squares, is excluded
WALL_HEIGHT_M = 1e4
MAX_POINTS = MAX_LINKS + 2


@jit_compact
def _update_plane(track: Record) -> None:
    points, count = allocate_stack_array(np.float64, MAX_POINTS, 3), 0
    for index in range(track.link_count):
        if track.active_links >> index & 1:
            set_vector(points[count], get_vector(track.links[index].anchor))
            count += 1
    if not track.estimates_z:  # the mirror is then vertical, which two distant points enforce
        set_vector(points[count], (points[0, 0], points[0, 1], WALL_HEIGHT_M))
        set_vector(points[count + 1], (points[0, 0], points[0, 1], -WALL_HEIGHT_M))
        count += 2
    centre, normal, track.plane_thickness_m = fit_plane(points[:count])
    set_vector(track.plane_centre, centre)
    set_vector(track.plane_normal, normal)
    track.plane_links = track.active_links


@jit_compact
def find_mirror_image(track: Record, position: Vector, solver_config: Floats) -> tuple[Vector, bool]:
    """Return a position's mirror image in the active anchors' plane, and whether it fits and is in bounds."""
    if track.active_links != track.plane_links:
        _update_plane(track)
    mirror = reflect_in_plane(get_vector(track.plane_centre), get_vector(track.plane_normal), position)
    squared_residual = 0.0
    for index in range(track.link_count):
        if track.active_links >> index & 1:
            anchor = get_vector(track.links[index].anchor)
            squared_residual += (compute_range(position, anchor) - compute_range(mirror, anchor)) ** 2
            if squared_residual > MAX_RESIDUAL_M**2:
                return mirror, False
    is_in_bounds = True
    for axis in range(2 + track.estimates_z):
        is_in_bounds &= solver_config[LOW + axis] <= mirror[axis] <= solver_config[HIGH + axis]
    return mirror, is_in_bounds


@jit_compact
def _reflect_track(track: Record, shift: Vector) -> None:
    """Move the track to its mirror image in a nearly level plane, which negates z and its velocity."""
    set_vector(track.linearization_point, add_scaled(get_vector(track.linearization_point), shift, 1.0))
    for mode in range(MODE_COUNT):
        set_vector(track.mean[mode], add_scaled(get_vector(track.mean[mode]), shift, 1.0))
        track.mean[mode, VELOCITY_STATE + 2] *= -1.0
        for state in range(2, VELOCITY_STATE + 3, VELOCITY_STATE):
            for j in range(count_states(track)):
                track.covariance[mode, state, j] *= -1.0
                track.covariance[mode, j, state] *= -1.0


@jit_compact
def resolve_mirror_image(track: Record, solver_config: Floats) -> tuple[Vector, bool]:
    """Apply the side constraint. Return the shift between the two images, and whether both remain.

    The shift is zero if the tag is among the anchors, where its mirror image is no separate solution.
    """
    position = get_mean_vector(track, 0)
    mirror, remains = find_mirror_image(track, position, solver_config)
    shift, normal = add_scaled(mirror, position, -1.0), get_vector(track.plane_normal)
    is_separate = dot(shift, shift) > 4.0 * track.plane_thickness_m**2
    if remains and track.estimates_z and normal[2] > MIN_LEVEL_COSINE:
        plane = get_vector(track.plane_centre), normal, track.plane_thickness_m
        side = make_side_constraint(plane, solver_config[SIDE])
        if is_separate and compute_side_clearance(side, position) < 0.0:
            _reflect_track(track, shift)
        remains = not side.is_given
    return shift if is_separate else (0.0, 0.0, 0.0), remains

"""The choice of measurements for snapshot fixes, and of one side where those are mirror-ambiguous."""

import math

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.measurement_function import compute_range
from firstpath.positioning.constraints import reflect_in_plane
from firstpath.positioning.geometry import fit_plane
from firstpath.tracking.smoothing.kernels.measurements import get_vector
from firstpath.utils.jit.decorators import allocate_stack_array, jit_kernel

MAX_SNAPSHOT_ROWS = 16
_MAX_SCANNED_ROWS = 256
_MAX_MIRROR_THICKNESS_M = 0.3
_WALL_HEIGHT_M = 1e4
_POINT_COUNT = MAX_SNAPSHOT_ROWS + 2


@jit_kernel
def select_snapshot_rows(
    centre_rows: Ints, times_s: Floats, segments: Ints, links: Ints, clocks: Ints, min_link_count: int,
    max_age_s: float, rows: Ints, starts: Ints,
) -> None:  # fmt: skip
    """For each of `centre_rows`, select the row of each link that is nearest in time.

    The search ends at the first repeated link once `min_link_count` are found. Rows with different
    non-negative `clocks` are never combined. Snapshot k becomes ``rows[starts[k]:starts[k + 1]]``.
    """
    count = starts[0] = 0
    for k in range(len(centre_rows)):
        centre, clock = centre_rows[k], -1
        left, right = centre - 1, centre
        for _ in range(_MAX_SCANNED_ROWS):
            left_age_s = right_age_s = np.inf
            if left >= 0 and segments[left] == segments[centre]:
                left_age_s = times_s[centre] - times_s[left]
            if right < len(links) and segments[right] == segments[centre]:
                right_age_s = times_s[right] - times_s[centre]
            if min(left_age_s, right_age_s) > max_age_s or count - starts[k] == MAX_SNAPSHOT_ROWS:
                break
            if left_age_s < right_age_s:
                row, left = left, left - 1
            else:
                row, right = right, right + 1
            is_repeat = clocks[row] >= 0 and clock >= 0 and clocks[row] != clock
            for selected in range(starts[k], count):
                is_repeat |= links[rows[selected]] == links[row]
            if not is_repeat:
                rows[count], clock = row, max(clock, clocks[row])
                count += 1
            elif count - starts[k] >= min_link_count:
                break
        starts[k + 1] = count


@jit_kernel
def choose_mirror_images(
    starts: Ints, anchors: Floats, heights: Floats, predecessors: Ints, order: Ints, positions: Floats
) -> None:
    """Reflect each snapshot in `order` in its anchors' plane, if that brings it closer to its predecessor.

    `positions` has x, y and z in its first three columns.
    """
    points = allocate_stack_array(np.float64, _POINT_COUNT, 3)
    for k in order:
        count = starts[k + 1] - starts[k]
        for i in range(count + 2):
            for axis in range(3):
                points[i, axis] = anchors[starts[k] + min(i, count - 1), axis]
        if not math.isnan(heights[k]):  # at a known height the mirror is vertical
            points[count, 2], points[count + 1, 2] = _WALL_HEIGHT_M, -_WALL_HEIGHT_M
        centre, normal, thickness_m = fit_plane(points[: count + 2])
        position, previous = get_vector(positions, k, 0), get_vector(positions, predecessors[k], 0)
        image = reflect_in_plane(centre, normal, position)
        if thickness_m < _MAX_MIRROR_THICKNESS_M and compute_range(image, previous) < compute_range(
            position, previous
        ):
            positions[k, 0], positions[k, 1], positions[k, 2] = image

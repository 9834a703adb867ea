"""The prior on where the tag can be: within the bounds, at its known height, on one side of the anchors."""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.fix_layout import HIGH, LOW, SIDE
from firstpath.core.measurement_function import Vector
from firstpath.positioning.constraints import MAX_COPLANAR_THICKNESS_M, make_side_constraint
from firstpath.positioning.geometry import add_scaled, fit_plane
from firstpath.positioning.posterior.likelihood import State
from firstpath.utils.jit.decorators import jit_compact, jit_inline
from firstpath.utils.jit.simd import Lanes, Mask, select

DEFAULT_SIDE_ODDS, GIVEN_SIDE_ODDS = 1e-4, 1e-9  # of the other side of the anchors
OUTSIDE_BOUNDS_ODDS = 1e-20  # not zero, so that bounds that contain no sample still give a fix
MIN_STOREYS_THICKNESS_M = 1.8  # RMS distance from their plane of anchors that span several storeys
MAX_MOUNTING_HEIGHT_M = 2.8  # of an anchor above its storey's floor
# Users put the origin at a site's corner or centre, so this is probably inside. It is on no usual diagonal.
SITE_POINT = 1.1, 1.7


class SearchRegion(NamedTuple):
    """`direction` points from the anchors' plane, through the origin, to the tag's side; or is zero."""

    is_bounded: bool
    has_side: bool
    is_coplanar: bool
    plausible_heights: tuple[float, float]  # under anchors on several storeys; otherwise unbounded
    direction: tuple[np.float32, np.float32, np.float32]
    given_side_odds: np.float32
    default_side_odds: np.float32
    site_point: tuple[np.float32, np.float32]  # SITE_POINT


@jit_compact
def make_search_region(
    anchors: Floats, centroid: Vector, height: float, solver_config: Floats, box: Array
) -> SearchRegion:
    """Fill `box` with (low x, y, z, high x, y, z). It and `anchors` are relative to `centroid`."""
    for d in range(3):
        box[d], box[3 + d] = solver_config[LOW + d] - centroid[d], solver_config[HIGH + d] - centroid[d]
    direction, is_given, thickness_m = (0.0, 0.0, 0.0), False, 0.0
    lowest_m = highest_m = 0.0
    if math.isnan(height):
        for i in range(len(anchors)):
            lowest_m, highest_m = min(lowest_m, anchors[i, 2]), max(highest_m, anchors[i, 2])
        _, normal, thickness_m = fit_plane(anchors)
        side = make_side_constraint((centroid, normal, thickness_m), solver_config[SIDE])
        direction, is_given = add_scaled(direction, side.normal, side.sign), side.is_given
        if is_given:  # keeps the mode search from passing the last anchor
            box[5 if side.sign < 0.0 else 2] = min(
                max(highest_m if side.sign < 0.0 else lowest_m, box[2]), box[5]
            )
    else:
        box[2], box[5] = -math.inf, math.inf
    is_bounded = False
    for k in range(6):
        is_bounded |= abs(box[k]) < math.inf
    return SearchRegion(
        is_bounded,
        direction[2] != 0.0,
        thickness_m <= MAX_COPLANAR_THICKNESS_M,
        (lowest_m - MAX_MOUNTING_HEIGHT_M, highest_m)
        if thickness_m > MIN_STOREYS_THICKNESS_M
        else (-math.inf, math.inf),
        (np.float32(direction[0]), np.float32(direction[1]), np.float32(direction[2])),
        np.float32(GIVEN_SIDE_ODDS if is_given else 1.0),
        np.float32(1.0 if is_given else DEFAULT_SIDE_ODDS),
        (np.float32(SITE_POINT[0] - centroid[0]), np.float32(SITE_POINT[1] - centroid[1])),
    )


@jit_inline
def _is_on_other_side(region: SearchRegion, state: State) -> Mask:
    direction = region.direction
    return state[0] * direction[0] + state[1] * direction[1] + state[2] * direction[2] < 0.0


@jit_inline
def compute_region_prior(region: SearchRegion, box: Array, state: State) -> Lanes:
    """Return the prior from what the user gave: the bounds and the side."""
    x, y, z, _ = state
    is_outside = (x < box[0]) | (y < box[1]) | (z < box[2]) | (x > box[3]) | (y > box[4]) | (z > box[5])
    side_prior = select(_is_on_other_side(region, state), region.given_side_odds, 1.0)
    return select(is_outside, OUTSIDE_BOUNDS_ODDS, side_prior)


@jit_inline
def compute_default_side_prior(region: SearchRegion, state: State) -> Lanes:
    """Return the prior from the default side, which steers the position but leaves its uncertainty."""
    return select(_is_on_other_side(region, state), region.default_side_odds, 1.0)

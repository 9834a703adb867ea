"""The side constraint: on which side of the anchors' plane a tag is, when its height is estimated.

Ranges to coplanar anchors fit a position and its mirror image equally well. A side that the user gives
excludes the other one. Without it, a default side chooses between the two and excludes neither.
"""

import math
from typing import NamedTuple

from firstpath.positioning.geometry import Plane, Vector, add_scaled, dot
from firstpath.utils.jit.decorators import jit_inline

MAX_COPLANAR_THICKNESS_M = 0.5  # RMS distance from their plane up to which anchors count as coplanar
MIN_LEVEL_COSINE = 0.7  # a plane steeper than about 45 degrees is a wall, which has no above or below
FLOOR_MARGIN_M = 1.0  # anchors this close to z = 0 are on the floor


class SideConstraint(NamedTuple):
    """The half-space ``sign * dot(normal, position - centre) >= 0``.

    `normal` points upwards. `sign` is +1 above, -1 below, and 0 if there is no preferred side.
    `is_given` tells the user's side from the default one.
    """

    centre: Vector
    normal: Vector
    sign: float
    is_given: bool


@jit_inline
def make_side_constraint(plane: Plane, given_side: float) -> SideConstraint:
    """Combine `fit_plane` of the anchors, in site coordinates, with the configured side (+1, -1 or 0).

    A given side of anchors on a wall refers to the horizontal plane through their centre. The default side
    is above anchors on the floor, and below other level, coplanar anchors.
    """
    centre, normal, thickness_m = plane
    is_level = normal[2] >= MIN_LEVEL_COSINE
    if given_side != 0.0:
        return SideConstraint(centre, normal if is_level else (0.0, 0.0, 1.0), given_side, True)
    default_side = math.copysign(1.0, FLOOR_MARGIN_M - abs(centre[2]))
    has_default = is_level and thickness_m <= MAX_COPLANAR_THICKNESS_M
    return SideConstraint(centre, normal, default_side if has_default else 0.0, False)


@jit_inline
def compute_side_clearance(side: SideConstraint, position: Vector) -> float:
    """Return the distance from the plane, in metres: negative on the wrong side, 0 if `side.sign` is 0."""
    return side.sign * dot(side.normal, add_scaled(position, side.centre, -1.0))


@jit_inline
def reflect_in_plane(centre: Vector, normal: Vector, position: Vector) -> Vector:
    """Return the mirror image of `position` in the plane through `centre` with unit `normal`."""
    return add_scaled(position, normal, -2.0 * dot(normal, add_scaled(position, centre, -1.0)))

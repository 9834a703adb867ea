"""Simulated floors: walls, anchors, and a closed route that crosses no wall."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints

TAG_HEIGHT_M = 1.2
ANCHOR_MARGIN_M = 0.4  # from the outer walls
SURVEY_MARGIN_M = 0.7
AREA_PER_ANCHOR_M2 = 120.0  # sets a warehouse's default anchor count
AISLE_PITCH_M = 10.0
RACK_PITCH_M = 20.0  # one rack and one cross aisle
RACK_FILL = 0.5  # the fraction of `RACK_PITCH_M` that the rack occupies
PLASTIC_NUMBER = 1.324717957244746


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """A rectangular floor with one corner at the origin. Lengths are in metres.

    Attributes
    ----------
    size_m : tuple of float
        The extent in x and y.
    anchor_ids : tuple of str
    anchors : ndarray, shape (anchors, 3)
    walls : ndarray, shape (walls, 2 ends, xy)
    waypoints : ndarray, shape (waypoints, 2)
        The corners of a closed route.
    """

    size_m: tuple[float, float]
    anchor_ids: tuple[str, ...]
    anchors: Floats
    walls: Floats
    waypoints: Floats

    def count_walls_between(self, starts: Floats, ends: Floats) -> Ints:
        """Return the number of walls that each segment crosses. Both arguments have shape (n, 2 or 3)."""
        p, q, walls = starts[:, :2], ends[:, :2], self.walls
        low, high = np.minimum(p, q), np.maximum(p, q)
        boxes_overlap = np.ones((len(p), len(walls)), bool)
        for axis in range(2):
            boxes_overlap &= low[:, axis, None] <= walls[..., axis].max(axis=1)
            boxes_overlap &= high[:, axis, None] >= walls[..., axis].min(axis=1)
        segments, candidates = np.nonzero(boxes_overlap)
        p, q, a, b = p[segments], q[segments], walls[candidates, 0], walls[candidates, 1]
        crosses = _are_on_opposite_sides(a, b, p, q) & _are_on_opposite_sides(p, q, a, b)
        return np.bincount(segments[crosses], minlength=len(starts))

    def find_nearest_anchors(self, positions: Floats, count: int) -> Ints:
        """Return the indices of the `count` nearest anchors, or of all, in increasing order: (n, count)."""
        if count >= len(self.anchors):
            return np.tile(np.arange(len(self.anchors)), (len(positions), 1))
        from scipy.spatial import KDTree  # slow to import, and the office does not need it

        return np.sort(KDTree(self.anchors).query(positions, count)[1], axis=1)

    def compute_route_positions(self, distances_m: Floats, tag_count: int) -> Floats:
        """Return the positions of `tag_count` evenly spaced tags after each distance along the route.

        The shape is (len(distances_m) * tag_count, 3), with the tag index varying fastest.
        """
        route = self.waypoints
        for _ in range(4):  # Chaikin's corner cutting
            following = np.roll(route, -1, axis=0)
            route = np.stack([0.75 * route + 0.25 * following, 0.25 * route + 0.75 * following], 1)
            route = route.reshape(-1, 2)
        route = np.vstack([route, route[:1]])
        arc_m = np.append(0.0, np.cumsum(np.hypot(*np.diff(route, axis=0).T)))
        tag_arc_m = (distances_m[:, None] + arc_m[-1] * np.arange(tag_count) / tag_count).ravel()
        x, y = (np.interp(tag_arc_m % arc_m[-1], arc_m, axis) for axis in route.T)
        return np.column_stack([x, y, np.full(len(x), TAG_HEIGHT_M)])

    def draw_survey_positions(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` positions from Roberts' low-discrepancy sequence, shape (count, 3)."""
        fractions = (rng.random(2) + np.arange(count)[:, None] / [PLASTIC_NUMBER, PLASTIC_NUMBER**2]) % 1.0
        positions = SURVEY_MARGIN_M + fractions * (np.array(self.size_m) - 2 * SURVEY_MARGIN_M)
        return np.column_stack([positions, np.full(count, TAG_HEIGHT_M)])


def _make_outer_walls(width_m: float, depth_m: float) -> list:
    return list(pairwise([(0.0, 0.0), (width_m, 0.0), (width_m, depth_m), (0.0, depth_m), (0.0, 0.0)]))


OFFICE = FloorPlan(
    size_m=(18.0, 11.0),
    anchor_ids=("A", "B", "C", "D", "E", "F"),
    anchors=np.array(
        [(0.4, 0.4, 2.6), (9.5, 0.4, 2.4), (17.6, 0.4, 2.7),
         (17.6, 10.6, 2.5), (8.5, 10.6, 2.7), (0.4, 10.6, 2.4)]
    ),
    walls=np.array(
        [
            *_make_outer_walls(18.0, 11.0),
            ((0.0, 6.5), (1.8, 6.5)),  # a meeting room with two doors
            ((3.2, 6.5), (5.5, 6.5)),
            ((5.5, 6.5), (5.5, 8.3)),
            ((5.5, 9.7), (5.5, 11.0)),
            ((13.0, 0.0), (13.0, 1.4)),  # a storeroom with two doors
            ((13.0, 2.8), (13.0, 4.5)),
            ((13.0, 4.5), (15.0, 4.5)),
            ((16.4, 4.5), (18.0, 4.5)),
            ((8.0, 4.6), (8.0, 6.4)),  # shelves
            ((11.0, 7.0), (13.0, 7.0)),
        ]
    ),
    waypoints=np.array(
        [(2.5, 2.0), (6.0, 1.6), (8.0, 3.2), (11.0, 2.1), (15.7, 2.1), (15.7, 6.0), (15.4, 9.2), (11.0, 9.4),
         (8.6, 8.0), (6.8, 9.0), (2.5, 9.0), (2.5, 5.0)]
    ),
)  # fmt: skip


def make_floor_plan(
    size_m: tuple[float, float] | None, anchor_count: int | None, rng: np.random.Generator
) -> FloorPlan:
    """Return `OFFICE`, or a warehouse of `size_m`; with `anchor_count` anchors on a grid, if it is given."""
    if size_m is None and anchor_count is None:
        return OFFICE
    floor = OFFICE
    if size_m is not None:
        floor = FloorPlan(size_m, (), np.empty((0, 3)), *_make_racks_and_route(*size_m))
    count = anchor_count or max(len(OFFICE.anchors), round(np.prod(floor.size_m) / AREA_PER_ANCHOR_M2))
    anchor_ids = tuple(f"A{index + 1}" for index in range(count))
    return replace(floor, anchor_ids=anchor_ids, anchors=_draw_anchor_grid(floor.size_m, count, rng))


def _make_racks_and_route(width_m: float, depth_m: float) -> tuple[Floats, Floats]:
    """Return the walls, with rows of racks along x, and waypoints that pass through every aisle."""
    aisle_count = 2 * max(1, round(depth_m / (2 * AISLE_PITCH_M)))  # even, so the route ends where it began
    aisles_y = (np.arange(aisle_count) + 0.5) * depth_m / aisle_count
    margin_m = min(0.15 * width_m, 3.0)
    cross_aisles_x = np.linspace(margin_m, width_m - margin_m, max(1, round(width_m / RACK_PITCH_M)) + 1)
    half_length_m = RACK_FILL * np.diff(cross_aisles_x)[0] / 2
    racks = [
        ((x - half_length_m, y), (x + half_length_m, y))
        for y in (aisles_y[1:] + aisles_y[:-1]) / 2
        for x in (cross_aisles_x[1:] + cross_aisles_x[:-1]) / 2
    ]
    ends_x = cross_aisles_x[[0, -1]]
    corners = np.array([(x, y) for k, y in enumerate(aisles_y) for x in ends_x[:: (-1) ** k]])
    # Waypoints every 2 m keep the corner cutting inside the aisles.
    legs = [
        np.linspace(start, stop, int(np.hypot(*(stop - start)) / 2.0) + 2, endpoint=False)
        for start, stop in zip(corners, np.roll(corners, -1, axis=0), strict=True)
    ]
    return np.array([*_make_outer_walls(width_m, depth_m), *racks]), np.concatenate(legs)


def _draw_anchor_grid(size_m: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    """Return `count` ceiling anchors on a jittered grid that reaches the outer walls, shape (count, 3)."""
    extent_m = np.array(size_m) - 2 * ANCHOR_MARGIN_M
    row_count = int(np.clip(round(np.sqrt(count * extent_m[1] / extent_m[0])), 2, max(2, count // 2)))
    fractions = np.array(
        [
            (x, y)
            for y, row in zip(
                np.linspace(0, 1, row_count), np.array_split(range(count), row_count), strict=True
            )
            for x in (np.linspace(0, 1, len(row)) if len(row) > 1 else [0.5])
        ]
    )
    jitter_m = 0.15 * np.sqrt(extent_m.prod() / count) * rng.uniform(-1, 1, (count, 2))
    xy = ANCHOR_MARGIN_M + np.clip(fractions * extent_m + jitter_m, 0.0, extent_m)
    ceiling_m = np.clip(min(size_m) / 8.0, 2.4, 6.0)
    return np.column_stack([xy, ceiling_m + rng.uniform(0.0, 0.4, count)]).round(2)


def _are_on_opposite_sides(a: Floats, b: Floats, p: Floats, q: Floats) -> Bools:
    """Return whether the line through `a` and `b` separates `p` from `q`. Each has shape (n, 2)."""
    normal = (b - a)[:, ::-1] * [1.0, -1.0]
    return np.vecdot(normal, p - a) * np.vecdot(normal, q - a) < 0

"""The anchor positions and tag heights of measurement rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_TAGS
from firstpath.core.measurements import Ids, Measurements

type Heights = float | Mapping[str | None, float] | None
"""One height for all tags, or heights by tag, in which the key None stands for every other tag."""

ANCHOR_COLUMNS = ("anchor_x", "anchor_y", "anchor_z")
GEOMETRY_COLUMNS = frozenset({*ANCHOR_COLUMNS, "height_m"})
MAX_REPORTED_ANCHORS = MAX_TAGS


def to_anchor_map(anchors: Any) -> AnchorMap | None:
    """Convert ``{id: position}``, a table or the path of an anchors file."""
    if anchors is None or isinstance(anchors, AnchorMap):
        return anchors
    if isinstance(anchors, Mapping):
        return AnchorMap.from_mapping(anchors)
    if isinstance(anchors, np.ndarray | list):
        raise InputError(
            "a device names its anchors, so give them as {id: (x, y, z)} or as a table; "
            f"got {type(anchors).__name__}"
        )
    from firstpath.io.tables.anchors import read_anchors  # only a table needs the table library

    return read_anchors(anchors)


class SiteGeometry:
    """An anchor map overrides the rows' own `anchor_x`...; the rows' own `height_m` overrides `height`.

    Attributes
    ----------
    anchor_map : AnchorMap or None
    dimensions : int
        Of the anchors; 0 while no position is known.
    is_unconfigured : bool
        Whether rows have placed several anchors at the origin, and none elsewhere.
    rejects_heights_in_2d : bool
        Whether `height_m` with 2D anchors raises `InputError`, or is counted in `ignored_height_count`.
    """

    def __init__(self, anchor_map: AnchorMap | None, height: Heights) -> None:
        by_tag = height if isinstance(height, Mapping) else {} if height is None else {None: height}
        heights_m = as_finite(list(by_tag.values()), "height", len(by_tag)).tolist()
        self.heights_m = {
            tag if tag is None else str(tag): z for tag, z in zip(by_tag, heights_m, strict=True)
        }
        self.default_height_m = self.heights_m.get(None, math.nan)
        self.anchor_map, self.dimensions, self.is_unconfigured = anchor_map, 0, False
        self.rejects_heights_in_2d, self.ignored_height_count = True, 0
        self._reported_positions: dict[str, Floats] = {}
        if anchor_map is not None:
            self._set_dimensions(anchor_map.dimensions)

    def replace_anchors(self, anchor_map: AnchorMap) -> None:
        if self.dimensions not in (0, anchor_map.dimensions):
            raise InputError(
                f"the new anchors are {anchor_map.dimensions}D, but those in use are {self.dimensions}D; "
                "restart to change dimensions"
            )
        self._set_dimensions(anchor_map.dimensions)
        self.anchor_map = anchor_map

    def find_positions(self, rows: Measurements) -> tuple[Floats, Floats | None]:
        """Return the `anchors` and `reference_anchors` of a RoundBatch."""
        anchor_ids, anchor_map = rows.ids["anchor"], self.anchor_map
        anchors = self._read_positions(rows) if anchor_map is None else anchor_map.get_positions(anchor_ids)
        if "tdoa_m" not in rows.numbers:
            return anchors, None
        reference_ids = rows.ids["reference_anchor"]
        if anchor_map is None:
            references = self._find_reported_positions(anchor_ids, anchors, reference_ids)
        else:
            references = anchor_map.get_positions(reference_ids)
        references[np.isnan(rows.numbers["tdoa_m"])] = np.nan
        return anchors, references

    def compute_heights(self, rows: Measurements, starts: Ints) -> Floats:
        """Return each round's height: the mean of its rows' `height_m`, or else its tag's."""
        firsts = starts[:-1]
        heights_m = np.full(len(firsts), self.default_height_m)
        if "tag" in rows.ids and self.heights_m.keys() - {None}:
            tags = rows.ids["tag"]
            by_code = [self.heights_m.get(tag, self.default_height_m) for tag in tags.names]
            heights_m = np.array(by_code)[tags.codes[firsts]]
        if "height_m" in rows.numbers:
            row_heights_m = rows.numbers["height_m"]
            # Relative to the maximum, so that the mean of equal heights is exact.
            max_heights_m = np.fmax.reduceat(row_heights_m, firsts)
            offsets_m = np.nan_to_num(row_heights_m - max_heights_m.repeat(np.diff(starts)))
            counts = np.add.reduceat(np.isfinite(row_heights_m), firsts, dtype=np.int64)
            means_m = max_heights_m + np.add.reduceat(offsets_m, firsts) / np.maximum(counts, 1)
            heights_m = np.where(counts > 0, means_m, heights_m)
            if self.dimensions == 2 and counts.any():
                if self.rejects_heights_in_2d:
                    raise _make_height_error("height_m", heights_m[counts.argmax()])
                self.ignored_height_count += int(np.count_nonzero(counts))
                heights_m[:] = np.nan
        return heights_m

    def describe_missing_positions(self) -> str:
        """Explain why a device's messages have left `dimensions` at 0."""
        if self.is_unconfigured:
            return "the device has every anchor at (0, 0, 0), so they were never configured: give --anchors"
        return "the device does not say where its anchors are: give --anchors, a table of anchor,x,y[,z]"

    def _set_dimensions(self, dimensions: int) -> None:
        if dimensions == 2 and self.heights_m:
            raise _make_height_error("height", next(iter(self.heights_m.values())))
        self.dimensions = dimensions

    def _read_positions(self, rows: Measurements) -> Floats:
        positions = np.column_stack(
            [rows.get_column(name) for name in ANCHOR_COLUMNS[: self.dimensions or 3]]
        )
        if not self.dimensions:
            known = positions[np.isfinite(positions[:, :2]).all(axis=1)]
            if not np.nan_to_num(known).any():
                self.is_unconfigured |= len(known) > 1 and len(rows.ids["anchor"].names) > 1
                return np.full_like(positions, np.nan)
            self._set_dimensions(3 if np.isfinite(known[:, 2]).any() else 2)
            positions = np.ascontiguousarray(positions[:, : self.dimensions])
        if math.isnan(positions.sum()):
            positions[np.isnan(positions).any(axis=1)] = np.nan
        return positions

    def _find_reported_positions(self, anchor_ids: Ids, anchors: Floats, reference_ids: Ids) -> Floats:
        """A reference anchor is where the latest row with it as `anchor` put it."""
        if len(self._reported_positions) > MAX_REPORTED_ANCHORS:
            self._reported_positions.clear()
        last_rows = np.full(len(anchor_ids.names), -1)
        known = np.flatnonzero(~np.isnan(anchors[:, 0]))
        np.maximum.at(last_rows, anchor_ids.codes[known], known)
        for name, row in zip(anchor_ids.names, last_rows.tolist(), strict=True):
            if row >= 0:
                self._reported_positions[name] = anchors[row].copy()
        unknown = np.full(anchors.shape[1], np.nan)
        by_code = [self._reported_positions.get(name, unknown) for name in reference_ids.names]
        return np.array(by_code)[reference_ids.codes]


def _make_height_error(name: str, height_m: float) -> InputError:
    return InputError(
        f"{name}={height_m:g} is given, but the anchors have no z; a height needs anchors with z, so add "
        "their z, or leave the height out"
    )

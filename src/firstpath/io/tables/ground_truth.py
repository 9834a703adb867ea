"""A survey's true ranges and true differences, from the positions of its tags and anchors."""

import numpy as np

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.validity import is_possible_tdoa
from firstpath.error_models.time_differences import convert_arrival_times
from firstpath.io.tables.schema import ANCHOR_AXES, TAG_AXES
from firstpath.io.tables.survey_checks import check_alternatives, check_shortfall, check_units
from firstpath.ml.splits import encode_groups

# Common faults of the tag's coordinates, each with the matrix that undoes it.
_FRAME_FAULTS = {
    "x and y are swapped, in the tag's positions or the anchors'": np.eye(3)[[1, 0, 2]],
    "x has the opposite sign, in the tag's positions or the anchors'": np.diag([-1.0, 1.0, 1.0]),
    "y has the opposite sign, in the tag's positions or the anchors'": np.diag([1.0, -1.0, 1.0]),
}
_REVERSED_SIGN = "the sign is reversed (tdoa_m is the distance to anchor minus that to reference_anchor)"


def add_ground_truth(rows: Measurements, anchors: AnchorMap | None) -> Measurements:
    """Add ``true_range_m`` where it is not given, and ``true_tdoa_m``, and check them against the values.

    Arrival times become differences, and impossible differences become NaN.
    """
    tags, positions = _get_positions(rows)
    references = np.full_like(positions, np.nan)
    if rows.has_time_differences:
        rows, references = _get_differences(rows, positions, anchors)

    def compute_truth(tags: Floats) -> tuple[Floats, Floats]:
        distances_m = np.linalg.norm(tags - positions, axis=1)
        return distances_m, distances_m - np.linalg.norm(tags - references, axis=1)

    def compute_errors(tags: Floats, tdoa_sign: float = 1.0) -> Floats:
        distances_m, differences_m = compute_truth(tags)
        tdoa_errors_m = tdoa_sign * rows.get_column("tdoa_m") - differences_m
        return np.where(np.isnan(rows.range_m), tdoa_errors_m, rows.range_m - distances_m)

    distances_m, differences_m = compute_truth(tags)
    true_m = np.where(np.isnan(given_m := rows.get_column("true_range_m")), distances_m, given_m)
    if not np.isfinite(true_m).any():
        return rows
    check_units(rows.range_m, true_m)
    if np.isnan(given_m).any() or rows.has_time_differences:
        alternatives = {cause: compute_errors(tags @ matrix) for cause, matrix in _FRAME_FAULTS.items()}
        check_alternatives(compute_errors(tags), alternatives | {_REVERSED_SIGN: compute_errors(tags, -1.0)})
    check_shortfall(rows.range_m, true_m)
    rows = rows.with_numbers(true_range_m=true_m)
    return rows.with_numbers(true_tdoa_m=differences_m) if rows.has_time_differences else rows


def _get_positions(rows: Measurements) -> tuple[Floats, Floats]:
    """Return the tag's and the anchor's positions, shape (rows, 3), with z = 0 where neither has one."""
    tags, anchors = (
        np.column_stack([rows.get_column(axis) for axis in axes]) for axes in (TAG_AXES, ANCHOR_AXES)
    )
    tags[:, 2] = np.where(np.isnan(tags[:, 2]), rows.get_column("height_m"), tags[:, 2])
    is_needed = np.isnan(rows.get_column("true_range_m")) & np.isfinite(tags[:, 0])
    has_other_truth = "true_range_m" in rows.numbers or "nlos" in rows.numbers
    if is_needed.any() and not has_other_truth and not {"anchor_x", "anchor_y"} <= rows.numbers.keys():
        raise InputError("tag positions need the anchors' too: give --anchors, or anchor_x and anchor_y")
    is_needed &= np.isfinite((tags + anchors)[:, :2]).all(axis=1)
    has_tag_z, has_anchor_z = np.isfinite(tags[:, 2]), np.isfinite(anchors[:, 2])
    if (is_needed & ~has_tag_z & has_anchor_z).any():
        raise InputError("the anchors have z, so the tag's x and y give no true range; add tag_z or --height")
    if (is_needed & has_tag_z & ~has_anchor_z).any():
        raise InputError("the tag has a height but the anchors have none; add their z, or remove the tag's")
    is_planar = ~has_tag_z & ~has_anchor_z
    tags[is_planar, 2] = anchors[is_planar, 2] = 0.0
    return tags, anchors


def _get_differences(
    rows: Measurements, positions: Floats, anchors: AnchorMap | None
) -> tuple[Measurements, Floats]:
    """Return `rows` with every arrival time as a `tdoa_m`, and the references' positions, (rows, 3)."""
    if "tag_x" not in rows.numbers or "anchor" not in rows.ids:
        raise InputError("a TDOA survey needs the columns anchor, tag_x and tag_y")
    references = np.full_like(positions, np.nan)
    if "reference_anchor" in rows.ids:
        if anchors is None:
            raise InputError("tdoa_m needs --anchors, for the positions of the reference anchors")
        references[:, 2] = 0.0
        references[:, : anchors.dimensions] = anchors.get_positions(rows.ids["reference_anchor"])
    if "toa_m" in rows.numbers:
        rows, partners = convert_arrival_times(rows, _get_round_keys(rows))
        references[partners >= 0] = positions[partners[partners >= 0]]
    tdoa_m = rows.numbers["tdoa_m"]
    is_possible = is_possible_tdoa(tdoa_m, np.linalg.norm(positions - references, axis=1))
    return rows.with_numbers(tdoa_m=np.where(is_possible, tdoa_m, np.nan)), references


def _get_round_keys(rows: Measurements) -> Ints:
    if "round" not in rows.ids and "time_s" not in rows.numbers:
        raise InputError("toa_m needs a column round, or one time_s for each round")
    keys = encode_groups(rows.ids["round"].codes if "round" in rows.ids else rows.numbers["time_s"])
    return keys * len(rows.ids["tag"].names) + rows.ids["tag"].codes if "tag" in rows.ids else keys

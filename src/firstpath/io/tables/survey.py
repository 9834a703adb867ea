"""Reading a survey: measurements with ground truth, from one table or several."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import polars as pl

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.concatenation import concatenate_measurements
from firstpath.core.errors import InputError
from firstpath.core.measurements import INFERRED_LINK, Measurements
from firstpath.core.validity import remove_invalid_ranges
from firstpath.error_models.time_differences import get_true_values
from firstpath.io.tables.anchors import read_anchors
from firstpath.io.tables.ground_truth import add_ground_truth
from firstpath.io.tables.links import with_links
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.ranges import RangeTable, open_ranges
from firstpath.io.tables.schema import ANCHOR_AXES
from firstpath.io.tables.source import ROW
from firstpath.io.tables.survey_checks import check_labels
from firstpath.io.tables.waveforms import Waveforms
from firstpath.utils.formatting import format_count, format_list

GROUND_TRUTH_HINT = (
    "a survey needs ground truth: a column true_range_m or nlos, or tag_x and tag_y with anchors; "
    "or, for each file, --true-range or --position"
)

type WarningCallback = Callable[[str], object]


def ignore_warning(message: str) -> None:
    """Discard `message`."""


def read_survey(
    sources: TableLike | Sequence[TableLike],
    *,
    cir: Waveforms | Sequence[Waveforms] = None,
    anchors: AnchorMap | TableLike = None,
    columns: Mapping[str, str] | None = None,
    keep: Collection[str] = (),
    note: WarningCallback = ignore_warning,
) -> Measurements:
    """Read the rows that have a valid measurement and ground truth.

    Parameters
    ----------
    sources : table or list of tables
    cir : array or path, or a list with one for each table, optional
    anchors : table, mapping or AnchorMap, optional
    columns : mapping, optional
        From our column names to the tables'.
    keep : collection of str
        Further columns to read, as ids.
    note : callable
        Called with a sentence for each thing that was ignored.

    Returns
    -------
    Measurements
        With ``link`` ids. If it has the column INFERRED_LINK, repeats of a placement may have different ids.
    """
    if isinstance(sources, Measurements):
        return sources
    anchors = None if anchors is None else read_anchors(anchors)
    parts = []
    for table, waveforms in pair_with_waveforms(sources, cir):
        with open_ranges(table, cir=waveforms, columns=columns, anchors=anchors) as ranges:
            parts.append(read_survey_table(ranges, anchors, keep=keep, note=note))
    return join_survey_tables(parts, note)


def pair_with_waveforms(
    sources: TableLike | Sequence[TableLike], cir: Waveforms | Sequence[Waveforms]
) -> list[tuple[TableLike, Waveforms]]:
    """Return each table of `sources` with its entry of `cir`."""
    tables = list(sources) if isinstance(sources, list | tuple) else [sources]
    arrays = list(cir) if isinstance(cir, list | tuple) and isinstance(sources, list | tuple) else [cir]
    arrays = [None] * len(tables) if cir is None or not arrays else arrays
    if not tables or len(arrays) != len(tables):
        raise InputError(
            "give at least one table and, if there are waveforms, one --cir for each; "
            f"got {len(tables)} and {len(arrays)}"
        )
    return list(zip(tables, arrays, strict=True))


def has_ground_truth(table: RangeTable) -> bool:
    return "true_range_m" in table or "nlos" in table or ("tag_x" in table and "tag_y" in table)


def read_survey_table(
    table: RangeTable,
    anchors: AnchorMap | None,
    *,
    constants: Mapping[str, float] | None = None,
    height_m: float | None = None,
    keep: Collection[str] = (),
    note: WarningCallback = ignore_warning,
) -> Measurements:
    """Read one table of a survey. `constants` are ground truth columns with one value in every row."""
    source, constants = table.source, dict(constants or {})
    if not (constants or has_ground_truth(table)):
        raise source.make_error(f"{GROUND_TRUTH_HINT}. It has {format_list(source.header)}")
    if duplicates := [name for name in constants if name in table]:
        raise source.make_error(
            f"it has {format_list(duplicates)}, so it takes no --true-range or --position"
        )
    if anchors is not None and "anchor" not in table:
        raise source.make_error("--anchors needs a column anchor, to tell which anchor each range is to")
    for name in keep:
        table.add_id_column(name)
    if height_m is not None and "height_m" not in table:
        constants["height_m"] = height_m
    frame = pl.concat(table.iter_frames(() if "toa_m" in table else {"round", "time_s"} - set(keep)))
    rows = table.to_measurements(frame)
    if (negative := np.flatnonzero(rows.get_column("true_range_m") < 0)).size:
        raise source.make_error("the true range is negative", frame[ROW][int(negative[0])])
    measurement_count = np.count_nonzero(np.isfinite(rows.get_values()))
    rows = rows.with_numbers(
        range_m=remove_invalid_ranges(rows.range_m),
        **{name: np.full(len(rows), value, float) for name, value in constants.items()},
    )
    if anchors is not None:
        rows = _add_anchor_positions(rows, anchors, note)
    try:
        rows = add_ground_truth(rows, anchors)
    except InputError as error:
        raise source.make_error(str(error)) from None

    is_valid = np.isfinite(rows.get_values())
    has_truth = np.isfinite(get_true_values(rows)) | np.isfinite(rows.get_column("nlos") + rows.range_m)
    if not (is_usable := is_valid & has_truth).any():
        raise source.make_error("no row has both a valid measurement and ground truth")
    for message in table.get_warnings():
        note(message)
    if invalid_count := int(measurement_count - is_valid.sum()):
        note(f"{source.name}: left out {format_count(invalid_count, 'invalid measurement')}.")
    if unknown_count := int(np.count_nonzero(is_valid & ~has_truth)):
        note(f"{source.name}: left out {format_count(unknown_count, 'row')} with no ground truth.")
    return rows if is_usable.all() else rows.take(is_usable)


def join_survey_tables(parts: Sequence[Measurements], note: WarningCallback) -> Measurements:
    """Concatenate the results of `read_survey_table`, assign links, and check the labels."""
    table_indices = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    survey = with_links(concatenate_measurements(parts), table_indices)
    check_labels(survey)
    if INFERRED_LINK in survey.numbers:
        note("Nothing tells which rows repeat one placement, so held-out figures are optimistic: add `link`.")
    return survey


def _add_anchor_positions(rows: Measurements, anchors: AnchorMap, note: WarningCallback) -> Measurements:
    positions, ids = anchors.get_positions(rows.ids["anchor"]), rows.ids["anchor"]
    if unknown := [name for name in ids.names if name not in anchors.index_by_id]:
        count = np.count_nonzero(np.isnan(positions[:, 0]))
        note(f"{count:,} ranges are to anchors that --anchors lacks: {format_list(unknown)}.")
    numbers = {name: column for name, column in rows.numbers.items() if name not in ANCHOR_AXES}
    return Measurements(
        numbers | dict(zip(ANCHOR_AXES, positions.T.copy(), strict=False)), rows.ids, rows.cir
    )

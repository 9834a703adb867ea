"""The input of an anchor calibration: logs split into ranges between anchors, and rounds of tags."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.measurements import VALUE_COLUMNS, Measurements
from firstpath.core.round_batch import RoundBatch, concatenate_rounds
from firstpath.core.validity import is_possible_range
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.io.devices.base import RangeMessage
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import TableRounds
from firstpath.io.tables.source import ROW
from firstpath.io.tables.write import to_series
from firstpath.utils.formatting import format_list

COLUMNS = (*VALUE_COLUMNS, "tag", "anchor", "reference_anchor", "time_s", "round", "height_m")
MAX_STATIONARY_VARIATION_M = 0.2
PLACEHOLDER_SPACING_M = 1e4  # between anchors while rounds are assembled, so that no tdoa_m is impossible


class AnchorLogs(NamedTuple):
    """The arguments of `estimate_anchor_positions`."""

    initial: AnchorMap
    pairs: Ints
    ranges_m: Floats
    rounds: RoundBatch | None


def read_log_rows(
    log: TableLike,
    anchors: AnchorMap | None,
    columns: Mapping[str, str] | None,
    warn: Callable[[str], object],
) -> pl.DataFrame:
    """Return those of COLUMNS that the table `log` has, in long format."""
    if isinstance(log, Measurements):  # from `simulate`
        log = {name: to_series(column) for name, column in (log.numbers | log.ids).items() if name in COLUMNS}
    with open_ranges(log, columns=columns, anchors=anchors) as table:
        if "anchor" not in table:
            raise table.source.make_error("calibrating anchors requires a column anchor")
        table.require_model_columns(DEFAULT_MODEL)
        frames = table.iter_frames(table.schema.columns.keys() - set(COLUMNS))
        rows = pl.concat(frames, how="vertical_relaxed")
        for warning in table.get_warnings():
            warn(warning)
        if table.schema.wide_columns:
            rows = rows.with_columns(round=ROW)
    return rows.select(name for name in COLUMNS if name in rows)


def tabulate_messages(messages: Iterable[RangeMessage]) -> pl.DataFrame:
    """Return a device's `messages` as a table in long format."""
    rows = []
    for message in messages:
        blanks = [None] * len(message.anchors)
        values = (message.numbers.get(name, blanks) for name in VALUE_COLUMNS)
        for anchor, reference, *row in zip(
            message.anchors, message.reference_anchors or blanks, *values, strict=True
        ):
            rows.append((message.tag, anchor, reference or None, message.time_s, *row))
    schema = dict.fromkeys(("tag", "anchor", "reference_anchor"), pl.String) | dict.fromkeys(
        ("time_s", *VALUE_COLUMNS), pl.Float64
    )
    table = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    return table.select(
        column for column in table if column.null_count() < len(table) or column.name in ("anchor", "range_m")
    )


def split_logs(
    logs: Sequence[pl.DataFrame],
    anchors: AnchorMap | None,
    height_m: float | None,
    warn: Callable[[str], object],
) -> AnchorLogs:
    """Separate the rows whose `tag` is an anchor from the rest. Without `anchors`, the logs name them."""
    if height_m is not None and (anchors is None or anchors.dimensions == 2):
        raise InputError(f"height={height_m} requires an anchors file with z; its x and y may be blank")
    logs = [log if "tag" in log else log.with_columns(tag=pl.lit(None, pl.String)) for log in logs]
    rows = pl.concat(logs, how="diagonal_relaxed")
    if anchors is None:
        ids = _infer_anchor_ids(rows)
        anchors = AnchorMap(ids, np.full((len(ids), 2), np.nan))
    is_pair = pl.col("tag").is_in(anchors.ids).fill_null(False)
    pairs = rows.filter(is_pair, pl.col("tag") != pl.col("anchor"), is_possible_range(pl.col("range_m")))
    indices = np.column_stack([anchors.get_indices(pairs[name]) for name in ("tag", "anchor")])
    if not (is_known := indices[:, 1] >= 0).all():
        unknown = pairs["anchor"].filter(~is_known).unique(maintain_order=True)
        warn(f"Ignored ranges to anchors that are not listed: {format_list(unknown)}.")
    if len(
        own := rows.filter(pl.col("tag") == pl.col("anchor"), pl.col("range_m") > MAX_STATIONARY_VARIATION_M)
    ):
        raise InputError(
            f"tag {own['tag'][0]} has ranges to an anchor with the same id. A row whose tag is "
            "an anchor's id is a range between anchors, so rename the tag"
        )
    tag_logs = [log.filter(~is_pair) for log in logs]
    batches = [
        batch
        for index, log in enumerate(tag_logs)
        for batch in _assemble_rounds(log, index, anchors, height_m, warn)
    ]
    rounds = concatenate_rounds(batches) if batches else None
    if rounds is not None and np.isnan(rounds.measurements.get_column("time_s")).any():
        rounds.measurements.numbers.pop("time_s", None)
    return AnchorLogs(anchors, indices[is_known], pairs["range_m"].to_numpy()[is_known], rounds)


def _infer_anchor_ids(rows: pl.DataFrame) -> tuple[str, ...]:
    """Return the anchors in order of appearance.

    In a table with each pair once, one anchor appears only as a `tag`. So where anchors range to each
    other, a tag whose ranges do not change is an anchor too.
    """
    columns = [name for name in ("tag", "anchor", "reference_anchor") if name in rows]
    anchors = set(pl.concat([rows[name] for name in columns[1:]]).unique())
    if anchors & set(rows["tag"].drop_nulls().unique()):
        links = rows.group_by("tag", "anchor").agg(
            interdecile_range_m=pl.col("range_m").quantile(0.9) - pl.col("range_m").quantile(0.1)
        )
        tags = links.group_by("tag").agg(pl.col("interdecile_range_m").median())
        anchors |= set(tags.filter(pl.col("interdecile_range_m") < MAX_STATIONARY_VARIATION_M)["tag"])
    names = dict.fromkeys(
        name for link in rows.select(columns).unique(maintain_order=True).rows() for name in link
    )
    return tuple(name for name in names if name is not None and name in anchors)


def _assemble_rounds(
    log: pl.DataFrame, index: int, anchors: AnchorMap, height_m: float | None, warn: Callable[[str], object]
) -> list[RoundBatch]:
    if log.is_empty():
        return []
    if "round" not in log and "time_s" not in log:
        tags = format_list(log["tag"].fill_null("without an id").unique(maintain_order=True))
        raise InputError(
            f"tag {tags} is not among the anchors, so its ranges require a column time_s or round"
        )
    positions = anchors.positions.copy()
    positions[:, 0], positions[:, 1] = PLACEHOLDER_SPACING_M * np.arange(len(positions)), 0.0
    # Logs may overlap in time, and are still separate trajectories.
    log = log.with_columns(
        tag=pl.lit(str(index)) + "-" + pl.col("tag").fill_null("").rank("dense").cast(pl.String)
    )
    with open_ranges(log) as table:
        rounds = TableRounds(
            table, DEFAULT_MODEL, anchors=AnchorMap(anchors.ids, positions), height_m=height_m
        )
        batches = [batch for batch, _ in rounds]
    for warning in rounds.get_warnings()[len(table.get_warnings()) :]:
        warn(warning)
    return batches

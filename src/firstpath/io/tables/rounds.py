"""A table as a stream of rounds. A log in order of measurement is never in memory whole."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from tempfile import SpooledTemporaryFile

import numpy as np
import polars as pl

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Ints
from firstpath.core.defaults import ROUND_WINDOW_S
from firstpath.core.errors import InputError
from firstpath.core.measurements import VALUE_COLUMNS, Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import Model
from firstpath.io.rounds.assembler import OversizedRoundError, RoundAssembler
from firstpath.io.rounds.geometry import Heights
from firstpath.io.rounds.grouper import ReorderBuffer, RoundGrouper, find_run_starts
from firstpath.io.rounds.kernels import RECENT_ROUNDS
from firstpath.io.tables.column_parser import to_ids
from firstpath.io.tables.frame_spool import FrameSpool
from firstpath.io.tables.ranges import RangeTable
from firstpath.io.tables.row_order import LINK, AmbiguousOrderError, GroupingKeys, RowOrder
from firstpath.io.tables.schema import ANCHOR_AXES
from firstpath.io.tables.source import ROW
from firstpath.utils.formatting import describe_coincident_anchors, format_list

type Piece = tuple[RoundBatch, pl.Series]
"""A batch of rounds, and each round's number."""

LINK_ID_COLUMNS = ("anchor", "reference_anchor", "tag")
SPREADSHEET_DAYS = 36_526, 73_050  # this century
MIN_CYCLE_S = 2e-4
HORIZON_ROWS = 16_384  # a round stays open for this many rows, plus RECENT_ROUNDS for each link
MAX_BATCH_ROWS = 1 << 18
MAX_SPOOL_MEMORY_BYTES = 32 << 20


class TableRounds:
    """Iterating yields the table's rounds in batches, each with its rounds' numbers.

    The table is parsed to its end before the first batch, since its last rows may belong to its first
    round. Blocks wait in a temporary file.

    Parameters
    ----------
    table : RangeTable
    model : Model
        Its prefilter reduces bursts.
    anchors : AnchorMap, optional
        Overrides the table's `anchor_x`, `anchor_y` and `anchor_z`.
    height_m : float or {tag: float}, optional
        The tags' z, for rounds without `height_m`.
    window_s : float
        The maximum duration of a round that has no number.
    timed : bool
        Whether every measurement must have a time, as a tracker requires.
    """

    def __init__(
        self,
        table: RangeTable,
        model: Model,
        *,
        anchors: AnchorMap | None = None,
        height_m: Heights = None,
        window_s: float = ROUND_WINDOW_S,
        timed: bool = False,
    ) -> None:
        self._table, self._anchors, self._window_s = table, anchors, window_s
        self._make_error = make_error = table.source.make_error
        if anchors is None and not ("anchor_x" in table and "anchor_y" in table):
            raise make_error("the anchors' positions are needed: give --anchors, or anchor_x and anchor_y")
        if anchors is not None and "anchor" not in table:
            raise make_error("--anchors needs a column anchor, to tell which anchor each range is to")
        if timed and "time_s" not in table:
            raise make_error("--track needs a column time_s, as does --smooth")
        try:
            self._assembler = RoundAssembler(anchors, height_m, model.calibration.prefilter)
        except InputError as error:
            raise make_error(str(error)) from None
        self._required_columns = ["anchor", "round"] if "round" in table else ["anchor"]
        if timed or "round" not in table:
            self._required_columns.append("time_s")
        self._round_count = self._single_row_round_count = 0

    def __iter__(self) -> Iterator[Piece]:
        skip = {"link", "true_range_m", "nlos", *(ANCHOR_AXES if self._anchors else ())}
        frames = (
            self._encode_links(frame)
            for frame in map(self._check_keys, self._table.iter_frames(skip))
            if len(frame)
        )
        if self._table.schema.wide_columns:
            for frame in frames:
                yield from self._iter_batches(frame, None, find_run_starts(frame[ROW].to_numpy()))
        else:
            with SpooledTemporaryFile(max_size=1) as file:
                yield from self._iter_long_format(frames, FrameSpool(file, MAX_SPOOL_MEMORY_BYTES))
        if not self._round_count:
            raise self._make_error("there are no ranges under the header")

    def get_warnings(self) -> list[str]:
        """Describe what was ignored or removed so far."""
        table, discards = self._table, self._assembler.discards
        warnings = table.get_warnings() + discards.get_warnings()
        if discards.repeat_count and "tag" not in table and table.schema.unused_names:
            warnings.append("If they are from different tags, name that column with --column tag=NAME.")
        if self._round_count > 2 and self._single_row_round_count > self._round_count / 2:
            advice = "a round's ranges need one number" if "round" in table else "try a longer --window"
            warnings.append(f"Most rounds hold one range: {advice}.")
        return warnings

    def _iter_long_format(self, frames: Iterator[pl.DataFrame], spool: FrameSpool) -> Iterator[Piece]:
        links, grouper = self._assembler.links, RoundGrouper(self._window_s)
        row_order, buffer = RowOrder(links, self._window_s), ReorderBuffer(grouper)
        first_frames = list(islice(frames, 2))
        if not first_frames:
            return
        is_small, retained = len(first_frames) == 1, first_frames[0].clear()
        for frame in chain(first_frames, frames):
            spool.append(frame)
            if not is_small:
                row_order.inspect_block(frame)
        if is_small or row_order.needs_recovery:
            frame = spool.pop_all()
            yield from self._iter_batches(frame, *self._recover_rounds(frame, row_order, buffer))
            return
        for count, block in enumerate(spool.pop_frames(), 1):
            assignment = grouper.assign_rows(links.state, *GroupingKeys.from_frame(block))
            horizon = 0 if count == spool.frame_count else HORIZON_ROWS + RECENT_ROUNDS * links.link_count
            selection, frame = buffer.select_closed(assignment, horizon), pl.concat([retained, block])
            retained = frame[selection.retained]
            yield from self._iter_batches(frame, selection.order, selection.starts)

    def _recover_rounds(
        self, frame: pl.DataFrame, row_order: RowOrder, buffer: ReorderBuffer
    ) -> tuple[Ints, Ints]:
        try:
            order, assignment = row_order.restore_order(frame)
        except AmbiguousOrderError as error:
            row = frame.row(error.row_index, named=True)
            anchor = self._assembler.links.decode_links()["anchor"].to_strings()[row[LINK]]
            raise self._make_error(
                f"round {row['round']} comes up again for anchor {anchor}, and the order of the rows "
                "does not show whether it is the same round. Sort them as they were measured",
                row[ROW],
            ) from None
        selection = buffer.select_closed(assignment, 0)
        return selection.order if order is None else order[selection.order], selection.starts

    def _check_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Each row with a value needs an anchor, a round or time, and a tag if any has one."""
        if "anchor" not in frame:
            axes = [axis for axis in ANCHOR_AXES if axis in frame]
            frame = frame.with_columns(
                anchor=pl.format("({})", pl.concat_str(axes, separator=" ", ignore_nulls=True))
            )
        has_value = pl.any_horizontal(pl.col(name).is_not_null() for name in VALUE_COLUMNS if name in frame)
        has_tags = "tag" in frame and frame["tag"].null_count() < len(frame)
        for name in [*self._required_columns, "tag"] if has_tags else self._required_columns:
            if name in frame and frame[name].has_nulls():
                if len(rows := frame.filter(pl.col(name).is_null() & has_value)):
                    raise self._make_error(f"the range has no {name}", rows[ROW][0])
                if name == "anchor" and "time_s" in frame:  # with a time, it marks a round without ranges
                    frame = frame.with_columns(
                        pl.col(name).fill_null(pl.when(pl.col("time_s").is_not_null()).then(pl.lit("")))
                    )
                frame = frame.drop_nulls(name)
        if "tdoa_m" in frame:
            if "reference_anchor" not in frame:
                frame = frame.with_columns(reference_anchor=pl.lit(None, pl.String))
            if len(
                rows := frame.filter(pl.col("tdoa_m").is_not_null() & pl.col("reference_anchor").is_null())
            ):
                raise self._make_error("the tdoa_m has no reference_anchor", rows[ROW][0])
        if "time_s" in self._required_columns and "time_s" in frame and _is_in_days(frame):
            raise self._make_error(
                "time_s seems to count days, as a spreadsheet does; save it as a date-time", frame[ROW][0]
            )
        return frame

    def _encode_links(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Replace the id columns by one link index."""
        numbers = {name: frame[name].to_numpy() for name in VALUE_COLUMNS if name in frame}
        ids = {name: to_ids(frame[name]) for name in LINK_ID_COLUMNS if name in frame}
        links = self._assembler.links.encode_rows(Measurements(numbers, ids))
        kept = [column for column in frame if column.name not in ids]
        return pl.DataFrame([*kept, pl.Series(LINK, links.astype(np.uint32))])

    def _iter_batches(self, frame: pl.DataFrame, order: Ints | None, starts: Ints) -> Iterator[Piece]:
        """Round k is the rows ``order[starts[k]:starts[k + 1]]`` of `frame`; None is the frame's order."""
        if order is not None and np.array_equal(order, np.arange(len(order))):
            order = None
        link_ids = self._assembler.links.decode_links()
        batch_rows = min(MAX_BATCH_ROWS, self._table.get_max_block_rows())
        bounds = np.unique(np.searchsorted(starts, [*range(0, starts[-1], batch_rows), starts[-1]]))
        for first, stop in pairwise(bounds.tolist()):
            rows = slice(int(starts[first]), int(starts[stop]))
            batch, batch_starts = (
                frame[rows if order is None else order[rows]],
                starts[first : stop + 1] - rows.start,
            )
            if "round" in batch:
                numbers = batch["round"].gather(batch_starts[:-1])
            else:
                numbers = pl.Series(np.arange(self._round_count, self._round_count + stop - first))
            yield self._assemble_batch(batch, batch_starts, link_ids), numbers
            self._round_count += stop - first

    def _assemble_batch(self, frame: pl.DataFrame, starts: Ints, link_ids: dict[str, Ids]) -> RoundBatch:
        links = frame[LINK].to_numpy().astype(np.int64)
        rows = self._table.to_measurements(
            pl.DataFrame([column for column in frame if column.name != "round"])
        )
        has_column = {"anchor": True, "tag": "tag" in self._table, "reference_anchor": "tdoa_m" in frame}
        rows.ids.update({name: link_ids[name].take(links) for name in LINK_ID_COLUMNS if has_column[name]})
        self._single_row_round_count += int(np.count_nonzero(np.diff(starts) == 1))
        try:
            rounds = self._assembler.assemble_rows(rows, starts, links)
        except OversizedRoundError as error:
            raise self._make_error(str(error), frame[ROW][error.row_index]) from None
        except InputError as error:
            raise self._make_error(str(error)) from None
        if not self._round_count and np.isnan(rounds.anchors[:, 0]).all():
            self._reject_missing_positions(rows)
        return rounds

    def _reject_missing_positions(self, rows: Measurements) -> None:
        if self._anchors is None and (rows.numbers["anchor_x"] == 0).any():
            origin = [0.0 for axis in ANCHOR_AXES if axis in rows.numbers]
            raise self._make_error(describe_coincident_anchors(origin))
        names = rows.ids["anchor"].names
        if self._anchors is None or not self._anchors.index_by_id.keys() & names:
            known = f", but --anchors has {format_list(self._anchors.ids)}" if self._anchors else ""
            if np.isfinite(rows.get_values()).any():
                raise self._make_error(
                    f"no anchor has a position: the ranges are to {format_list(names)}{known}"
                )


def _is_in_days(frame: pl.DataFrame) -> bool:
    """Whether the times are spreadsheet day numbers, which as seconds would give impossible rates."""
    if frame.is_empty() or not SPREADSHEET_DAYS[0] <= (frame["time_s"][0] or 0) <= SPREADSHEET_DAYS[1]:
        return False
    if not frame["time_s"].is_between(*SPREADSHEET_DAYS).all():
        return False
    link = frame.filter(
        pl.col(name).eq_missing(frame[name][0]) for name in ("anchor", "tag") if name in frame
    )
    steps = link["time_s"].diff().to_numpy()
    return bool((steps > 0).any() and np.median(steps[steps > 0]) < MIN_CYCLE_S)

"""`RoundAssembler`: the one path from grouped measurements to a `RoundBatch`."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from firstpath.calibration.prefilter import DEFAULT_PREFILTER, apply_prefilter
from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch, select_rows
from firstpath.core.round_validity import REPEATED, check_rows, compute_baselines
from firstpath.core.validity import VALID
from firstpath.io.rounds.discards import DiscardCounts
from firstpath.io.rounds.geometry import GEOMETRY_COLUMNS, Heights, SiteGeometry
from firstpath.io.rounds.grouper import find_run_starts
from firstpath.io.rounds.links import LinkTable
from firstpath.io.rounds.messages import MessageRound, MessageTabulator, get_link_keys


class OversizedRoundError(InputError):
    """A round has more than MAX_ANCHORS usable rows. `row_index` is its first row in the input."""

    def __init__(self, anchor_count: int, row_index: int) -> None:
        super().__init__(f"the round has {anchor_count:,} anchors; the limit is {MAX_ANCHORS}")
        self.row_index = row_index


class RoundAssembler:
    """Turns the rows of closed rounds into batches, for tables, captures and ports alike.

    It looks up anchors and heights, removes invalid measurements, reduces each burst to one value,
    applies the limit of MAX_ANCHORS to each round, and subtracts each round's offset from `toa_m`.
    Stale detection has state, so give it each tag's rounds in order.

    Parameters
    ----------
    anchor_map : AnchorMap or None
        None takes positions from the rows' `anchor_x`, `anchor_y` and `anchor_z`.
    height : float, {tag: float} or None
        The tags' z in metres, for rounds without `height_m`.
    prefilter : str
        How a burst becomes one value.
    live : bool
        Whether a round above the limit is counted and emptied, instead of raising `InputError`.
    """

    def __init__(
        self,
        anchor_map: AnchorMap | None,
        height: Heights = None,
        prefilter: str = DEFAULT_PREFILTER,
        *,
        live: bool = False,
    ) -> None:
        self.geometry = SiteGeometry(anchor_map, height)
        self.links = LinkTable()
        self.discards = DiscardCounts(logs_unknown_anchors=live)
        self.tabulator = MessageTabulator()
        self.prefilter = prefilter
        self._live = live

    def assemble_messages(
        self, rounds: Sequence[MessageRound], checked_codes: Mapping[int, Ints] | None = None
    ) -> RoundBatch:
        """Like `assemble_rows`, for one or more rounds of messages. Adds the columns `round` and `time_s`.

        `checked_codes` is given if `check_rows` has run: by round index, the codes that are not all VALID.
        """
        rows, starts = self.tabulator.tabulate_rounds(rounds)
        codes = None
        if checked_codes is not None:
            codes = np.full(len(rows), VALID)
            for index, round_codes in checked_codes.items():
                codes[starts[index] : starts[index + 1]] = round_codes
        link_indices = np.zeros(0, np.int64)
        if codes is None or REPEATED in codes:  # only the checks and the bursts use them
            links = self.links
            parts = [map(links[m.tag].__getitem__, get_link_keys(m)) for m in chain.from_iterable(rounds)]
            link_indices = np.fromiter(chain.from_iterable(parts), np.int64, len(rows))
        return self.assemble_rows(rows, starts, link_indices, codes)

    def assemble_rows(
        self, rows: Measurements, starts: Ints, link_indices: Ints, codes: Ints | None = None
    ) -> RoundBatch:
        """Return the batch of `rows`, in which round k is ``starts[k]:starts[k + 1]``.

        Parameters
        ----------
        link_indices : ndarray, shape (rows,)
            From `self.links`.
        codes : ndarray, shape (rows,), optional
            The output of `check_rows`, if the caller has already run it on these rows.
        """
        anchors, references = self.geometry.find_positions(rows)
        heights = self.geometry.compute_heights(rows, starts)
        numbers = {name: column for name, column in rows.numbers.items() if name not in GEOMETRY_COLUMNS}
        rounds = RoundBatch(Measurements(numbers, rows.ids, rows.cir), starts, anchors, heights, references)
        values_m = rows.get_values().copy()
        if codes is None:
            codes = np.empty(len(rows), np.int64)
            check_rows(starts, link_indices, values_m, compute_baselines(rounds), *self.links.state, codes)
        else:
            values_m[(codes != VALID) & (codes != REPEATED)] = np.nan
        has_position = self._count_unknown_anchors(rounds, values_m)
        if "toa_m" in numbers:
            _subtract_clock_offsets(rounds, values_m)
        elif not codes.any() and (starts[1:] - starts[:-1]).max() <= MAX_ANCHORS:
            return rounds
        self.discards.add_invalid_rows(rows.ids["anchor"], codes)
        is_kept = ~np.isnan(values_m)
        if (codes == REPEATED).any():
            self._reduce_bursts(rounds, link_indices, values_m, is_kept)
        self._apply_size_limit(starts, has_position, is_kept)
        return _select_kept_rows(rounds, values_m, is_kept)

    def _count_unknown_anchors(self, rounds: RoundBatch, values_m: Floats) -> Bools:
        """Return which rows have the positions that they need."""
        rows, is_unknown = rounds.measurements, {"anchor": np.isnan(rounds.anchors[:, 0])}
        if rounds.reference_anchors is not None:
            is_missing = np.isnan(rounds.reference_anchors[:, 0]) & ~np.isnan(rows.numbers["tdoa_m"])
            is_unknown["reference_anchor"] = is_missing & ~is_unknown["anchor"]
        for name, mask in is_unknown.items():
            if self.geometry.dimensions and mask.any():
                self.discards.add_rows("unknown_anchor", rows.ids[name], mask & ~np.isnan(values_m))
        if "reference_anchor" in is_unknown:
            rounds.anchors[is_unknown["reference_anchor"]] = np.nan  # or the row would pass for a range
        return ~np.isnan(rounds.anchors[:, 0])

    def _reduce_bursts(
        self, rounds: RoundBatch, link_indices: Ints, values_m: Floats, is_kept: Bools
    ) -> None:
        """Keep the repeat nearest to each burst's prefiltered value, with its diagnostics and that value."""
        rows = np.flatnonzero(is_kept)
        keys = rounds.compute_round_indices()[rows] * self.links.link_count + link_indices[rows]
        order = np.argsort(keys, kind="stable")
        rows, starts = rows[order], find_run_starts(keys[order])
        firsts, sizes = starts[:-1], np.diff(starts)
        filtered_m = apply_prefilter(values_m[rows], starts, self.prefilter)
        distances_m = np.abs(values_m[rows] - filtered_m.repeat(sizes))
        nearest = np.flatnonzero(distances_m == np.minimum.reduceat(distances_m, firsts).repeat(sizes))
        selected = rows[nearest[np.searchsorted(nearest, firsts)]]
        is_kept[:] = False
        is_kept[selected], values_m[selected] = True, filtered_m
        self.discards.repeat_count += len(rows) - len(selected)

    def _apply_size_limit(self, starts: Ints, has_position: Bools, is_kept: Bools) -> None:
        """Rows to unknown anchors stay, for the recording, unless they put their round above the limit."""
        firsts, sizes = starts[:-1], np.diff(starts)
        if sizes.max() <= MAX_ANCHORS:
            return
        is_kept &= has_position | (np.add.reduceat(is_kept, firsts, dtype=np.int64) <= MAX_ANCHORS).repeat(
            sizes
        )
        counts = np.add.reduceat(is_kept, firsts, dtype=np.int64)
        is_oversized = counts > MAX_ANCHORS
        if is_oversized.any() and not self._live:
            raise OversizedRoundError(int(counts[is_oversized][0]), int(firsts[is_oversized][0]))
        self.discards.oversized_round_count += int(is_oversized.sum())
        is_kept &= ~is_oversized.repeat(sizes)


def _subtract_clock_offsets(rounds: RoundBatch, values_m: Floats) -> None:
    """Make each round's earliest `toa_m` 0: a clock's reading would take the solvers' precision."""
    toa_m = rounds.measurements.numbers["toa_m"]
    offsets_m = np.fmin.reduceat(toa_m + 0 * rounds.anchors[:, 0], rounds.starts[:-1])
    values_m -= np.where(np.isnan(toa_m), 0, np.nan_to_num(offsets_m).repeat(np.diff(rounds.starts)))


def _select_kept_rows(rounds: RoundBatch, values_m: Floats, is_kept: Bools) -> RoundBatch:
    """A round with no row left keeps a blank one. Its end time survives the removal of its latest row."""
    rows, firsts = rounds.measurements, rounds.starts[:-1]
    values_m[~is_kept] = np.nan
    is_kept[firsts] |= ~np.logical_or.reduceat(is_kept, firsts)
    kept = select_rows(rounds._replace(measurements=rows.with_values(values_m)), np.flatnonzero(is_kept))
    if "time_s" in rows.numbers:
        times_s, ends_s = (
            kept.measurements.numbers["time_s"],
            np.fmax.reduceat(rows.numbers["time_s"], firsts),
        )
        is_shortened = ~(np.fmax.reduceat(times_s, kept.starts[:-1]) >= ends_s)
        times_s[kept.starts[1:][is_shortened] - 1] = ends_s[is_shortened]
    return kept

"""Recovery of the order of measurement in a table that was sorted, shuffled or concatenated.

The grouping rules hold for rows in order of measurement. Where the table's order gives fragments of
rounds, the order is recovered from the times or the round numbers, or the table is rejected.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.io.rounds.grouper import Assignment, RoundGrouper, find_run_starts
from firstpath.io.rounds.kernels import MIN_FIX_ANCHORS
from firstpath.io.rounds.links import LinkState, LinkTable

LINK = "link_index"
MAX_RESTART_FRACTION = 0.25  # more backward steps than this are a shuffle, not a clock that restarted
MIN_SPLIT_FRACTION = 0.9  # of rounds share their number with another, if loggers' files were concatenated


class AmbiguousOrderError(InputError):
    """The round number at `row_index` recurs, and nothing shows whether it is the same round."""

    def __init__(self, row_index: int) -> None:
        super().__init__("the order of the rows is ambiguous")
        self.row_index = row_index


class GroupingKeys(NamedTuple):
    """The arguments of `RoundGrouper.assign_rows`, each of shape (rows,)."""

    links: Array
    times_s: Floats | None
    counters: Ints | None

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> GroupingKeys:
        return cls(
            frame[LINK].to_numpy(),
            frame["time_s"].to_numpy() if "time_s" in frame else None,
            frame["round"].hash().to_numpy().view(np.int64) if "round" in frame else None,
        )

    def select_rows(self, rows: Ints) -> GroupingKeys:
        return GroupingKeys(*(None if key is None else key[rows] for key in self))  # type: ignore[arg-type]


class RowOrder:
    """Detects disorder block by block, and recovers the order of a whole table.

    Attributes
    ----------
    needs_recovery : bool
        Whether the blocks given to `inspect_block` cannot be grouped in the table's order.
    """

    def __init__(self, links: LinkTable, window_s: float) -> None:
        self.needs_recovery = False
        self._links, self._window_s = links, window_s
        self._link_count = 0
        self._latest_by_tag = np.zeros(0)

    def inspect_block(self, frame: pl.DataFrame) -> None:
        """Look for a shuffle in the first block, and in any for a new link that starts in its tag's past."""
        if self.needs_recovery or not ("time_s" in frame or "round" in frame):
            return
        if not self._link_count:
            keys = GroupingKeys.from_frame(frame)
            is_shuffled = _compute_backward_fraction(keys) > MAX_RESTART_FRACTION
            self.needs_recovery = is_shuffled or (
                keys.counters is not None and self._is_fragmented(keys, self._assign_rounds(keys))
            )
        is_timed = "time_s" in frame
        clock = frame["time_s"] if is_timed else frame["round"].cast(pl.Float64, strict=False)
        links = frame[LINK].to_numpy()
        tags = self._links.state.links["tag"][links]
        latest = np.append(self._latest_by_tag, np.full(len(self._links) - len(self._latest_by_tag), -np.inf))
        link_count = max(self._link_count, int(links.max()) + 1)
        if link_count > self._link_count:
            rows = pl.DataFrame({"tag": tags, "link": links, "clock": clock, "previous": latest[tags]})
            lag = pl.max_horizontal(pl.col("clock").cum_max().over("tag"), "previous") - pl.col("clock")
            is_new = pl.col("link").is_first_distinct() & (pl.col("link") >= self._link_count)
            starts_late = rows.select((is_new & (lag > (self._window_s if is_timed else 0))).any()).item()
            self.needs_recovery |= starts_late or clock.has_nulls()
        np.maximum.at(latest, tags, np.nan_to_num(clock.to_numpy(), nan=-np.inf))
        self._latest_by_tag, self._link_count = latest, link_count

    def restore_order(self, frame: pl.DataFrame) -> tuple[Ints | None, Assignment]:
        """Return the rows in order of measurement (None if they are), and their rounds in that order."""
        keys = GroupingKeys.from_frame(frame)
        max_lag_s = 0.0 if keys.times_s is None else np.max(np.fmax.accumulate(keys.times_s) - keys.times_s)
        backward_fraction = _compute_backward_fraction(keys) if max_lag_s else 0.0
        if backward_fraction > MAX_RESTART_FRACTION and (by_time := self._sort_by_time(keys)):
            return by_time
        if keys.counters is None:
            # A few backward steps on a link are a clock that restarted, and sorting would mix its runs.
            by_time = (
                self._sort_by_time(keys) if max_lag_s > self._window_s and not backward_fraction else None
            )
            return by_time or (None, self._assign_rounds(keys))
        as_logged = self._assign_rounds(keys)
        is_fragmented = self._is_fragmented(keys, as_logged)
        if max_lag_s and backward_fraction <= MAX_RESTART_FRACTION and (by_time := self._sort_by_time(keys)):
            before = _count_links_by_round(keys.links, as_logged)
            after = _count_links_by_round(keys.links[by_time[0]], by_time[1])
            if (len(after) < len(before) and after.sum() == before.sum()) or (
                is_fragmented and not backward_fraction
            ):
                return by_time
        may_be_split = keys.times_s is None or max_lag_s > self._window_s
        if is_fragmented or (
            may_be_split and self._find_shared_numbers(keys, as_logged).mean() > MIN_SPLIT_FRACTION
        ):
            return self._sort_by_number(keys, frame["round"])
        return None, as_logged

    def _assign_rounds(self, keys: GroupingKeys) -> Assignment:
        state = LinkState(*(records.copy() for records in self._links.state))
        return RoundGrouper(self._window_s).assign_rows(state, *keys)

    def _sort_by_time(self, keys: GroupingKeys) -> tuple[Ints, Assignment] | None:
        """None if the times contradict the round numbers."""
        assert keys.times_s is not None
        order = np.argsort(keys.times_s, kind="stable")
        keys = keys.select_rows(order)
        assignment = self._assign_rounds(keys)
        return (
            None
            if keys.counters is not None and self._is_fragmented(keys, assignment)
            else (order, assignment)
        )

    def _is_fragmented(self, keys: GroupingKeys, assignment: Assignment) -> bool:
        """Whether most rounds have one link, or a small round's number recurs without a counter wrap."""
        link_counts = _count_links_by_round(keys.links, assignment)
        if link_counts.min() >= MIN_FIX_ANCHORS:
            return False
        if np.mean(link_counts == 1) > 0.5:
            return True
        return bool((self._find_shared_numbers(keys, assignment) & (link_counts < MIN_FIX_ANCHORS)).any())

    def _find_shared_numbers(self, keys: GroupingKeys, assignment: Assignment) -> Array:
        """For each round, whether another of its tag has its number. None has, if a link repeats a number."""
        assert keys.counters is not None
        rows = np.empty(assignment.round_ids.max(), np.int64)
        rows[assignment.round_ids - 1] = np.arange(len(keys.links))
        tags = self._links.state.links["tag"][keys.links[rows]]
        is_shared = pl.DataFrame({"tag": tags, "counter": keys.counters[rows]}).is_duplicated().to_numpy()
        if not is_shared.any():
            return is_shared
        pair_count = pl.DataFrame({"link": keys.links, "counter": keys.counters}).n_unique()
        return is_shared & (pair_count == _count_links_by_round(keys.links, assignment).sum())

    def _sort_by_number(self, keys: GroupingKeys, labels: pl.Series) -> tuple[Ints, Assignment]:
        """Group by round number alone. If numbers recur, each of a tag's links must wrap equally often."""
        numbers, tags = labels.cast(pl.Float64, strict=False), self._links.state.links["tag"][keys.links]
        rows = pl.DataFrame({"tag": tags, "link": keys.links, "counter": keys.counters, "number": numbers})
        rows = rows.with_row_index().with_columns(
            starts_run=pl.col("counter").ne_missing(pl.col("counter").shift()).over("link"),
            wrap_count=(pl.col("number").diff() < 0).fill_null(False).cum_sum().over("link"),
        )
        runs = rows.filter("starts_run")
        recurring = runs["index"].filter(
            ~runs.select(pl.struct("link", "counter").is_first_distinct()).to_series()
        )
        if recurring.is_empty():
            rows = rows.with_columns(wrap_count=0)
        else:
            wraps = runs.group_by("tag", "link").agg(pl.col("wrap_count").max())
            is_uneven = wraps.select("tag", "wrap_count").n_unique() > wraps["tag"].n_unique()
            is_shuffled = wraps["wrap_count"].sum() > 2 * MAX_RESTART_FRACTION * len(runs)
            if is_uneven or is_shuffled or numbers.has_nulls():
                raise AmbiguousOrderError(recurring[0])
        first = pl.col("index").min().over("tag", "wrap_count", "counter")
        rows = rows.select("wrap_count", "number", first.alias("first"), "index").sort(pl.all())
        round_ids = rows["first"].rle_id().cast(pl.Int64).to_numpy() + 1
        return rows["index"].cast(pl.Int64).to_numpy(), Assignment(round_ids, np.zeros(len(rows), bool))


def _count_links_by_round(links: Array, assignment: Assignment) -> Ints:
    stride = int(links.max()) + 1
    pairs = (assignment.round_ids - 1) * stride + links
    pairs.sort()
    return np.bincount(pairs[find_run_starts(pairs)[:-1]] // stride)


def _compute_backward_fraction(keys: GroupingKeys) -> float:
    """Return the fraction of steps between a link's consecutive rows on which the time decreases."""
    if keys.times_s is None:
        return 0.0
    order = np.argsort(keys.links.astype(np.min_scalar_type(keys.links.max())), kind="stable")
    links, times_s = keys.links[order], keys.times_s[order]
    is_step = links[1:] == links[:-1]
    return float(np.count_nonzero(is_step & (times_s[1:] < times_s[:-1])) / max(1, int(is_step.sum())))

"""The true position at each fix: from the log's own columns, or from a separate table."""

import numpy as np
import polars as pl

from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.measurements import Ids
from firstpath.core.round_batch import RoundBatch
from firstpath.io.tables.column_parser import to_ids
from firstpath.io.tables.schema import TAG_AXES
from firstpath.utils.formatting import format_list

# An interval of the truth is a dropout, and is not interpolated, if it exceeds all three limits.
MAX_INTERVAL_S = 1.0
MAX_INTERVAL_RATIO = 10.0  # to the tag's median interval
MAX_STATIC_DISPLACEMENT_M = 0.05


def get_round_tags(rounds: RoundBatch) -> Ids:
    """Return each round's tag; the name is empty if the log has no tags."""
    tags = rounds.measurements.ids.get("tag")
    return (
        Ids(np.zeros(rounds.round_count, np.int64), ("",)) if tags is None else tags.take(rounds.starts[:-1])
    )


def encode_round_tags(rounds: RoundBatch, index_by_tag: dict[str, int]) -> Ints:
    """Return each round's index in `index_by_tag`, to which new tags are added."""
    tags = get_round_tags(rounds)
    return np.array([index_by_tag.setdefault(name, len(index_by_tag)) for name in tags.names])[tags.codes]


def extract_logged_truth(rounds: RoundBatch) -> Floats | None:
    """Return each round's latest `tag_x`, `tag_y` and `tag_z`, shape (rounds, 3); None without them."""
    rows = rounds.measurements
    if not {"tag_x", "tag_y"} <= rows.numbers.keys():
        return None
    positions = np.column_stack([rows.get_column(axis) for axis in TAG_AXES])
    has_position = np.isfinite(positions[:, :2]).all(axis=1)
    times_s = np.where(has_position, np.nan_to_num(rows.get_column("time_s")), -np.inf)
    latest_s = np.repeat(np.maximum.reduceat(times_s, rounds.starts[:-1]), np.diff(rounds.starts))
    candidates = np.where(times_s == latest_s, np.arange(len(rows)), 0)
    return positions[np.maximum.reduceat(candidates, rounds.starts[:-1])]


class Trajectory:
    """One tag's true positions, linearly interpolated in time. Repeated times keep their first row."""

    def __init__(self, times_s: Floats, positions: Floats) -> None:
        self.times_s, first_rows = np.unique(times_s, return_index=True)
        self._positions = positions.take(first_rows, axis=0)
        intervals_s = np.diff(self.times_s)
        is_dropout = intervals_s > MAX_INTERVAL_S
        if is_dropout.any():
            is_dropout &= intervals_s > MAX_INTERVAL_RATIO * np.median(intervals_s)
            is_dropout &= np.hypot(*np.diff(self._positions[:, :2], axis=0).T) > MAX_STATIC_DISPLACEMENT_M
        # Entry k is the interval that ends at sample k; there is no extrapolation at either end.
        self._is_dropout = np.concatenate(([True], is_dropout, [True]))

    def interpolate_positions(self, times_s: Floats) -> Floats:
        """Return shape (len(times_s), 3); NaN outside the trajectory and within its dropouts."""
        positions = np.column_stack([np.interp(times_s, self.times_s, axis) for axis in self._positions.T])
        before, after = (np.searchsorted(self.times_s, times_s, side) for side in ("left", "right"))
        positions[(before == after) & self._is_dropout[before]] = np.nan
        return positions


class TruthTable:
    """Looks up true positions in a table from `read_truth`. `name` identifies it in messages.

    Fixes are matched by time if the log and the table both have `time_s`, and otherwise by `round`. A table
    with neither gives one position for each tag.
    """

    def __init__(self, table: pl.DataFrame, name: str) -> None:
        self._name, self._has_tags = name, "tag" in table
        self._round_ids = table.get_column("round", default=None)
        self._positions = np.column_stack(
            [table[axis].to_numpy() if axis in table else np.full(len(table), np.nan) for axis in "xyz"]
        )
        tags = to_ids(table["tag"]) if self._has_tags else Ids(np.zeros(len(table), np.int64), ("",))
        self._rows_by_tag = _group_rows(tags)
        self._trajectories: dict[str, Trajectory] = {}
        if "time_s" in table:
            times_s = table["time_s"].to_numpy()
            for tag, rows in self._rows_by_tag.items():
                self._trajectories[tag] = Trajectory(times_s[rows], self._positions.take(rows, axis=0))
        self._log_tags: dict[str, None] = {}
        self._log_span_s = (np.inf, -np.inf)

    def find_positions(self, rounds: RoundBatch, round_numbers: pl.Series) -> Floats:
        """Return the true position at each round's last measurement, shape (rounds, 3); NaN if unknown."""
        tags, positions = get_round_tags(rounds), np.full((rounds.round_count, 3), np.nan)
        times_s = np.fmax.reduceat(rounds.measurements.get_column("time_s"), rounds.starts[:-1])
        is_timed = bool(self._trajectories) and "time_s" in rounds.measurements.numbers
        if self._trajectories and not is_timed and self._round_ids is None:
            raise InputError(f"{self._name} gives the truth by time_s, but the log has no time_s")
        start_s, stop_s = self._log_span_s
        self._log_span_s = np.fmin.reduce(times_s, initial=start_s), np.fmax.reduce(times_s, initial=stop_s)
        for log_tag, indices in _group_rows(tags).items():
            tag = self._match_tag(log_tag)
            if tag in self._rows_by_tag:
                positions[indices] = (
                    self._trajectories[tag].interpolate_positions(times_s[indices])
                    if is_timed
                    else self._find_by_round(self._rows_by_tag[tag], round_numbers.gather(indices))
                )
        return positions

    def describe_extent(self) -> str:
        """Return the tags and times of the log and of the truth, to explain why they do not overlap."""
        if self._has_tags and any(self._log_tags) and self._rows_by_tag.keys().isdisjoint(self._log_tags):
            return (
                f"the log has tags {format_list(self._log_tags)}; the truth {format_list(self._rows_by_tag)}"
            )
        if not (self._trajectories and np.isfinite(self._log_span_s[0])):
            return "their round numbers differ"
        ends_s = np.array([trajectory.times_s[[0, -1]] for trajectory in self._trajectories.values()])
        return (
            f"the log has time_s {self._log_span_s[0]:.3f} to {self._log_span_s[1]:.3f}; "
            f"the truth {ends_s.min():.3f} to {ends_s.max():.3f}"
        )

    def _match_tag(self, log_tag: str) -> str:
        """Return the table's tag for `log_tag`. If either has no tags, both must have a single one."""
        self._log_tags[log_tag] = None
        if self._has_tags and log_tag:
            return log_tag
        if len(self._log_tags) > 1:
            raise InputError(
                f"{self._name} requires a column tag, since the log has {format_list(self._log_tags)}"
            )
        if len(self._rows_by_tag) > 1:
            raise InputError(
                f"the log requires a column tag, since {self._name} has {format_list(self._rows_by_tag)}"
            )
        return next(iter(self._rows_by_tag))

    def _find_by_round(self, rows: Ints, round_numbers: pl.Series) -> Floats:
        """Return each round's position among one tag's `rows`; without `round`, its only position."""
        if self._round_ids is None:
            return self._positions[rows]
        table = pl.DataFrame(self._positions[rows], orient="row").with_columns(
            round=self._round_ids.gather(rows)
        )
        keys = round_numbers.cast(pl.String).to_frame("round")
        matched = keys.join(table.unique("round", keep="last"), "round", "left", maintain_order="left")
        return matched.drop("round").to_numpy()


def _group_rows(ids: Ids) -> dict[str, Ints]:
    """Return the row indices of each id that occurs."""
    order = np.argsort(ids.codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(ids.codes[order])) + 1)
    return {ids.names[ids.codes[rows[0]]]: rows for rows in groups}

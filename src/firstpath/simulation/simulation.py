"""The result of `simulate`: a site, its measurements and their ground truth."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.measurements import DIAGNOSTICS, VALUE_COLUMNS, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.utils.atomic_write import FilePath, write_atomically

INTEGER_COLUMNS = (
    "round",
    "nlos",
    "fp_amp1",
    "fp_amp2",
    "fp_amp3",
    "noise_std",
    "preamble_count",
    "cir_power",
)
OBSERVABLE_COLUMNS = (*VALUE_COLUMNS, *DIAGNOSTICS, "round", "time_s")
ROUGH_ANCHOR_STD_M = 0.5


@dataclass(frozen=True)
class Simulation:
    """A simulated site. Lengths are in metres.

    The array properties have one row for each round of the walk: in time order and, with several tags,
    with the tag varying fastest.

    Attributes
    ----------
    anchor_ids : tuple of str
    anchors : ndarray, shape (anchors, 3)
    height_m : float
        The z of every tag.
    walls : ndarray, shape (walls, 2 ends, xy)
    survey : Measurements
        A tag at rest at many positions, with ground truth: `true_range_m`, `nlos`, `tag_x` and so on.
    walk : Measurements
        Moving tags, with the same ground truth, `round` and `time_s`.
    anchor_ranges : Measurements or None
        Ranges between anchors, whose `tag` is an anchor's id. Only with ``unsurveyed=True``.
    rough_anchors : ndarray, shape (anchors, 3), or None
        `anchors` with an error of 0.5 m (standard deviation) in x and y. Only with ``unsurveyed=True``.
    """

    anchor_ids: tuple[str, ...]
    anchors: Floats
    height_m: float
    walls: Floats
    survey: Measurements
    walk: Measurements
    anchor_ranges: Measurements | None = None
    rough_anchors: Floats | None = None

    @property
    def log(self) -> Measurements:
        """The walk as a device would record it: no ground truth and no anchor positions."""
        return remove_ground_truth(self.walk)

    @property
    def round_batch(self) -> RoundBatch:
        """`log` with the true anchors and height, as `estimate_positions` takes it."""
        ids, heights = self.walk.ids, np.full(len(self._starts) - 1, self.height_m)
        references = self.anchors[ids["reference_anchor"].codes] if "reference_anchor" in ids else None
        return RoundBatch(self.log, self._starts, self.anchors[ids["anchor"].codes], heights, references)

    @property
    def ranges(self) -> Floats:
        """The walk's ranges, shape (rounds, anchors), as `Locator.locate_many` takes them; NaN if absent."""
        return self._expand_by_anchor(self.walk.range_m, np.nan)

    @property
    def diagnostics(self) -> dict[str, Array]:
        """The walk's diagnostics, each shaped as `ranges`; and `cir`, if there are waveforms."""
        columns = {name: self._expand_by_anchor(self.walk.numbers[name], np.nan) for name in DIAGNOSTICS}
        return (
            columns if self.walk.cir is None else columns | {"cir": self._expand_by_anchor(self.walk.cir, 0)}
        )

    @property
    def times_s(self) -> Floats:
        """The time of each round, shape (rounds,)."""
        return self.walk.numbers["time_s"][self._starts[:-1]]

    @property
    def tags(self) -> Array:
        """The tag id of each round, shape (rounds,)."""
        return np.array(self.walk.ids["tag"].take(self._starts[:-1]).to_strings())

    @property
    def path(self) -> Floats:
        """The true position in each round, shape (rounds, 3)."""
        return np.column_stack([self.walk.numbers[f"tag_{axis}"][self._starts[:-1]] for axis in "xyz"])

    def save(self, directory: FilePath) -> None:
        """Write anchors.csv, survey.csv and walk.csv to `directory`, which is created if necessary.

        Waveforms go to survey.npy and walk.npy. An unsurveyed site adds anchor_ranges.csv,
        rough_anchors.csv, log.csv and truth.csv.
        """
        from firstpath.io.tables.write import write_table

        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        anchor_ids = {"anchor": np.array(self.anchor_ids)}
        tables = {
            "anchors": anchor_ids | _split_axes(self.anchors),
            "survey": _make_columns(self.survey),
            "walk": _make_columns(self.walk),
        }
        if self.anchor_ranges is not None and self.rough_anchors is not None:
            std_m = np.full(len(self.anchors), ROUGH_ANCHOR_STD_M)
            tables |= {
                "anchor_ranges": _make_columns(self.anchor_ranges),
                "rough_anchors": anchor_ids | _split_axes(self.rough_anchors) | {"std_m": std_m},
                "log": _make_columns(self.log),
                "truth": {"tag": self.tags, "time_s": self.times_s.round(4)} | _split_axes(self.path),
            }
        for name, columns in tables.items():
            write_table(columns, directory / f"{name}.csv")
        for name, cir in ("survey", self.survey.cir), ("walk", self.walk.cir):
            if cir is not None:
                with write_atomically(directory / f"{name}.npy") as file:
                    np.save(file, cir)

    @cached_property
    def _starts(self) -> Ints:
        """The first row of each round of the walk, then the row count."""
        is_new = (np.diff(self.walk.numbers["round"]) != 0) | (np.diff(self.walk.ids["tag"].codes) != 0)
        return np.concatenate(([0], np.flatnonzero(is_new) + 1, [len(self.walk)]))

    def _expand_by_anchor(self, column: Array, fill_value: float) -> Array:
        sizes = np.diff(self._starts)
        dense = np.full((len(sizes), len(self.anchors), *column.shape[1:]), fill_value, column.dtype)
        dense[np.repeat(np.arange(len(sizes)), sizes), self.walk.ids["anchor"].codes] = column
        return dense


def remove_ground_truth(measurements: Measurements) -> Measurements:
    """Return `measurements` with only the columns that a device reports."""
    numbers = {name: column for name, column in measurements.numbers.items() if name in OBSERVABLE_COLUMNS}
    ids = {name: column for name, column in measurements.ids.items() if name != "link"}
    return Measurements(numbers, ids, measurements.cir)


def _split_axes(positions: Floats) -> dict[str, Floats]:
    return dict(zip("xyz", positions.round(4).T, strict=True))


def _make_columns(measurements: Measurements) -> dict:
    """Return the columns to write. The all-NaN `range_m` of a TDOA table is left out."""
    return measurements.ids | {
        name: column.astype(np.int64) if name in INTEGER_COLUMNS else column.round(4)
        for name, column in measurements.numbers.items()
        if not np.isnan(column).all()
    }

"""Drawing the trials of a sweep: links from a survey, then a geometry."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.measurements import DIAGNOSTICS, Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.evaluation.cross_validation import SurveySplit
from firstpath.evaluation.monte_carlo.accumulator import BUCKET_COUNT
from firstpath.evaluation.monte_carlo.layouts import Layout, TrialGeometry

DEFAULT_DISTANCE_M = 5.0


class TrialDesign(NamedTuple):
    """What a trial measures.

    Attributes
    ----------
    layout : Layout
    measurement : {"range", "tdoa", "toa"}
    draws_pairs : bool
        Whether the survey holds TDOA, so that a link is a pair of anchors. A trial then has one difference
        for each anchor but the first, with independent errors.
    """

    layout: Layout
    measurement: str = "range"
    draws_pairs: bool = False

    @property
    def draws_arrival_times(self) -> bool:
        """Whether links of a range survey are used with an unknown common offset."""
        return self.measurement != "range" and not self.draws_pairs


@dataclass(frozen=True)
class LinkPool:
    """Survey rows with ground truth, sorted by class (LOS first) and then by link.

    Attributes
    ----------
    survey_rows : ndarray of int, shape (rows,)
        Indices into the split's survey.
    errors_m, distances_m : ndarray, shape (rows,)
        Measured minus true value, and the true distance to the row's anchor.
    link_starts : ndarray of int, shape (links + 1,)
        The first row of each link, then the row count.
    los_link_count : int
    """

    survey_rows: Ints
    errors_m: Floats
    distances_m: Floats
    link_starts: Ints
    los_link_count: int

    @classmethod
    def from_rows(cls, split: SurveySplit, rows: Ints) -> Self:
        """Pool those of `rows` whose error and class are known."""
        rows = rows[np.isfinite(split.errors[rows] + split.nlos[rows])]
        link_count = split.links.max() + 1
        keys = split.nlos[rows] * link_count + split.links[rows]
        rows = rows[np.argsort(keys, kind="stable")]
        link_keys, sizes = np.unique(keys, return_counts=True)
        los_link_count = int(np.count_nonzero(link_keys < link_count))
        distances_m = _compute_anchor_distances(split.survey, rows)
        return cls(rows, split.errors[rows], distances_m, np.append(0, sizes.cumsum()), los_link_count)

    @property
    def link_count(self) -> int:
        return len(self.link_starts) - 1

    @property
    def nlos_link_count(self) -> int:
        return self.link_count - self.los_link_count

    def has_links_for(self, p_nlos: float) -> bool:
        """Return whether the pool has every class that trials at `p_nlos` can draw."""
        return (p_nlos == 1.0 or self.los_link_count > 0) and (p_nlos == 0.0 or self.nlos_link_count > 0)

    def draw_trials(
        self, trial_count: int, p_nlos: float, design: TrialDesign, rng: np.random.Generator
    ) -> TrialBlock:
        """Draw each anchor's class, then a link of that class and one of its rows, uniformly.

        Every `p_nlos` consumes the same random numbers (common random numbers), which keeps curves smooth.
        """
        class_draws, link_draws, row_draws = rng.random((3, trial_count, design.layout.anchor_count))
        is_nlos = class_draws < p_nlos
        class_sizes = np.where(is_nlos, self.nlos_link_count, self.los_link_count)
        in_class = (link_draws * class_sizes).astype(np.int64)
        links = in_class + self.los_link_count * is_nlos
        rows = self.link_starts[links] + (row_draws * np.diff(self.link_starts)[links]).astype(np.int64)
        geometry = design.layout.draw_geometry(self.distances_m[rows], rng)
        buckets, true_values_m = in_class % BUCKET_COUNT + BUCKET_COUNT * is_nlos, geometry.distances
        if design.draws_pairs:  # the first anchor is the reference, and its draw gives only its distance
            rows, buckets = rows[:, 1:], buckets[:, 1:].copy()
            true_values_m = true_values_m[:, 1:] - true_values_m[:, :1]
        errors_m = self.errors_m[rows]
        if design.draws_arrival_times:  # counted from the first arrival, which hides the distance
            true_values_m = true_values_m - (true_values_m + errors_m).min(axis=1, keepdims=True)
        return TrialBlock(rows, buckets, true_values_m, true_values_m + errors_m, geometry, design)


class TrialBlock(NamedTuple):
    """Trials. Each array has shape (trials, links), with a link for each anchor or each pair."""

    rows: Ints  # of the pool
    buckets: Ints  # of the accumulator
    true_values_m: Floats  # ranges, arrival times or differences, without error
    values_m: Floats  # the same plus the drawn rows' errors
    geometry: TrialGeometry
    design: TrialDesign

    @property
    def measured_rows(self) -> Ints:
        """The pool rows of the measurements of `to_round_batch`, shape (trials, measurements)."""
        drops_reference = self.design.measurement == "tdoa" and self.design.draws_arrival_times
        return self.rows[:, 1:] if drops_reference else self.rows

    def to_round_batch(self, diagnostics: Measurements | None = None) -> RoundBatch:
        """Return one round for each trial, with no ground truth. Anchors are named "1", "2" and so on.

        `diagnostics` has further columns for each row of the pool: see `select_diagnostics`.
        """
        layout, rows, values_m = self.design.layout, self.measured_rows, self.values_m
        trial_count, round_size = rows.shape
        if round_size < values_m.shape[1]:
            values_m = values_m[:, 1:] - values_m[:, :1]
        names = tuple(str(index + 1) for index in range(layout.anchor_count))
        first, anchors = layout.anchor_count - round_size, self.geometry.anchors[..., : layout.dimensions]
        numbers = {"range_m": np.full(rows.size, np.nan), f"{self.design.measurement}_m": values_m.flatten()}
        ids = {"anchor": Ids(np.tile(np.arange(first, layout.anchor_count), trial_count), names)}
        references = None
        if self.design.measurement == "tdoa":
            ids["reference_anchor"] = Ids(np.zeros(rows.size, np.int64), names)
            references = np.repeat(anchors[:, 0], round_size, axis=0)
        extra = Measurements({}) if diagnostics is None else diagnostics.take(rows.ravel())
        return RoundBatch(
            Measurements(numbers | extra.numbers, ids | extra.ids, extra.cir),
            starts=np.arange(0, rows.size + 1, round_size),
            anchors=anchors[:, first:].copy().reshape(-1, layout.dimensions),
            heights=self.geometry.tags[:, 2] + (0.0 if layout.dimensions == 3 else np.nan),
            reference_anchors=references,
        )


def select_diagnostics(survey: Measurements, rows: Ints) -> Measurements:
    """Return the diagnostics and CIRs of `rows`, and their anchor ids as `survey_anchor`."""
    numbers = {name: survey.numbers[name] for name in DIAGNOSTICS if name in survey.numbers}
    ids = {"survey_anchor": survey.ids["anchor"]} if "anchor" in survey.ids else {}
    return Measurements(numbers, ids, survey.cir).take(rows)


def _compute_anchor_distances(survey: Measurements, rows: Ints) -> Floats:
    """Return the true distance to each row's anchor; for TDOA without coordinates, `DEFAULT_DISTANCE_M`."""
    x, y = (survey.get_column(f"tag_{a}")[rows] - survey.get_column(f"anchor_{a}")[rows] for a in "xy")
    true_ranges_m = survey.get_column("true_range_m")[rows]
    return np.where(
        np.isnan(true_ranges_m), np.nan_to_num(np.hypot(x, y), nan=DEFAULT_DISTANCE_M), true_ranges_m
    )

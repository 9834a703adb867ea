"""What a whole log shows and one round cannot: which anchors fit, and what is misconfigured."""

from collections.abc import Sequence
from itertools import combinations, filterfalse, repeat
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Ints
from firstpath.core.fixes import Fixes
from firstpath.core.measurements import Ids
from firstpath.core.round_batch import RoundBatch, concatenate_rounds, select_rounds
from firstpath.error_models.model import DEFAULT_MODEL, Model
from firstpath.monitoring.clock_resolution import ClockResolutionMonitor
from firstpath.monitoring.residual_kernels import ACCUMULATOR, LARGE_RESIDUAL_M, accumulate_residuals
from firstpath.positioning.configuration_checks import (
    REVERSED_SIGN_ADVICE,
    SAMPLE_ROUNDS,
    find_likely_faults,
    has_reversed_sign,
)
from firstpath.positioning.residuals import compute_residuals
from firstpath.utils.formatting import format_list

MAX_MONITORED_ANCHORS = 4096  # further ones share accumulator 0, which is not reported
MIN_RESIDUAL_COUNT = 5  # of an anchor, before it is reported
LARGE_RESIDUAL_WARNING_FRACTION = 0.25
MAX_SWAP_CANDIDATES = 8
SIGN_THRESHOLD_M = 0.05  # a smaller residual has no significant sign
MIN_MAJORITY_SIGN_FRACTION, MAX_MINORITY_SIGN_FRACTION = 0.7, 0.1
RESIDUAL = "residual_m"  # a column of the sample


class AnchorStatistics(NamedTuple):
    """A TDOA row counts for both of its anchors. The last two fields are NaN until there is a fix."""

    measurement_count: int
    residual_m: float  # the moving average of measured minus predicted
    large_residual_fraction: float  # above LARGE_RESIDUAL_M


class ResidualMonitor:
    """Accumulates rounds and their fixes, in bounded memory.

    Attributes
    ----------
    model : Model
        The one that gave the fixes.
    """

    def __init__(self, model: Model | None = None) -> None:
        self.model = DEFAULT_MODEL if model is None else model
        self._index_by_anchor: dict[str, int] = {}
        self._accumulators = np.zeros(MAX_MONITORED_ANCHORS + 1, ACCUMULATOR)
        self._clock_monitor = ClockResolutionMonitor()
        self._range_count = self._positive_count = self._negative_count = 0
        self._sample: list[RoundBatch] = []  # every `_stride`th round
        self._stride, self._round_count = 1, 0

    def add_batch(self, rounds: RoundBatch, fixes: Fixes) -> None:
        rows, residuals_m = rounds.measurements, compute_residuals(rounds, fixes, self.model)
        indices = self._get_indices(rows.ids["anchor"])
        accumulate_residuals(indices, rows.get_values(), residuals_m, self._accumulators)
        if "tdoa_m" in rows.numbers:
            tdoa_m, indices = rows.numbers["tdoa_m"], self._get_indices(rows.ids["reference_anchor"])
            accumulate_residuals(indices, tdoa_m, 0 * tdoa_m - residuals_m, self._accumulators)
        range_residuals_m = residuals_m + 0 * rows.range_m if rows.has_time_differences else residuals_m
        self._range_count += int(np.count_nonzero(np.isfinite(range_residuals_m)))
        self._positive_count += int(np.count_nonzero(range_residuals_m > SIGN_THRESHOLD_M))
        self._negative_count += int(np.count_nonzero(range_residuals_m < -SIGN_THRESHOLD_M))
        self._clock_monitor.add_batch(rounds)
        self._add_to_sample(rounds._replace(measurements=rows.with_numbers(**{RESIDUAL: residuals_m})))

    def get_anchor_statistics(self) -> dict[str, AnchorStatistics]:
        """Return the statistics of each anchor that has a measurement."""
        statistics = {}
        for anchor, index in self._index_by_anchor.items():
            count, residual_count, large_count, mean_m = self._accumulators[index].item()
            if residual_count:
                statistics[anchor] = AnchorStatistics(count, mean_m, large_count / residual_count)
            elif count:
                statistics[anchor] = AnchorStatistics(count, np.nan, np.nan)
        return statistics

    def get_warnings(self) -> list[str]:
        """Return a sentence or two for each problem that the user should investigate."""
        warnings = describe_uncalibrated_anchors(self.model, list(self.get_anchor_statistics()))
        warnings += self._clock_monitor.get_warnings()
        fractions = {
            anchor: statistics.large_residual_fraction
            for anchor, statistics in self.get_anchor_statistics().items()
            if self._accumulators[self._index_by_anchor[anchor]]["residual_count"] >= MIN_RESIDUAL_COUNT
        }
        if not fractions:
            return warnings
        self._sample = [sample := concatenate_rounds(self._sample)]
        if sample.measurements.has_time_differences and has_reversed_sign(sample, self.model):
            evidence = "The time differences fit better when negated. Unless NLOS links cause that"
            return [*warnings, f"{evidence}, {REVERSED_SIGN_ADVICE}."]
        return warnings + self._describe_common_bias() + self._describe_large_residuals(fractions, sample)

    def _get_indices(self, anchors: Ids) -> Ints:
        index_by_anchor = self._index_by_anchor
        for name in filterfalse(index_by_anchor.__contains__, anchors.names):
            if len(index_by_anchor) < MAX_MONITORED_ANCHORS:
                index_by_anchor[name] = len(index_by_anchor) + 1
        return np.fromiter(map(index_by_anchor.get, anchors.names, repeat(0)), np.int64)[anchors.codes]

    def _add_to_sample(self, rounds: RoundBatch) -> None:
        first, self._round_count = self._round_count, self._round_count + rounds.round_count
        while self._round_count > 2 * SAMPLE_ROUNDS * self._stride:
            self._stride *= 2
            if self._sample:
                sample = concatenate_rounds(self._sample)
                self._sample = [_copy_rounds(sample, range(0, sample.round_count, 2))]
        if indices := range(-first % self._stride, rounds.round_count, self._stride):
            self._sample.append(_copy_rounds(rounds, indices))

    def _describe_common_bias(self) -> list[str]:
        minority, majority = np.sort([self._positive_count, self._negative_count]) / max(1, self._range_count)
        if majority < MIN_MAJORITY_SIGN_FRACTION or minority > MAX_MINORITY_SIGN_FRACTION:
            return []
        is_positive = self._positive_count > self._negative_count
        direction = "long" if is_positive else "short"
        return [
            f"The residuals keep one sign: {majority:.0%} of ranges read {direction}. "
            "Either a height is left out or wrong (give the anchors' z, and --height), or the antenna "
            "delay is off (`firstpath fit` learns it)."
            + (" Many NLOS links would also cause it." if is_positive else "")
        ]

    def _describe_large_residuals(self, fractions: dict[str, float], sample: RoundBatch) -> list[str]:
        ranked = sorted(fractions, key=lambda anchor: -fractions[anchor])
        faulty = [anchor for anchor in ranked if fractions[anchor] >= LARGE_RESIDUAL_WARNING_FRACTION]
        candidates = combinations(sorted(ranked[:MAX_SWAP_CANDIDATES]), 2)
        pairs = [(first, second) for first, second in candidates if first in faulty or second in faulty]
        if faulty and sample.reference_anchors is not None:
            faulty = _select_explaining_anchors(sample, faulty)
        if not faulty:
            return []
        listed = format_list([f"{anchor} ({fractions[anchor]:.0%})" for anchor in faulty])
        warning = f"Ranges to these anchors often miss the fix by over {LARGE_RESIDUAL_M} m: {listed}."
        if hypotheses := find_likely_faults(sample, self.model, pairs):
            return [f"{warning} They do fit if {', or if '.join(hypotheses)}."]
        return [f"{warning} They are blocked, or their positions are wrong."]


def describe_uncalibrated_anchors(model: Model, anchors: Sequence[str]) -> list[str]:
    """Return a warning that names the `anchors` for which `model` has no calibration, if there are any."""
    unknown = model.find_unknown_anchors(name for name in anchors if name)
    if not unknown:
        return []
    return [f"The survey never saw these anchors, which get its pooled calibration: {format_list(unknown)}."]


def _copy_rounds(rounds: RoundBatch, indices: range) -> RoundBatch:
    """Return a copy that references nothing of the batch, not even its tuple of tag names."""
    copy = select_rounds(rounds, np.array(indices))
    ids = copy.measurements.ids
    ids.update({name: Ids.from_values(column.to_strings()) for name, column in ids.items()})
    return copy


def _select_explaining_anchors(sample: RoundBatch, candidates: list[str]) -> list[str]:
    """A TDOA residual implicates both its anchors, so greedily select those that cover the large ones."""
    rows = sample.measurements
    pairs = np.array([rows.ids[name].to_strings() for name in ("anchor", "reference_anchor")])
    involves = np.array([(pairs == anchor).any(axis=0) for anchor in candidates])
    involves &= np.isfinite(rows.numbers[RESIDUAL])
    is_large = np.abs(rows.numbers[RESIDUAL]) > LARGE_RESIDUAL_M
    selected: list[str] = []
    while True:
        large_counts = (involves & is_large).sum(axis=1)
        large_counts[large_counts < LARGE_RESIDUAL_WARNING_FRACTION * involves.sum(axis=1)] = 0
        if not large_counts.any():
            return selected
        selected.append(candidates[large_counts.argmax()])
        involves = involves & ~involves[large_counts.argmax()]

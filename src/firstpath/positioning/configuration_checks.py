"""Configuration faults, found by solving a sample of rounds again under each hypothesis.

The hypotheses are a wrong unit, swapped anchors and a reversed TDOA sign convention.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.fixes import Fixes
from firstpath.core.measurements import VALUE_COLUMNS
from firstpath.core.round_batch import RoundBatch, select_rounds, select_rows
from firstpath.core.units import LENGTH_UNIT_NAMES, METRES_PER
from firstpath.error_models.model import Model
from firstpath.positioning.locator import Locator
from firstpath.positioning.residuals import compute_residuals, subtract_group_medians
from firstpath.utils.formatting import describe_coincident_anchors

SAMPLE_ROUNDS = 100
HYPOTHESIS_ROUNDS = 24  # fewer, since they are solved again for each hypothesis
SCREENING_ROUNDS = 5  # fewer still, to skip implausible hypotheses
SCREENING_TOLERANCE = 2.0
NOISE_FLOOR_M = 0.02  # no real fit is better
POOR_FIT_M = 0.4
MIN_INLIER_FRACTION = 0.75  # of residuals within POOR_FIT_M, which no wrong unit reaches
POOR_FIT_FRACTION, GOOD_FIT_FRACTION = 0.1, 0.2  # of the anchors' RMS radius

# By what factor a hypothesis must reduce the residuals. NLOS can mimic feet, above all at few positions.
MIN_GAIN = 4.0
MIN_FEET_GAIN = 6.0
MIN_WEAK_GEOMETRY_GAIN = 20.0
MIN_POSITION_COUNT = 5
POSITION_RESOLUTION_M = 0.25
MAX_RANGE_RADII = 3.0  # farther from the anchors, a change of scale hardly changes the fit
MIN_LIKELY_SIGN_GAIN, MIN_CONCLUSIVE_SIGN_GAIN = 1.1, 3.0
MIN_SIGN_Z_SCORE = 4.0

REVERSED_SIGN_ADVICE = (
    "the sign convention seems to be reversed: tdoa_m is the distance to anchor minus the distance to "
    "reference_anchor, and toa_m increases with distance. Negate the values, or swap the two id columns"
)


class _FitStatistics(NamedTuple):
    """Medians over rounds, but for `position_count`."""

    residual_m: float  # the mean absolute residual
    trimmed_residual_m: float  # without the largest quarter
    anchor_radius_m: float  # the RMS distance of the anchors from their centroid
    value_m: float
    redundancy: float  # measurements minus unknowns
    position_count: int  # distinct tag positions, as far as the values show

    def normalize_residual(self, residual_m: float) -> float:
        return (residual_m + NOISE_FLOOR_M) / self.anchor_radius_m


def check_configuration(rounds: RoundBatch, model: Model | None = None, fixes: Fixes | None = None) -> None:
    """Reject coincident anchors, lengths that are evidently not in metres, and a reversed TDOA sign.

    Parameters
    ----------
    rounds : RoundBatch
    model : Model, optional
    fixes : Fixes, optional
        Those of `rounds`. If they fit the ranges, no hypothesis is tried.

    Raises
    ------
    InputError
        With the likely cause.
    """
    indices = _select_redundant_rounds(rounds, SAMPLE_ROUNDS)
    _check_distinct_anchors(rounds, is_redundant=len(indices) > 0)
    if not len(indices):
        return
    sample, locator = _make_sample(rounds, indices), Locator(model=model)
    if _test_sign_convention(sample, locator).is_conclusive:
        raise InputError(REVERSED_SIGN_ADVICE)
    if fixes is not None:
        residuals_m = compute_residuals(sample, Fixes(fixes.values[indices], fixes.dimensions), locator.model)
        if np.mean(np.abs(residuals_m) < POOR_FIT_M) > MIN_INLIER_FRACTION:
            return
    _check_units(sample, locator)


def has_reversed_sign(rounds: RoundBatch, model: Model | None) -> bool:
    """Whether time differences fit better when negated. Needs less evidence than `check_configuration`."""
    indices = _select_redundant_rounds(rounds, 2 * SAMPLE_ROUNDS)
    return (
        len(indices) > 0
        and _test_sign_convention(_make_sample(rounds, indices), Locator(model=model)).is_likely
    )


def find_likely_faults(
    rounds: RoundBatch, model: Model | None, pairs: Iterable[tuple[str, str]]
) -> list[str]:
    """Describe the hypotheses under which `rounds` fit: one of the anchor `pairs` swapped, or feet.

    At a single position feet may fit by chance, so `check_configuration` has not rejected them.
    """
    indices, locator = _select_redundant_rounds(rounds, HYPOTHESIS_ROUNDS), Locator(model=model)
    if not len(indices):
        return []
    sample = _make_sample(rounds, indices)
    if (residual_m := _compute_typical_residual(sample, locator)) < POOR_FIT_M / MIN_GAIN:
        return []
    hypotheses = {
        f"the positions of {first} and {second} are swapped": _swap_anchors(sample, first, second)
        for first, second in pairs
    }
    if not sample.measurements.has_time_differences:
        hypotheses["they are in feet (name their column range_ft)"] = _scale_values(sample, METRES_PER["ft"])
    max_residual_m = residual_m / MIN_GAIN - NOISE_FLOOR_M
    screened = _space_evenly(sample.round_count, SCREENING_ROUNDS)
    return [
        description
        for description, candidate in hypotheses.items()
        if _compute_typical_residual(select_rounds(candidate, screened), locator)
        < SCREENING_TOLERANCE * max_residual_m
        and _compute_typical_residual(candidate, locator) < max_residual_m
    ]


def _check_distinct_anchors(rounds: RoundBatch, *, is_redundant: bool) -> None:
    if np.ptp(rounds.anchors[:2], axis=0).max(initial=0) > 0:
        return
    is_known = ~np.isnan(rounds.anchors[:, 0])
    positions, codes = rounds.anchors[is_known], rounds.measurements.ids["anchor"].codes[is_known]
    if (
        (positions == positions[:1]).all()
        and (codes != codes[:1]).any()
        and (is_redundant or not positions.any())
    ):
        raise InputError(describe_coincident_anchors(positions[0].tolist()))


def _check_units(sample: RoundBatch, locator: Locator) -> None:
    given = _compute_statistics(sample, locator)
    threshold_m = max(POOR_FIT_M / MIN_GAIN, POOR_FIT_FRACTION * given.anchor_radius_m)
    if not given.anchor_radius_m or given.trimmed_residual_m < threshold_m:
        return
    scores = {}
    for unit, name in LENGTH_UNIT_NAMES.items():
        metres = METRES_PER[unit]
        advice = f"the ranges seem to be in {name}; if so, name their column range_{unit}"
        if not sample.measurements.has_time_differences:  # differences near 0 fit any symmetric layout
            scores[advice] = _score_unit(
                given, _compute_statistics(_scale_values(sample, metres), locator), unit
            )
        references = None if sample.reference_anchors is None else sample.reference_anchors * metres
        scaled = sample._replace(anchors=sample.anchors * metres, reference_anchors=references)
        scores[f"the anchors seem to be in {name}; if so, name columns like x_{unit}"] = max(
            _score_unit(given, _compute_statistics(scaled._replace(heights=heights), locator), unit)
            for heights in (sample.heights, sample.heights * metres)
        )
    advice = max(scores, key=scores.__getitem__)
    if scores[advice] > 1:
        raise InputError(
            f"ranges of about {given.value_m:,.1f} m do not fit anchors {given.anchor_radius_m:,.1f} m from "
            f"their centre: {advice}"
        )


def _score_unit(given: _FitStatistics, converted: _FitStatistics, unit: str) -> float:
    """Above 1 if all converted values fit far better than the best three quarters did before."""
    gain = given.normalize_residual(given.trimmed_residual_m) / converted.normalize_residual(
        converted.residual_m
    )
    if converted.residual_m > GOOD_FIT_FRACTION * converted.anchor_radius_m:
        return 0.0
    if unit != "ft":
        return gain / MIN_GAIN
    is_distant = converted.value_m > MAX_RANGE_RADII * converted.anchor_radius_m
    if converted.position_count >= MIN_POSITION_COUNT:
        return gain / (MIN_WEAK_GEOMETRY_GAIN if is_distant else MIN_FEET_GAIN)
    is_exact = converted.redundancy >= 2 and converted.residual_m < 2 * NOISE_FLOOR_M
    return gain / MIN_WEAK_GEOMETRY_GAIN if is_exact and not is_distant else 0.0


class _SignEvidence(NamedTuple):
    is_likely: bool = False
    is_conclusive: bool = False


def _test_sign_convention(sample: RoundBatch, locator: Locator) -> _SignEvidence:
    """Near the centre of a symmetric layout, negated values fit the mirrored position almost as well."""
    if not sample.measurements.has_time_differences:
        return _SignEvidence()
    negated = _scale_values(sample, -1.0, ("tdoa_m", "toa_m"))
    given_m, negated_m = (_compute_capped_residuals(rounds, locator) for rounds in (sample, negated))
    gain = (given_m.mean() + NOISE_FLOOR_M) / (negated_m.mean() + NOISE_FLOOR_M)
    # A sign test, in standard deviations. Rounds at one position are not independent evidence.
    z_score = np.sign(given_m - negated_m).sum() / math.sqrt(sample.round_count)
    is_likely = bool(gain > MIN_LIKELY_SIGN_GAIN and z_score > MIN_SIGN_Z_SCORE)
    is_diverse = _count_positions(sample) >= MIN_POSITION_COUNT and np.median(_count_redundancy(sample)) >= 2
    return _SignEvidence(is_likely, bool(is_likely and is_diverse and gain > MIN_CONCLUSIVE_SIGN_GAIN))


def _compute_capped_residuals(sample: RoundBatch, locator: Locator) -> Floats:
    """Each round's mean capped residual, less the median of each reference's rows, which NLOS shifts."""
    residuals_m = compute_residuals(sample, locator.estimate_positions(sample), locator.model)
    if references := sample.measurements.ids.get("reference_anchor"):
        groups = sample.compute_round_indices() * len(references.names) + references.codes
        residuals_m = subtract_group_medians(residuals_m, groups, min_size=3)
    return _average_by_round(sample, np.fmin(np.abs(residuals_m), POOR_FIT_M))


def _count_positions(sample: RoundBatch) -> int:
    rows = sample.measurements
    reduce = np.maximum if rows.has_time_differences else np.minimum  # the minimum `toa_m` is always 0
    return len(
        np.unique(np.round(reduce.reduceat(rows.get_values(), sample.starts[:-1]) / POSITION_RESOLUTION_M))
    )


def _count_redundancy(rounds: RoundBatch) -> Ints:
    """Return each round's number of usable measurements minus its number of unknowns."""
    rows, firsts = rounds.measurements, rounds.starts[:-1]
    is_usable = np.isfinite(rows.get_values() + rounds.anchors[:, 0])
    unknown_counts = 2 + (rounds.anchors.shape[1] == 3) * np.isnan(rounds.heights)
    if "toa_m" in rows.numbers:
        unknown_counts += np.logical_or.reduceat(np.isfinite(rows.numbers["toa_m"]), firsts)
    return np.add.reduceat(is_usable, firsts, dtype=np.int64) - unknown_counts


def _select_redundant_rounds(rounds: RoundBatch, max_count: int) -> Ints:
    indices = np.flatnonzero(_count_redundancy(rounds) > 0)
    return indices[_space_evenly(len(indices), max_count)]


def _make_sample(rounds: RoundBatch, round_indices: Ints) -> RoundBatch:
    """Return these rounds, with their usable rows alone."""
    sample = select_rounds(rounds, round_indices)
    return select_rows(
        sample, np.flatnonzero(np.isfinite(sample.measurements.get_values() + sample.anchors[:, 0]))
    )


def _space_evenly(count: int, max_count: int) -> Ints:
    return np.arange(0, count, max(1, math.ceil(count / max_count)))


def _scale_values(rounds: RoundBatch, factor: float, names: Iterable[str] = VALUE_COLUMNS) -> RoundBatch:
    rows = rounds.measurements
    scaled = {name: rows.numbers[name] * factor for name in names if name in rows.numbers}
    return rounds._replace(measurements=rows.with_numbers(**scaled))


def _swap_anchors(rounds: RoundBatch, first: str, second: str) -> RoundBatch:
    ids, positions = rounds.measurements.ids["anchor"].to_strings(), rounds.anchors
    if rounds.reference_anchors is not None:
        ids += rounds.measurements.ids["reference_anchor"].to_strings()
        positions = np.concatenate([positions, rounds.reference_anchors])
    is_known, names, swapped = ~np.isnan(positions[:, 0]), np.array(ids), positions.copy()
    is_first, is_second = is_known & (names == first), is_known & (names == second)
    if is_first.any() and is_second.any():
        swapped[is_first], swapped[is_second] = positions[is_second.argmax()], positions[is_first.argmax()]
    anchors, references = np.split(swapped, [len(rounds.anchors)])
    return rounds._replace(anchors=anchors, reference_anchors=references if len(references) else None)


def _compute_absolute_residuals(sample: RoundBatch, locator: Locator) -> Floats:
    """A row of a round without a fix gets its whole value."""
    residuals_m = compute_residuals(sample, locator.estimate_positions(sample), locator.model)
    return np.abs(np.where(np.isnan(residuals_m), sample.measurements.get_values(), residuals_m))


def _average_by_round(sample: RoundBatch, values: Floats) -> Floats:
    return (np.add.reduceat(values, sample.starts[:-1]).T / np.diff(sample.starts)).T


def _compute_typical_residual(sample: RoundBatch, locator: Locator) -> float:
    return float(np.median(_average_by_round(sample, _compute_absolute_residuals(sample, locator))))


def _compute_statistics(sample: RoundBatch, locator: Locator) -> _FitStatistics:
    firsts, sizes, round_indices = sample.starts[:-1], np.diff(sample.starts), sample.compute_round_indices()
    values_m, residuals_m = sample.measurements.get_values(), _compute_absolute_residuals(sample, locator)
    trimmed_sizes = sizes - sizes // 4
    is_in_trimmed = np.arange(len(values_m)) - firsts[round_indices] < trimmed_sizes[round_indices]
    ordered_m = residuals_m[np.lexsort((residuals_m, round_indices))]
    offsets_m = sample.anchors - _average_by_round(sample, sample.anchors)[round_indices]
    by_round = (
        _average_by_round(sample, residuals_m),
        np.add.reduceat(ordered_m * is_in_trimmed, firsts) / trimmed_sizes,
        np.sqrt(_average_by_round(sample, (offsets_m**2).sum(axis=1))),
        _average_by_round(sample, np.abs(values_m)),
        _count_redundancy(sample),
    )
    return _FitStatistics._make([*np.median(by_round, axis=1).tolist(), _count_positions(sample)])

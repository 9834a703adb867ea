"""One distance from all the repeats of a link.

The prefilter removes transient NLOS, which affects part of a burst. The error model then corrects persistent
NLOS, from only the repeats that the prefilter kept, so that no bias is removed twice.
"""

import numpy as np

from firstpath.calibration.prefilter import compute_burst_keys, filter_bursts, group_bursts, rank_in_burst
from firstpath.calibration.range_calibration import NLOS_THRESHOLD_M
from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.measurements import Measurements
from firstpath.core.validity import remove_invalid_ranges
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import (
    CENTRE,
    CORRECTED,
    MEASURED,
    NEGATIVE_ERROR_SCALE,
    P_NLOS,
    POSITIVE_ERROR_SCALE,
    SIGMA,
    SIGMA_PER_SCALE,
)

MAX_SAMPLES = 15  # of a burst's repeats are passed to the error model
LONG_BURST_SIZE = 20  # from this size, the survey's `persistent_odds_ratio` applies in full
TRANSIENT_FRACTION = 0.2  # of a burst well above its filtered value indicates transient NLOS,
TRANSIENT_ODDS_RATIO = 0.1  # which multiplies the NLOS odds of the filtered value by this


def correct_bursts(model: Model, rows: Measurements) -> tuple[Ints, dict[str, Floats]]:
    """Return each link's first row, in table order, and its `range_m`, `p_nlos`, `corrected_m` and `sigma_m`.

    `range_m` is the prefiltered range, uncalibrated. A link without a valid range has NaN for all four.
    """
    order, starts = group_bursts(compute_burst_keys(rows))
    ranges = remove_invalid_ranges(rows.range_m[order])
    filtered_m, lower_m, upper_m = filter_bursts(ranges, starts, model.calibration.prefilter)
    burst_index = np.repeat(np.arange(len(filtered_m)), np.diff(starts))

    samples = _sample_evenly((ranges >= lower_m[burst_index]) & (ranges <= upper_m[burst_index]), burst_index)
    range_likelihoods = model.predict_likelihoods(
        rows.take(order[samples]).with_numbers(range_m=filtered_m[burst_index[samples]])
    )
    odds_ratio = np.ones(len(filtered_m))
    if model.needs == ("range_m",):  # without diagnostics, the burst's shape is the only evidence
        counts = np.bincount(burst_index, np.isfinite(ranges))
        odds_ratio = model.calibration.persistent_odds_ratio ** ((counts - 1) / (LONG_BURST_SIZE - 1)).clip(
            0.0, 1.0
        )
        excess_counts = np.bincount(
            burst_index, np.isfinite(ranges) & (ranges > filtered_m[burst_index] + NLOS_THRESHOLD_M)
        )
        odds_ratio = np.where(
            excess_counts >= TRANSIENT_FRACTION * counts,
            np.minimum(odds_ratio, TRANSIENT_ODDS_RATIO),
            odds_ratio,
        )
    summaries = _reweight_likelihoods(
        range_likelihoods, odds_ratio[burst_index[samples]], model.error_model.uses_posterior
    )

    first_rows = order[starts[:-1]]
    in_table_order = np.argsort(first_rows)
    sample_counts = np.where(
        np.isnan(filtered_m), np.nan, np.bincount(burst_index[samples], minlength=len(filtered_m))
    )
    columns = {"range_m": filtered_m}
    for name, column in zip(("p_nlos", "corrected_m", "sigma_m"), summaries, strict=True):
        columns[name] = np.bincount(burst_index[samples], column, len(filtered_m)) / sample_counts
    return first_rows[in_table_order], {name: column[in_table_order] for name, column in columns.items()}


def _sample_evenly(is_kept: Bools, burst_index: Ints) -> Ints:
    """Return up to MAX_SAMPLES evenly spaced indices of each burst's kept rows."""
    rows = np.flatnonzero(is_kept)
    strides = -(-np.bincount(burst_index[rows]) // MAX_SAMPLES)
    return rows[rank_in_burst(burst_index[rows]) % strides[burst_index[rows]] == 0]


def _reweight_likelihoods(
    range_likelihoods: Floats, odds_ratio: Floats, is_mixture: bool
) -> tuple[Floats, Floats, Floats]:
    """Return P(NLOS), distance and sigma of each likelihood, with its NLOS odds times `odds_ratio`."""
    prior = np.nan_to_num(range_likelihoods[:, P_NLOS], nan=0.5).clip(1e-9, 1.0)  # NaN: no classifier
    posterior = prior * odds_ratio / (prior * odds_ratio + 1.0 - prior)
    los_distance_m = range_likelihoods[:, CENTRE if is_mixture else MEASURED]
    shift = range_likelihoods[:, CORRECTED] - los_distance_m
    shift_fraction = np.where(posterior >= 0.5, 1.0, posterior / prior)
    positive, negative = (
        range_likelihoods[:, POSITIVE_ERROR_SCALE],
        range_likelihoods[:, NEGATIVE_ERROR_SCALE],
    )
    los_variance = SIGMA_PER_SCALE**2 * (positive * positive - positive * negative + negative * negative)
    # The NLOS part of the second moment about the LOS distance scales with the NLOS probability.
    nlos_moment = (
        range_likelihoods[:, SIGMA] ** 2
        + ((1.0 - shift_fraction) * shift) ** 2
        - (1.0 - prior) * los_variance
    )
    variance = (1.0 - posterior) * los_variance + posterior / prior * np.maximum(nlos_moment, 0.0)
    return (
        np.where(np.isnan(range_likelihoods[:, P_NLOS]), np.nan, posterior),
        los_distance_m + shift_fraction * shift,
        np.sqrt(variance),
    )

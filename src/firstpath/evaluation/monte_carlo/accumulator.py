"""Statistics of a sweep's trials, from integer counters whose sum does not depend on the order.

Each trial's outcome is also added to every link that it drew. The variation between links then gives the
variance due to the finite number of links (the infinitesimal jackknife), which more trials do not reduce.
To keep memory constant, the links of one fold and class are hashed into `BUCKET_COUNT` buckets.
"""

import math
from collections.abc import Sequence

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.evaluation.intervals import Estimate, make_normal_interval, make_wilson_interval
from firstpath.utils.jit.decorators import jit_inline, jit_kernel

BUCKET_COUNT = 24  # for each class: LOS, then NLOS
THRESHOLDS_PER_M = 20
THRESHOLD_COUNT = 3 * THRESHOLDS_PER_M
OUTAGE_THRESHOLDS_M = np.arange(1, THRESHOLD_COUNT + 1) / THRESHOLDS_PER_M
ERROR_QUANTUM_M = 1e-5  # errors are summed as integer multiples of this
NO_FIX_ERROR_M = 10.0  # the error of a trial without a position
MAX_ERROR_M = 1e4

# Medians come from a logarithmic histogram.
MIN_BIN_EDGE_M, BINS_PER_NEPER, BIN_COUNT = 1e-4, 100, 1600


class TrialAccumulator:
    """The counters of one fold at one P(NLOS). The first axis of each array is the estimator.

    Attributes
    ----------
    exceedances : ndarray, shape (estimators, 2 * BUCKET_COUNT, THRESHOLD_COUNT + 1)
        Draws, by the number of `OUTAGE_THRESHOLDS_M` that the trial's error exceeded.
    error_sums, covered_counts : ndarray, shape (estimators, 2 * BUCKET_COUNT)
        The sum of errors, and the number of errors within the 95% radius, over the same draws.
    error_histograms, radius_histograms : ndarray, shape (estimators, BIN_COUNT)
    """

    def __init__(self, estimator_count: int) -> None:
        self.exceedances = np.zeros((estimator_count, 2 * BUCKET_COUNT, THRESHOLD_COUNT + 1), np.int64)
        self.error_sums, self.covered_counts = np.zeros((2, estimator_count, 2 * BUCKET_COUNT), np.int64)
        self.error_histograms, self.radius_histograms = np.zeros((2, estimator_count, BIN_COUNT), np.int64)

    def add_counters(self, other: TrialAccumulator) -> None:
        """Add the trials of `other` to this accumulator."""
        for name, counters in vars(self).items():
            counters += getattr(other, name)

    def add_trials(self, estimator_index: int, buckets: Ints, errors_m: Floats, radii_m: Floats) -> None:
        """Count one estimator's trials.

        Parameters
        ----------
        buckets : ndarray of int, shape (trials, links)
            The bucket of each drawn link, in [0, 2 * BUCKET_COUNT).
        errors_m, radii_m : ndarray, shape (trials,)
            NaN where there is no fix, or no radius.
        """
        counters = (counters[estimator_index] for counters in vars(self).values())
        _count_trials(buckets, errors_m, np.ascontiguousarray(radii_m), *counters)


@jit_inline
def _find_bin(value_m: float) -> int:
    return int(min(math.log(max(value_m / MIN_BIN_EDGE_M, 1.0)) * BINS_PER_NEPER, BIN_COUNT - 1))


@jit_kernel
def _count_trials(
    buckets: Ints, errors_m: Floats, radii_m: Floats,
    exceedances: Ints, error_sums: Ints, covered_counts: Ints, error_histogram: Ints, radius_histogram: Ints,
) -> None:  # fmt: skip
    for trial in range(len(errors_m)):
        error_m = NO_FIX_ERROR_M if math.isnan(errors_m[trial]) else min(errors_m[trial], MAX_ERROR_M)
        exceeded_count = min(max(math.ceil(error_m * THRESHOLDS_PER_M) - 1, 0), THRESHOLD_COUNT)
        quantized_error = int(error_m / ERROR_QUANTUM_M + 0.5)
        is_covered = errors_m[trial] <= radii_m[trial]
        for link in range(buckets.shape[1]):
            bucket = buckets[trial, link]
            exceedances[bucket, exceeded_count] += 1
            error_sums[bucket] += quantized_error
            covered_counts[bucket] += is_covered
        error_histogram[_find_bin(error_m)] += 1
        if math.isfinite(radii_m[trial]):
            radius_histogram[_find_bin(radii_m[trial])] += 1


class TrialStatistics:
    """Every estimator's statistics at one P(NLOS), from the accumulators of all folds.

    `link_count` is the number of links in those folds. The first axis of each result is the estimator.
    """

    def __init__(self, accumulators: Sequence[TrialAccumulator], link_count: int) -> None:
        def collect_folds(name: str) -> Ints:
            """Return shape (folds, classes, BUCKET_COUNT, estimators, ...)."""
            counters = np.stack([getattr(accumulator, name).swapaxes(0, 1) for accumulator in accumulators])
            return counters.reshape(len(accumulators), 2, BUCKET_COUNT, *counters.shape[2:])

        self._link_count = link_count
        self._exceedances = collect_folds("exceedances")
        self._error_sums, self._covered_counts = collect_folds("error_sums"), collect_folds("covered_counts")
        self._draws = self._exceedances[:, :, :, 0].sum(axis=-1, keepdims=True)  # equal for all estimators
        self._error_histograms = np.sum([a.error_histograms for a in accumulators], axis=0)
        self._radius_histograms = np.sum([a.radius_histograms for a in accumulators], axis=0)
        self.trial_count = int(self._error_histograms[0].sum())

    def estimate_outage(self) -> Estimate:
        """Return the outage at each of `OUTAGE_THRESHOLDS_M`, shape (estimators, THRESHOLD_COUNT)."""
        counts = self._draws[..., None] - self._exceedances[..., :-1].cumsum(axis=-1)
        estimate = self._estimate_fraction(counts.reshape(*counts.shape[:3], -1))
        return Estimate(*(part.reshape(-1, THRESHOLD_COUNT) for part in estimate))

    def estimate_coverage(self) -> Estimate:
        """Return the fraction of fixes within their 95% radius; NaN for an estimator without radii."""
        has_radii = self._radius_histograms.any(axis=1)
        return Estimate(*np.where(has_radii, self._estimate_fraction(self._covered_counts), np.nan))

    def estimate_mean_error_m(self) -> Estimate:
        """Return the mean horizontal error."""
        mean = self._compute_mean(self._error_sums) * ERROR_QUANTUM_M  # integers add up the same in any order
        sums = self._error_sums * ERROR_QUANTUM_M
        bin_centres_m = _compute_bin_edges(np.arange(BIN_COUNT) + 0.5)
        mean_square = (self._error_histograms * bin_centres_m**2).sum(axis=1) / self.trial_count
        trial_variance = np.maximum(mean_square - mean**2, 0.0)
        value, low, high = make_normal_interval(mean, self._compute_variance(sums, trial_variance))
        return Estimate(value, np.maximum(low, 0.0), high)

    def compute_median_error_m(self) -> Floats:
        """Return the median horizontal error, to 1%."""
        return _compute_medians(self._error_histograms)

    def compute_median_radius_m(self) -> Floats:
        """Return the median 95% radius, to 1%; NaN for an estimator without radii."""
        return _compute_medians(self._radius_histograms)

    def _estimate_fraction(self, counts: Ints) -> Estimate:
        fraction = self._compute_mean(counts)
        variance = self._compute_variance(counts, fraction * (1.0 - fraction))
        return make_wilson_interval(fraction, variance, self._link_count)

    def _compute_mean(self, sums: Array) -> Floats:
        return sums.sum(axis=(0, 1, 2)) / self._draws.sum()

    def _compute_variance(self, sums: Array, trial_variance: Floats) -> Floats:
        """Return the variance of the mean of `sums`, shape (folds, classes, BUCKET_COUNT, statistics)."""
        # With the statistics first, the rounding of each does not depend on how many there are.
        sums, draws = np.ascontiguousarray(np.moveaxis(sums, -1, 0)), self._draws[..., 0]
        sampling_variance = trial_variance / self.trial_count
        class_sums, class_draws = sums.sum(axis=-1), draws.sum(axis=-1)
        influence = sums - draws * (class_sums / np.maximum(class_draws, 1))[..., None]
        used_buckets = np.count_nonzero(draws, axis=-1)
        squares = np.square(influence).sum(axis=-1) / self.trial_count**2
        between_links = (squares * used_buckets / np.maximum(used_buckets - 1, 1)).sum(axis=(1, 2))
        # That sum holds the sampling variance once for each link of a trial, and should hold it once.
        between_links -= (draws.sum() / self.trial_count - 1) * sampling_variance
        # If a fold has only one or two links of a class, only the folds show how links differ.
        fold_means = class_sums.sum(axis=-1) / class_draws.sum(axis=-1)
        between_folds = fold_means.var(axis=-1) / max(len(class_draws) - 1, 1)
        return np.maximum.reduce([between_links, between_folds, sampling_variance])


def _compute_bin_edges(bins: Array) -> Floats:
    return MIN_BIN_EDGE_M * np.exp(bins / BINS_PER_NEPER)


def _compute_medians(histograms: Ints) -> Floats:
    """Return the interpolated median of each row; NaN for an empty one."""
    cumulative, rows = histograms.cumsum(axis=1), np.arange(len(histograms))
    half = cumulative[:, -1] / 2
    bins = np.argmax(cumulative >= half[:, None], axis=1)
    with np.errstate(invalid="ignore"):
        return _compute_bin_edges(bins + 1 - (cumulative[rows, bins] - half) / histograms[rows, bins])

import numpy as np
import pytest

from firstpath.evaluation.monte_carlo.accumulator import (
    BUCKET_COUNT,
    OUTAGE_THRESHOLDS_M,
    TrialAccumulator,
    TrialStatistics,
)


def compute_statistics(buckets, errors, radii=None):
    accumulator = TrialAccumulator(1)
    accumulator.add_trials(0, buckets, errors, np.full(len(errors), np.nan) if radii is None else radii)
    return TrialStatistics([accumulator], link_count=2 * BUCKET_COUNT)


def test_statistics_match_direct_computation():
    rng = np.random.default_rng(0)
    errors, radii = rng.lognormal(-1, 1, (2, 5001))
    statistics = compute_statistics(rng.integers(0, 2 * BUCKET_COUNT, (5001, 5)), errors, radii)
    np.testing.assert_allclose(
        statistics.estimate_outage().value[0], (errors[:, None] > OUTAGE_THRESHOLDS_M).mean(axis=0)
    )
    assert statistics.estimate_mean_error_m()[0] == pytest.approx(errors.mean(), abs=1e-5)
    assert statistics.estimate_coverage()[0] == pytest.approx(np.mean(errors <= radii))
    assert statistics.compute_median_error_m() == pytest.approx(np.median(errors), rel=0.005)
    assert statistics.compute_median_radius_m() == pytest.approx(np.median(radii), rel=0.005)


def test_no_fix_is_an_outage_and_is_not_covered():
    statistics = compute_statistics(np.zeros((2, 3), int), np.array([np.nan, 0.0]), np.array([np.nan, 1.0]))
    assert (statistics.estimate_outage()[0] == 0.5).all()
    assert statistics.estimate_coverage()[0] == 0.5


@pytest.mark.parametrize("trials", [200, 5000])
def test_interval_coverage_over_resampled_links(trials):
    """A trial's error is the mean of five links' errors, so over all possible links it is 1."""
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(200):
        link_errors, links = (
            rng.uniform(0, 2, 2 * BUCKET_COUNT),
            rng.integers(0, 2 * BUCKET_COUNT, (trials, 5)),
        )
        statistics = compute_statistics(links, link_errors[links].mean(axis=1))
        (_, low, high), outage = (
            statistics.estimate_mean_error_m(),
            np.array(statistics.estimate_outage())[:, 0, OUTAGE_THRESHOLDS_M == 1.0],
        )
        is_covered.append([low[0] <= 1.0 <= high[0], outage[1, 0] <= 0.5 <= outage[2, 0]])
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.04)


def test_folds_of_one_link_each_still_give_an_interval():
    accumulators = [TrialAccumulator(1) for _ in range(5)]
    for error, accumulator in enumerate(accumulators):
        accumulator.add_trials(
            0, np.zeros((1000, 5), int), np.full(1000, float(error)), np.full(1000, np.nan)
        )
    np.testing.assert_allclose(
        np.ravel(TrialStatistics(accumulators, link_count=5).estimate_mean_error_m()),
        [2, 0.614, 3.386],
        atol=1e-3,
    )

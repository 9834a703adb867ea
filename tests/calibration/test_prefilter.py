from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.calibration.prefilter import PREFILTERS, apply_prefilter, filter_bursts, rank_in_burst
from firstpath.core.errors import InputError


def filter_one(values, name="direct"):
    return apply_prefilter(values, [0, len(values)], name)[0]


def filter_many(bursts, name="direct"):
    return apply_prefilter(bursts.ravel(), np.arange(len(bursts) + 1) * bursts.shape[1], name)


def trim_tails(values):
    cut = len(values) // 10
    return np.sort(values)[cut : len(values) - cut]


def sum_squares(clusters):
    return sum(((cluster - cluster.mean()) ** 2).sum() for cluster in clusters)


def find_best_clusters(ordered):
    return min((np.split(ordered, cuts) for cuts in combinations(range(1, len(ordered)), 2)), key=sum_squares)


@given(st.integers(0, 2**32), st.integers(3, 45))
def test_the_published_prefilters_match_an_exhaustive_search(seed, count):
    values = 5 + np.random.default_rng(seed).exponential(0.3, count)
    clusters = find_best_clusters(trim_tails(values))
    largest = max(clusters, key=len)
    expected = {
        "trimmed": trim_tails(values).mean(),
        "maxave": largest.mean(),
        "maxcen": np.median(largest),
        "cenave": clusters[1].mean(),
        "cencen": np.median(clusters[1]),
    }
    assert {name: filter_one(values, name) for name in expected} == pytest.approx(expected)


@given(st.lists(st.integers(0, 7), max_size=24))
def test_k_means_is_exact_on_ranges_that_come_in_steps(steps):
    values = 30 + 0.01 * np.array([1, 2, 4] * 4 + steps)
    ordered = trim_tails(values)
    _, (lower_m,), (upper_m,) = filter_bursts(values, [0, len(values)], "cenave")
    actual = np.split(
        ordered, [np.searchsorted(ordered, lower_m), np.searchsorted(ordered, upper_m, "right")]
    )
    assert sum_squares(actual) == pytest.approx(sum_squares(find_best_clusters(ordered)), abs=1e-12)


@pytest.mark.parametrize("name", PREFILTERS)
@given(st.lists(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([np.nan, np.inf, -np.inf]), max_size=15)))
def test_each_burst_stands_alone_whatever_its_order_and_gaps(name, bursts):
    starts = np.cumsum([0, *map(len, bursts)])
    for burst, value in zip(
        bursts, apply_prefilter([x for b in bursts for x in b], starts, name), strict=True
    ):
        finite = sorted(filter(np.isfinite, burst))
        if finite:
            assert value == filter_one(finite, name)
            assert finite[0] - 1e-6 <= value <= finite[-1] + 1e-6
        else:
            assert np.isnan(value)


@pytest.mark.parametrize("name", PREFILTERS[2:])
def test_with_under_three_distinct_values_the_commonest_is_taken(name):
    assert filter_one([4.0] * 9, name) == 4.0
    assert filter_one([4.0] * 3 + [4.01] * 6, name) == pytest.approx(4.01)
    assert filter_one([4.0, 4.5], name) == 4.0


@pytest.mark.parametrize("count", [5, 30, 200])
@pytest.mark.parametrize("noise_m", [0.02, 0.05, 0.1])
def test_direct_is_unbiased_and_nearly_as_precise_as_the_mean_on_a_los_burst(noise_m, count):
    errors = filter_many(np.random.default_rng(0).normal(5, noise_m, (2000, count)).round(2)) - 5
    assert abs(errors.mean()) < 0.1 * noise_m
    assert errors.std() < 1.3 * noise_m / np.sqrt(count)


@pytest.mark.parametrize("is_nlos", [30, 60, 85])
@pytest.mark.parametrize("excess_m", [(0.35, 0.4), (0.15, 1.0), (2.0, 4.0)])
def test_direct_finds_the_lowest_mode_under_majority_nlos(excess_m, is_nlos):
    rng = np.random.default_rng(0)
    bursts = rng.normal(5, 0.02, (200, 100))
    bursts[:, :is_nlos] += rng.uniform(*excess_m, (200, is_nlos))
    assert np.abs(filter_many(bursts) - 5).mean() < 0.01


@pytest.mark.parametrize("outlier_m", [-97.4, 0.0, 1.9, 4.4])
@pytest.mark.parametrize(("count", "outlier_count"), [(5, 1), (20, 2), (100, 8)])
def test_direct_ignores_a_few_short_outliers(outlier_m, count, outlier_count):
    values = np.random.default_rng(0).normal(5, 0.02, count)
    values[:outlier_count] = outlier_m
    assert filter_one(values) == pytest.approx(5, abs=0.02)


@pytest.mark.parametrize(
    "values", [[4.1, 4.7], [4.1, 0.0], [4.1, 2.0, 4.1], [4.7, 4.1, 4.72], [-0.0, 0.0, 4.1, 4.1]]
)
def test_direct_on_the_few_repeats_of_one_round(values):
    assert filter_one(values) == pytest.approx(4.1)


@pytest.mark.parametrize("starts", [[], [0, 4], [-1, 2], [2, 1], [0.0, 3.0], [[0, 3]]])
def test_starts_that_would_take_the_kernel_out_of_bounds_are_refused(starts):
    with pytest.raises(InputError, match="starts"):
        apply_prefilter([1.0, 2.0, 3.0], starts)


def test_the_callers_ranges_are_left_in_their_order():
    values = np.linspace(5.1, 5.0, 100)
    assert filter_one(values) == pytest.approx(5.05)
    assert values[0] == 5.1


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match="maxcen"):
        filter_one([1.0], "median")


def test_ranks_count_each_link_in_table_order():
    assert rank_in_burst(np.array([4, 2, 4, 4, 2, 9])).tolist() == [0, 0, 1, 2, 1, 0]

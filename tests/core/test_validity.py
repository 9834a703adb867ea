import numpy as np
import pytest

from firstpath.core import validity

ANCHORS = np.array([(0, 0), (8, 0), (8, 6), (0, 6)], float)


def compute_ranges(positions, noise_std_m, decimals, seed=0):
    distances_m = np.linalg.norm(positions[:, None] - ANCHORS, axis=2)
    return (distances_m + np.random.default_rng(seed).normal(0, noise_std_m, distances_m.shape)).round(
        decimals
    )


def check_rounds(ranges_m):
    tag, links = np.zeros(1, validity.TAG_HISTORY)[0], np.zeros(ranges_m.shape[1], validity.LINK_HISTORY)
    return np.array(
        [[validity.check_range(tag, *pair) for pair in zip(links, row, strict=True)] for row in ranges_m]
    )


def make_circular_path(round_count, step_m):
    angles = np.arange(round_count) * step_m / 2
    return np.column_stack([4 + 2 * np.cos(angles), 3 + 2 * np.sin(angles)])


def test_zero_and_impossible_negative_are_invalid_but_slightly_negative_is_valid():
    ranges_m = np.array([0.0, -31.8, -1.0, -0.2, 1e-3, np.nan])
    expected = [np.nan, np.nan, np.nan, -0.2, 1e-3, np.nan]
    np.testing.assert_array_equal(validity.remove_invalid_ranges(ranges_m), expected)
    assert check_rounds(ranges_m[None, :4]).tolist() == [
        [validity.ZERO, validity.NEGATIVE, validity.NEGATIVE, validity.VALID]
    ]


def test_tdoa_beyond_baseline_is_invalid_and_zero_is_valid():
    assert validity.is_possible_tdoa(np.array([0.0, -5.1, 5.6, -9.0]), 5.0).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("freeze_index", [0, 20, 33, 47])
@pytest.mark.parametrize("decimals", [2, 3])
def test_frozen_range_is_stale_until_it_changes(freeze_index, decimals):
    ranges_m = compute_ranges(make_circular_path(120, 0.1), 0.03, decimals)
    ranges_m[freeze_index:100, 3] = ranges_m[freeze_index, 3]
    is_stale = check_rounds(ranges_m) == validity.STALE
    assert is_stale[freeze_index + 12 : 100, 3].all()
    assert not is_stale[100:].any()
    assert not is_stale[:, :3].any()


@pytest.mark.parametrize("noise_std_m", [0.0, 0.003, 0.01, 0.03, [0.004, 0.2, 0.2, 0.2]])
def test_resting_tag_with_centimetre_steps_is_not_stale(noise_std_m):
    assert not check_rounds(compute_ranges(np.tile([3.0, 2.0], (1000, 1)), noise_std_m, 2)).any()


@pytest.mark.parametrize("step_m", [0.02, 0.1])
def test_noise_free_range_at_closest_approach_is_not_stale(step_m):
    assert not check_rounds(compute_ranges(make_circular_path(700, step_m), 0.0, 2)).any()

import numpy as np
import pytest

from firstpath.tracking.smoothing.batch import BatchConfig, solve_batch
from tests.tracking.smoothing.simulated_logs import ANCHORS, compute_rmse, make_rounds, simulate_walk

ANCHOR_BIASES_M = np.array([0.12, -0.1, 0.05, -0.12, 0.05])


@pytest.mark.parametrize("uses_motion", [True, False])
def test_recovers_biases_and_range_scale(uses_motion):
    time_s, positions, ranges = simulate_walk(120.0)
    rounds, likelihoods = make_rounds(ranges=1.07 * ranges + 0.2 + ANCHOR_BIASES_M, time_s=time_s)
    solution = solve_batch(rounds, likelihoods, BatchConfig(uses_motion=uses_motion))
    assert solution.range_scale == pytest.approx(0.07, abs=0.01)
    assert solution.common_bias_m == pytest.approx(0.2, abs=0.08)
    assert solution.anchor_bias_m == pytest.approx(ANCHOR_BIASES_M, abs=0.04)
    assert compute_rmse(solution.positions, positions) < (0.04 if uses_motion else 0.06)


def test_motion_prior_does_not_bias_the_range_scale():
    time_s, _, ranges = simulate_walk(300.0, anchors=ANCHORS[:4], noise_m=0.1)
    solution = solve_batch(
        *make_rounds(ANCHORS[:4], ranges=ranges, time_s=time_s), BatchConfig(range_scale_std=0.1)
    )
    assert abs(solution.range_scale) < 0.01


def test_resting_tag_leaves_anchor_biases_uncertain():
    distances = np.linalg.norm(ANCHORS - [4.0, 3.0], axis=1)
    ranges = distances + np.random.default_rng(0).normal(0.0, 0.03, (600, 5))
    solution = solve_batch(*make_rounds(ranges=ranges, time_s=np.arange(600) / 10))
    assert np.sqrt(solution.site_covariance.diagonal()[2:]).min() > 0.6 * BatchConfig().anchor_bias_std_m


def test_round_weights_discount_the_site_but_not_the_positions():
    _, _, ranges = simulate_walk(60.0)
    problem, config = make_rounds(ranges=ranges), BatchConfig(anchor_bias_std_m=1e-4, range_scale_std=1e-5)
    full, light = (solve_batch(*problem, config, round_weights=np.full(600, w)) for w in (1.0, 0.1))
    assert light.site_covariance[0, 0] == pytest.approx(10 * full.site_covariance[0, 0], rel=0.15)
    assert np.median(light.covariances[:, 0, 0] / full.covariances[:, 0, 0]) == pytest.approx(1.0, abs=0.1)


def test_undetermined_rounds_are_nan():
    _, _, ranges = simulate_walk(2.0)
    ranges[3, 1:] = ranges[7] = np.nan
    solution = solve_batch(*make_rounds(ranges=ranges))
    assert np.flatnonzero(np.isnan(solution.positions[:, 0])).tolist() == [3, 7]
    assert np.isfinite(np.delete(solution.covariances, [3, 7], axis=0)).all()


@pytest.mark.parametrize("time_s", [None, [0.0, 1.0]])
def test_log_without_values_returns_the_prior(time_s):
    solution = solve_batch(*make_rounds(ranges=np.full((2, 5), np.nan), time_s=time_s))
    assert np.isnan(solution.positions).all()
    assert solution.common_bias_m == 0.0

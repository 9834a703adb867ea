"""The kernels against plain references, and the covariance against Monte Carlo runs."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from firstpath.core.arrays import CACHE_LINE_BYTES
from firstpath.error_models.mixture.model import DEFAULT_PARAMETERS, MixtureErrorModel
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.tracking.kernels.bias_prior import replace_prior
from firstpath.tracking.kernels.constants import ERRORS
from firstpath.tracking.kernels.state import FIRST_LINK_STATE, TRACK
from firstpath.tracking.radius import compute_radius95
from firstpath.tracking.tracker import Tracker
from firstpath.utils.jit.decorators import jit_kernel
from tests.tracking.reference_filter import ReferenceFilter
from tests.tracking.walks import HALL, TIMES_S, compute_ranges, make_circle, make_rounds

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.floats(0, 1.5))
def test_filter_matches_dense_reference(seed, speed_m_s):
    rng, tracker = np.random.default_rng(seed), Tracker(HALL)
    path = make_circle(rng.uniform([5, 4], [15, 8]), 3.0, speed_m_s, TIMES_S[:25])
    ranges = compute_ranges(HALL, path) + rng.normal(0, 0.02, (25, 5)) + rng.normal(0, 0.05, 5)
    for time_s, row in zip(TIMES_S[:10], ranges, strict=False):
        tracker.update(time_s, row)
    track = tracker._driver.table.tracks[0]
    track["hypothesis_age_s"] = -np.inf  # holds the priors fixed
    reference = ReferenceFilter(track.copy())
    for time_s, row in zip(TIMES_S[10:], ranges[10:], strict=False):
        reference.predict(0.1)
        reference.correct(row)
        fix, mean = tracker.update(time_s, row), reference.get_mean()
        assert np.allclose([fix.position, fix.velocity], [mean[:2], mean[3:5]], rtol=0, atol=1e-6)
    covariances = track["covariance"][:, : reference.size, : reference.size]
    assert np.allclose(covariances, reference.covariances, rtol=0, atol=1e-7)


@jit_kernel
def replace_first_prior(tracks, mean, variance):
    replace_prior(tracks[0], 0, mean, variance)


@given(SEEDS, st.floats(-1, 2), st.floats(1e-3, 4))
def test_replacing_a_prior_equals_solving_again_with_it(seed, prior_mean, prior_variance):
    rng, size, state = np.random.default_rng(seed), FIRST_LINK_STATE + 2, FIRST_LINK_STATE
    jacobian, values = rng.normal(size=(30, size)), rng.normal(size=30)

    def solve_posterior(mean, variance):
        precision, information = jacobian.T @ jacobian, jacobian.T @ values
        precision[state, state] += 1 / variance
        information[state] += mean / variance
        return np.linalg.solve(precision, information), np.linalg.inv(precision)

    tracks = np.zeros(1, TRACK)
    track = tracks[0]
    track["link_count"], track["links"]["prior_mean"], track["links"]["prior_variance"] = 1, 0.1, 0.02
    track["mean"][:, :size], track["covariance"][:, :size, :size] = solve_posterior(0.1, 0.02)
    replace_first_prior(tracks, prior_mean, prior_variance)
    expected_mean, expected_covariance = solve_posterior(prior_mean, prior_variance)
    assert np.allclose(track["mean"][:, :size], expected_mean)
    assert np.allclose(track["covariance"][:, :size, :size], expected_covariance)


@pytest.mark.parametrize("speed_m_s", [0.0, 1.0])
@pytest.mark.parametrize("rate_hz", [2, 10, 50])
def test_nees_is_within_chi_square_bounds(speed_m_s, rate_hz):
    """Errors of a LOS-only model, each part drawn as documented. The runs are independent."""
    parameters = DEFAULT_PARAMETERS.copy()
    parameters[:2] = -20.0  # the log odds of the NLOS components
    model = dataclasses.replace(DEFAULT_MODEL, error_model=MixtureErrorModel.from_parameters(parameters, 0.3))
    los_std_m = np.exp(parameters[5]) * np.sqrt(5 / 3)
    rng, run_count, times_s, nees = np.random.default_rng(0), 100, np.arange(8 * rate_hz) / rate_hz, []
    correlation = 1 / (1 + (1 / ERRORS.path_time_s + speed_m_s / ERRORS.los_length_m) / rate_hz)
    lags = np.abs(np.subtract.outer(*[np.arange(len(times_s))] * 2))
    path_factor = np.linalg.cholesky(ERRORS.path_fraction * los_std_m**2 * correlation**lags)
    for _ in range(run_count):
        path = make_circle(rng.uniform([6, 4], [14, 8]), 3.0, speed_m_s, times_s, rng.uniform(0, 7))
        ranges = compute_ranges(HALL, path + rng.normal(0, ERRORS.phase_centre_std_m, 2))
        ranges *= rng.normal(1, ERRORS.scale_std)
        ranges += rng.normal(0, rng.choice([ERRORS.calibrated_bias_std_m, 0.3]))
        ranges += rng.normal(0, los_std_m * np.sqrt(ERRORS.delay_fraction), 5)
        ranges += path_factor @ rng.normal(size=ranges.shape) + rng.normal(0, 0.06, ranges.shape)
        fix = Tracker(model=model).estimate_positions(make_rounds(HALL, times_s, ranges))[-1]
        nees.append((fix.position - path[-1]) @ np.linalg.solve(fix.covariance, fix.position - path[-1]))
    low, high = stats.chi2.interval(0.99, 2 * run_count)
    assert low < sum(nees) < high


@given(st.floats(0, 1), st.floats(0, np.pi))
def test_radius95_holds_95_percent_of_a_gaussian(axis_ratio, angle):
    root = np.diag([1, axis_ratio]) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    points, covariance = np.random.default_rng(0).normal(size=(50_000, 2)) @ root, root.T @ root
    radius = compute_radius95(covariance[0, 0], covariance[0, 1], covariance[1, 1])
    assert np.mean(np.hypot(*points.T) < radius) == pytest.approx(0.95, abs=0.005)


def test_track_record_fills_whole_cache_lines():
    assert TRACK.itemsize % CACHE_LINE_BYTES == 0

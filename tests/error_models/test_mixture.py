import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from firstpath.calibration.range_calibration import NO_CALIBRATION
from firstpath.core.measurements import Measurements
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import compute_features
from firstpath.error_models.mixture.model import DEFAULT_PARAMETERS, MixtureErrorModel
from firstpath.error_models.mixture.objective import GroundTruth, compute_nll
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import (
    CENTRE,
    CORRECTED,
    NEGATIVE_ERROR_SCALE,
    OUTLIER_DENSITY,
    P_NLOS,
    POSITIVE_ERROR_SCALE,
    SIGMA,
    WEIGHT,
)
from tests.positioning.posterior_reference import compute_component_densities

seeds = st.integers(0, 2**32 - 1)
USED = [FEATURES.index(name) for name in ("range", "noise")]


def make_random_case(seed, count=6):
    """Return random ranges, their mixture parameters by plain NumPy, and the kernel's likelihoods."""
    rng = np.random.default_rng(seed)
    rows = Measurements({"range_m": rng.uniform(1, 20, count), "noise_std": rng.uniform(20, 90, count)})
    error_model = MixtureErrorModel.from_parameters(DEFAULT_PARAMETERS, 0.0)
    record = error_model.mixture[0]
    record["lower_bound"], record["upper_bound"], record["inverse_length_scale"][USED] = (
        -10.0,
        10.0,
        rng.uniform(0.5, 1.5, 2),
    )
    record["inducing_points"][USED] = rng.uniform(0, 5, (2, 48))
    record["linear_weights"][USED], record["kernel_weights"] = (
        rng.normal(0, 0.03, (2, 11)),
        rng.normal(0, 0.1, (8, 48)),
    )

    z = compute_features(rows, False)[:, USED] * record["inverse_length_scale"][USED]
    kernels = np.exp(-0.5 * np.square(z[:, :, None] - record["inducing_points"][USED]).sum(axis=1))
    parameters = record["intercept"] + z @ record["linear_weights"][USED]
    parameters[:, :8] += kernels @ record["kernel_weights"].T
    return rows.range_m, parameters, Model(NO_CALIBRATION, error_model, False, "").predict_likelihoods(rows)


@given(seeds, st.integers(1, 40))
def test_likelihoods_match_the_reference(seed, count):
    ranges, parameters, range_likelihoods = make_random_case(seed, count)
    zeros = np.zeros((len(ranges), 1))
    expected = {
        WEIGHT: softmax(np.hstack([zeros, parameters[:, :2]]), axis=1),
        CENTRE: ranges[:, None] - parameters[:, 4:5] - np.hstack([zeros, np.exp(parameters[:, 2:4])]),
        POSITIVE_ERROR_SCALE: np.exp(parameters[:, 5:8] + parameters[:, 8:]),
        NEGATIVE_ERROR_SCALE: np.exp(parameters[:, 5:8] - parameters[:, 8:]),
    }
    for column, values in expected.items():
        np.testing.assert_allclose(range_likelihoods[:, column : column + 3], values, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(range_likelihoods[:, P_NLOS], 1 - range_likelihoods[:, WEIGHT])


@given(seeds)
def test_sigma_is_the_rms_error_about_the_corrected_range(seed):
    range_likelihood = make_random_case(seed, 1)[2][0]
    steps = np.linspace(-12, 12, 6001)
    offsets_m, widths = 0.01 * np.sinh(steps), 0.01 * np.cosh(steps) * (steps[1] - steps[0])
    mass = (
        compute_component_densities(range_likelihood, range_likelihood[CORRECTED] + offsets_m).sum(axis=0)
        * widths
    )
    np.testing.assert_allclose(
        [mass.sum(), np.sqrt(mass @ offsets_m**2)], [1, range_likelihood[SIGMA]], rtol=2e-3
    )


@given(seeds)
def test_the_fit_maximises_the_same_density_by_its_true_gradient(seed):
    ranges, parameters, range_likelihoods = make_random_case(seed)
    rng = np.random.default_rng(seed)
    errors, weights = rng.exponential(0.5, 6) - 0.1, rng.random(6)
    densities = [
        compute_component_densities(range_likelihood, r - e).sum()
        for range_likelihood, r, e in zip(range_likelihoods, ranges, errors, strict=True)
    ]
    value, _ = compute_nll(parameters.T, GroundTruth(errors, np.full(6, np.nan), weights))
    np.testing.assert_allclose(value, -weights @ np.log(np.array(densities) + OUTLIER_DENSITY), rtol=1e-7)

    errors[:2] = np.nan
    ground_truth, step = (
        GroundTruth(errors, np.array([0, 1, 0, 1, np.nan, 1]), weights),
        1e-6 * rng.normal(size=(11, 6)),
    )
    change = (
        compute_nll(parameters.T + step, ground_truth)[0] - compute_nll(parameters.T - step, ground_truth)[0]
    )
    np.testing.assert_allclose(
        change / 2, np.sum(compute_nll(parameters.T, ground_truth)[1] * step), rtol=1e-4, atol=1e-11
    )

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstpath.core.measurements import Measurements
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import CENTRE, OUTLIER_DENSITY, evaluate_component, get_component
from firstpath.positioning.site import pad_to_3d
from firstpath.positioning.solver_config import SolverConfig
from firstpath.tracking.smoothing.batch import BatchConfig, BatchProblem
from firstpath.tracking.smoothing.factors import concatenate_factors, make_anchor_pair_factors
from firstpath.tracking.smoothing.kernels.banded import BANDWIDTH
from firstpath.tracking.smoothing.kernels.links import pool_los_evidence
from firstpath.tracking.smoothing.kernels.motion import (
    interpolate_covariances,
    propagate_maxima,
    sum_neighbours,
)
from tests.tracking.smoothing.dense_reference import predict_values, solve_dense
from tests.tracking.smoothing.simulated_logs import (
    ANCHORS,
    ANCHORS_3D,
    compute_distances,
    make_path,
    make_rounds,
)

ROUND_COUNT = 6


def make_problem(seed, kind, anchors, is_timed):
    generator = np.random.default_rng(seed)
    time_s = np.cumsum(generator.exponential(0.12, ROUND_COUNT))
    positions = make_path(time_s, anchors.shape[1])
    ranges = compute_distances(positions, anchors) + generator.normal(0.03, 0.1, (ROUND_COUNT, len(anchors)))
    arguments = {
        "ranges": {"ranges": ranges},
        "arrivals": {"toa_m": ranges + generator.normal(0, 50, (ROUND_COUNT, 1))},
        "shared reference": {
            "tdoa_m": ranges - ranges[:, :1],
            "reference_anchor": 0,
            "ranges": {1: ranges[:, 1]},
        },
        "chain": {"tdoa_m": {(k, k - 1): ranges[:, k] - ranges[:, k - 1] for k in range(1, len(anchors))}},
    }[kind]
    rounds, likelihoods = make_rounds(anchors, time_s=time_s if is_timed else None, **arguments)
    initial = pad_to_3d(positions + generator.normal(0, 0.03, positions.shape))
    return BatchProblem(rounds, likelihoods, BatchConfig(), SolverConfig().to_array(), initial), generator


def add_anchor_parameters(problem, anchors):
    """Add the anchors' displacements to the site parameters, and ranges between three pairs of anchors."""
    first_coordinate, pairs = len(problem.site_scales), np.array([[0, 1], [1, 3], [2, 4]])
    problem.site_scales = np.append(problem.site_scales, np.full(2 * len(anchors) + 1, 0.3))
    ranges_m = np.linalg.norm(anchors[pairs[:, 0]] - anchors[pairs[:, 1]], axis=1) + 0.1
    likelihoods = DEFAULT_MODEL.predict_likelihoods(Measurements({"range_m": ranges_m}))
    pair_factors = make_anchor_pair_factors(
        pairs, pad_to_3d(anchors), likelihoods, len(problem.site_scales) - 1
    )
    problem.factors = concatenate_factors(problem.factors, pair_factors)
    return first_coordinate


@pytest.mark.parametrize("kind", ["ranges", "arrivals", "shared reference", "chain"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([ANCHORS, ANCHORS_3D]), st.booleans(), st.booleans())
def test_step_and_covariance_match_dense_reference(kind, seed, anchors, is_timed, moves_anchors):
    problem, generator = make_problem(seed, kind, anchors, is_timed)
    first_coordinate = add_anchor_parameters(problem, anchors) if moves_anchors else -1
    solver, dimensions = problem.make_solver(), problem.dimensions
    solver.first_coordinate, solver.psds = first_coordinate, generator.uniform(0.05, 2.0, solver.psds.shape)
    solver.site[: 2 + len(anchors)] = generator.normal(0, 0.005, 2 + len(anchors))
    solver.discounts = generator.uniform(0.2, 1.0, len(solver.discounts))
    knots, site = solver.knots.copy(), solver.site.copy()

    solver.take_step()
    step = np.concatenate([(solver.knots - knots)[:, :dimensions].ravel(), solver.site - site])
    solver.knots, solver.site = knots, site
    expected_step, expected = solve_dense(solver)
    assert step == pytest.approx(expected_step, abs=1e-5)

    count, equations = dimensions * len(knots), solver.equations
    assert equations.site_covariance == pytest.approx(expected[count:, count:], rel=1e-4, abs=1e-8)
    sensitivities, covariances = equations.compute_sensitivities(), np.zeros((len(knots) - 1, 3, 3))
    band, fractions = equations.compute_conditional_covariance(), np.full(len(covariances), 0.3 * is_timed)
    scaled = sensitivities @ equations.site_covariance
    interpolate_covariances(
        band, scaled, sensitivities, dimensions, np.arange(len(fractions)), fractions, covariances
    )
    for knot, fraction in enumerate(fractions):
        mixing = np.kron([1 - fraction, fraction], np.eye(dimensions))
        block = expected[
            dimensions * knot : dimensions * (knot + 2), dimensions * knot : dimensions * (knot + 2)
        ]
        assert covariances[knot, :dimensions, :dimensions] == pytest.approx(
            mixing @ block @ mixing.T, rel=1e-4, abs=1e-7
        )
    assert not band[-BANDWIDTH:].any()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0.5, 4.0))
def test_score_is_the_slope_of_the_log_likelihood(seed, noise_scale):
    problem, _ = make_problem(seed, "ranges", ANCHORS, True)
    likelihoods = DEFAULT_MODEL.predict_likelihoods(problem.rounds.measurements)
    solver = problem.make_solver()
    solver.noise_scale = noise_scale
    solver.evaluate_factors()
    residuals_m = predict_values(solver, np.append(solver.knots[:, :2], solver.site)) - likelihoods[:, CENTRE]

    def compute_log_density(row, shift_m):
        distance_m = likelihoods[row, CENTRE] + (residuals_m[row] + shift_m) / noise_scale
        return np.log(
            OUTLIER_DENSITY
            + sum(evaluate_component(get_component(likelihoods, row, k), distance_m)[0] for k in range(3))
        )

    slopes = [
        (compute_log_density(row, 1e-4) - compute_log_density(row, -1e-4)) / 2e-4
        for row in range(len(residuals_m))
    ]
    assert solver.residuals_m == pytest.approx(residuals_m, abs=1e-9)
    assert solver.terms.scores == pytest.approx(slopes, rel=5e-3, abs=0.05)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 12))
def test_local_passes_match_dense_kernels(seed, count):
    generator = np.random.default_rng(seed)
    times_s, values = np.cumsum(generator.exponential(1.0, count)), generator.random((count, 2))
    kernel, decays = np.exp(-np.abs(times_s[:, None] - times_s)), np.exp(-np.diff(times_s, append=np.inf))
    sums, peaks = np.empty_like(values), values[:, 0].copy()
    sum_neighbours(values, decays, sums)
    propagate_maxima(peaks, decays)
    assert sums == pytest.approx(kernel @ values)
    assert peaks == pytest.approx((kernel * values[:, 0]).max(axis=1))

    priors, posteriors = values.T.astype(np.float32, order="C")
    pooled, neighbours = np.empty(count, np.float32), kernel - np.eye(count)
    pool_los_evidence(
        priors,
        posteriors,
        np.ones(count),
        np.arange(count) - 1,
        np.roll(decays, 1),
        1.0,
        np.zeros((count, 6)),
        pooled,
    )
    observed, expected = (
        (neighbours @ p + priors) / (neighbours.sum(axis=1) + 1) for p in (posteriors, priors)
    )
    odds = priors / (1 - priors) * observed / (1 - observed) * (1 - expected) / expected
    assert pooled == pytest.approx(odds / (1 + odds), rel=1e-3)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.positioning.arrival_times import CLOCK
from firstpath.positioning.posterior.lane_math import approximate_log2, approximate_power_of_two
from firstpath.positioning.posterior.likelihood import LOG_DENSITY, STATE_SIZE, fill_log_densities
from firstpath.positioning.posterior.standard_draws import STANDARD_DRAWS
from firstpath.positioning.posterior.terms import TERM_COLUMNS, TERM_SIZE, fill_terms, make_round_model
from firstpath.positioning.solver_config import SolverConfig
from firstpath.utils.jit.decorators import jit_kernel
from firstpath.utils.jit.simd import load_lanes, store_lanes
from tests.positioning.helpers import (
    NLOS_FRACTION,
    compute_errors,
    compute_nees,
    compute_ranges,
    simulate_rounds,
    solve_simulated_rounds,
)
from tests.positioning.posterior_reference import (
    compute_arrival_grid_posterior,
    compute_grid_posterior,
    compute_likelihood,
)

RANDOM_SEEDS = st.integers(0, 2**32 - 1)


@jit_kernel
def evaluate_log_densities(anchors, range_likelihoods, solver_config, terms, local_anchors, values_m, states):
    layout = fill_terms(anchors, None, range_likelihoods, solver_config, terms, local_anchors, values_m)
    fill_log_densities(terms, make_round_model(solver_config, layout, True), states, states.shape[1])


@jit_kernel
def apply_lane_math(values):
    store_lanes(values, 0, 0, approximate_log2(load_lanes(values, 0, 0)))
    store_lanes(values, 1, 0, approximate_power_of_two(load_lanes(values, 1, 0)))


@given(RANDOM_SEEDS)
def test_lane_math_matches_numpy(seed):
    exponents = np.random.default_rng(seed).uniform(-99, 99, 8)
    values = np.array([2**exponents, exponents], np.float32)
    apply_lane_math(values)
    np.testing.assert_allclose(values[0], exponents, atol=2e-3)
    np.testing.assert_allclose(values[1], 2**exponents, rtol=2e-4)


@given(RANDOM_SEEDS, st.integers(2, 64))
def test_likelihood_matches_the_reference(seed, anchor_count):
    rng = np.random.default_rng(seed)
    (anchors,), tag, (range_likelihoods,) = simulate_rounds(rng, 1, anchor_count, 3)
    positions, states = tag + rng.normal(0, 0.3, (8, 3)), np.zeros((STATE_SIZE, 8), np.float32)
    states[:3] = (positions - anchors.mean(axis=0)).T
    buffers = np.empty((TERM_SIZE, TERM_COLUMNS), np.float32), np.empty((64, 3)), np.empty(64)
    evaluate_log_densities(
        anchors, range_likelihoods, SolverConfig(nlos_fraction=NLOS_FRACTION).to_array(), *buffers, states
    )
    expected = compute_likelihood(anchors, range_likelihoods, NLOS_FRACTION, positions)
    np.testing.assert_allclose(2.0 ** states[LOG_DENSITY].astype(float), expected, rtol=0.01)


@pytest.mark.parametrize("variant", range(4))
def test_standard_draws_follow_the_proposal_density(variant):
    """Weighted by a Gaussian over that density, they have the Gaussian's moments."""
    axes, draws = (
        [0, 1, *[2] * (variant & 1), *[3] * (variant >> 1)],
        STANDARD_DRAWS[4 * variant : 4 * variant + 4],
    )
    squared = np.square(draws).sum(axis=0)
    weights = np.exp(-squared / 2 / 0.4**2) * (1 + squared) ** (3 if variant == 3 else 2)
    covariance = np.cov(draws[axes], aweights=weights, bias=True)
    np.testing.assert_allclose(covariance / 0.4**2, np.eye(len(axes)), atol=0.2)


@pytest.mark.parametrize(
    ("anchor_count", "reference", "compute_posterior"),
    [
        (4, None, compute_grid_posterior),
        (8, None, compute_grid_posterior),
        (6, CLOCK, compute_arrival_grid_posterior),
    ],
)
def test_fix_is_as_accurate_as_a_dense_grid(anchor_count, reference, compute_posterior):
    anchors, tags, range_likelihoods = simulate_rounds(np.random.default_rng(anchor_count), 30, anchor_count)
    fixes, coverages, loss_ratios = (
        solve_simulated_rounds(anchors, range_likelihoods, reference=reference),
        [],
        [],
    )
    for k, fix in enumerate(fixes):
        positions, weights = compute_posterior(
            anchors[k, :, :2], range_likelihoods[k], NLOS_FRACTION, tags[k, :2]
        )
        coverages.append(weights @ (np.linalg.norm(positions - fix.position[:2], axis=1) <= fix.radius95_m))
        estimates = [fix.position[:2], positions[np.argmax(weights)], weights @ positions]
        losses = [weights @ np.linalg.norm(positions - estimate, axis=1) for estimate in estimates]
        loss_ratios.append(losses[0] / min(losses[1:]))
    assert 0.94 < np.mean(coverages) < 0.98
    assert np.mean(loss_ratios) < 1.03


@pytest.mark.parametrize("anchor_count", [2, 3])
def test_radius_holds_a_posterior_that_curves_around_the_anchors(anchor_count):
    anchors, tags, range_likelihoods = simulate_rounds(np.random.default_rng(0), 20, anchor_count)
    layout, tag = np.array([[0, 0, 0], [3, 0, 0], [1.5, 2.5, 0]])[:anchor_count], np.array([12.0, 9.0, 0.0])
    changes_m = compute_ranges(layout, tag) - compute_ranges(anchors, tags)
    fields = view_likelihood_fields(range_likelihoods)
    fields["centre_m"] += changes_m[..., None]
    fields["measured_m"] = fields["corrected_m"] = fields["measured_m"] + changes_m
    angles, distances_m = np.meshgrid(np.linspace(-np.pi, np.pi, 600), np.linspace(9, 17, 100))
    positions = 1.5 + (distances_m * np.array([np.cos(angles), np.sin(angles)])).reshape(2, -1).T
    fixes, coverages = solve_simulated_rounds(np.tile(layout, (20, 1, 1)), range_likelihoods), []
    for fix, likelihoods in zip(fixes, range_likelihoods, strict=True):
        densities = compute_likelihood(layout[:, :2], likelihoods, NLOS_FRACTION, positions)
        is_inside = np.linalg.norm(positions - fix.position[:2], axis=1) <= fix.radius95_m
        coverages.append(np.average(is_inside, weights=densities * distances_m.ravel()))
    assert 0.93 < np.mean(coverages) < 0.99


@pytest.mark.parametrize(
    ("anchor_count", "dimensions", "reference"), [(8, 2, None), (24, 3, None), (24, 2, CLOCK)]
)
def test_los_nees_is_within_chi_square_bounds(anchor_count, dimensions, reference):
    round_count, rng = 1000, np.random.default_rng(2)
    anchors, tags, range_likelihoods = simulate_rounds(
        rng, round_count, anchor_count, dimensions, has_nlos=False
    )
    fixes = solve_simulated_rounds(anchors, range_likelihoods, 0.0 if dimensions == 2 else np.nan, reference)
    low, high = stats.chi2.interval(0.999, round_count * dimensions)
    assert low < compute_nees(fixes, tags, dimensions).sum() < high


@pytest.mark.parametrize(
    ("anchor_count", "dimensions", "round_count", "max_nees"),
    [(3, 2, 20_000, 1.25), (5, 2, 20_000, 1.2), (16, 2, 3000, 1.1), (64, 2, 3000, 1.1),
     (6, 3, 20_000, 1.3), (24, 3, 3000, 1.1)],
)  # fmt: skip
def test_radius95_coverage_and_nees_under_nlos(anchor_count, dimensions, round_count, max_nees):
    """With few anchors the NEES is far from chi-square: rare rounds with several NLOS links dominate it."""
    rng, height = np.random.default_rng(1), 0.0 if dimensions == 2 else np.nan
    anchors, tags, range_likelihoods = simulate_rounds(rng, round_count, anchor_count, dimensions)
    fixes = solve_simulated_rounds(anchors, range_likelihoods, height, nlos_correlation=0.0)
    assert 0.95 < np.mean(compute_errors(fixes, tags) <= fixes.radius95_m) < 0.985
    assert 0.9 < np.mean(compute_nees(fixes, tags, dimensions)) / dimensions < max_nees


@given(RANDOM_SEEDS, st.integers(4, 12), st.sampled_from([0.0, 0.3]))
def test_fix_is_equivariant_under_translation_rotation_and_anchor_order(
    seed, anchor_count, common_bias_std_m
):
    rng = np.random.default_rng(seed)
    anchors, _, range_likelihoods = simulate_rounds(rng, 20, anchor_count)
    angle, shift, order = rng.uniform(0, 2 * np.pi), np.array([5e6, -3e5, 0]), rng.permutation(anchor_count)
    rotation = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    before = solve_simulated_rounds(anchors, range_likelihoods, common_bias_std_m=common_bias_std_m)
    after = solve_simulated_rounds(
        (anchors @ rotation + shift)[:, order].copy(),
        range_likelihoods[:, order].copy(),
        common_bias_std_m=common_bias_std_m,
    )
    differences_m = compute_errors(after, before.position @ rotation + shift)
    assert np.median(differences_m) < 1e-3
    assert (
        np.mean(differences_m < 0.2 * before.radius95_m) >= 0.95
    )  # a tie between guesses may break either way


@given(RANDOM_SEEDS, st.integers(0, 8), st.booleans(), st.sampled_from([None, CLOCK, 1.0]))
def test_every_usable_status_has_a_finite_position_and_radius(seed, anchor_count, estimates_z, reference):
    rng = np.random.default_rng(seed)
    anchors, _, range_likelihoods = simulate_rounds(rng, 20, anchor_count, 3)
    extremes = np.array([np.nan, np.inf, -np.inf, 0.0, -5.0, 1e-30, 9e3, 1e8, 1e300])
    anchors = np.where(rng.random(anchors.shape) < 0.1, rng.choice(extremes, anchors.shape), anchors)
    is_corrupt, fields = (
        rng.random(range_likelihoods.shape[:2]) < 0.3,
        view_likelihood_fields(range_likelihoods),
    )
    values = rng.choice(extremes, is_corrupt.sum())
    fields["measured_m"][is_corrupt] = fields["corrected_m"][is_corrupt] = fields["centre_m"][
        is_corrupt, 0
    ] = values
    fixes = solve_simulated_rounds(anchors, range_likelihoods, np.nan if estimates_z else 1.0, reference)
    is_usable = np.isin(fixes.status, ["ok", "ambiguous_z", "ambiguous"])
    assert np.isfinite(fixes.values[is_usable, :13]).all()
    assert np.isnan(fixes.position[fixes.status == "too_few"]).all()

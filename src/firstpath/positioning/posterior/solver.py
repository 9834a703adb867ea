"""The posterior fix of one round, from a likelihood for each measurement.

Closed-form guesses start a search for the posterior's modes. Weighted samples around the modes stand for the
whole posterior, and give the position, the covariance, the radius and the status.
"""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.fix_layout import (
    AMBIGUOUS,
    AMBIGUOUS_Z,
    COVARIANCE,
    FIX_SIZE,
    POOR_FIT,
    POSITION,
    POSITION_STD,
    RADIUS95,
    RANGES_USED,
    STATUS,
    TOO_FEW,
)
from firstpath.core.limits import MAX_ANCHORS
from firstpath.positioning.posterior.initial_states import MAX_GUESSES, choose_initial_states, fill_guesses
from firstpath.positioning.posterior.integrity import (
    check_ambiguity,
    check_goodness_of_fit,
    compute_solution_separation,
    is_height_unreliable,
    select_primary_mode,
)
from firstpath.positioning.posterior.lane_math import approximate_power_of_two
from firstpath.positioning.posterior.likelihood import (
    LOG_DENSITY,
    STATE_COLUMNS,
    STATE_SIZE,
    X,
    Y,
    Z,
    fill_log_densities,
    load_states,
)
from firstpath.positioning.posterior.mode_search import MODE_SIZE, MODE_WEIGHT, find_modes
from firstpath.positioning.posterior.region import (
    SearchRegion,
    compute_default_side_prior,
    compute_region_prior,
    make_search_region,
)
from firstpath.positioning.posterior.sampling import (
    SAMPLE_SIZE,
    compute_importance_weights,
    draw_samples,
    select_modes,
    update_mode_weights,
)
from firstpath.positioning.posterior.summary import (
    add_unsampled_moments,
    minimize_expected_loss,
    write_uncertainty,
)
from firstpath.positioning.posterior.terms import (
    TERM_COLUMNS,
    TERM_SIZE,
    RoundModel,
    fill_terms,
    make_round_model,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper
from firstpath.utils.jit.simd import LANE_COUNT, load_lanes

MIN_HORIZONTAL_RADIUS_M = 1e-3  # anchors on one pole give a distance and no direction
MAX_SHIFT_FRACTION = 0.25  # of the distance from the primary mode to a competing one
# A likelihood is least exact for NLOS links, so the radius leaves less outside once one is probable,
# and if no redundant measurement could reveal one.
TAIL_PROBABILITY, NLOS_TAIL_MARGIN = 0.05, 0.03
CHI_SQUARE_95 = -2.0 * math.log(TAIL_PROBABILITY)  # with 2 degrees of freedom


@jit_helper
def solve_round(
    anchors: Floats, reference_anchors: Floats | None, range_likelihoods: Floats, height: float,
    solver_config: Floats, has_fixed_position: bool, fix: Floats,
) -> None:  # fmt: skip
    """Solve one round, with `reference_anchors` as `convert_round` writes them; see `solve_posterior`."""
    terms = allocate_stack_array(np.float32, TERM_SIZE, TERM_COLUMNS)
    local_anchors = allocate_stack_array(np.float64, MAX_ANCHORS, 3)
    values_m = allocate_stack_array(np.float64, MAX_ANCHORS)
    layout = fill_terms(
        anchors, reference_anchors, range_likelihoods, solver_config, terms, local_anchors, values_m
    )
    model, centroid = make_round_model(solver_config, layout, math.isnan(height)), layout.centroid
    given = fix[POSITION], fix[POSITION + 1], fix[POSITION + 2]
    for k in range(FIX_SIZE):
        fix[k] = math.nan
    is_determined = model.redundancy >= 0 and layout.horizontal_rms_radius_m > MIN_HORIZONTAL_RADIUS_M
    if not is_determined or (has_fixed_position and math.isnan(given[0])):
        fix[RANGES_USED], fix[STATUS] = layout.term_count, TOO_FEW
        return

    guesses, box = allocate_stack_array(np.float64, MAX_GUESSES, 3), allocate_stack_array(np.float32, 6)
    guess_count = fill_guesses(
        local_anchors, reference_anchors, values_m, layout, height - centroid[2], guesses
    )
    region = make_search_region(local_anchors[: layout.term_count], centroid, height, solver_config, box)
    for d in range(3):
        fix[POSITION + d] = given[d] - centroid[d]
    _estimate_position(terms, model, region, box, guesses[:guess_count], has_fixed_position, fix)
    for d in range(3):
        fix[POSITION + d] = given[d] if has_fixed_position else fix[POSITION + d] + centroid[d]
    if not model.estimates_z:
        fix[POSITION + 2] = height
    # A self-calibrated model leaves a shift of the whole site that its log could not reveal.
    shift_m2 = solver_config[POSITION_STD] ** 2
    fix[COVARIANCE] += shift_m2
    fix[COVARIANCE + 4] += shift_m2
    fix[RADIUS95] = math.sqrt(fix[RADIUS95] ** 2 + CHI_SQUARE_95 * shift_m2)


@jit_helper
def _estimate_position(
    terms: Array, model: RoundModel, region: SearchRegion, box: Array, guesses: Floats,
    has_fixed_position: bool, fix: Floats,
) -> None:  # fmt: skip
    """From guesses to a fix, both relative to the anchors' centroid."""
    guess_states = allocate_stack_array(np.float32, STATE_SIZE, MAX_GUESSES)
    modes, lanes = (
        allocate_stack_array(np.float32, MODE_SIZE, LANE_COUNT),
        allocate_stack_array(np.int64, LANE_COUNT),
    )
    samples = allocate_stack_array(np.float32, SAMPLE_SIZE, STATE_COLUMNS)

    choose_initial_states(terms, model, guesses, box, guess_states, modes)
    find_modes(terms, model, box, region.is_bounded, modes)
    max_log_density = fill_log_densities(terms, model, modes, modes.shape[1])
    state = load_states(modes, 0)
    densities = approximate_power_of_two(load_lanes(modes, LOG_DENSITY, 0) - max_log_density)
    mode_count = select_modes(modes, densities * compute_region_prior(region, box, state), lanes)

    sample_count = draw_samples(model, modes, lanes, mode_count, samples)
    max_log_density = fill_log_densities(terms, model, samples, sample_count)
    p_other_side = compute_importance_weights(samples, sample_count, max_log_density, region, box)
    primary = lanes[0]
    if mode_count > 1:
        update_mode_weights(samples, sample_count, lanes, mode_count, modes)
        weights = load_lanes(modes, MODE_WEIGHT, 0) * compute_default_side_prior(region, state)
        primary = select_primary_mode(terms, model, region, modes, weights)

    x, y, z = modes[X, primary], modes[Y, primary], modes[Z, primary]
    if has_fixed_position:
        x, y, z = np.float32(fix[POSITION]), np.float32(fix[POSITION + 1]), np.float32(fix[POSITION + 2])
    inlier_count, is_poor_fit, p_any_nlos = check_goodness_of_fit(terms, model, modes, primary)
    status, min_separation_m, min_radius_m = check_ambiguity(
        modes, lanes, mode_count, primary, samples, sample_count, (x, y, z), not has_fixed_position
    )
    if not has_fixed_position:
        # If all links are surely LOS, the posterior is symmetric, and its mode is free of sampling error.
        optimum = minimize_expected_loss(samples, sample_count, (x, y, z))
        dx, dy, dz = optimum[0] - x, optimum[1] - y, optimum[2] - z
        step_scale = np.float32(
            min(p_any_nlos, MAX_SHIFT_FRACTION * min_separation_m / math.sqrt(dx * dx + dy * dy))
        )
        x, y, z = x + step_scale * dx, y + step_scale * dy, z + step_scale * dz
        fix[POSITION], fix[POSITION + 1], fix[POSITION + 2] = x, y, z
    margin = NLOS_TAIL_MARGIN * (max(2.0 * p_any_nlos - 1.0, 0.0) if model.redundancy else 1.0)
    write_uncertainty(samples, sample_count, (x, y, z), TAIL_PROBABILITY - margin, fix)

    log_density = modes[LOG_DENSITY, primary]
    add_unsampled_moments(guess_states, len(guesses), log_density, region, box, (x, y, z), fix)
    if model.redundancy == 1:
        separation_m = compute_solution_separation(
            guess_states, len(guesses), model, region, box, log_density, (x, y, z)
        )
        min_radius_m = max(min_radius_m, separation_m)
    if model.position_precision * fix[RADIUS95] ** 2 > 1.0:  # the prior bounds the distance, and not the data
        status = min(status, AMBIGUOUS)
    if is_height_unreliable(region, model.redundancy, p_other_side, p_any_nlos, z, fix[COVARIANCE + 8]):
        status = min(status, AMBIGUOUS_Z)
    fix[STATUS] = status if fix[RADIUS95] < math.inf and not is_poor_fit else POOR_FIT
    fix[RANGES_USED], fix[RADIUS95] = inlier_count, max(fix[RADIUS95], min_radius_m)

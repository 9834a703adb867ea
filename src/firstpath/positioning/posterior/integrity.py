"""The integrity checks of a posterior fix: goodness of fit, and competing modes."""

import math

from firstpath.core.arrays import Array, Ints
from firstpath.core.fix_layout import AMBIGUOUS, OK
from firstpath.core.measurement_function import compute_range
from firstpath.error_models.range_likelihood import COMPONENTS, OUTLIER_DENSITY, evaluate_student_t
from firstpath.positioning.ambiguity import MIN_WEIGHT_RATIO, classify_secondary_mode
from firstpath.positioning.posterior.lane_math import approximate_log2, approximate_power_of_two
from firstpath.positioning.posterior.likelihood import LOG_DENSITY, OFFSET, X, Y, Z, load_states
from firstpath.positioning.posterior.mode_search import MODE_WEIGHT, compute_squared_mahalanobis
from firstpath.positioning.posterior.region import SearchRegion, compute_region_prior
from firstpath.positioning.posterior.sampling import WEIGHT
from firstpath.positioning.posterior.summary import Position, load_displacements
from firstpath.positioning.posterior.terms import (
    ANCHOR,
    IS_DIFFERENCE,
    LOS,
    OFFSET_GAIN,
    REFERENCE,
    RoundModel,
    get_term_vector,
)
from firstpath.utils.jit.decorators import jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast,
    find_first_lane,
    find_max_lane,
    get_lane,
    get_lane_indices,
    is_any_lane,
    load_lanes,
    select,
    sum_lanes,
)

# A term's deviance is its drop in log density from the peak of its nearest component: 0.7 on average.
MAX_DEVIANCE, MAX_DEVIANCE_PER_REDUNDANCY, OUTLIER_DEVIANCE = 4.0, 1.0, 7.0
# An outlier that no misplaced anchor could explain is a gross one, and casts no doubt on the other terms.
MIN_PLAUSIBLE_RANGE_M, MAX_PLAUSIBLE_RADII = 0.5, 6.0

# A subset solution is plausible down to this fraction of the primary mode's density: under the default model,
# an excess range of 1 m at a known height, and of 2 m if a change of height can hide it.
MIN_DENSITY_RATIO, MIN_DENSITY_RATIO_3D = 0.02, 0.003
SEPARATION_MARGIN_M = 0.15  # for the noise in a subset solution

MAX_OTHER_SIDE_PROBABILITY = 0.1
MIN_EVIDENT_NLOS_PROBABILITY, MAX_NLOS_HEIGHT_STD_M = 0.7, 0.25

# Modes that are closer than this are separate only if the density between them is low.
ALWAYS_SEPARATE_M = 1.5
MIRROR_LOG_DENSITY_TOLERANCE, MIRROR_RANGE_TOLERANCE_M = 0.05, 0.3
MAX_MIDPOINT_WEIGHT_RATIO, SLICE_HALF_WIDTH = 0.5, 0.2


@jit_inline
def _load_vectors(terms: Array, row: int, start: int) -> tuple[Lanes, Lanes, Lanes]:
    return load_lanes(terms, row, start), load_lanes(terms, row + 1, start), load_lanes(terms, row + 2, start)


@jit_helper
def check_goodness_of_fit(
    terms: Array, model: RoundModel, modes: Array, lane: int
) -> tuple[int, bool, float]:
    """At a mode, return the number of inliers, whether the fit is poor, and the probability of any NLOS."""
    position, offset = (modes[X, lane], modes[Y, lane], modes[Z, lane]), modes[OFFSET, lane]
    inliers = deviances = log_p_los = zero = broadcast(0.0)
    for start in range(0, model.term_count, LANE_COUNT):
        predicted_m = compute_range(position, _load_vectors(terms, ANCHOR, start))
        predicted_m += load_lanes(terms, OFFSET_GAIN, start) * offset
        reference_range_m = compute_range(position, _load_vectors(terms, REFERENCE, start))
        predicted_m -= select(load_lanes(terms, IS_DIFFERENCE, start) > 0.0, reference_range_m, 0.0)
        total = density = max_falloff = zero
        for row in range(LOS + 4 * (COMPONENTS - 1), LOS - 1, -4):  # LOS last
            residual_m = predicted_m - load_lanes(terms, row, start)
            precision = select(
                residual_m < 0.0, load_lanes(terms, row + 1, start), load_lanes(terms, row + 2, start)
            )
            density, falloff = evaluate_student_t(
                load_lanes(terms, row + 3, start), precision * residual_m * residual_m
            )
            total += density
            max_falloff = max(max_falloff, select(density > OUTLIER_DENSITY, falloff, 0.0))
        is_term = get_lane_indices() < model.term_count - start
        is_inlier, measured_m = is_term & (max_falloff > 0.0), load_lanes(terms, LOS, start)
        is_plausible = measured_m < predicted_m + MAX_PLAUSIBLE_RADII * model.anchor_rms_radius_m
        if not model.has_clock_offset:
            is_plausible = is_plausible & (measured_m > MIN_PLAUSIBLE_RANGE_M)
        deviance = min(approximate_log2(max_falloff) * (-3.0 * math.log(2.0)), OUTLIER_DEVIANCE)
        deviances += select(is_inlier | (is_term & is_plausible), deviance, 0.0)
        inliers += select(is_inlier, 1.0, 0.0)
        log_p_los += select(is_inlier, approximate_log2(density / total), 0.0)

    inlier_count = int(sum_lanes(inliers))
    is_unchecked = model.term_count - inlier_count >= max(model.redundancy, 1)
    max_deviance = MAX_DEVIANCE + MAX_DEVIANCE_PER_REDUNDANCY * model.redundancy
    if not model.has_clock_offset:  # an implausible common bias is a misfit too
        max_deviance -= 3.0 * math.log(1.0 + model.wide_bias_precision * offset * offset)
    p_all_los = get_lane(approximate_power_of_two(broadcast(sum_lanes(log_p_los))), 0)
    return inlier_count, is_unchecked or not sum_lanes(deviances) <= max_deviance, 1.0 - min(p_all_los, 1.0)


@jit_inline
def _has_low_density_between(
    samples: Array, sample_count: int, position: Position, dx: float, dy: float
) -> bool:
    """Whether a slice midway to `position` + (dx, dy) has far less weight than the slice at either end."""
    near = middle = far = broadcast(0.0)
    for start in range(0, sample_count, LANE_COUNT):
        x, y, _ = load_displacements(samples, start, position)
        fraction, weight = (x * dx + y * dy) / (dx * dx + dy * dy), load_lanes(samples, WEIGHT, start)
        near += select(abs(fraction) < SLICE_HALF_WIDTH, weight, 0.0)
        middle += select(abs(fraction - 0.5) < SLICE_HALF_WIDTH, weight, 0.0)
        far += select(abs(fraction - 1.0) < SLICE_HALF_WIDTH, weight, 0.0)
    return bool(sum_lanes(middle) < MAX_MIDPOINT_WEIGHT_RATIO * min(sum_lanes(near), sum_lanes(far)))


@jit_inline
def select_primary_mode(
    terms: Array, model: RoundModel, region: SearchRegion, modes: Array, weights: Lanes
) -> int:
    """Return the lane of the greatest of `weights`, or of a probable mirror image nearer to `site_point`.

    Noise decides which image is heavier, and would move a resting tag from one to the other.
    """
    max_weight, (x, y, z, _) = find_max_lane(weights), load_states(modes, 0)
    heaviest = find_first_lane(weights >= max_weight) % LANE_COUNT
    dx, dy = x - modes[X, heaviest], y - modes[Y, heaviest]
    to_x, to_y = region.site_point[0] - modes[X, heaviest], region.site_point[1] - modes[Y, heaviest]
    squared_m2 = dx * dx + dy * dy
    is_preferred = (weights > MIN_WEIGHT_RATIO * max_weight) & (squared_m2 > ALWAYS_SEPARATE_M**2)
    is_preferred = is_preferred & (2.0 * (dx * to_x + dy * to_y) > squared_m2)
    for i in range(model.term_count if is_any_lane(is_preferred) else 0):
        ranges_m = compute_range((x, y, z), get_term_vector(terms, ANCHOR, i))
        is_preferred = is_preferred & (
            abs(ranges_m - get_lane(ranges_m, heaviest)) < MIRROR_RANGE_TOLERANCE_M
        )
    lane = find_first_lane(is_preferred)
    return lane if lane < LANE_COUNT else heaviest


@jit_helper
def check_ambiguity(
    modes: Array, proposal_lanes: Ints, mode_count: int, primary_lane: int, samples: Array, sample_count: int,
    position: Position, is_at_mode: bool,
) -> tuple[int, float, float]:  # fmt: skip
    """Return the status that the modes leave `position`, and the nearest and farthest competing distance."""
    status, min_separation_m, max_separation_m = OK, math.inf, 0.0
    for m in range(mode_count):
        lane = proposal_lanes[m]
        weight_ratio = modes[MODE_WEIGHT, lane] / modes[MODE_WEIGHT, primary_lane]
        if abs(modes[LOG_DENSITY, lane] - modes[LOG_DENSITY, primary_lane]) < MIRROR_LOG_DENSITY_TOLERANCE:
            weight_ratio = 1.0  # a mirror image, whatever the sampling error
        if weight_ratio <= MIN_WEIGHT_RATIO or (is_at_mode and lane == primary_lane):
            continue
        dx, dy, dz = modes[X, lane] - position[0], modes[Y, lane] - position[1], modes[Z, lane] - position[2]
        separation_m, state = (
            math.sqrt(dx * dx + dy * dy),
            (position[0], position[1], position[2], modes[OFFSET, lane]),
        )
        squared_mahalanobis = compute_squared_mahalanobis(modes, lane, state, False)
        mode_status = classify_secondary_mode(weight_ratio, squared_mahalanobis, separation_m, dz)
        if mode_status == AMBIGUOUS:
            is_close = is_at_mode and separation_m < ALWAYS_SEPARATE_M
            if is_close and not _has_low_density_between(samples, sample_count, position, dx, dy):
                mode_status = classify_secondary_mode(weight_ratio, squared_mahalanobis, 0.0, dz)
            else:
                min_separation_m, max_separation_m = (
                    min(min_separation_m, separation_m),
                    max(max_separation_m, separation_m),
                )
        status = min(status, mode_status)
    return status, min_separation_m, max_separation_m


@jit_inline
def compute_solution_separation(
    guesses: Array,
    guess_count: int,
    model: RoundModel,
    region: SearchRegion,
    box: Array,
    log_density: float,
    position: Position,
) -> float:
    """Return the greatest horizontal distance from `position` to a plausible guess, in metres.

    With a redundancy of 1, each guess is the solution without one measurement, and so is right if that one
    is NLOS. Nothing tells which it is, so the radius must cover them all, as in GNSS integrity monitoring.
    """
    max_distance_m2, min_ratio = (
        broadcast(0.0),
        MIN_DENSITY_RATIO_3D if model.estimates_z else MIN_DENSITY_RATIO,
    )
    for start in range(0, guess_count, LANE_COUNT):
        state, (dx, dy, _) = load_states(guesses, start), load_displacements(guesses, start, position)
        ratio = approximate_power_of_two(min(load_lanes(guesses, LOG_DENSITY, start) - log_density, 0.0))
        is_plausible = ratio * compute_region_prior(region, box, state) > min_ratio
        max_distance_m2 = max(select(is_plausible, dx * dx + dy * dy, 0.0), max_distance_m2)
    return math.sqrt(find_max_lane(max_distance_m2)) + SEPARATION_MARGIN_M


@jit_inline
def is_height_unreliable(
    region: SearchRegion,
    redundancy: int,
    p_other_side: float,
    p_any_nlos: float,
    z: float,
    variance_m2: float,
) -> bool:
    """Whether z may be on the other side of the anchors, or is weak or implausible while links are NLOS.

    Floor slabs lengthen all links to other storeys together, which a move away from those storeys mimics.
    """
    is_weak = variance_m2 > MAX_NLOS_HEIGHT_STD_M**2 and not region.is_coplanar
    is_implausible = not region.plausible_heights[0] < z < region.plausible_heights[1]
    has_nlos = p_any_nlos > MIN_EVIDENT_NLOS_PROBABILITY
    # With no redundancy, nothing can rule out the mirror image, even if the samples missed it.
    is_unchecked = redundancy == 0 and region.has_side and region.is_coplanar and not region.is_bounded
    has_mirror = is_unchecked or p_other_side > MAX_OTHER_SIDE_PROBABILITY
    return has_mirror or (has_nlos and (is_weak or is_implausible))

"""The posterior as weighted samples: importance sampling around its modes.

Each mode proposes samples from a heavy-tailed Student-t with its own curvature. A sample's weight is its
posterior density over the density of the whole mixture of proposals.
"""

import math

import numpy as np

from firstpath.core.arrays import Array, Ints
from firstpath.positioning.posterior.lane_math import approximate_power_of_two
from firstpath.positioning.posterior.likelihood import (
    LOG_DENSITY,
    MAX_STATES,
    OFFSET,
    X,
    Y,
    Z,
    load_states,
    store_states,
)
from firstpath.positioning.posterior.mode_search import (
    L_BX,
    L_BY,
    L_BZ,
    L_YX,
    L_ZX,
    L_ZY,
    MODE_WEIGHT,
    R_B,
    R_X,
    R_Y,
    R_Z,
    WIDE_LANE,
    compute_squared_mahalanobis,
)
from firstpath.positioning.posterior.region import (
    SearchRegion,
    compute_default_side_prior,
    compute_region_prior,
)
from firstpath.positioning.posterior.standard_draws import STANDARD_DRAWS, STRATIFIED_COUNT
from firstpath.positioning.posterior.terms import RoundModel
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast,
    find_first_lane,
    find_max_lane,
    get_lane,
    get_lane_indices,
    load_lanes,
    select,
    store_lanes,
    sum_lanes,
)

# For 2, 3 and 4 unknowns: the blocks of LANE_COUNT samples for a single mode, and those added for each
# further mode of equal weight. A lighter mode adds blocks in proportion to the square root of its weight.
MIN_BLOCKS, BLOCKS_PER_MODE = (10, 32, 48), (10, 8, 8)
SAME_MODE_SQUARED_MAHALANOBIS = 1.0
MIN_MODE_WEIGHT = 1e-3  # relative to the greatest; lighter modes count through `add_unsampled_moments`
PROPOSAL_WIDTH = 3.3  # in standard deviations of the mode
LOW_REDUNDANCY_BLOCKS = 24  # with few terms, the posterior has long ridges and samples are cheap
WIDE_BLOCKS = (2, 6, 10)
MAX_BLOCKS = STRATIFIED_COUNT // LANE_COUNT
# With no redundancy in 3D, ridges also curve in z, and few samples meet them. The wide proposal adds these.
MINIMAL_3D_BLOCKS = MAX_STATES // LANE_COUNT - MAX_BLOCKS
MAX_BENT_REDUNDANCY = 2  # with more, a ridge is too short to curve away from a straight proposal
MIN_CURVATURE = 1e-3  # in 1/m

# Further rows of the table of samples. From PROPOSAL_DENSITY on, there is one for each lane of the modes.
WEIGHT, PREFERRED_WEIGHT, MIXTURE_DENSITY, PROPOSAL_DENSITY = range(LOG_DENSITY + 1, LOG_DENSITY + 5)
SAMPLE_SIZE = PROPOSAL_DENSITY + LANE_COUNT


@jit_inline
def _compute_inverse_volumes(modes: Array) -> Lanes:
    horizontal = load_lanes(modes, R_X, 0) * load_lanes(modes, R_Y, 0)
    return horizontal * load_lanes(modes, R_Z, 0) * load_lanes(modes, R_B, 0)


@jit_helper
def select_modes(modes: Array, densities: Lanes, proposal_lanes: Ints) -> int:
    """List the distinct modes in `proposal_lanes`, then WIDE_LANE, and return the number of modes.

    MODE_WEIGHT is set to Laplace's approximation from `densities`, and to 0 in the other lanes.
    """
    lanes, state = get_lane_indices(), load_states(modes, 0)
    weights = select(lanes == WIDE_LANE, 0.0, max(densities / _compute_inverse_volumes(modes), 1e-30))
    weights /= find_max_lane(weights)
    # Of several lanes on one mode, that with the highest density has converged best.
    remaining = select(weights > MIN_MODE_WEIGHT, densities + 1e-30, 0.0)
    selected_weights, mode_count = broadcast(0.0), 0
    while mode_count < WIDE_LANE:
        greatest = find_max_lane(remaining)
        if mode_count and not greatest > 0.0:
            break
        proposal_lanes[mode_count] = lane = find_first_lane(remaining >= greatest) % LANE_COUNT
        selected_weights = select(lanes == lane, weights, selected_weights)
        is_same = compute_squared_mahalanobis(modes, lane, state, False) < SAME_MODE_SQUARED_MAHALANOBIS
        remaining = select(is_same | (lanes == lane), 0.0, remaining)
        mode_count += 1
    proposal_lanes[mode_count] = WIDE_LANE
    store_lanes(modes, MODE_WEIGHT, 0, selected_weights)
    return mode_count


@jit_inline
def _bend_samples(
    model: RoundModel, modes: Array, lane: int, sign: float, samples: Array, first: int, stop: int
) -> None:
    """Shear the tangent at a mode onto the arc that ranges give outside the anchors; back if `sign` is -1.

    The curvature is (1 - R^2 / d^2) / d, at a distance d from the centroid of anchors whose RMS radius is R.
    A shear's Jacobian is 1.
    """
    if model.redundancy > MAX_BENT_REDUNDANCY or model.position_precision:  # the latter means no ranges
        return
    distance_m = math.hypot(modes[X, lane], modes[Y, lane])
    curvature = np.float32((1.0 - (model.anchor_rms_radius_m / distance_m) ** 2) / distance_m)
    x, y = np.float32(modes[X, lane] / distance_m), np.float32(modes[Y, lane] / distance_m)
    for start in range(first, stop if curvature > MIN_CURVATURE else first, LANE_COUNT):
        sample_x, sample_y = load_lanes(samples, X, start), load_lanes(samples, Y, start)
        sine = (sample_y * x - sample_x * y) * curvature
        shift_m = (1.0 - math.sqrt(max(1.0 - sine * sine, 0.0))) * np.float32(sign / curvature)
        store_lanes(samples, X, start, sample_x - shift_m * x)
        store_lanes(samples, Y, start, sample_y - shift_m * y)


@jit_helper
def draw_samples(
    model: RoundModel, modes: Array, proposal_lanes: Ints, mode_count: int, samples: Array,
) -> int:  # fmt: skip
    """Fill the states and the proposal densities of `samples`, and return their number.

    Draws are rotated to face the nearest anchor, so that rotating the site only rotates the fix.
    """
    block_counts, variant = allocate_stack_array(np.int64, LANE_COUNT), model.estimates_z + model.has_offset
    is_minimal_3d = model.estimates_z and model.redundancy == 0
    block_counts[mode_count] = WIDE_BLOCKS[variant] + MINIMAL_3D_BLOCKS * is_minimal_3d
    spare_blocks = MAX_BLOCKS - WIDE_BLOCKS[variant] - mode_count
    shares = math.sqrt(load_lanes(modes, MODE_WEIGHT, 0))
    total_share = sum_lanes(shares)
    block_count = MIN_BLOCKS[variant] + BLOCKS_PER_MODE[variant] * (total_share - 1.0)
    block_count += LOW_REDUNDANCY_BLOCKS * (model.redundancy <= 1)
    shares *= min(block_count, spare_blocks) / total_share
    shares = min(max(shares, 0.0), spare_blocks)  # which also removes NaN
    sample_count = LANE_COUNT * block_counts[mode_count]
    for m in range(mode_count):
        block_counts[m] = max(int(get_lane(shares, proposal_lanes[m])), 1)
        sample_count += LANE_COUNT * block_counts[m]

    # The direction of the landmark in each mode's whitened coordinates.
    dx, dy = model.landmark[0] - load_lanes(modes, X, 0) + 1e-6, model.landmark[1] - load_lanes(modes, Y, 0)
    u, v = load_lanes(modes, R_X, 0) * (dx + load_lanes(modes, L_YX, 0) * dy), load_lanes(modes, R_Y, 0) * dy
    length = math.sqrt(u * u + v * v)
    cosines, sines = u / length, v / length

    draws = STANDARD_DRAWS  # Numba compiles a copy of a global array for each mention
    row, stop = 4 * (model.estimates_z + 2 * model.has_offset), 0
    for m in range(mode_count + 1):
        lane, first = proposal_lanes[m], stop
        stop += LANE_COUNT * block_counts[m]
        cosine, sine, width = get_lane(cosines, lane), get_lane(sines, lane), np.float32(PROPOSAL_WIDTH)
        scale_x, scale_y = width / modes[R_X, lane], width / modes[R_Y, lane]
        scale_z, scale_b = width / modes[R_Z, lane], width / modes[R_B, lane]
        for start in range(first, stop, LANE_COUNT):
            u, v = load_lanes(draws, row + X, start), load_lanes(draws, row + Y, start)
            db = load_lanes(draws, row + OFFSET, start) * scale_b
            dz = load_lanes(draws, row + Z, start) * scale_z - modes[L_BZ, lane] * db
            dy = (sine * u + cosine * v) * scale_y - modes[L_ZY, lane] * dz - modes[L_BY, lane] * db
            dx = (cosine * u - sine * v) * scale_x - modes[L_YX, lane] * dy
            dx -= modes[L_ZX, lane] * dz + modes[L_BX, lane] * db
            state = dx + modes[X, lane], dy + modes[Y, lane], dz + modes[Z, lane], db + modes[OFFSET, lane]
            store_states(samples, start, state)
            store_lanes(samples, MIXTURE_DENSITY, start, 1e-30)
        _bend_samples(model, modes, lane, 1.0, samples, first, stop)

    inverse_volumes = _compute_inverse_volumes(modes)
    for m in range(mode_count + 1):
        lane = proposal_lanes[m]
        peak_density = np.float32(block_counts[m]) * get_lane(inverse_volumes, lane)
        _bend_samples(model, modes, lane, -1.0, samples, 0, sample_count)
        for start in range(0, sample_count, LANE_COUNT):
            square = compute_squared_mahalanobis(modes, lane, load_states(samples, start), variant == 0)
            falloff = PROPOSAL_WIDTH**2 / (PROPOSAL_WIDTH**2 + square)
            density = peak_density * falloff * falloff
            if model.estimates_z and model.has_offset:
                density *= falloff
            store_lanes(samples, PROPOSAL_DENSITY + m, start, density)
            store_lanes(
                samples, MIXTURE_DENSITY, start, load_lanes(samples, MIXTURE_DENSITY, start) + density
            )
        _bend_samples(model, modes, lane, 1.0, samples, 0, sample_count)
    return sample_count


@jit_helper
def compute_importance_weights(
    samples: Array, sample_count: int, max_log_density: float, region: SearchRegion, box: Array
) -> float:
    """Fill WEIGHT, which sums to 1, and PREFERRED_WEIGHT, which also applies the default side.

    Returns the probability that the tag is not on the default side.
    """
    total = preferred_total = broadcast(0.0)
    for start in range(0, sample_count, LANE_COUNT):
        density = approximate_power_of_two(load_lanes(samples, LOG_DENSITY, start) - max_log_density)
        weight = preferred_weight = density / load_lanes(samples, MIXTURE_DENSITY, start)
        if region.is_bounded or region.has_side:
            state = load_states(samples, start)
            weight *= compute_region_prior(region, box, state)
            preferred_weight = weight * compute_default_side_prior(region, state)
        store_lanes(samples, WEIGHT, start, weight)
        store_lanes(samples, PREFERRED_WEIGHT, start, preferred_weight)
        total, preferred_total = total + weight, preferred_total + preferred_weight
    normalizer = np.float32(1.0) / sum_lanes(total)
    for start in range(0, sample_count, LANE_COUNT):
        store_lanes(samples, WEIGHT, start, load_lanes(samples, WEIGHT, start) * normalizer)
    return 1.0 - sum_lanes(preferred_total) * normalizer


@jit_helper
def update_mode_weights(
    samples: Array, sample_count: int, proposal_lanes: Ints, mode_count: int, modes: Array
) -> None:
    """Replace MODE_WEIGHT by the weight of the samples, divided among the modes by proposal density."""
    for start in range(0, sample_count, LANE_COUNT):
        total = broadcast(1e-30)
        for m in range(mode_count):
            total += load_lanes(samples, PROPOSAL_DENSITY + m, start)
        store_lanes(samples, MIXTURE_DENSITY, start, load_lanes(samples, WEIGHT, start) / total)
    for m in range(mode_count):
        total = broadcast(0.0)
        for start in range(0, sample_count, LANE_COUNT):
            total += load_lanes(samples, PROPOSAL_DENSITY + m, start) * load_lanes(
                samples, MIXTURE_DENSITY, start
            )
        modes[MODE_WEIGHT, proposal_lanes[m]] = sum_lanes(total)

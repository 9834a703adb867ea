"""Which anchors have states in a track.

Up to MAX_LINKS do, chosen to spread over all directions from the tag. The others are used too,
with their whole error as white noise.
"""

import math

from firstpath.core.arrays import Floats
from firstpath.core.measurement_function import Vector, linearize_range
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.positioning.geometry import dot
from firstpath.tracking.kernels.bias_prior import get_los_mode, get_los_variance
from firstpath.tracking.kernels.constants import ERRORS
from firstpath.tracking.kernels.kalman import TINY, reset_state
from firstpath.tracking.kernels.state import (
    MAX_LINKS,
    UNTRACKED,
    Record,
    get_path_state,
    get_vector,
    set_vector,
)
from firstpath.utils.jit.decorators import jit_compact

IDLE_REVISITS, MIN_IDLE_S = 3.0, 0.5  # a link that has been silent for longer yields to any other
REPLACEMENT_SEPARATION_RATIO = 4.0  # of 1 - cos(angle), so twice the angle
INITIAL_FAULT_ODDS = 0.5


@jit_compact
def find_link(track: Record, anchor: Vector) -> int:
    """Return the index of an anchor's link, or UNTRACKED."""
    for index in range(track.link_count):
        if get_vector(track.links[index].anchor) == anchor:
            return index
    return UNTRACKED


@jit_compact
def _find_closest_link(track: Record, anchor: Vector, link_count: int) -> tuple[int, float]:
    """Of the first `link_count` links, return the closest in direction to an anchor, and 1 - cos(angle)."""
    direction = linearize_range(get_vector(track.linearization_point), anchor)[1]
    closest, min_separation = 0, math.inf
    for index in range(link_count):
        separation = 1.0 - dot(direction, get_vector(track.links[index].direction))
        if separation < min_separation:
            closest, min_separation = index, separation
    return closest, min_separation


@jit_compact
def update_directions(track: Record) -> None:
    """In a track without room, store each link's direction, and find the one that adds least."""
    track.min_link_separation = math.inf
    for index in range(MAX_LINKS if track.link_count == MAX_LINKS else 0):
        link = track.links[index]
        anchor = get_vector(link.anchor)
        set_vector(link.direction, linearize_range(get_vector(track.linearization_point), anchor)[1])
        separation = _find_closest_link(track, anchor, index)[1]
        if separation < track.min_link_separation:
            track.min_link_separation, track.redundant_link = separation, index


@jit_compact
def store_likelihood(link: Record, likelihood: Floats) -> None:
    for k in range(LIKELIHOOD_SIZE):
        link.likelihood[k] = likelihood[k]
    link.los_variance = get_los_variance(likelihood)


@jit_compact
def reset_link(track: Record, index: int) -> None:
    """Give a link's states their LOS priors. Its first measurement may be a jump."""
    link, state = track.links[index], get_path_state(index)
    link.prior_mean, link.prior_variance = (
        get_los_mode(link.likelihood),
        ERRORS.path_fraction * link.los_variance,
    )
    link.fault_probability, link.fault_odds = 0.0, INITIAL_FAULT_ODDS
    link.jump_probability, link.is_outlier = 1.0, False
    reset_state(track, state, link.prior_mean, link.prior_variance)
    reset_state(track, state + 1, 0.0, track.delay_fraction * link.los_variance)


@jit_compact
def add_link(track: Record, anchor: Vector, likelihood: Floats) -> int:
    """Give an anchor states if there is room, an idle link or a less useful one. Return its link's index."""
    index = track.link_count
    if index < MAX_LINKS:
        track.link_count += 1
    else:
        oldest_s = track.time_s - max(MIN_IDLE_S, IDLE_REVISITS * track.revisit_interval_s)
        for other in range(MAX_LINKS):
            if track.links[other].time_s < oldest_s:
                index, oldest_s = other, track.links[other].time_s
        if index == MAX_LINKS:
            separation = _find_closest_link(track, anchor, index)[1] * track.is_initialized
            if separation <= REPLACEMENT_SEPARATION_RATIO * abs(track.min_link_separation) + TINY:
                return UNTRACKED
            index = track.redundant_link
    link = track.links[index]
    set_vector(link.anchor, anchor)
    link.time_s, link.measurement_time_s = track.time_s, -math.inf
    link.sequence = link.history.first_sequence = track.plane_links = 0
    store_likelihood(link, likelihood)
    reset_link(track, index)
    update_directions(track)
    return int(index)

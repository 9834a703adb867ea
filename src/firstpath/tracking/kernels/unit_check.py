"""Ranges in feet that pass for metres: they fit a position far outside the anchors, with some NLOS."""

from firstpath.core.measurement_function import linearize_range
from firstpath.core.units import METRES_PER
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.positioning.geometry import add_scaled
from firstpath.tracking.kernels.state import RANGE, Record, get_kind, get_mean, get_vector, is_recent
from firstpath.utils.jit.decorators import jit_compact

METRES_PER_FOOT = METRES_PER["ft"]
ITERATION_COUNT = 12
MIN_DISTANCE_RATIO = 1.5  # of the mean range to the anchors' mean distance from their centre
MAX_SQUARED_RESIDUAL_M2 = 0.15**2  # the mean over the links


@jit_compact
def check_ranges_in_feet(track: Record) -> bool:
    """Whether the recent ranges, read as feet, fit a position among the anchors with two ranges to spare."""
    links, count, centre = 0, 0, (0.0, 0.0, 0.0)
    for index in range(track.link_count):
        link = track.links[index]
        if is_recent(track, link) and get_kind(link.reference[0]) == RANGE:
            links, count, centre = (
                links | 1 << index,
                count + 1,
                add_scaled(centre, get_vector(link.anchor), 1.0),
            )
    if count < 4 + track.estimates_z:
        return False
    z = centre[2] / count - 1.0 if track.estimates_z else get_mean(track, 2)  # off the anchors' plane
    position, squared_residual = (centre[0] / count, centre[1] / count, z), 0.0
    for iteration in range(ITERATION_COUNT):  # majorization: the mean of the nearest points of the spheres
        step, squared_residual, excess_m = (0.0, 0.0, 0.0), 0.0, 0.0
        for index in range(track.link_count):
            if links >> index & 1:
                distance_m, direction = linearize_range(position, get_vector(track.links[index].anchor))
                value = track.links[index].likelihood[MEASURED]
                residual_m = METRES_PER_FOOT * value - distance_m
                step, squared_residual = (
                    add_scaled(step, direction, residual_m),
                    squared_residual + residual_m**2,
                )
                excess_m += value - MIN_DISTANCE_RATIO * distance_m
        if not iteration and excess_m < 0.0:
            return False
        position = add_scaled(position, (step[0], step[1], step[2] * track.estimates_z), 1.0 / count)
    return squared_residual < MAX_SQUARED_RESIDUAL_M2 * count

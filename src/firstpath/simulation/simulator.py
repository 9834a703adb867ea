"""A seeded, simulated site: a survey and a walk on a floor with walls and people.

Simulated results test the software; they do not predict the accuracy on a real site.
"""

from dataclasses import replace

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.parameter_checks import check_count
from firstpath.simulation.floor_plan import TAG_HEIGHT_M, make_floor_plan
from firstpath.simulation.ranging import RangingConfig, RangingSimulator
from firstpath.simulation.simulation import ROUGH_ANCHOR_STD_M, Simulation, remove_ground_truth
from firstpath.simulation.time_differences import check_measurement_type, convert_to_tdoa, convert_to_toa

MAX_ROWS = 20_000_000
MAX_CIR_ROWS = 1_000_000  # 1.3 GB
SIZE_LIMITS_M = (4.0, 500.0)
MAX_SITE_ANCHORS = 5000
MAX_TAGS = 10_000
ANCHORS_PER_ROUND = 8  # a tag ranges to the nearest ones
NEIGHBOURS_PER_ANCHOR = 12  # in anchor-to-anchor ranging


def simulate(
    seed: int = 0,
    *,
    points: int = 80,
    repeats: int = 5,
    rounds: int = 400,
    rate_hz: float = 10.0,
    speed_m_s: float = 1.0,
    waveforms: bool = False,
    size_m: tuple[float, float] | None = None,
    anchor_count: int | None = None,
    tag_count: int = 1,
    measurement: str = "range",
    unsurveyed: bool = False,
) -> Simulation:
    """Simulate a survey and a walk. A tag ranges to its eight nearest anchors.

    Parameters
    ----------
    seed : int
        Determines the site and every measurement.
    points, repeats : int
        The survey has `points` tag positions, with `repeats` ranges to each anchor.
    rounds : int
        The number of rounds of each tag in the walk.
    rate_hz, speed_m_s : float
        Each tag's round rate, and its speed along a closed route.
    waveforms : bool
        Whether to keep the CIRs from which the diagnostics are computed.
    size_m : (float, float), optional
        The width and depth of a warehouse with rows of racks, each from 4 to 500 m. By default the
        floor is an office of 18 x 11 m.
    anchor_count : int, optional
        The number of anchors, on a ceiling grid. By default 6 in the office, and one for each 120 m²
        of a warehouse.
    tag_count : int
        The number of tags, evenly spaced along the route.
    measurement : {"range", "tdoa", "toa"}
        Whether the survey and the walk hold `range_m`, `tdoa_m` or `toa_m`.
    unsurveyed : bool
        Whether to add `anchor_ranges` and `rough_anchors`, the inputs of `calibrate_anchors`.

    Returns
    -------
    Simulation

    Raises
    ------
    InputError
        If a parameter is out of range, or there would be over 20 million rows (1 million with waveforms).
    """
    check_count("seed", seed, 0)
    for name, count in ("points", points), ("repeats", repeats), ("rounds", rounds):
        check_count(name, count, 1)
    check_count("tag_count", tag_count, 1, MAX_TAGS)
    if anchor_count is not None:
        check_count("anchor_count", anchor_count, 3, MAX_SITE_ANCHORS)
    if not 0.0 < rate_hz < np.inf:
        raise InputError(f"rate_hz must be positive and finite; got {rate_hz}")
    if not 0.0 <= speed_m_s < np.inf:
        raise InputError(f"speed_m_s must be finite and not negative; got {speed_m_s}")
    check_measurement_type(measurement)

    site_rng, survey_rng, walk_rng, floor_rng, anchor_rng = np.random.default_rng(seed).spawn(5)
    floor = make_floor_plan(None if size_m is None else _parse_size(size_m), anchor_count, floor_rng)
    row_count = (points * repeats + rounds * tag_count) * min(len(floor.anchors), ANCHORS_PER_ROUND)
    row_count += unsurveyed * len(floor.anchors) * NEIGHBOURS_PER_ANCHOR * repeats
    if row_count > (max_rows := MAX_CIR_ROWS if waveforms else MAX_ROWS):
        raise InputError(
            f"a simulation with waveforms={waveforms} holds at most {max_rows:,} ranges; "
            f"points, repeats, rounds and tag_count ask for {row_count:,}"
        )
    radio = RangingSimulator(floor, RangingConfig(), site_rng)
    survey = _simulate_survey(radio, points, repeats, waveforms, measurement, survey_rng)
    times_s = np.arange(rounds) / rate_hz
    walk = _simulate_walk(radio, times_s, speed_m_s, tag_count, waveforms, measurement, walk_rng)
    site = Simulation(floor.anchor_ids, floor.anchors.copy(), TAG_HEIGHT_M, floor.walls.copy(), survey, walk)
    if not unsurveyed:
        return site
    rough_anchors = floor.anchors + anchor_rng.normal(0.0, ROUGH_ANCHOR_STD_M, floor.anchors.shape) * [
        1,
        1,
        0,
    ]
    anchor_ranges = _simulate_anchor_ranges(radio, repeats, anchor_rng)
    return replace(site, anchor_ranges=anchor_ranges, rough_anchors=rough_anchors.round(2))


def _parse_size(size_m: tuple[float, float]) -> tuple[float, float]:
    width_m, depth_m = as_finite(size_m, "size_m", 2).tolist()
    low, high = SIZE_LIMITS_M
    if not (low <= width_m <= high and low <= depth_m <= high):
        raise InputError(f"each side of size_m must be in [{low:g}, {high:g}] m; got {size_m}")
    return width_m, depth_m


def _simulate_survey(
    radio: RangingSimulator,
    points: int,
    repeats: int,
    keep_cir: bool,
    measurement: str,
    rng: np.random.Generator,
) -> Measurements:
    floor = radio.floor
    links_per_point = min(len(floor.anchors), ANCHORS_PER_ROUND)
    has_person = rng.random((points, links_per_point)) < radio.config.person_probability
    positions = floor.draw_survey_positions(points, rng)
    anchors = floor.find_nearest_anchors(positions, links_per_point)
    survey = radio.measure_links(positions, anchors, has_person, rng, repeats=repeats, keep_cir=keep_cir)
    links, repeat_indices = np.divmod(np.arange(len(survey)), repeats)
    names = tuple(f"{floor.anchor_ids[a]}-{point}" for point, row in enumerate(anchors.tolist()) for a in row)
    ids = {"tag": Ids(np.zeros_like(links), ("T1",)), **survey.ids, "link": Ids(links, names)}
    survey = replace(survey, ids=ids)
    if measurement == "range":
        return survey
    # Differences are taken within a round, so the rows are put in round order.
    round_indices = links // links_per_point * repeats + repeat_indices
    order = np.argsort(round_indices, kind="stable")
    survey = survey.with_numbers(round=round_indices.astype(np.float64)).take(order)
    return _convert_ranges(survey, round_indices[order], measurement, rng)


def _simulate_walk(
    radio: RangingSimulator,
    times_s: Floats,
    speed_m_s: float,
    tag_count: int,
    keep_cir: bool,
    measurement: str,
    rng: np.random.Generator,
) -> Measurements:
    positions = radio.floor.compute_route_positions(times_s * speed_m_s, tag_count)
    anchors = radio.floor.find_nearest_anchors(positions, ANCHORS_PER_ROUND)
    has_person = _draw_people(radio, np.repeat(times_s, tag_count), anchors, tag_count, rng)
    walk = radio.measure_links(positions, anchors, has_person, rng, keep_cir=keep_cir)
    round_indices = np.arange(len(walk)) // anchors.shape[1]
    steps, tags = np.divmod(round_indices, tag_count)
    tag_ids = Ids(tags, tuple(f"T{index + 1}" for index in range(tag_count)))
    walk = replace(walk, ids={"tag": tag_ids, **walk.ids})
    walk = walk.with_numbers(round=steps.astype(np.float64), time_s=times_s[steps])
    return _convert_ranges(walk, round_indices, measurement, rng)


def _draw_people(
    radio: RangingSimulator, times_s: Floats, anchors: Ints, tag_count: int, rng: np.random.Generator
) -> Bools:
    """Return whether a person obstructs each link, shaped as `anchors`. The state is piecewise constant."""
    config, anchor_count = radio.config, len(radio.floor.anchors)
    phases = rng.random(anchor_count)[anchors]
    intervals = (times_s[:, None] / config.person_duration_s + phases).astype(np.int64)
    tags = np.arange(len(anchors))[:, None] % tag_count
    _, events = np.unique((intervals * tag_count + tags) * anchor_count + anchors, return_inverse=True)
    return (rng.random(events.max() + 1) < config.person_probability)[events]


def _simulate_anchor_ranges(radio: RangingSimulator, repeats: int, rng: np.random.Generator) -> Measurements:
    """Return `repeats` ranges for each pair of neighbouring anchors, with both antenna delays."""
    floor = radio.floor
    neighbours = floor.find_nearest_anchors(floor.anchors, NEIGHBOURS_PER_ANCHOR + 1)
    pairs = np.column_stack([np.repeat(np.arange(len(neighbours)), neighbours.shape[1]), neighbours.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    initiators, responders = pairs[:, 0], pairs[:, 1:]
    no_people = np.zeros(responders.shape, bool)  # ceiling links pass above them
    ranges = radio.measure_links(floor.anchors[initiators], responders, no_people, rng, repeats=repeats)
    initiators = np.repeat(initiators, repeats)
    ranges = ranges.with_numbers(range_m=(ranges.range_m + radio.antenna_delays_m[initiators]).round(3))
    return remove_ground_truth(replace(ranges, ids={"tag": Ids(initiators, floor.anchor_ids), **ranges.ids}))


def _convert_ranges(
    ranges: Measurements, round_indices: Ints, measurement: str, rng: np.random.Generator
) -> Measurements:
    if measurement == "tdoa":
        return convert_to_tdoa(ranges, round_indices)
    return convert_to_toa(ranges, round_indices, rng) if measurement == "toa" else ranges

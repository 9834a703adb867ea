"""A fix is `ok` only if its radius can be trusted: simulated faults, under the default error model."""

import numpy as np
import pytest

import firstpath as fp
from tests.positioning.helpers import compute_errors, compute_misleading_fraction, compute_ranges

ROUND_COUNT, NOISE_STD_M = 2000, 0.05
LAYOUTS = {
    3: np.array([[0, 0], [9, 1], [4, 8.0]]),
    4: np.array([[0, 0], [9, 0], [9, 7], [0, 7.0]]),
    6: np.array([[0, 0], [4.5, -1], [9, 0], [9, 7], [4.5, 8], [0, 7.0]]),
}


def simulate_fault(anchors, fault, rng):
    """Tags near the centre, and their ranges with one faulty anchor in each round."""
    tags = anchors.mean(axis=0) + rng.uniform(-2, 2, (ROUND_COUNT, 2))
    angles = rng.uniform(0, 2 * np.pi, ROUND_COUNT)
    displacements_m = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    ranges_m = compute_ranges(anchors, tags)
    faulty_ranges_m = {
        None: ranges_m,
        "nlos": ranges_m + rng.uniform(0.5, 2, (ROUND_COUNT, 1)),
        "moved_anchor": compute_ranges(anchors, tags - displacements_m),
        "stale_range": ranges_m[::-1],
    }[fault]
    is_faulty = np.arange(len(anchors)) == rng.integers(len(anchors), size=(ROUND_COUNT, 1))
    return tags, np.where(is_faulty, faulty_ranges_m, ranges_m) + rng.normal(0, NOISE_STD_M, ranges_m.shape)


def locate(anchors, ranges_m, measurement):
    locator = fp.Locator(anchors)
    if measurement == "range":
        return locator.locate_many(ranges_m)
    return locator.locate_many(tdoa_m=ranges_m - ranges_m[:, :1], reference_anchor=0)


@pytest.mark.parametrize("fault", ["nlos", "moved_anchor", "stale_range"])
@pytest.mark.parametrize(
    ("measurement", "anchor_count", "limit"),
    [("range", 3, 0.05), ("range", 4, 0.01), ("range", 6, 0.002), ("tdoa", 4, 0.05), ("tdoa", 6, 0.01)],
)
def test_misleading_fraction_under_one_fault(measurement, anchor_count, limit, fault):
    tags, ranges_m = simulate_fault(LAYOUTS[anchor_count], fault, np.random.default_rng(0))
    assert compute_misleading_fraction(locate(LAYOUTS[anchor_count], ranges_m, measurement), tags) <= limit


@pytest.mark.parametrize(
    ("measurement", "anchor_count", "max_radius_m"),
    [("range", 3, 0.45), ("range", 4, 0.25), ("range", 6, 0.18), ("tdoa", 6, 0.25)],
)
def test_faultless_rounds_are_ok_with_a_small_radius(measurement, anchor_count, max_radius_m):
    _, ranges_m = simulate_fault(LAYOUTS[anchor_count], None, np.random.default_rng(0))
    fixes = locate(LAYOUTS[anchor_count], ranges_m, measurement)
    assert np.mean(fixes.status == "ok") >= 0.98
    assert np.median(fixes.radius95_m) <= max_radius_m


def test_radius_follows_the_std_of_anchor_biases():
    rng = np.random.default_rng(0)
    anchors = np.array([(x, y) for x in (0, 15) for y in range(0, 41, 10)], float)
    tags = rng.uniform([1, 1], [14, 39], (ROUND_COUNT, 2))
    ranges_m = compute_ranges(anchors, tags) + rng.normal(0, NOISE_STD_M, (ROUND_COUNT, 10))
    locator = fp.Locator(anchors)
    biased = locator.locate_many(ranges_m + rng.normal(0, 0.35, ranges_m.shape))
    assert np.mean(compute_errors(biased, tags) <= biased.radius95_m) > 0.92
    assert np.median(locator.locate_many(ranges_m).radius95_m) < 0.15


def test_radius_covers_an_undetected_nlos_range_in_3d():
    rng, anchors = np.random.default_rng(0), np.column_stack([LAYOUTS[4], [0.3, 2.8, 0.3, 2.8]])
    tags = rng.uniform([1, 1, 0.5], [8, 6, 2], (ROUND_COUNT, 3))
    ranges_m = compute_ranges(anchors, tags) + rng.normal(0, NOISE_STD_M, (ROUND_COUNT, 4))
    ranges_m[:, 1] += rng.uniform(0.5, 2, ROUND_COUNT)
    fixes = fp.Locator(anchors).locate_many(ranges_m)
    assert np.mean((compute_errors(fixes, tags) <= fixes.radius95_m)[fixes.status == "ok"]) > 0.9


@pytest.mark.parametrize(
    ("slab_excess_m", "is_per_link", "min_ok_fraction", "max_wrong_fraction"),
    [((0.3, 1.0), True, 0.0, 0.01), ((0.3, 1.0), False, 0.0, 0.1), ((0.0, 0.0), True, 0.98, 0.0)],
)
def test_height_across_three_storeys_is_covered_or_ambiguous(
    slab_excess_m, is_per_link, min_ok_fraction, max_wrong_fraction
):
    rng = np.random.default_rng(0)
    anchors = np.array([(*corner, z) for z in (2.7, 5.7, 8.7) for corner in 2 * LAYOUTS[4]])
    storeys = rng.integers(3, size=ROUND_COUNT)
    tags = np.column_stack([rng.uniform([1, 1], [17, 13], (ROUND_COUNT, 2)), 3.0 * storeys + 1])
    slab_counts = np.abs(np.repeat(range(3), 4) - storeys[:, None])
    ranges_m = compute_ranges(anchors, tags) + slab_counts * rng.uniform(
        *slab_excess_m, (ROUND_COUNT, 12 if is_per_link else 1)
    )
    fixes = fp.Locator(anchors).locate_many(ranges_m + rng.normal(0, NOISE_STD_M, ranges_m.shape))
    is_wrong = np.abs(fixes.position[:, 2] - tags[:, 2]) > np.maximum(
        1, 3 * np.sqrt(fixes.covariance[:, 2, 2])
    )
    assert np.mean(is_wrong & (fixes.status == "ok")) <= max_wrong_fraction
    assert np.mean(fixes.status == "ok") >= min_ok_fraction


CEILING = np.column_stack([LAYOUTS[4], np.full(4, 3.0)])


@pytest.mark.parametrize(
    ("anchors", "parameter", "tag_limits", "options"),
    [
        ([[0, 0], [3, 0]], "ranges", ([-20, -20], [20, 20]), {}),
        ([[0, 0], [3, 0]], "ranges", ([-20, 0], [20, 20]), {"bounds": [[-20, 0], [20, 20]]}),
        (LAYOUTS[3] / 3, "ranges", ([-20, -20], [20, 20]), {}),
        (CEILING[:3], "ranges", ([0, 0, 0.5], [9, 7, 1.5]), {"side": "below"}),
        (CEILING, "toa_m", ([0, 0, 0.5], [9, 7, 1.5]), {"side": "below"}),
    ],
)
def test_ok_fixes_in_weak_geometry_are_covered_under_nlos(anchors, parameter, tag_limits, options):
    rng = np.random.default_rng(0)
    tags = rng.uniform(*tag_limits, (ROUND_COUNT, len(anchors[0])))
    ranges_m = rng.normal(compute_ranges(anchors, tags), NOISE_STD_M)
    ranges_m += (rng.random(ranges_m.shape) < 0.3) * rng.exponential(0.7, ranges_m.shape)
    fixes = fp.Locator(anchors, **options).locate_many(**{parameter: ranges_m})
    ratios = (compute_errors(fixes, tags) / fixes.radius95_m)[fixes.status == "ok"]
    assert len(ratios) > 200 and np.mean(ratios <= 1) > 0.9 and np.mean(ratios > 2) < 0.02


def test_coplanar_anchors_without_redundancy_never_settle_the_height():
    rng = np.random.default_rng(0)
    ranges_m = compute_ranges(CEILING, rng.uniform([0, 0, 0.5], [9, 7, 1.5], (ROUND_COUNT, 3)))
    assert "ok" not in locate(CEILING, ranges_m + rng.exponential(0.2, ranges_m.shape), "tdoa").status


def test_tdoa_whose_distance_only_the_prior_bounds_is_not_ok():
    angles = np.linspace(0, 2 * np.pi, 200)
    tags = LAYOUTS[4].mean(axis=0) + 60 * np.column_stack([np.cos(angles), np.sin(angles)])
    ranges_m = np.random.default_rng(0).normal(compute_ranges(LAYOUTS[4], tags), NOISE_STD_M)
    assert np.mean(locate(LAYOUTS[4], ranges_m, "tdoa").status == "ambiguous") > 0.95


@pytest.mark.parametrize("wall", range(4))
@pytest.mark.parametrize("anchor_count", [2, 3, 4])
def test_anchors_on_one_wall_give_the_image_inside_the_room(anchor_count, wall):
    rng = np.random.default_rng(wall)
    anchors = rng.normal(np.linspace(LAYOUTS[4][wall - 1], LAYOUTS[4][wall], anchor_count), 0.03)
    tags = rng.uniform([2, 2], [7, 5], (300, 2))
    fixes = fp.Locator(anchors).locate_many(rng.normal(compute_ranges(anchors, tags), NOISE_STD_M))
    errors_m = compute_errors(fixes, tags)
    assert np.mean(errors_m < 1.0) > 0.98 and np.mean(errors_m <= fixes.radius95_m) > 0.98
    assert np.mean(fixes.status == "ambiguous") > 0.9


def test_two_ranges_are_always_ambiguous():
    ranges_m = np.random.default_rng(0).normal([41, 66], 2, (500, 2))
    assert set(fp.Locator([[0, 0], [60, 0]]).locate_many(ranges_m, range_std_m=0.5).status) == {"ambiguous"}

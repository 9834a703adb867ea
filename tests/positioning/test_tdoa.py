import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import fsolve

import firstpath as fp
from tests.positioning.helpers import compute_errors, compute_ranges

ANCHORS = np.array([[0, 0], [5, 0], [10, 0], [10, 8], [5, 8], [0, 8.0]])
IDS = "ABCDEF"
TAG = np.array([3.0, 5.0])
TAGS = np.random.default_rng(0).uniform([1, 1], [9, 7], (500, 2))
LOCATOR = fp.Locator(ANCHORS, anchor_ids=IDS)
RANDOM_SEEDS = st.integers(0, 2**32 - 1)


def make_pairs(arrivals_m, pairs):
    return {(a, b): arrivals_m[..., IDS.index(a)] - arrivals_m[..., IDS.index(b)] for a, b in pairs}


@given(RANDOM_SEEDS)
def test_fix_is_independent_of_the_reference_and_the_form(seed):
    rng = np.random.default_rng(seed)
    arrivals_m = compute_ranges(ANCHORS, rng.uniform([3, 3], [7, 5])) + rng.normal(0, 0.05, 6)
    arrivals_m[rng.integers(6)] += rng.uniform(0, 0.25)
    expected = LOCATOR.locate(toa_m=arrivals_m + 3e8)
    fixes = [LOCATOR.locate(tdoa_m=arrivals_m - arrivals_m[k], reference_anchor=IDS[k]) for k in range(6)]
    chain, ring = list(itertools.pairwise(rng.permutation(list(IDS)))), itertools.pairwise(IDS + "A")
    fixes += [
        LOCATOR.locate(tdoa_m=make_pairs(arrivals_m, pairs))
        for pairs in (chain, ring, itertools.combinations(IDS, 2))
    ]
    fixes += [*LOCATOR.locate_many(tdoa_m=arrivals_m - arrivals_m[[0, 4], None], reference_anchor=["A", "E"])]
    fixes += [*LOCATOR.locate_many(toa_m=dict(zip(IDS, arrivals_m[:, None], strict=True)))]
    for fix in fixes:
        assert (fix.status, fix.ranges_used) == (expected.status, 6)
        np.testing.assert_allclose(fix.position, expected.position, atol=2e-3)
        assert fix.radius95_m == pytest.approx(expected.radius95_m, rel=0.05)


def test_fitted_calibration_applies_to_every_form():
    simulation = fp.simulate(seed=2, rounds=10)
    columns = {name: simulation.survey.numbers[name] for name in ("range_m", "true_range_m", "nlos")}
    anchor_codes = simulation.survey.ids["anchor"].codes
    columns |= {name: simulation.survey.ids[name].to_strings() for name in ("anchor", "link")}
    model = fp.fit(columns | {"range_m": columns["range_m"] + 0.2 * anchor_codes})
    locator = fp.Locator(simulation.anchors, model, simulation.height_m, simulation.anchor_ids)
    arrivals_m = compute_ranges(simulation.anchors, simulation.path[0]) + 0.2 * np.arange(
        len(simulation.anchors)
    )
    reference = simulation.anchor_ids[2]
    one = locator.locate(tdoa_m=arrivals_m - arrivals_m[2], reference_anchor=reference)
    batch = locator.locate_many(tdoa_m=[arrivals_m - arrivals_m[2]], reference_anchor=reference)
    np.testing.assert_allclose(one.position, batch.position[0], atol=1e-3)
    np.testing.assert_allclose(one.position, locator.locate(toa_m=arrivals_m).position, atol=1e-3)


def test_nlos_reference_is_one_nlos_link():
    arrivals_m = compute_ranges(ANCHORS, TAGS) + np.random.default_rng(1).normal(0, 0.05, (500, 6))
    arrivals_m[:, 0] += 1.2
    fixes = LOCATOR.locate_many(tdoa_m=arrivals_m - arrivals_m[:, :1], reference_anchor="A")
    assert np.median(compute_errors(fixes, TAGS)) < 0.08


def test_outlier_among_redundant_pairs_is_rejected():
    pairs = make_pairs(compute_ranges(ANCHORS, TAG), itertools.combinations(IDS, 2))
    pairs["B", "E"] += 2.0
    np.testing.assert_allclose(LOCATOR.locate(tdoa_m=pairs).position, TAG, atol=0.03)


def test_radius_covers_an_outlier_in_a_ring_of_pairs():
    pairs = make_pairs(compute_ranges(ANCHORS, TAGS), itertools.pairwise(IDS + "A"))
    pairs["C", "D"] += 1.5
    fixes = LOCATOR.locate_many(tdoa_m=pairs)
    assert np.mean(compute_errors(fixes, TAGS) <= fixes.radius95_m) > 0.95


def test_disjoint_pairs_give_a_fix():
    fixes = LOCATOR.locate_many(tdoa_m=make_pairs(compute_ranges(ANCHORS, TAGS), ["AC", "BE", "DF"]))
    assert np.quantile(compute_errors(fixes, TAGS), 0.9) < 0.15
    assert np.mean(compute_errors(fixes, TAGS) <= fixes.radius95_m) > 0.99


@pytest.mark.parametrize(("range_ids", "pairs"), [("AC", ["EF"]), ("B", ["DA", "FA"]), ("ACE", ["BD", "FD"])])
def test_ranges_and_differences_combine(range_ids, pairs):
    ranges_m = compute_ranges(ANCHORS, TAG)
    fix = LOCATOR.locate({a: ranges_m[IDS.index(a)] for a in range_ids}, tdoa_m=make_pairs(ranges_m, pairs))
    np.testing.assert_allclose(fix.position, TAG, atol=0.1)


def test_3d_fix_under_ceiling_anchors_is_below_them():
    anchors, tag = np.column_stack([ANCHORS, np.full(6, 3.0)]), [*TAG, 1.0]
    for options, status in [({}, "ambiguous_z"), ({"side": "below"}, "ok"), ({"height": 1.0}, "ok")]:
        fix = fp.Locator(anchors, **options).locate(toa_m=compute_ranges(anchors, tag))
        assert fix.status == status
        np.testing.assert_allclose(fix.position, tag, atol=0.15)


def test_radius_grows_and_covers_outside_the_convex_hull():
    rng, radii_m = np.random.default_rng(2), []
    for distance_m in (2, 10, 20):
        angles = rng.uniform(0, 2 * np.pi, 500)
        tags = ANCHORS.mean(axis=0) + distance_m * np.column_stack([np.cos(angles), np.sin(angles)])
        fixes = LOCATOR.locate_many(toa_m=compute_ranges(ANCHORS, tags) + rng.normal(0, 0.05, (500, 6)))
        assert np.mean(compute_errors(fixes, tags) <= fixes.radius95_m) > 0.95
        radii_m.append(np.median(fixes.radius95_m))
    assert radii_m[1] > 4 * radii_m[0] and radii_m[2] > 3 * radii_m[1]


def test_radius_covers_the_second_solution_behind_an_anchor():
    anchors, tag = ANCHORS[[0, 2, 4]], np.array([-3.0, -2.0])
    arrivals_m = compute_ranges(anchors, tag)
    other = fsolve(lambda position: np.diff(compute_ranges(anchors, position) - arrivals_m), [0.3, 0.2])
    fix = fp.Locator(anchors).locate(toa_m=arrivals_m)
    assert np.linalg.norm(other - tag) > 2
    assert (compute_errors(fix, [tag, other]) <= fix.radius95_m).all()


def test_difference_beyond_the_baseline_is_discarded():
    tdoa_m = compute_ranges(ANCHORS, TAG) - compute_ranges(ANCHORS, TAG)[0]
    tdoa_m[1] = 5.5
    for fix in (
        LOCATOR.locate(tdoa_m=tdoa_m, reference_anchor="A"),
        *LOCATOR.locate_many(tdoa_m=[tdoa_m], reference_anchor="A"),
    ):
        assert (fix.status, fix.ranges_used) == ("ok", 5)


@pytest.mark.parametrize(
    "arguments", [{"tdoa_m": {("A", "B"): 1.0}}, {"tdoa_m": {}}, {"toa_m": [np.nan] * 6}]
)
def test_too_few_differences_give_no_position(arguments):
    assert LOCATOR.locate(**arguments).status == "too_few"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give ranges, tdoa_m or toa_m"),
        ({"tdoa_m": np.zeros(6)}, "requires reference_anchor"),
        ({"tdoa_m": {"A": 1.0}}, "requires reference_anchor"),
        ({"tdoa_m": {("A", "Z"): 1.0}}, "tdoa_m names the unknown anchor 'Z'"),
        ({"tdoa_m": np.zeros(6), "reference_anchor": "Z"}, "reference_anchor names the unknown anchor 'Z'"),
        ({"toa_m": np.zeros(6), "reference_anchor": "A"}, "requires tdoa_m"),
        ({"toa_m": np.zeros(5)}, "toa_m must have shape"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(fp.InputError, match=message):
        LOCATOR.locate(**arguments)

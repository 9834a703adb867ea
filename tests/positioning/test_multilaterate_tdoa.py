from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import firstpath as fp
from firstpath.positioning.least_squares.rounds import multilaterate_rounds
from tests.positioning.dense_search import find_min_cost
from tests.positioning.test_multilaterate import (
    LAYOUTS,
    NORMS,
    ROOM,
    SEEDS,
    compute_distances,
    make_nlos_round,
    make_room_anchors,
)


def compute_arrival_cost(points, anchors, arrivals_m, norm):
    """The cost at the best offset: the mean (l2) or the median (l1) of the residuals."""
    residuals = compute_distances(anchors, points[..., None, :]) - arrivals_m
    residuals -= (np.mean if norm == "l2" else np.median)(residuals, axis=-1, keepdims=True)
    return (np.abs(residuals) ** int(norm[1])).sum(axis=-1)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_optimum_matches_a_dense_search_in_999_layouts_of_1000(norm):
    rng, is_suboptimal = np.random.default_rng(0), []
    for kind in ("2D", "bounded", "height", "3D"):
        for _ in range(LAYOUTS):
            dimensions = 3 if kind in ("height", "3D") else 2
            anchors, ranges, tag = make_nlos_round(rng, rng.integers(5 if kind == "3D" else 4, 9), dimensions)
            low, high = np.array([[-20.0, -20.0, -10.0], [40.0, 40.0, 16.0]])[:, :dimensions]
            options = {"height": tag[2]} if kind == "height" else {}
            if kind == "height":
                low[2] = high[2] = tag[2]
            elif kind == "bounded":
                options["bounds"] = low, high = (0, 0), (20, 20)
            compute_objective = partial(compute_arrival_cost, anchors=anchors, arrivals_m=ranges, norm=norm)
            actual = fp.multilaterate(anchors, norm=norm, toa_m=ranges + 1234.5, **options)
            is_suboptimal.append(
                not compute_objective(actual) <= find_min_cost(compute_objective, low, high) + 1e-3
            )
    assert np.mean(is_suboptimal) <= 0.001


@given(SEEDS, NORMS, st.sampled_from([2, 3]), st.integers(6, 64))
def test_exact_differences_give_the_tag_in_map_coordinates(seed, norm, dimensions, count):
    anchors, _, tag = make_nlos_round(np.random.default_rng(seed), count, dimensions)
    distances = compute_distances(anchors, tag)
    actual = fp.multilaterate(anchors + 5e6, norm=norm, tdoa_m=distances - distances[2], reference_anchor=2)
    np.testing.assert_allclose(actual - 5e6, tag, atol=1e-3)


@given(SEEDS, NORMS, st.sampled_from([2, 3]))
def test_result_does_not_depend_on_the_reference(seed, norm, dimensions):
    anchors, ranges, _ = make_nlos_round(np.random.default_rng(seed), 7, dimensions)
    solve = partial(fp.multilaterate, anchors, norm=norm, bounds=[[-5] * dimensions, [25] * dimensions])
    expected = solve(toa_m=ranges)
    by_reference = solve(tdoa_m=ranges - ranges[:, None], reference_anchor=np.arange(7))
    np.testing.assert_allclose(by_reference, np.tile(expected, (7, 1)), atol=1e-4)
    ring = {(k, (k + 1) % 7): ranges[k] - ranges[(k + 1) % 7] for k in range(7)}
    np.testing.assert_allclose(solve(tdoa_m=ring), expected, atol=1e-4)


def test_l2_is_generalized_least_squares_on_the_correlated_differences():
    rng = np.random.default_rng(0)
    anchors, std_m = np.vstack([ROOM, [3, -1]]), np.array([0.05, 0.1, 0.2, 0.05, 0.3])
    arrivals_m = compute_distances(anchors, [2, 1]) + rng.normal(0, std_m)
    tdoa_m = arrivals_m - arrivals_m[0]
    whitening = np.linalg.inv(np.linalg.cholesky(np.diag(std_m[1:] ** 2) + std_m[0] ** 2))

    def compute_residuals(position):
        distances = compute_distances(anchors, position)
        return whitening @ (distances - distances[0] - tdoa_m)[1:]

    actual = fp.multilaterate(anchors, tdoa_m=tdoa_m, reference_anchor=0, weights=std_m**-2)
    np.testing.assert_allclose(actual, least_squares(compute_residuals, [3, 2], xtol=1e-12).x, atol=1e-5)


def test_l1_ignores_an_nlos_reference():
    anchors = np.vstack([ROOM, [3, -1], [3, 5]])
    arrivals_m = compute_distances(anchors, [2, 1]) + 2.0 * (np.arange(6) == 0)
    actual = fp.multilaterate(anchors, norm="l1", tdoa_m=arrivals_m - arrivals_m[0], reference_anchor=0)
    np.testing.assert_allclose(actual, [2, 1], atol=1e-4)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_ranges_and_differences_combine_where_neither_suffices(norm):
    distances = compute_distances(ROOM, [2, 1])
    ranges, tdoa_m = np.where([1, 1, 0, 0], distances, np.nan), {(3, 2): distances[3] - distances[2]}
    assert np.isnan(fp.multilaterate(ROOM, norm=norm, tdoa_m=tdoa_m)).all()
    np.testing.assert_allclose(fp.multilaterate(ROOM, ranges, norm, tdoa_m=tdoa_m), [2, 1], atol=1e-4)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_default_side_under_coplanar_anchors(norm):
    anchors = np.vstack([make_room_anchors(2.5), [3, -1, 2.5], [1, 5, 2.5]])
    actual = fp.multilaterate(anchors, norm=norm, toa_m=compute_distances(anchors, [2, 1, 1]))
    np.testing.assert_allclose(actual, [2, 1, 1], atol=1e-3)


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize("measurement", ["range", "tdoa", "toa"])
def test_round_batch_matches_arrays(measurement, norm):
    site = fp.simulate(rounds=40, measurement=measurement)
    rounds, anchor_count = site.round_batch, len(site.anchors)
    values_m = np.zeros((rounds.round_count, anchor_count))  # a reference has no row, and a difference of 0
    anchor_indices = compute_distances(site.anchors, rounds.anchors[:, None]).argmin(axis=1)
    values_m[rounds.compute_round_indices(), anchor_indices] = rounds.measurements.get_values()
    arguments = {"ranges" if measurement == "range" else "toa_m": values_m}
    expected = fp.multilaterate(site.anchors, norm=norm, height=rounds.heights, **arguments)
    np.testing.assert_allclose(multilaterate_rounds(rounds, norm), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "got none of them"),
        ({"tdoa_m": np.zeros(4)}, "requires reference_anchor"),
        ({"ranges": np.ones(4), "reference_anchor": 0}, "requires tdoa_m"),
        ({"tdoa_m": np.zeros(4), "reference_anchor": 4}, r"index in \[0, 3\]"),
        ({"tdoa_m": np.zeros(4), "reference_anchor": "A"}, "must be an index"),
        ({"tdoa_m": np.zeros((2, 4)), "reference_anchor": [0, 1, 2]}, "reference_anchor must have shape"),
        ({"tdoa_m": {(0, 4): 1.0}}, "pairs of indices"),
        ({"tdoa_m": {}}, "1 to 64 pairs"),
        ({"tdoa_m": np.zeros(4), "toa_m": np.zeros(4)}, "got both"),
        ({"toa_m": np.zeros(3)}, "toa_m must have shape"),
        ({"toa_m": np.zeros(4), "ranges": np.ones((2, 4))}, "ranges must have shape"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.multilaterate(ROOM, **arguments)


@given(SEEDS, NORMS, st.sampled_from([2, 3]), st.sampled_from([1, 3, 5, 64]), st.booleans())
def test_degenerate_mixed_rounds_give_the_same_result_alone_and_in_a_batch(seed, norm, d, count, is_bounded):
    rng, shape = np.random.default_rng(seed), (11, count)
    anchors = rng.integers(0, 3, (*shape, d)) * 5.0  # many coincide, or are collinear
    ranges, toa_m = rng.uniform(-1, 15, (2, *shape)) * rng.choice([1, 1, 1, np.nan], (2, *shape))
    solve = partial(fp.multilaterate, norm=norm, bounds=[[-2] * d, [9] * d] if is_bounded else None)
    batch = solve(anchors, ranges, toa_m=toa_m)
    assert np.isfinite(batch[np.isfinite([ranges, toa_m]).sum(axis=(0, 2)) > d]).all()
    for k in range(0, 11, 2):
        np.testing.assert_allclose(solve(anchors[k], ranges[k], toa_m=toa_m[k]), batch[k], atol=1e-6)

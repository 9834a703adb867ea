import os
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.errors import InputError
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, set_single_component
from firstpath.positioning.least_squares.multilaterate import multilaterate
from firstpath.positioning.least_squares.rounds import LOG_SHIFT_M, solve_likelihoods
from firstpath.positioning.solver_config import SolverConfig
from tests.positioning.dense_search import compute_cost, find_min_cost

SEEDS, NORMS = st.integers(0, 2**32 - 1), st.sampled_from(["l1", "l2"])
LAYOUTS = int(os.environ.get("FIRSTPATH_LAYOUTS", 250))  # of each kind; raise it for a thorough run
ROOM = np.array([[0.0, 0.0], [6.0, 0.0], [6.0, 4.0], [0.0, 4.0]])


def make_room_anchors(z):
    return np.column_stack([ROOM, np.broadcast_to(z, 4)])


def compute_distances(anchors, tag):
    return np.linalg.norm(anchors - tag, axis=-1)


def make_nlos_round(rng, count, dimensions):
    size = np.array([20, 20, 6])[:dimensions]
    anchors, tag = rng.random((count, dimensions)) * size, rng.uniform(-0.2, 1.2, dimensions) * size
    errors = rng.normal(0, 0.1, count) + (rng.random(count) < 0.5) * rng.exponential(2.0, count)
    return anchors, compute_distances(anchors, tag) + errors, tag


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_the_optimum_is_global_in_999_layouts_of_1000(norm):
    rng, is_suboptimal = np.random.default_rng(0), []
    for kind in ("2D", "weighted", "height", "3D"):
        for _ in range(LAYOUTS):
            count = rng.integers(4 if kind == "3D" else 3, 9)
            anchors, ranges, tag = make_nlos_round(rng, count, 2 if kind in ("2D", "weighted") else 3)
            weights = rng.uniform(0.2, 5, count) if kind == "weighted" else 1.0
            height = tag[2] if kind == "height" else None
            low, high = (anchors - ranges[:, None]).min(axis=0), (anchors + ranges[:, None]).max(axis=0)
            if kind == "height":
                low[2] = high[2] = height
            compute_objective = partial(
                compute_cost, anchors=anchors, ranges=ranges, norm=norm, weights=weights
            )
            actual = multilaterate(anchors, ranges, norm, weights=weights, height=height)
            is_suboptimal.append(
                not compute_objective(actual) <= find_min_cost(compute_objective, low, high) + 1e-4
            )
    assert np.mean(is_suboptimal) <= 0.001


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_bounds_give_the_optimum_within_them_even_when_the_tag_is_outside(norm):
    rng, is_suboptimal = np.random.default_rng(0), []
    for dimensions in (2, 3) * (LAYOUTS // 2):
        anchors, ranges, _ = make_nlos_round(rng, 6, dimensions)
        low, high = np.array([2, 5, 0])[:dimensions], np.array([15, 18, 3])[:dimensions]
        actual = multilaterate(anchors, ranges, norm, bounds=[low, high])
        assert (low - 1e-9 <= actual).all() and (actual <= high + 1e-9).all()
        compute_objective = partial(compute_cost, anchors=anchors, ranges=ranges, norm=norm)
        is_suboptimal.append(
            not compute_objective(actual) <= find_min_cost(compute_objective, low, high) + 1e-4
        )
    assert np.mean(is_suboptimal) <= 0.001


@given(SEEDS, NORMS, st.sampled_from([2, 3]), st.integers(4, 64))
def test_exact_ranges_give_the_tag_even_in_map_coordinates(seed, norm, dimensions, count):
    anchors, _, tag = make_nlos_round(np.random.default_rng(seed), count, dimensions)
    actual = multilaterate(anchors + 5e6, compute_distances(anchors, tag), norm)
    assert np.allclose(actual - 5e6, tag, rtol=0, atol=1e-4)


@given(SEEDS, NORMS, st.sampled_from([2, 3]), st.integers(5, 12))
def test_invariant_to_translation_rotation_and_anchor_order(seed, norm, dimensions, count):
    rng = np.random.default_rng(seed)
    anchors, ranges, _ = make_nlos_round(rng, count, dimensions)
    rotation = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
    shift, order = rng.uniform(-5e6, 5e6, dimensions), rng.permutation(count)
    moved = multilaterate(anchors[order] @ rotation + shift, ranges[order], norm)
    assert np.allclose((moved - shift) @ rotation.T, multilaterate(anchors, ranges, norm), rtol=0, atol=1e-3)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_a_batch_on_many_threads_equals_its_rounds_without_their_missing_ranges(norm, monkeypatch):
    monkeypatch.setenv("FIRSTPATH_THREADS", "3")
    rng = np.random.default_rng(1)
    anchors, ranges = rng.uniform(0, 20, (2500, 6, 3)), rng.uniform(5, 15, (2500, 6))
    heights = rng.choice([np.nan, 1.0, 2.0], 2500)
    ranges[::2, 0], ranges[::3, 4], anchors[::5, 2, 1] = np.nan, np.inf, np.nan
    batch = multilaterate(anchors, ranges, norm, height=heights)
    for k in range(0, 2500, 41):
        is_usable = np.isfinite(ranges[k] + anchors[k, :, 1])
        assert np.array_equal(
            batch[k], multilaterate(anchors[k, is_usable], ranges[k, is_usable], norm, height=heights[k])
        )


def test_rounds_may_share_anchors_and_weights():
    ranges = [compute_distances(ROOM, tag) + np.array([0, 0, 0, 5]) for tag in ([2, 1], [5, 3])]
    assert np.allclose(multilaterate(ROOM, ranges, weights=[1, 1, 1, 0]), [[2, 1], [5, 3]])
    assert multilaterate(ROOM, np.empty((0, 4))).shape == (0, 2)


def test_too_few_ranges_give_no_position():
    assert np.isnan(multilaterate(ROOM, [[2, np.nan, np.nan, np.nan], [np.nan] * 4])).all()
    assert np.isnan(multilaterate(make_room_anchors(2.5), [3, 4, np.nan, np.nan])).all()


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize(
    ("anchor_z", "tag_z", "options"),
    [
        (2.5, 1, {}),
        (0.1, 1, {}),
        (2.5, 4, {"side": "above"}),
        (2.5, 4, {"bounds": (0, 0, 3, 6, 4, 9)}),
        (2.5, 4, {"height": 4}),
        ([2.5, 2.9, 2.9, 2.5], 1, {}),
        ([2.5, 2.6, 2.4, 2.6], 4, {}),
    ],
    ids=["ceiling", "floor", "side", "bounds", "height", "sloping", "no tie"],
)
def test_mirror_images(anchor_z, tag_z, options, norm):
    anchors, tag = make_room_anchors(anchor_z), [2, 1, tag_z]
    assert np.allclose(
        multilaterate(anchors, compute_distances(anchors, tag), norm, **options), tag, atol=1e-4
    )


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_degenerate_geometry(norm):
    row = np.array([[0, 0], [10, 0], [20, 0]])
    assert np.allclose(np.abs(multilaterate(row, compute_distances(row, [7, 3]), norm)), [7, 3])
    assert np.allclose(
        multilaterate(row, compute_distances(row, [7, -3]), norm, bounds=(0, -9, 20, 0)), [7, -3]
    )
    nearly_tangent = multilaterate([[0, 0, 0], [4, 0, 0], [0, 3, 0]], [1.40, 3.15, 2.22], norm)
    assert np.allclose(nearly_tangent, [1, 1, 0], atol=0.05)
    on_an_anchor = compute_distances(ROOM, ROOM[0]) - [0.05, 0, 0, 0]
    assert np.allclose(multilaterate(ROOM, on_an_anchor, norm), [0, 0], atol=0.01)
    assert np.linalg.norm(multilaterate(np.zeros((3, 2)), [2, 2, 2], norm)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"anchors": np.zeros((4, 4))}, "anchors must have shape"),
        ({"anchors": np.zeros((65, 2)), "ranges": np.ones(65)}, "1 to 64 anchors"),
        ({"anchors": np.zeros((2, 4, 2))}, "ranges must have shape"),
        ({"ranges": [1, 2, 3]}, "ranges must have shape"),
        ({"ranges": np.ones((2, 2, 4))}, "ranges must have shape"),
        ({"ranges": list("abcd")}, "real numbers"),
        ({"norm": "huber"}, "norm must be"),
        ({"weights": [1, 1, 1, -1]}, "not negative"),
        ({"weights": [1, 1, 1, np.nan]}, "finite"),
        ({"weights": [1, 1]}, "weights must have shape"),
        ({"height": 1.0}, "requires anchors with z"),
        ({"anchors": make_room_anchors(2), "height": [1, 2]}, "height must have shape"),
        ({"side": "left"}, "side must be"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        multilaterate(**{"anchors": ROOM, "ranges": [2, 4, 5, 3]} | arguments)


def solve_round(
    anchors, measured, corrected, p_nlos, height=0.0, norm="l2", log_residuals=False, prefers_los=False
):
    range_likelihoods = np.empty((len(anchors), LIKELIHOOD_SIZE))
    for row in range(len(anchors)):
        set_single_component(range_likelihoods, row, measured[row], corrected[row], 0.1, p_nlos[row])
    problem = (
        np.array([0, len(anchors)]),
        anchors,
        np.array([height]),
        range_likelihoods,
        SolverConfig().to_array(),
    )
    positions, used_counts = solve_likelihoods(
        *problem, norm=norm, log_residuals=log_residuals, prefers_los=prefers_los
    )
    return positions[0], used_counts[0]


@pytest.mark.parametrize(
    ("p_nlos", "height", "count"), [([0, 0, 0, 1], 0.0, 3), ([0, 0, 1, 1], 0.0, 4), ([0, 0, 0, 1], np.nan, 4)]
)
def test_only_los_ranges_are_used_when_there_are_enough(p_nlos, height, count):
    ranges = compute_distances(ROOM, [2, 1]) + np.array([0, 0, 0, 1])
    position, used_count = solve_round(make_room_anchors(0), ranges, ranges, p_nlos, height, prefers_los=True)
    assert used_count == count
    assert np.allclose(position, [2, 1, 0]) == (count == 3)


def test_default_side_holds_under_noise_for_nearly_coplanar_anchors():
    anchors, rng = make_room_anchors([2.5, 2.6, 2.4, 2.6]), np.random.default_rng(0)
    for ranges in compute_distances(anchors, [2, 1, 1]) + rng.normal(0, 0.05, (50, 4)):
        assert solve_round(anchors, ranges, ranges, np.zeros(4), np.nan)[0][2] < 2


@given(SEEDS, NORMS)
def test_log_residuals_reach_the_optimum_of_the_papers_cost(seed, norm):
    rng = np.random.default_rng(seed)
    anchors_2d, measured, tag = make_nlos_round(rng, 5, 2)
    predicted = np.maximum(measured - compute_distances(anchors_2d, tag), 0) * rng.uniform(0.5, 1.5, 5)

    def compute_objective(points):
        implied = measured - compute_distances(anchors_2d, points[..., None, :])
        residuals = np.log(np.maximum(implied + LOG_SHIFT_M, 1e-9)) - np.log(predicted + LOG_SHIFT_M)
        return (np.abs(residuals) ** int(norm[1])).sum(axis=-1)

    anchors = np.column_stack([anchors_2d, np.zeros(5)])
    position, _ = solve_round(
        anchors, measured, measured - predicted, np.ones(5), norm=norm, log_residuals=True
    )
    assert compute_objective(position[:2]) <= find_min_cost(compute_objective, [-15, -15], [35, 35]) + 1e-4


def test_log_residuals_give_the_least_infeasible_point_when_none_is_feasible():
    short = np.full(4, 0.5)
    position, _ = solve_round(make_room_anchors(0), short, short, np.zeros(4), log_residuals=True)
    assert np.allclose(position, [3, 2, 0], atol=1e-4)

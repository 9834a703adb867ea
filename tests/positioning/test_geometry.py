import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.positioning.constraints import make_side_constraint
from firstpath.positioning.geometry import adjugate, fill_hyperbolic_guesses, fill_initial_guesses, fit_plane
from firstpath.utils.jit.decorators import jit_kernel

RANDOM_SEEDS = st.integers(0, 2**32 - 1)


@jit_kernel
def fill_guesses_compiled(anchors, distances, height, guesses):
    return fill_initial_guesses(anchors, distances, height, guesses)


def compute_guesses(anchors, distances, height, max_count=40):
    guesses = np.full((max_count, 3), np.nan)
    return guesses[
        : fill_guesses_compiled(np.array(anchors, float), np.array(distances, float), height, guesses)
    ]


@given(RANDOM_SEEDS, st.integers(3, 64), st.booleans(), st.sampled_from([0.0, 5e6]))
def test_every_mirror_pair_of_exact_ranges_contains_the_tag(seed, count, estimates_z, origin):
    rng = np.random.default_rng(seed)
    anchors, tag = rng.uniform(0, 20, (count, 3)) + origin, rng.uniform(0, 20, 3) + origin
    guesses = compute_guesses(
        anchors, np.linalg.norm(anchors - tag, axis=1), math.nan if estimates_z else tag[2]
    )
    assert len(guesses) == min(40, 2 * math.comb(count, 3 if estimates_z else 2))
    assert np.linalg.norm(guesses - tag, axis=1).reshape(-1, 2).min(axis=1).max() < 0.08


@given(RANDOM_SEEDS, st.integers(8, 64), st.booleans())
def test_subset_choice_is_independent_of_anchor_order(seed, count, estimates_z):
    rng = np.random.default_rng(seed)
    anchors, distances, order = (
        rng.uniform(0, 20, (count, 3)),
        rng.uniform(1, 20, count),
        rng.permutation(count),
    )
    height = math.nan if estimates_z else 1.0
    assert np.allclose(
        compute_guesses(anchors, distances, height), compute_guesses(anchors[order], distances[order], height)
    )


def test_a_guess_is_near_the_tag_with_70_percent_nlos():
    rng = np.random.default_rng(0)
    nearest = []
    for _ in range(200):
        anchors, tag = rng.uniform(0, 40, (32, 3)), rng.uniform(0, 40, 3)
        distances = np.linalg.norm(anchors - tag, axis=1) + (rng.random(32) < 0.7) * rng.exponential(1.5, 32)
        nearest.append(np.linalg.norm(compute_guesses(anchors, distances, tag[2]) - tag, axis=1).min())
    assert np.quantile(nearest, 0.95) < 0.5


@pytest.mark.parametrize(("distances", "x"), [((1, 2), 4.5), ((20, 4), 17), ((4, 20), -7)])
def test_disjoint_circles_give_their_closest_approach(distances, x):
    assert np.allclose(compute_guesses([[0, 0, 0], [10, 0, 0]], distances, 0.0), [x, 0, 0], atol=0.06)


@pytest.mark.parametrize("height", [0.0, math.nan])
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("step", [(0, 0, 0), (3, 0, 0), (0, 0, 1), (1, 2, 3)])
def test_guesses_fit_collinear_or_coincident_anchors(step, count, height):
    anchors = np.outer(np.arange(count), step)
    distances = np.linalg.norm(anchors - [4, 3, 0], axis=1)
    guesses = compute_guesses(anchors, distances, height)
    assert len(guesses) and np.allclose(
        np.linalg.norm(guesses[:, None] - anchors, axis=2), distances, atol=0.01
    )


@given(RANDOM_SEEDS, st.integers(3, 20))
def test_fit_plane_matches_the_singular_value_decomposition(seed, count):
    rng = np.random.default_rng(seed)
    anchors = rng.normal(size=(count, 3)) * [9, 5, 0.2] @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + 5e6
    centre, normal, thickness = fit_plane(anchors)
    _, singular_values, axes = np.linalg.svd(anchors - anchors.mean(axis=0))
    assert np.allclose(centre, anchors.mean(axis=0), rtol=0, atol=1e-6)
    assert np.allclose(normal, axes[2] * np.sign(axes[2, 2]), atol=1e-4)
    assert thickness == pytest.approx(singular_values[2] / math.sqrt(count), abs=1e-5)


@pytest.mark.parametrize(
    ("anchors", "side"),
    [
        ([[0, 0, 2.5], [6, 0, 2.4], [6, 4, 2.6], [0, 4, 2.5]], -1),
        ([[0, 0, 0.2], [6, 0, 0.2], [6, 4, 0.3], [0, 4, 0.2]], 1),
        ([[0, 0, 3], [10, 5, 3], [20, 10, 3]], -1),
        ([[0, 0, 0], [6, 0, 3], [6, 4, 0], [0, 4, 3]], 0),
        ([[0, 0, 0], [6, 0, 0], [6, 0, 3], [0, 0, 3]], 0),
    ],
    ids=["ceiling", "floor", "corridor", "spread", "wall"],
)
def test_default_side(anchors, side):
    assert make_side_constraint(fit_plane(np.array(anchors, float)), 0.0).sign == side


@given(RANDOM_SEEDS)
def test_adjugate_gives_the_inverse(seed):
    root = np.random.default_rng(seed).normal(size=(3, 5))
    matrix, upper = root @ root.T, np.triu_indices(3)
    cofactors, determinant = adjugate(tuple(matrix[upper]))
    assert np.allclose(np.divide(cofactors, determinant), np.linalg.inv(matrix)[upper])


@jit_kernel
def fill_hyperbolic_guesses_compiled(anchors, arrivals_m, height, guesses):
    return fill_hyperbolic_guesses(anchors, arrivals_m, height, guesses)


@given(RANDOM_SEEDS, st.integers(4, 64), st.booleans(), st.booleans(), st.sampled_from([0.0, 5e6]))
def test_hyperbolic_guesses_contain_the_tag(seed, count, estimates_z, is_coplanar, origin):
    rng = np.random.default_rng(seed)
    anchors = rng.uniform(0, 20, (count, 3)) * [1, 1, not is_coplanar] + origin
    tag, guesses = rng.uniform(-10, 30, 3) + origin, np.empty((40, 3))
    arrivals_m = np.linalg.norm(anchors - tag, axis=1) + rng.normal(0, 100)
    height = math.nan if estimates_z else tag[2]
    guess_count = fill_hyperbolic_guesses_compiled(anchors, arrivals_m, height, guesses)
    assert np.linalg.norm(guesses[:guess_count] - tag, axis=1).min() < 0.08

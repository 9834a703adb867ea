import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from firstpath.core.errors import InputError
from firstpath.ml.rbf import MAX_FEATURES, Basis, Expansion

problems = given(st.integers(0, 2**32), st.integers(1, 20), st.integers(1, 1200), st.sampled_from([0.0, 5e6]))


def make_problem(seed, features, count, shift):
    """A basis, queries, and their Gram matrix by the definition."""
    rng = np.random.default_rng(seed)
    points, queries = (shift + rng.normal(size=(rows, features)) for rows in (count, 5))
    transform = rng.normal(size=(features, features)) / features
    distances = cdist(queries, points, "mahalanobis", VI=transform.T @ transform)
    return Basis(points, transform), queries, np.exp(-0.5 * distances**2)


@problems
@example(0, MAX_FEATURES, 3, 0.0)
def test_gram_matrix_is_the_mahalanobis_rbf(seed, features, count, shift):
    basis, queries, expected = make_problem(seed, features, count, shift)
    np.testing.assert_allclose(basis.compute_gram(queries), expected, rtol=1e-11)


@problems
def test_mean_is_the_gram_matrix_times_the_weights(seed, features, count, shift):
    basis, queries, gram = make_problem(seed, features, count, shift)
    weights = np.random.default_rng(seed).normal(size=count)
    np.testing.assert_allclose(Expansion(basis, weights, 3.0)(queries), gram @ weights + 3.0, atol=1e-10)


def test_far_from_every_point_only_the_offset_is_left():
    basis, queries, _ = make_problem(0, 3, 40, 0.0)
    assert Expansion(basis, np.ones(40), 3.0)(1e9 * queries) == pytest.approx(3.0)
    assert Expansion.from_constant(3.0, 3)(queries) == pytest.approx(3.0)


def test_threads_give_the_same_sums(monkeypatch):
    basis, *_ = make_problem(0, 7, 1000, 0.0)
    expansion, actual = Expansion(basis, np.ones(1000), 0.0), []
    for threads in "13":
        monkeypatch.setenv("FIRSTPATH_THREADS", threads)
        actual.append(expansion(basis.points))
    np.testing.assert_array_equal(*actual)


def test_inducing_point_selection_skips_duplicates():
    points = np.random.default_rng(0).normal(size=(10, 3))
    thin, cholesky_factor = Basis(np.tile(points, (4, 1)), np.eye(3)).select_inducing_points(30)
    assert len(thin) == 10
    np.testing.assert_allclose(
        cholesky_factor, np.linalg.cholesky(thin.compute_gram(thin.points)), atol=1e-10
    )


def test_too_many_features_are_refused():
    with pytest.raises(InputError, match="at most"):
        Basis(np.zeros((2, MAX_FEATURES + 1)), np.eye(MAX_FEATURES + 1))

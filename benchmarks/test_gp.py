"""The Gram matrix, and a Gaussian process's mean and standard deviation, on 7 features."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.metrics.pairwise import rbf_kernel

from firstpath import GPR
from firstpath.ml.rbf import Basis
from tests.ml.synthetic import make_regression

TABLE = "Gaussian process"
LENGTHS = np.linspace(1.5, 4.0, 7)
QUERIES = make_regression(2000, 7, seed=1)[0]


def fit_models(points):
    X, y = make_regression(points, 7)
    y -= y.mean()
    kernel = ConstantKernel(1.0) * RBF(LENGTHS) + WhiteKernel(0.3**2)
    return (
        GPR(length_scales=LENGTHS, signal_std=1.0, noise_std=0.3).fit(X, y),
        GaussianProcessRegressor(kernel, alpha=0.0, optimizer=None).fit(X, y),
    )


def make_blocked_numpy_mean(peer):
    """One matrix product and one exponential a block, in a buffer that stays in the cache."""
    v = peer.X_train_ / LENGTHS
    right = np.vstack([v.T, -0.5 * np.square(v).sum(axis=1), np.ones(len(v))])
    buffer = np.empty((40_000 // len(v), len(v)))

    def predict_mean(queries):
        u = queries / LENGTHS
        left, out = np.column_stack([u, np.ones(len(u)), -0.5 * np.square(u).sum(axis=1)]), np.empty(len(u))
        for start in range(0, len(u), len(buffer)):
            rows = left[start : start + len(buffer)]
            block = np.matmul(rows, right, out=buffer[: len(rows)])
            out[start : start + len(rows)] = np.exp(block, out=block) @ peer.alpha_
        return out

    return predict_mean


@pytest.mark.parametrize("points", [100, 1000, 3000])
def test_mean(compare_timings, points):
    ours, peer = fit_models(points)
    numpy_mean, pairs = make_blocked_numpy_mean(peer), points * len(QUERIES)
    peers = {
        "scikit-learn": (lambda: peer.predict(QUERIES), pairs),
        "blocked NumPy": (lambda: numpy_mean(QUERIES), pairs),
    }
    work = f"Mean, {points:,} training points, a pair"
    actual = compare_timings(
        work, lambda: ours.predict(QUERIES), peers, table=TABLE, items=pairs, publish=points == 1000
    )
    for predict_with_peer, _ in peers.values():
        np.testing.assert_allclose(actual, predict_with_peer(), atol=1e-8)


@pytest.mark.parametrize("return_std", [False, True])
def test_one_query(compare_timings, return_std):
    queries = QUERIES[:100, None]
    ours, peer = (lambda m=m: [m.predict(query, return_std) for query in queries] for m in fit_models(1000))
    work = f"{'Mean and std' if return_std else 'Mean'}, 1,000 training points, one query"
    actual = compare_timings(
        work, ours, {"scikit-learn": (peer, len(queries))}, table=TABLE, items=len(queries), publish=False
    )
    np.testing.assert_allclose(actual, peer(), atol=1e-8)


@pytest.mark.parametrize("points", [100, 1000])
def test_mean_and_std(compare_timings, points):
    ours, peer = (lambda m=m: m.predict(QUERIES, return_std=True) for m in fit_models(points))
    work, count = f"Mean and std, {points:,} training points, a query of a batch", len(QUERIES)
    actual = compare_timings(
        work, ours, {"scikit-learn": (peer, count)}, table=TABLE, items=count, publish=points == 1000
    )
    np.testing.assert_allclose(actual, peer(), atol=1e-8)


@pytest.mark.parametrize("points", [100, 1000, 3000])
def test_gram(compare_timings, points):
    X = make_regression(points, 7)[0].cumsum(axis=1)
    whitening, queries = np.linalg.inv(np.linalg.cholesky(np.cov(X.T))), X[::-1].copy()

    def compute_with_peer():
        return rbf_kernel(queries @ whitening.T, X @ whitening.T, gamma=0.5)

    actual = compare_timings(
        f"Mahalanobis Gram matrix, {points:,} x {points:,}, a pair",
        lambda: Basis(X, whitening).compute_gram(queries),
        {"scikit-learn": (compute_with_peer, points**2)},
        table=TABLE,
        items=points**2,
        publish=points < 3000,
    )
    np.testing.assert_allclose(actual, compute_with_peer(), atol=1e-10)

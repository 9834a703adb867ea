import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from firstpath import GPR
from firstpath.ml.gp_likelihood import _Posterior
from tests.ml.synthetic import evaluate_test_function, make_regression, make_repeats

QUERIES = np.random.default_rng(9).normal(size=(600, 4))


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def make_peer_kernel(lengths, signal, noise):
    return ConstantKernel(signal**2) * RBF(lengths) + WhiteKernel(noise**2)


@given(
    st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 9), st.floats(0.01, 1), st.sampled_from([1, 9])
)
def test_mean_and_std_agree_with_scikit_learn(seed, rows, features, noise, query_count):
    rng = np.random.default_rng(seed)
    X, queries = rng.normal(size=(rows, features)), rng.normal(size=(query_count, features))
    y, lengths = rng.normal(3.0, 1.0, rows), rng.uniform(0.5, 4.0, features)
    ours = GPR(length_scales=lengths, signal_std=1.5, noise_std=noise).fit(X, y)
    peer = GaussianProcessRegressor(make_peer_kernel(lengths, 1.5, noise), alpha=0, optimizer=None)
    mean, std = peer.fit(X, y - y.mean()).predict(queries, return_std=True)
    np.testing.assert_allclose(ours.predict(queries), mean + y.mean(), atol=1e-7)
    np.testing.assert_allclose(ours.predict(queries, return_std=True), (mean + y.mean(), std), atol=1e-7)


@pytest.mark.filterwarnings("ignore:The optimal value")  # the peer's unused length scale meets its bound
def test_learned_hyperparameters_predict_as_well_as_scikit_learn():
    X, y = make_regression(150)
    ours = GPR().fit(X, y)
    peer = GaussianProcessRegressor(make_peer_kernel(np.ones(4), 1.0, 0.3), normalize_y=True).fit(X, y)
    truth = evaluate_test_function(QUERIES)
    assert compute_rms(ours.predict(QUERIES) - truth) < 1.05 * compute_rms(peer.predict(QUERIES) - truth)
    assert ours.length_scales_[3] > 10 * ours.length_scales_[0]
    assert ours.noise_std_ == pytest.approx(0.1, rel=0.25)


def test_gradient_agrees_with_differences():
    X, y = make_regression(40)
    posterior = _Posterior(X, y, np.arange(40) % 13)
    log_parameters = np.random.default_rng(0).normal(0.0, 0.5, 7)
    differences = [
        (posterior.evaluate_cost(log_parameters + h).cost - posterior.evaluate_cost(log_parameters - h).cost)
        / 2e-5
        for h in 1e-5 * np.eye(7)
    ]
    np.testing.assert_allclose(
        posterior.compute_derivatives(log_parameters, posterior.evaluate_cost(log_parameters))[0],
        differences,
        atol=1e-5,
    )


def test_repeats_of_a_link_do_not_shrink_the_std():
    X, y, links = make_repeats(*make_regression(100, noise=0.4), repeats=5)
    truth = evaluate_test_function(QUERIES) + np.random.default_rng(2).normal(0.0, 0.4, len(QUERIES))
    mean, std = GPR().fit(X, y, links).predict(QUERIES, return_std=True)
    assert compute_rms((truth - mean) / std) == pytest.approx(1.0, abs=0.2)
    assert compute_rms(truth - mean) < 0.85 * compute_rms(truth - GPR().fit(X, y).predict(QUERIES))


def test_exact_copies_match_the_full_random_effect_model():
    X, y, links = make_repeats(*make_regression(30), repeats=3, jitter=0.0)
    ours = GPR(length_scales=2.0, signal_std=1.0, link_std=0.3, noise_std=0.1).fit(X, y, links)
    covariance = RBF(2.0)(X) + 0.09 * (links[:, None] == links) + 0.01 * np.eye(len(X))
    expected = y.mean() + RBF(2.0)(QUERIES, X) @ np.linalg.solve(covariance, y - y.mean())
    np.testing.assert_allclose(ours.predict(QUERIES), expected, atol=1e-9)


def test_link_and_row_noise_are_estimated_separately():
    X, y = make_regression(400, noise=0.5)
    links = np.arange(400) % 80
    model = GPR().fit(X, y + np.random.default_rng(3).normal(0.0, 0.8, 80)[links], links)
    assert (model.link_std_, model.noise_std_) == pytest.approx((0.8, 0.5), rel=0.2)


def test_inducing_points_come_close_to_the_exact_solution():
    X, y = make_regression(700, noise=0.3)
    options = {"length_scales": [1.5, 4.0, 4.0, 50.0], "signal_std": 2.0, "noise_std": 0.3}
    sparse = GPR(**options, exact_rows=100, inducing_points=150).fit(X, y)
    assert len(sparse.expansion_.basis) <= 150
    exact = GPR(**options).fit(X, y).predict(QUERIES, return_std=True)
    np.testing.assert_allclose(sparse.predict(QUERIES, return_std=True), exact, atol=0.02)


@pytest.mark.parametrize("rows", [1, 3, 400])
@pytest.mark.parametrize("exact_rows", [2, 3000])
def test_constant_and_noiseless_targets_fit(rows, exact_rows):
    X = np.linspace(0.0, 1.0, rows)[:, None]
    assert GPR(exact_rows=exact_rows).fit(X, np.full(rows, 0.3)).predict(X) == pytest.approx(0.3)
    if rows > 3:
        np.testing.assert_allclose(GPR(exact_rows=exact_rows).fit(X, X[:, 0]).predict(X), X[:, 0], atol=2e-3)


def test_refit_resets_cached_state():
    model = GPR().fit(*make_regression(20))
    model.predict(QUERIES, return_std=True)
    again, fresh = (m.fit(*make_regression(30)).predict(QUERIES, return_std=True) for m in (model, GPR()))
    np.testing.assert_array_equal(again, fresh)

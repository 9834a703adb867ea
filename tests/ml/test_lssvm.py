import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from firstpath.ml.lssvm import LSSVM, LSSVMClassifier, LSSVMRegressor
from tests.ml.synthetic import evaluate_test_function, make_classes, make_regression, make_repeats


@given(st.integers(0, 2**32), st.integers(3, 50), st.floats(0.1, 100), st.floats(0.5, 5))
def test_solves_the_bordered_system(seed, rows, gamma, width):
    X, y = make_regression(rows, seed=seed)
    gram = np.exp(-cdist(X / X.std(axis=0), X / X.std(axis=0), "sqeuclidean") / width**2)
    ones = np.ones((rows, 1))
    system = np.block([[gram + np.eye(rows) / gamma, ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.append(y, 0.0))
    actual = LSSVMRegressor(gamma=gamma, width=width).fit(X, y).predict(X)
    np.testing.assert_allclose(actual, gram @ solution[:-1] + solution[-1], atol=1e-8)


def test_inducing_points_come_close_to_the_exact_solution():
    X, y = make_regression(500)
    exact, sparse = (
        LSSVMRegressor(gamma=3.0, width=5.0, exact_rows=rows, inducing_points=150)
        .fit(X, y + 100.0)
        .predict(X)
        for rows in (500, 100)
    )
    np.testing.assert_allclose(sparse, exact, atol=0.01)


def test_options_chosen_by_link_predict_new_links_better_than_by_row():
    X, y, links = make_repeats(*make_regression(40, noise=1.0), repeats=10)
    queries = make_regression(500, seed=9)[0]
    by_link, by_row = (
        LSSVMRegressor().fit(X, y, groups).score(queries, evaluate_test_function(queries))
        for groups in (links, None)
    )
    assert by_link > by_row + 0.2


def test_classifier_gives_calibrated_probabilities():
    X, y = make_classes(2000, 1000, seed=9)
    p = LSSVMClassifier().fit(*make_classes(400, 200)).predict_proba(X)[:, 1]
    assert np.mean((p > 0.5) == y) > 0.83
    for rows in (p < 0.2, p > 0.8):
        assert p[rows].mean() == pytest.approx(y[rows].mean(), abs=0.05)


def test_the_targets_decide_the_task():
    X, y = make_classes(60, 40)
    model = LSSVM()
    assert set(model.fit(X, np.where(y, "nlos", "los")).predict(X)) == {"los", "nlos"}
    assert len(set(model.fit(X, X[:, 0]).predict(X))) == len(X)
    assert len(set(LSSVMRegressor().fit(X, y).predict(X))) == len(X)

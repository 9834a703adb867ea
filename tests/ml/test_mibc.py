import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from firstpath import MIBC
from tests.ml.synthetic import make_classes, make_repeats

TEST_X, TEST_Y = make_classes(3000, 3000, seed=9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("nlos_count", [400, 60])
def test_auc_under_class_imbalance(kernel, nlos_count):
    model = MIBC(kernel=kernel).fit(*make_classes(1000, nlos_count))
    assert roc_auc_score(TEST_Y, model.decision_function(TEST_X)) > 0.9


def test_only_rbf_kernel_separates_concentric_classes():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    X = rng.normal(size=(1200, 2)) * (1 + 4 * y[:, None])
    linear, curved = (MIBC(kernel=kernel).fit(X[:600], y[:600]) for kernel in ("linear", "rbf"))
    assert linear.score(X[600:], y[600:]) < 0.7 < 0.88 < curved.score(X[600:], y[600:])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_probabilities_near_half_when_features_only_identify_the_link(kernel):
    rng = np.random.default_rng(0)
    X, y, links = make_repeats(rng.normal(size=(40, 12)), np.arange(40) % 2, 20)
    p = MIBC(kernel=kernel).fit(X, y, links).predict_proba(rng.normal(size=(500, 12)))[:, 1]
    assert np.abs(p - 0.5).mean() < 0.15


def test_mean_probability_matches_class_prior():
    X, y = make_classes(9000, 1000)
    model = MIBC().fit(X, y)
    p = model.predict_proba(X)[:, 1]
    assert p.mean() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_array_equal(p > 0.5, model.predict(X))


def test_false_alarm_bound_holds_for_skewed_los_class():
    rng = np.random.default_rng(0)
    y = np.arange(5000) >= 4500
    X = rng.exponential(size=(5000, 2)) ** 2 + 20.0 * y[:, None]
    predicted = MIBC(false_alarm=0.05).fit(X, y).predict(X)
    assert predicted[~y].mean() <= 0.05 < predicted[y].mean()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_units_and_a_constant_feature_change_nothing(kernel):
    X, y = make_classes(500, 100)
    plain = MIBC(C=0.01, kernel=kernel).fit(X, y).decision_function(X)
    scaled = X * [1e-6, 1.0, 1e6, 3.0] - 40.0
    np.testing.assert_allclose(
        MIBC(C=0.01, kernel=kernel).fit(scaled, y).decision_function(scaled), plain, atol=0.02
    )
    padded = np.column_stack([X, np.full(len(X), 0.1)])
    assert (
        np.corrcoef(MIBC(C=0.01, kernel=kernel).fit(padded, y).decision_function(padded), plain)[0, 1] > 0.98
    )

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from firstpath.evaluation.intervals import estimate_auc, estimate_fraction, estimate_mean, estimate_rms


@given(st.integers(0, 10**6))
def test_auc_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    is_nlos = np.arange(40) < rng.integers(2, 38)
    scores = (rng.normal(size=40) + is_nlos).round()
    assert estimate_auc(scores, is_nlos, np.arange(40))[0] == pytest.approx(roc_auc_score(is_nlos, scores))


@pytest.mark.parametrize(
    "estimate", [estimate_mean, estimate_rms, lambda values, links: estimate_fraction(values > 0, links)]
)
def test_repeating_a_link_does_not_narrow_an_interval(estimate):
    values, links = np.random.default_rng(0).normal(size=30), np.arange(30)
    np.testing.assert_allclose(estimate(values.repeat(50), links.repeat(50)), estimate(values, links))


def test_zero_fraction_has_wilson_interval():
    wilson = binomtest(0, 10).proportion_ci(method="wilson")
    estimates = estimate_fraction(np.zeros(1000, bool), np.arange(1000) % 10)
    np.testing.assert_allclose(estimates, (0.0, *wilson), atol=1e-4)


def test_auc_interval_coverage():
    rng, links = np.random.default_rng(0), np.arange(80).repeat(10)
    is_nlos, truth = links < 40, norm.cdf(1 / np.sqrt(2 * 1.01))
    estimates = [
        estimate_auc(rng.normal(size=80)[links] + rng.normal(0, 0.1, 800) + is_nlos, is_nlos, links)
        for _ in range(300)
    ]
    assert 0.91 < np.mean([low <= truth <= high for _, low, high in estimates]) < 0.99

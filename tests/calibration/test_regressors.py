import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.calibration.regressors import Links, fit_networks, fit_polynomials


def make_links(range_m, error_m, anchor=0):
    anchor = np.broadcast_to(anchor, len(range_m)).copy()
    return Links(np.asarray(range_m, float), error_m, anchor, np.zeros_like(anchor), anchor.max() + 1)


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 3, 5, 10]), st.sampled_from([1.0, 300.0]))
def test_one_anchor_gets_the_least_squares_polynomial_at_any_distance(seed, order, nearest_m):
    x, y = np.linspace(nearest_m, nearest_m + 10, 60), np.random.default_rng(seed).normal(0, 0.1, 60)
    expected = np.polynomial.Polynomial.fit(x, y, order)(x)
    assert fit_polynomials(make_links(x, y), order).predict(make_links(x, y)) == pytest.approx(
        expected, abs=3e-3
    )


def test_shrinking_beats_separate_lines_when_anchors_have_few_links():
    rng = np.random.default_rng(0)
    anchor, x = np.arange(120) % 30, rng.uniform(1, 10, 120)
    truth = rng.normal(0, 0.2, 30)[anchor] + 0.02 * x
    y = truth + rng.normal(0, 0.05, 120)
    separate = np.empty(120)
    for k in range(30):
        separate[anchor == k] = np.polyval(np.polyfit(x[anchor == k], y[anchor == k], 1), x[anchor == k])
    shrunk = fit_polynomials(make_links(x, y, anchor), 1).predict(make_links(x, y, anchor))
    assert np.abs(shrunk - truth).mean() < 0.85 * np.abs(separate - truth).mean()


def test_an_anchor_surveyed_only_nearby_follows_the_pooled_curve_beyond():
    x = np.concatenate([np.linspace(1, 20, 50), np.linspace(1, 20, 50), np.linspace(1, 3, 12)])
    anchor = np.repeat([0, 1, 2], [50, 50, 12])
    y = 0.02 * x + 0.3 * (anchor == 2) + np.random.default_rng(0).normal(0, 0.02, len(x))
    far = fit_polynomials(make_links(x, y, anchor), 5).predict(make_links([18.0], None, 2))
    assert far == pytest.approx(0.66, abs=0.06)


def test_networks_learn_a_bend_and_each_anchors_offset():
    x, anchor = np.linspace(1, 10, 200), np.arange(200) % 2
    y = 0.05 * np.abs(x - 4) + 0.3 * anchor
    assert np.abs(fit_networks(make_links(x, y, anchor)).predict(make_links(x, y, anchor)) - y).mean() < 0.005

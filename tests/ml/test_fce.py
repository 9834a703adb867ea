import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath import FCE, InputError


def compute_reference_degrees(priors, severe, weights, queries):
    """Eqs. 12 to 14 as printed."""
    x = queries[:, None, :]
    with np.errstate(divide="ignore", invalid="ignore"):
        closeness = np.where(x == 0.0, priors == 0.0, 1.0 - np.minimum(np.abs((x - priors) / x), 1.0))
        mild, severe_membership = (closeness[:, rows].mean(axis=1) @ weights for rows in (~severe, severe))
        return np.where(mild + severe_membership > 0.0, severe_membership / (mild + severe_membership), 0.5)


@given(
    st.integers(0, 2**32), st.integers(2, 70), st.integers(1, 5), st.booleans(), st.sampled_from([1e-12, 1])
)
def test_membership_is_that_of_the_paper(seed, count, factors, with_ties, unit):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0.0, 1.5, (count + 20, factors))
    priors, queries = np.split(unit * (values.round() if with_ties else values), [count])
    severe, weights = np.append([True, False], rng.random(count - 2) < 0.3), rng.random(factors) + 0.01
    actual = FCE(weights=weights).fit(priors, severe).predict_proba(queries)
    np.testing.assert_allclose(
        actual[:, 1], compute_reference_degrees(priors, severe, weights, queries), atol=1e-9
    )
    np.testing.assert_allclose(actual.sum(axis=1), 1.0)


def test_far_from_every_prior_neither_class_is_preferred():
    assert FCE().fit([[1.0], [2.0]], [0, 1]).predict_proba([[0.1], [0.0]]) == pytest.approx(0.5)


def test_weights_favour_factors_that_generalize_to_new_links():
    rng = np.random.default_rng(0)
    links = np.repeat(np.arange(120), 10)
    severe = links % 3 == 0
    informative = rng.lognormal(1.0 * severe, 0.4)
    fingerprint = 2.5 ** rng.permutation(120)[links]  # names a link exactly, and says nothing of another
    factors = np.column_stack([informative, fingerprint, rng.lognormal(0.0, 0.4, len(links))])
    assert FCE().fit(factors, severe, links).weights_.argmax() == 0
    assert FCE().fit(factors, severe).weights_.argmax() == 1


def test_decibels_and_bad_weights_are_refused():
    with pytest.raises(InputError, match="linear scale"):
        FCE().fit([[-80.0], [-90.0]], [0, 1])
    with pytest.raises(InputError, match="weights"):
        FCE(weights=[0.0]).fit([[1.0], [2.0]], [0, 1])

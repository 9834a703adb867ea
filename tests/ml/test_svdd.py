import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import OneClassSVM

from firstpath import SVDD
from tests.ml.synthetic import make_classes


@given(st.integers(0, 2**32), st.integers(20, 120), st.floats(0.07, 0.6), st.floats(1.0, 5.0))
def test_agrees_with_the_one_class_svm_that_it_equals_under_an_rbf(seed, rows, outside, width):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    X /= X.std(axis=0)
    ours = SVDD(outside=outside, width=width).fit(X).decision_function(X)
    peer = OneClassSVM(nu=outside, gamma=width**-2, tol=1e-8).fit(X).decision_function(X)
    theirs = -2.0 * peer / (outside * rows)
    np.testing.assert_allclose(ours - ours.mean(), theirs - theirs.mean(), atol=1e-4)


def test_fit_uses_only_los_rows_and_excludes_the_given_fraction():
    X, y = make_classes(800, 200)
    model = SVDD(outside=0.1).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(X), SVDD().fit(X[~y]).decision_function(X))
    assert model.predict(X[~y]).mean() == pytest.approx(0.1, abs=0.015)
    assert model.predict(X[y]).mean() > 0.5

"""The interface that all estimators implement."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import firstpath as fp
from tests.ml.synthetic import make_classes

X, LABELS = make_classes(60, 40)
X = np.abs(X)
CLASSIFIERS = [fp.MIBC(), fp.MIBC(kernel="rbf", landmarks=12), fp.FCE(), fp.SVDD(), fp.LSSVMClassifier()]
REGRESSORS = [fp.GPR(), fp.FuzzyGPR(), fp.LSSVMRegressor()]
every_estimator = pytest.mark.parametrize(
    "template", CLASSIFIERS + REGRESSORS, ids=lambda e: type(e).__name__
)


def get_targets(estimator):
    return np.where(LABELS, "nlos", "los") if is_classifier(estimator) else X[:, 1] - 4.5


@every_estimator
def test_works_in_a_pipeline_under_cross_validation(template):
    assert is_classifier(template) == (template in CLASSIFIERS) != is_regressor(template)
    pipeline = make_pipeline(MinMaxScaler(clip=True), template)
    scores = cross_val_score(
        pipeline, X, get_targets(template), groups=np.arange(100) % 10, cv=GroupKFold(2), error_score="raise"
    )
    assert scores.mean() > 0.6


def test_a_grid_search_sets_options():
    search = GridSearchCV(fp.MIBC(), {"C": [0.01, 1.0]}, scoring="roc_auc", cv=2).fit(X, LABELS)
    assert search.best_params_["C"] == search.best_estimator_.C_
    with pytest.raises(fp.InputError, match="no option 'gamma'"):
        fp.MIBC().set_params(gamma=1.0)


@every_estimator
def test_survives_pickling_any_layout_and_a_change_to_the_callers_array(template):
    rows = X.copy()
    fitted = clone(template).fit(rows, get_targets(template))
    expected = fitted.predict(X)
    rows[:] = 0.0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(np.asfortranarray(X)), expected)
    assert fitted.predict(X[:0]).shape == (0,)


@every_estimator
def test_bad_input_is_refused_by_name(template):
    estimator, y = clone(template), get_targets(template)
    with_nan = np.where(X > 30.0, np.nan, X)
    with pytest.raises(fp.InputError, match="not fitted"):
        estimator.predict(X)
    for arguments, cause in [
        ((with_nan, y), "X must be finite"),
        ((X[:, 0], y), "X must have shape"),
        ((X[:0], y[:0]), "at least one row"),
        ((X, y[1:]), "y must have shape"),
        ((X, y, [1, 2]), "groups must have shape"),
    ]:
        with pytest.raises(fp.InputError, match=cause):
            estimator.fit(*arguments)
    with pytest.raises(fp.InputError, match="not fitted"):
        estimator.predict(X)
    estimator.fit(X, y)
    for queries, cause in [(with_nan, "X must be finite"), (X[:, :3], "X must have shape")]:
        with pytest.raises(fp.InputError, match=cause):
            estimator.predict(queries)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (fp.MIBC(C=0), "C must be"),
        (fp.MIBC(kernel="poly"), "kernel must be"),
        (fp.MIBC(false_alarm=1.0), "below 1"),
        (fp.MIBC(landmarks=2.5), "positive integer"),
        (fp.SVDD(outside=1.0), "below 1"),
        (fp.SVDD(outside=None), "outside must be"),
        (fp.GPR(length_scales=[1.0, 2.0]), "length_scales"),
        (fp.GPR(noise_std=np.nan), "noise_std"),
        (fp.LSSVMRegressor(gamma="auto"), "gamma"),
    ],
)
def test_bad_options_are_refused_by_name(estimator, cause):
    with pytest.raises(fp.InputError, match=cause):
        estimator.fit(X, LABELS)


def test_one_class_is_refused():
    with pytest.raises(fp.InputError, match="two classes"):
        fp.MIBC().fit(X, np.zeros(len(X)))


def test_scikit_learn_is_not_needed():
    script = "import sys, firstpath as fp; fp.MIBC, fp.FuzzyGPR, fp.SVDD, fp.LSSVMRegressor"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'sklearn' not in sys.modules"], check=True)

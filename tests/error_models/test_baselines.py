import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import firstpath as fp
from firstpath.error_models.baselines.fitting import fit_baseline
from firstpath.error_models.baselines.model import BASELINES
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import compute_features, select_usable_features
from firstpath.error_models.range_likelihood import CORRECTED, MEASURED, P_NLOS, SIGMA
from firstpath.error_models.registry import get_error_model_class

every_method = pytest.mark.parametrize("method", [model_class.method for model_class in BASELINES])


def make_columns(survey):
    """Return the arguments of `fit_baseline`, with the LOS bias removed."""
    features, nlos = compute_features(survey, per_symbol=True), survey.numbers["nlos"]
    errors = survey.range_m - survey.numbers["true_range_m"]
    offset = np.median(errors[nlos == 0])
    return {
        "features": features,
        "ranges": survey.range_m - offset,
        "errors": errors - offset,
        "nlos": nlos,
        "links": survey.ids["link"].codes,
    }


SURVEY = make_columns(fp.simulate(points=160, repeats=2).survey)
TRAINING, HELD_OUT = (
    {name: c[rows] for name, c in SURVEY.items()}
    for rows in (SURVEY["links"] % 5 < 1, SURVEY["links"] % 5 >= 1)
)
UNKNOWN = np.full(len(TRAINING["ranges"]), np.nan)


def fit(method, rows=slice(None), names=None, **changes):
    given = {name: column[rows] for name, column in (TRAINING | changes).items()}
    return fit_baseline(
        get_error_model_class(method), names=names or select_usable_features(given["features"]), **given
    )


fit_cached = cache(fit)


def predict_held_out(model):
    return model.predict_from_features(HELD_OUT["features"], HELD_OUT["ranges"])


def compute_residuals(range_likelihoods):
    return range_likelihoods[:, CORRECTED] - HELD_OUT["ranges"] + HELD_OUT["errors"]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@every_method
def test_corrects_held_out_links_with_a_consistent_sigma(method):
    range_likelihoods = predict_held_out(fit_cached(method))
    assert compute_rms(compute_residuals(range_likelihoods)) < compute_rms(HELD_OUT["errors"])
    assert (
        0.9 < np.mean(np.abs(compute_residuals(range_likelihoods)) < 2.0 * range_likelihoods[:, SIGMA]) < 0.99
    )
    is_los = range_likelihoods[:, P_NLOS] < 0.5
    if method == "global-gpr":
        assert np.isnan(range_likelihoods[:, P_NLOS]).all()
    else:
        assert np.mean(is_los == (HELD_OUT["nlos"] == 0)) > 0.75
        np.testing.assert_array_equal(
            range_likelihoods[:, CORRECTED] == range_likelihoods[:, MEASURED], is_los
        )


def test_kernel_matches_the_composition_of_its_estimators():
    model = fit_cached("adaptive")
    columns = [FEATURES.index(name) for name in model.features]
    features = HELD_OUT["features"].copy()
    features[:, columns] = features[:, columns].clip(*model.feature_bounds)
    X = np.ascontiguousarray(features[:, columns])
    log_odds, mild, severe = (part(X) for part in model.expansions)
    fce = fp.FCE(weights=model.blend.weights).fit(model.blend.priors, model.blend.is_severe)
    degree = fce.predict_proba(np.exp(X[:, model.blend.factors]))[:, 1]
    error = np.select(
        [log_odds < 0, degree > 0.7, degree < 0.3], [0, severe, mild], mild + degree * (severe - mild)
    )
    range_likelihoods = model.predict_from_features(features, HELD_OUT["ranges"])
    np.testing.assert_allclose(range_likelihoods[:, P_NLOS], 1.0 / (1.0 + np.exp(-log_odds)), atol=1e-9)
    np.testing.assert_allclose(
        range_likelihoods[:, CORRECTED], np.maximum(HELD_OUT["ranges"] - error, 0.0), atol=1e-8
    )


@every_method
@pytest.mark.parametrize("reading", [np.nan, np.inf, 50.0])
def test_missing_or_out_of_domain_feature_gives_a_wide_uncorrected_likelihood(method, reading):
    features = HELD_OUT["features"][:20].copy()
    features[:, FEATURES.index("fp_power")] = reading
    range_likelihoods = fit_cached(method).predict_from_features(features, HELD_OUT["ranges"][:20])
    np.testing.assert_array_equal(range_likelihoods[:, CORRECTED], HELD_OUT["ranges"][:20])
    assert (range_likelihoods[:, SIGMA] >= 1.0).all()
    assert not (range_likelihoods[:, P_NLOS] < 0.5).any()


def test_missing_range_gives_nan_and_corrected_range_is_not_negative():
    model, is_nlos = fit_cached("hybrid"), HELD_OUT["features"][HELD_OUT["errors"] > 1.0]
    assert np.isnan(
        model.predict_from_features(is_nlos[:2], np.array([np.nan, np.inf]))[:, [MEASURED, CORRECTED]]
    ).all()
    assert model.predict_from_features(is_nlos, np.full(len(is_nlos), 0.01))[:, CORRECTED].min() == 0.0


@every_method
def test_learns_without_labels_and_ignores_a_gross_outlier(method):
    errors = np.append(212.0, TRAINING["errors"][1:])
    assert compute_rms(
        compute_residuals(predict_held_out(fit(method, nlos=UNKNOWN, errors=errors)))
    ) < compute_rms(HELD_OUT["errors"])


@every_method
def test_labels_alone_train_only_the_classifier(method):
    range_likelihoods = predict_held_out(fit(method, errors=UNKNOWN))
    np.testing.assert_array_equal(range_likelihoods[:, CORRECTED], HELD_OUT["ranges"])
    np.testing.assert_allclose(range_likelihoods[:, P_NLOS], predict_held_out(fit_cached(method))[:, P_NLOS])


@every_method
@pytest.mark.parametrize(
    "rows",
    [[0], [0, 20, 40], slice(24), TRAINING["nlos"] == 0, TRAINING["nlos"] == 1, TRAINING["errors"] < 1.0],
    ids=["one row", "three rows", "a dozen links", "all LOS", "all NLOS", "none severe"],
)
def test_small_surveys_fit_and_reload(method, rows):
    model = fit(method, rows)
    range_likelihoods = predict_held_out(model)
    assert compute_rms(compute_residuals(range_likelihoods)) < 2.0 * compute_rms(HELD_OUT["errors"])
    assert (range_likelihoods[:, SIGMA] > 0.0).all()
    np.testing.assert_array_equal(
        predict_held_out(model.from_arrays(model.features, model.to_arrays())), range_likelihoods
    )


@every_method
def test_range_is_sufficient_as_the_only_feature(method):
    bare = np.where(np.array(FEATURES) == "range", HELD_OUT["features"], np.nan)
    model = fit(method, names=("range",))
    range_likelihoods = model.predict_from_features(bare, HELD_OUT["ranges"])
    np.testing.assert_array_equal(range_likelihoods, predict_held_out(model))
    assert np.mean(np.abs(compute_residuals(range_likelihoods)) < 2.0 * range_likelihoods[:, SIGMA]) > 0.9


def test_features_that_never_come_together_are_not_both_used():
    features = TRAINING["features"].copy()
    features[::2, FEATURES.index("noise")] = features[1::2, FEATURES.index("amp2")] = np.nan
    assert len({"noise", "amp2"} & set(fit("global-gpr", features=features).features)) == 1


def test_a_survey_without_ground_truth_is_refused():
    with pytest.raises(fp.InputError, match="true distance or an nlos label"):
        fit("adaptive", errors=UNKNOWN, nlos=UNKNOWN)


def test_every_array_is_checked_on_loading():
    model = fit_cached("adaptive")
    arrays = model.to_arrays()
    altered = [{key: array for key, array in arrays.items() if key != name} for name in arrays]
    for name, array in arrays.items():
        altered += [
            arrays | {name: bad} for bad in (array[1:], array[None], array * np.nan, array.astype(str))
        ]
    for name in ("blend_factors", "blend_weights", "blend_priors", "variances", "box"):
        altered.append(arrays | {name: -arrays[name]})
    altered.append(arrays | {"blend_factors": arrays["blend_factors"] + len(model.features)})
    for broken in altered:
        with pytest.raises(fp.InputError, match="model"):
            model.from_arrays(model.features, broken)
    for features in [(), ("range",) * len(model.features), (*model.features[1:], "colour")]:
        with pytest.raises(fp.InputError, match="features"):
            model.from_arrays(features, arrays)


def test_using_a_model_imports_no_solver(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps(fit_cached("adaptive")))
    script = (
        "import pickle, sys; pickle.load(open('model', 'rb'));"
        "assert not {'osqp', 'scipy.linalg', 'scipy.sparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

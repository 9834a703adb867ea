import numpy as np
import pytest

import firstpath as fp
from firstpath.core.measurements import DIAGNOSTICS, Measurements
from firstpath.error_models.mixture.nlos_correlation import fit_nlos_correlation
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import CORRECTED, LIKELIHOOD_SIZE, P_NLOS, WEIGHT
from firstpath.error_models.training import fit_model

SITE = fp.simulate(seed=3, points=60, rounds=300)
SURVEY, WALK = SITE.survey, SITE.walk
LINKS, ERRORS = SURVEY.ids["link"].codes, SURVEY.range_m - SURVEY.numbers["true_range_m"]


def drop_columns(*names):
    return Measurements({k: v for k, v in SURVEY.numbers.items() if k not in names}, SURVEY.ids)


def compute_mean_error(model, offset_m=0.0):
    locator = fp.Locator(SITE.anchors, model, SITE.height_m, SITE.anchor_ids)
    fixes = locator.locate_many(SITE.ranges + offset_m, **SITE.diagnostics)
    return np.linalg.norm(fixes.position - SITE.path, axis=1).mean()


@pytest.fixture(scope="module")
def model():
    return fit_model(SURVEY)


def test_a_model_beats_the_default_which_beats_least_squares(model):
    plain = fp.multilaterate(SITE.anchors, SITE.ranges, height=SITE.height_m)
    assert (
        compute_mean_error(model)
        < 0.8 * compute_mean_error(None)
        < 0.7 * np.linalg.norm(plain - SITE.path, axis=1).mean()
    )


def test_the_report_says_what_was_used_and_gained(model):
    assert "1,800 ranges from 360 links, with true distances and nlos labels" in model.report
    assert "noise_std" in model.report
    assert "the mean error of NLOS ranges goes from" in model.report


@pytest.mark.parametrize(
    "survey",
    [
        pytest.param(drop_columns("nlos"), id="no labels"),
        pytest.param(drop_columns("true_range_m"), id="no true distances"),
        pytest.param(drop_columns(*DIAGNOSTICS), id="no diagnostics"),
        pytest.param(SURVEY.take(LINKS < 12), id="a dozen links"),
        pytest.param(SURVEY.take(ERRORS < 1), id="no severe errors"),
        pytest.param(SURVEY.take(np.isin(LINKS, LINKS[SURVEY.numbers["nlos"] == 1])), id="no LOS links"),
    ],
)
def test_any_survey_is_no_worse_than_none(survey):
    assert compute_mean_error(fit_model(survey, validate=False)) < 1.05 * compute_mean_error(None)


def test_a_survey_with_no_nlos_link_still_allows_for_one():
    model = fit_model(SURVEY.take(SURVEY.numbers["nlos"] == 0), validate=False)
    plain = fp.multilaterate(SITE.anchors, SITE.ranges, height=SITE.height_m)
    assert compute_mean_error(model) < np.linalg.norm(plain - SITE.path, axis=1).mean()


@pytest.mark.parametrize("offset_m", [-0.35, 0.4])
def test_a_small_unlabelled_survey_of_an_uncalibrated_device_helps(offset_m):
    survey = drop_columns("nlos", *DIAGNOSTICS).take(LINKS < 24)
    model = fit_model(survey.with_numbers(range_m=survey.range_m + offset_m), validate=False)
    assert compute_mean_error(model, offset_m) < 1.05 * compute_mean_error(None, offset_m)


def test_three_rows_give_an_offset_and_keep_the_default_weights():
    model = fp.fit({"range_m": [0.65, 1.65, 3.65], "true_range_m": [1.0, 2.0, 4.0]})
    rows = Measurements({"range_m": np.array([2.65])})
    assert model.predict_likelihoods(rows)[0, CORRECTED] == pytest.approx(3.0, abs=0.01)
    assert model.predict_likelihoods(rows)[0, WEIGHT] == pytest.approx(
        DEFAULT_MODEL.predict_likelihoods(rows)[0, WEIGHT], abs=0.2
    )


def test_probabilities_are_calibrated_and_los_ranges_are_unchanged(model):
    range_likelihoods, nlos = model.predict_likelihoods(WALK), WALK.numbers["nlos"]
    for is_selected in (range_likelihoods[:, P_NLOS] < 0.3, range_likelihoods[:, P_NLOS] > 0.7):
        assert range_likelihoods[is_selected, P_NLOS].mean() == pytest.approx(
            nlos[is_selected].mean(), abs=0.1
        )
    before, after = (
        np.abs(r - WALK.numbers["true_range_m"])[nlos == 0]
        for r in (WALK.range_m, range_likelihoods[:, CORRECTED])
    )
    assert np.median(after) <= 1.05 * np.median(before)
    np.testing.assert_array_equal(DEFAULT_MODEL.predict_likelihoods(WALK)[:, CORRECTED], WALK.range_m)


@pytest.mark.parametrize("noise", [np.nan, 1e9, -1.0])
def test_a_row_with_missing_or_out_of_domain_diagnostics_gets_the_default_likelihood(model, noise):
    rows = WALK.take(slice(5)).with_numbers(noise_std=np.full(5, noise))
    shape = [0, 1, 2, *range(6, LIKELIHOOD_SIZE - 4)]  # weights and scales; the centres stay calibrated
    np.testing.assert_allclose(
        model.predict_likelihoods(rows)[:, shape], DEFAULT_MODEL.predict_likelihoods(rows)[:, shape]
    )


def test_the_same_survey_gives_the_same_model(model):
    np.testing.assert_array_equal(
        fit_model(SURVEY, validate=False).predict_likelihoods(WALK), model.predict_likelihoods(WALK)
    )


def test_nlos_correlation_is_learned_from_links_that_share_a_position():
    rng, position_codes, p_nlos = np.random.default_rng(0), np.arange(1200) // 6, np.full(1200, 0.4)
    assert fit_nlos_correlation(p_nlos, 1.0 * (rng.random(1200) < 0.4), position_codes) < 0.4
    assert fit_nlos_correlation(p_nlos, 1.0 * (rng.random(200) < 0.4)[position_codes], position_codes) == 1.0
    assert fit_nlos_correlation(p_nlos, 1.0 * (rng.random(1200) < 0.4), np.arange(1200)) == 1.0

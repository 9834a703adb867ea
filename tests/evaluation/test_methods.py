import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import firstpath as fp
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.evaluation.baselines import CauchyEstimator
from firstpath.evaluation.results import list_unique, select_rows
from tests.evaluation.user_methods import BatchLeastSquares, MeanShift, solve_least_squares

QUICK = {"trials": 200, "p_nlos": [0.5], "folds": 2}


@pytest.fixture(scope="module")
def site():
    return fp.simulate(points=30, repeats=2, rounds=1)


def test_every_form_of_estimator_meets_the_same_trials(site):
    methods = [
        "least-squares",
        BatchLeastSquares,
        BatchLeastSquares(),
        solve_least_squares,
        "tests.evaluation.user_methods:solve_least_squares",
    ]
    summary = fp.sweep(site.survey, methods=methods, **QUICK)["summary"]
    assert list(summary["method"][1:4]) == ["BatchLeastSquares", "BatchLeastSquares 2", "solve_least_squares"]
    np.testing.assert_allclose(summary["mean_m"], summary["mean_m"][0], atol=1e-5)
    assert np.isnan(summary["coverage95"]).all()


def test_function_receives_the_height_under_3d_anchors(site):
    methods = ["least-squares", solve_least_squares]
    summary = fp.sweep(site.survey, methods=methods, layout=site.anchors, height=1.2, **QUICK)["summary"]
    assert summary["mean_m"][1] == pytest.approx(summary["mean_m"][0], abs=1e-5)


def test_cached_likelihoods_match_the_locator(site, tmp_path):
    model = fp.fit(fp.simulate(1, points=30, repeats=2, rounds=1).survey, calibration="none")
    model.save(tmp_path / "site.model")
    methods = {"model": model, "file": str(tmp_path / "site.model"), "locator": fp.Locator(model=model)}
    results = fp.sweep(site.survey, methods=methods, **QUICK)
    for column in "mean_m", "median_radius95_m":
        np.testing.assert_allclose(results["summary"][column], results["summary"][column][0], rtol=1e-3)
    assert select_rows(results["about"], fact="Not cross-validated")["value"][0].startswith("model, file:")


def test_error_model_class_is_fitted_and_solved_by_the_posterior(site):
    summary = fp.sweep(site.survey, methods=[MeanShift, MeanShift(5.0)], **QUICK)["summary"]
    assert list_unique(summary["solver"]) == ["posterior"]
    assert list(summary["method"]) == ["mean-shift", "mean-shift 2"]
    assert summary["mean_m"][0] < 0.7 < summary["mean_m"][1]
    assert summary["coverage95"][0] > 0.7


def test_estimator_sees_no_test_link_and_no_ground_truth(site):
    class Probe(BatchLeastSquares):
        def fit(self, survey):
            self.training_ranges = set(zip(survey.range_m.round(3), survey.numbers["fp_amp2"], strict=True))

        def estimate_positions(self, rounds):
            numbers = rounds.measurements.numbers
            assert set(numbers) == {"range_m", *DIAGNOSTICS}
            assert self.training_ranges.isdisjoint(
                zip(numbers["range_m"].round(3), numbers["fp_amp2"], strict=True)
            )
            return super().estimate_positions(rounds)

    probe = Probe()
    assert fp.sweep(site.survey, methods=[probe], **QUICK)["summary"]["trials"][0] == 200
    assert not hasattr(probe, "training_ranges")


def test_exported_trials_reproduce_the_summary(site, tmp_path):
    options = QUICK | {"p_nlos": [0.2, 0.8], "methods": ["least-squares"], "trials": 2100}
    summary = fp.sweep(site.survey, export_trials=tmp_path / "trials.csv", **options)["summary"]
    table = pd.read_csv(tmp_path / "trials.csv")
    assert table["round"].nunique() == 4200
    assert table.groupby("link").fold.nunique().max() == 1
    for expected_m, (p_nlos, rows) in zip(summary["mean_m"], table.groupby("trial_p_nlos"), strict=True):
        anchors = rows[["anchor_x", "anchor_y"]].to_numpy().reshape(-1, 5, 2)
        positions = fp.multilaterate(anchors, rows.range_m.to_numpy().reshape(-1, 5))
        errors = np.hypot(*(positions - rows[["tag_x", "tag_y"]].to_numpy()[::5]).T)
        assert errors.mean() == pytest.approx(expected_m, abs=1e-4)
        assert rows.nlos.mean() == pytest.approx(p_nlos, abs=0.02)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (3, "must be a name, a Model"),
        (dict, "must be a name, a Model"),
        ("no_such_module:Method", "cannot import method 'no_such_module:Method'"),
        ("numpy:no_such_name", "no_such_name"),
        (lambda anchors, ranges: ranges, r"one position for each of 100 rounds; got shape \(100, 5\)"),
    ],
)
def test_invalid_method_is_named(site, method, message):
    with pytest.raises(fp.InputError, match=message):
        fp.sweep(site.survey, methods=[method], **QUICK)


def test_robust_baseline_minimizes_the_cauchy_loss():
    rounds, estimator = fp.simulate(points=1, rounds=30).round_batch, CauchyEstimator(iteration_count=60)
    ranges = rounds.measurements.range_m.reshape(30, -1)
    for position, round_ranges in zip(estimator.estimate_positions(rounds).position, ranges, strict=True):
        expected = least_squares(
            lambda xy, measured: np.linalg.norm([*xy, 1.2] - rounds.anchors[:6], axis=1) - measured,
            position[:2] + 0.05,
            loss="cauchy",
            f_scale=estimator.scale_m,
            args=(round_ranges,),
        )
        np.testing.assert_allclose(position[:2], expected.x, atol=5e-3)


def test_self_calibration_improves_on_the_default_model(site):
    summary = fp.sweep(site.survey, methods=["untrained", "self-calibrated"], **QUICK)["summary"]
    assert summary["mean_m"][1] < 0.8 * summary["mean_m"][0]

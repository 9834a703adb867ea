from dataclasses import replace

import numpy as np
import pytest

import firstpath as fp
from firstpath.evaluation.experiments.evaluate import evaluate
from firstpath.evaluation.experiments.mitigation import build_feature_sets
from firstpath.evaluation.reports.evaluation_report import build_sections, format_summary
from firstpath.evaluation.reports.html import write_report
from firstpath.evaluation.results import list_unique, select_rows
from firstpath.utils.progress import ignore_progress


@pytest.fixture(scope="module")
def survey():
    return fp.simulate(points=25, repeats=2, rounds=1, waveforms=True).survey


@pytest.fixture(scope="module")
def results(survey):
    return fp.evaluate(survey, folds=2)


def select_columns(survey, *names):
    return replace(survey, numbers={name: survey.numbers[name] for name in ("range_m", *names)}, cir=None)


def test_each_classifier_is_tried_at_each_ratio(results):
    table = results["identification"]
    assert len(table["auc"]) == 16
    np.testing.assert_allclose(table["blocked_rows"] / table["clear_rows"], table["ratio"], atol=0.015)
    assert (select_rows(table, classifier="MIBC")["auc"] > 0.75).all()
    assert (select_rows(table, classifier="LS-SVM")["speed_up"] == 1).all()


def test_roc_area_equals_auc(results):
    table = results["identification"]
    for ratio, classifier, auc in zip(table["ratio"], table["classifier"], table["auc"], strict=True):
        roc = select_rows(results["roc"], ratio=ratio, classifier=classifier)
        assert np.trapezoid(roc["detected"], roc["false_alarms"]) == pytest.approx(auc, abs=0.01)


def test_cir_selects_published_feature_sets(results, survey):
    table = results["mitigation"]
    assert list_unique(table["set"]) == ["none", *(f"F{k}" for k in range(1, 8))]
    assert table["adds"][3] == "kurtosis"
    errors = (survey.range_m - survey.numbers["true_range_m"])[survey.numbers["nlos"] == 1]
    assert table["rms_m"][0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert (table["rms_m"][1:] < table["rms_m"][0]).all()


def test_feature_sets_without_cir_use_available_diagnostics():
    assert build_feature_sets(("range", "rx_power")) == {"D1": ("range",), "D2": ("range", "rx_power")}


def test_the_methods_are_compared_with_no_correction(results, survey):
    raw, posterior = (
        select_rows(results["methods"], method=method) for method in ("uncorrected", "posterior")
    )
    assert raw["mae_m"] == pytest.approx(np.abs(survey.range_m - survey.numbers["true_range_m"]).mean())
    assert raw["clear_harmed"] == 0
    assert posterior["mae_m"] < raw["mae_m"]
    assert results["errors"]["ranges"].sum() == len(survey)
    assert select_rows(results["probabilities"], method="posterior")["ranges"].sum() == len(survey)
    assert select_rows(results["radii"], method="posterior")["coverage95"].min() > 0.75


def test_labels_only_survey_gives_identification_tables(survey, tmp_path):
    results = evaluate(select_columns(survey, "nlos", "rx_power_dbm", "fp_power_dbm"), folds=2)
    assert set(results) == {"identification", "roc", "methods", "probabilities", "about"}
    assert (results["methods"]["auc"] > 0.7).all()
    assert "brier" in format_summary(results)
    assert write_report(
        tmp_path, "page", "Labels", results, build_sections(results), ignore_progress
    ).exists()


def test_distances_only_survey_gives_mitigation_tables(survey):
    results = evaluate(select_columns(survey, "true_range_m"), folds=2)
    assert set(results) == {"errors", "mitigation", "residuals", "methods", "radii", "about"}
    assert "Labels" in results["about"]["fact"]


def test_survey_of_three_ranges(tmp_path):
    results = fp.evaluate({"anchor": ["A"] * 3, "range_m": [0.65, 1.65, 3.65], "true_range_m": [1, 2, 4]})
    assert "mitigation" not in results
    assert results["errors"]["ranges"].sum() == 3
    assert results["radii"]["p_nlos"].max() == 0
    assert write_report(tmp_path, "page", "Taped", results, build_sections(results), ignore_progress).exists()

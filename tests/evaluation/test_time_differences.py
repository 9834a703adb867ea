import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.evaluation.results import select_rows

QUICK = {"trials": 400, "p_nlos": [0.3], "folds": 2, "anchor_count": 7}


@pytest.fixture(scope="module")
def site():
    return fp.simulate(points=30, repeats=2, rounds=1)


@pytest.fixture(scope="module")
def tdoa_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tdoa")
    fp.simulate(points=60, repeats=1, rounds=1, measurement="tdoa").save(directory)
    return directory


@pytest.mark.parametrize("measurement", ["tdoa", "toa"])
def test_common_bias_cancels_in_time_differences(site, measurement):
    biased = site.survey.with_numbers(range_m=site.survey.numbers["true_range_m"] + 1.0)
    options = QUICK | {"methods": ["least-squares", "robust", "untrained"]}
    assert fp.sweep(biased, measurement=measurement, **options)["summary"]["median_m"].max() < 0.02
    assert fp.sweep(biased, **options)["summary"]["median_m"][0] > 0.1


def test_every_default_method_solves_tdoa_from_a_range_survey(site):
    summary = fp.sweep(site.survey, measurement="tdoa", solvers=["l1"], **QUICK)["summary"]
    baseline, posterior = (select_rows(summary, method=name) for name in ("least-squares", "posterior"))
    assert summary["median_m"].max() < 0.6
    assert posterior["median_m"] < 0.6 * baseline["median_m"]
    assert posterior["coverage95"] > 0.85


def test_cached_likelihoods_match_the_locator_on_a_tdoa_survey(tdoa_directory):
    methods = {
        "cached": "untrained",
        "locator": fp.Locator(),
        "fitted": "posterior",
        "plain": "least-squares",
    }
    anchors = tdoa_directory / "anchors.csv"
    summary = fp.sweep(tdoa_directory / "survey.csv", anchors=anchors, methods=methods, **QUICK)["summary"]
    cached, locator, fitted, plain = summary["median_m"]
    assert cached == pytest.approx(locator, rel=0.02)
    assert fitted < plain


def test_exported_differences_match_their_truth(site, tmp_path):
    exact = site.survey.with_numbers(range_m=site.survey.numbers["true_range_m"])
    path = tmp_path / "trials.csv"
    fp.sweep(exact, measurement="tdoa", methods=["least-squares"], export_trials=path, **QUICK)
    table = pd.read_csv(path)
    to_anchor, to_reference = (
        np.hypot(table[f"{end}_x"] - table.tag_x, table[f"{end}_y"] - table.tag_y)
        for end in ("anchor", "reference")
    )
    assert len(table) == 400 * 6
    np.testing.assert_allclose(table.tdoa_m, to_anchor - to_reference, atol=1e-9)
    assert table.nlos.mean() == pytest.approx(1 - 0.7**2, abs=0.06)


def test_unsupported_combinations_are_refused(site, tdoa_directory):
    survey, anchors = tdoa_directory / "survey.csv", tdoa_directory / "anchors.csv"
    with pytest.raises(fp.InputError, match="requires a survey of ranges"):
        fp.sweep(survey, anchors=anchors, measurement="range")
    with pytest.raises(fp.InputError, match="use sweep"):
        fp.evaluate(survey, anchors=anchors)
    with pytest.raises(fp.InputError, match="anchor_count"):
        fp.sweep(site.survey, measurement="toa", anchor_count=3)
    with pytest.raises(fp.InputError, match="implement estimate_positions"):
        fp.sweep(site.survey, measurement="toa", methods=[fp.multilaterate], **QUICK)

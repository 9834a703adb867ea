"""A fit to a survey is no worse than the default, or else the survey is refused."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import firstpath as fp
from firstpath.core.measurements import Measurements
from firstpath.error_models.densities import compute_error_densities, integrate_link_errors
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import OUTLIER_DENSITY, POSITIVE_ERROR_SCALE
from tests.cli.helpers import run_expecting_error, run_expecting_success, save_table
from tests.positioning.posterior_reference import compute_component_densities
from tests.self_calibration.simulated_logs import (
    ANCHOR_MAP,
    BIASES_M,
    draw_positions,
    get_biases,
    make_table,
    make_tdoa_table,
    score_model,
    simulate_ranges,
)

POINTS = draw_positions(40)
RANGES_M, DISTANCES_M = simulate_ranges(POINTS)
TRUTH = {"tag_x": POINTS[:, 0], "tag_y": POINTS[:, 1]}
IS_NLOS = (RANGES_M - DISTANCES_M - BIASES_M > 0.2).ravel()
LIKELIHOOD = DEFAULT_MODEL.predict_likelihoods(Measurements({"range_m": np.array([5.0])}))


def test_one_placement_does_not_learn_nlos_as_antenna_delay():
    true_m = np.array([12.0, 2.5, 6.0, 9.5, 15.0])
    model = fp.fit(
        {
            "anchor": list("ABCDE"),
            "true_range_m": true_m,
            "range_m": true_m + np.array([0.4, 1.3, 0.9, 0.7, 0]),
        }
    )
    assert "One placement" in model.report
    assert score_model(model, biases_m=0.0)[0] <= 1.02 * score_model(None, biases_m=0.0)[0]


@pytest.mark.parametrize("seed", range(4))
def test_few_links_with_independent_errors_are_shrunk_to_the_default(seed):
    rng = np.random.default_rng(seed)
    true_m = rng.uniform(3, 12, 8)
    table = {"anchor": list("ABCD") * 2, "tag": list("TTUUVVWW"), "nlos": [0] * 8, "true_range_m": true_m}
    model = fp.fit(table | {"range_m": true_m + rng.normal(0, 0.15, 8)})
    assert score_model(model, biases_m=0.0)[0] <= 1.1 * score_model(None, biases_m=0.0)[0]


def test_informative_survey_is_not_shrunk():
    model = fp.fit(make_table(RANGES_M, **TRUTH), anchors=ANCHOR_MAP)
    assert "did not beat" not in model.report
    assert get_biases(model) == pytest.approx(BIASES_M, abs=0.03)


def test_invalid_ranges_are_left_out_and_counted():
    notes, true_m = [], np.repeat([2.0, 4.0, 7.0], 3)
    ranges_m = np.where(np.arange(9) % 3, np.resize([0.0, -25.0], 9), true_m + 0.3)
    model = fp.fit({"range_m": ranges_m, "true_range_m": true_m}, note=notes.append)
    assert get_biases(model) == pytest.approx([0.3] * 6)
    assert "6 invalid measurements" in notes[0]


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"tag_x": POINTS[:, 1], "tag_y": POINTS[:, 0]}, "x and y are swapped"),
        ({"tag_x": POINTS[:, 0], "tag_y": -POINTS[:, 1]}, "y has the opposite sign"),
        ({"tag_x": POINTS[::-1, 0], "tag_y": POINTS[::-1, 1]}, "shorter than their true distance"),
    ],
)
def test_coordinates_that_contradict_the_ranges_are_refused(truth, message):
    with pytest.raises(fp.InputError, match=message):
        fp.fit(make_table(RANGES_M, **truth), anchors=ANCHOR_MAP)


@pytest.mark.parametrize("evidence", ["true_range_m", "powers"])
def test_inverted_labels_are_refused_until_their_values_are_named(evidence):
    table = {"range_m": RANGES_M.ravel() - 0.25, "nlos": 1 - IS_NLOS}
    if evidence == "powers":
        gaps_db = np.random.default_rng(0).normal(3 + 6 * IS_NLOS, 2)
        table |= {"rx_power_dbm": np.full(len(gaps_db), -80.0), "fp_power_dbm": -80.0 - gaps_db}
    else:
        table["true_range_m"] = DISTANCES_M.ravel()
    with pytest.raises(fp.InputError, match=r"inverted.*--nlos-values 0"):
        fp.fit(table)
    assert fp.fit(table, nlos_values=[0]).nlos_fraction < 0.3


def test_label_codes_are_named_by_an_option(tmp_path):
    table = pl.DataFrame(
        {"range_m": RANGES_M.ravel(), "nlos": np.where(IS_NLOS, np.resize([7, 8], IS_NLOS.size), 5)}
    )
    arguments = "fit", save_table(tmp_path / "survey.csv", table), "-o", tmp_path / "site.model"
    assert "--nlos-values" in run_expecting_error(*arguments)
    run_expecting_success(*arguments, "--nlos-values", "7, 8")
    assert fp.load(tmp_path / "site.model").nlos_fraction == pytest.approx(IS_NLOS.mean(), abs=0.05)


def test_each_files_true_range_is_given_by_an_option(tmp_path):
    files = [save_table(tmp_path / f"{m}.csv", f"range_m\n{m + 0.41}\n{m + 0.39}\n") for m in (2, 5, 8)]
    arguments = "fit", *files, "-o", tmp_path / "site.model"
    assert "--true-range" in run_expecting_error(*arguments)
    assert "each of the 3 tables; got 1" in run_expecting_error(*arguments, "--true-range", 2)
    run_expecting_success(*arguments, "--true-range", 2, "--true-range", 5, "--true-range", 8)
    assert get_biases(fp.load(tmp_path / "site.model")) == pytest.approx([0.4] * 6, abs=0.011)


def test_each_tables_position_is_given_by_an_option():
    tables = [make_table(ranges_m[None]) for ranges_m in RANGES_M]
    expected = fp.fit(make_table(RANGES_M, **TRUTH), anchors=ANCHOR_MAP)
    np.testing.assert_allclose(
        get_biases(fp.fit(tables, anchors=ANCHOR_MAP, position=POINTS)), get_biases(expected)
    )
    with pytest.raises(fp.InputError, match="takes no --true-range or --position"):
        fp.fit(make_table(RANGES_M, **TRUTH), anchors=ANCHOR_MAP, position=(1, 2))


@pytest.mark.parametrize("name", ["tdoa_m", "toa_m"])
def test_tdoa_survey_gives_the_biases_and_the_noise_of_one_link(name):
    offsets_m = np.random.default_rng(0).uniform(0.0, 1e3, (len(POINTS), 1))
    tables = {
        "tdoa_m": make_tdoa_table(RANGES_M, **TRUTH),
        "toa_m": make_table(RANGES_M + offsets_m, name, **TRUTH),
    }
    model = fp.fit(tables[name], anchors=ANCHOR_MAP)
    assert get_biases(model) == pytest.approx(BIASES_M - BIASES_M.mean(), abs=0.04)
    assert (
        0.03
        < model.predict_likelihoods(Measurements({"range_m": np.array([5.0])}))[0, POSITIVE_ERROR_SCALE]
        < 0.06
    )


def test_tdoa_survey_with_the_reversed_sign_is_refused():
    with pytest.raises(fp.InputError, match="sign is reversed"):
        fp.fit(make_tdoa_table(-RANGES_M, **TRUTH), anchors=ANCHOR_MAP)


def compute_reference_density(error_m):
    return compute_component_densities(LIKELIHOOD[0], 5.0 - error_m).sum() + OUTLIER_DENSITY


@given(st.floats(-3, 10))
def test_error_density_matches_the_reference(error_m):
    density = compute_error_densities(LIKELIHOOD, np.array([[error_m]])).item()
    assert density == pytest.approx(compute_reference_density(error_m), rel=1e-6)


@pytest.mark.parametrize("difference_m", [-2.0, 0.0, 0.3, 4.0])
def test_density_of_a_difference_matches_adaptive_quadrature(difference_m):
    def compute_joint_density(error_m):
        return compute_reference_density(error_m) * compute_reference_density(error_m - difference_m)

    expected = quad(compute_joint_density, -8, 15, points=[0.0, difference_m], limit=200)[0]
    assert integrate_link_errors(LIKELIHOOD, np.array([difference_m]))[1].sum() == pytest.approx(
        expected, rel=0.03
    )

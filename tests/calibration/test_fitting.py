import numpy as np
import pytest

import firstpath as fp
from firstpath.calibration import fitting as calibration_fit
from firstpath.calibration.fitting import CALIBRATIONS, fit_calibration
from firstpath.core.errors import InputError
from firstpath.io.tables.survey import read_survey
from tests.calibration.burst_surveys import compute_bias, make_survey, make_table

COUNT = 160
TRUE_M = np.random.default_rng(1).uniform(1, 20, COUNT)
SCATTER_M = np.random.default_rng(2).normal(0, 0.04, COUNT)
EXCESS_M = np.random.default_rng(3).lognormal(np.log(0.6), 0.8, COUNT)
DEVICE = np.arange(COUNT) % 4
DELAYS_M = np.array([0.3, -0.2, 0.1, 0.45])
DEVICES = np.arange(4)
THREE_ROWS = {"anchor": ["A"] * 3, "true_range_m": [1, 2, 4], "range_m": [0.65, 1.65, 3.65]}
ROOM = np.array([[0, 0], [6, 0], [6, 4], [0, 4]])
ROOM_RANGES_M = np.array([2.2361, 4.1231, 5.0, 3.6056])


@pytest.mark.parametrize("columns", [THREE_ROWS.keys(), ("true_range_m", "range_m")])
def test_three_rows_give_an_antenna_delay(columns):
    model = fp.fit({name: THREE_ROWS[name] for name in columns})
    assert model.calibration.kind == "offset"
    fix = fp.Locator(ROOM, model, anchor_ids=list("ABCD")).locate(ROOM_RANGES_M - 0.35)
    assert fix.position == pytest.approx([2, 1], abs=0.01)


def test_a_model_from_another_site_pools_and_names_the_anchors_that_it_never_saw():
    model = fp.fit(
        {"anchor": list("AAABBB"), "true_range_m": [1, 2, 4] * 2, "range_m": [1.2, 2.2, 4.2, 1.4, 2.4, 4.4]}
    )
    assert compute_bias(model.calibration, 3.0, anchor=list("ABZ")) == pytest.approx(
        [0.2, 0.4, 0.3], abs=0.01
    )
    assert model.find_unknown_anchors("ABZ") == ["Z"]


@pytest.mark.parametrize("kind", CALIBRATIONS[1:])
def test_every_kind_fits_three_rows(kind):
    assert compute_bias(fit_calibration(read_survey(THREE_ROWS), None, kind), [0, 3, 50]) == pytest.approx(
        [-0.35] * 3
    )


@pytest.mark.parametrize("delays_m", [[0.5], [-0.3], [0.3, 0.45, 0.2, 0.35], [-0.3, -0.1, -0.45, -0.25]])
def test_one_true_distance_is_enough_for_a_plain_offset(delays_m):
    anchors = np.arange(len(delays_m))
    fitted = fit_calibration(make_survey(np.full(len(anchors), 3.0), delays_m, repeats=20, anchor=anchors))
    assert fitted.kind == "offset"
    assert compute_bias(fitted, 9.0, anchor=anchors) == pytest.approx(delays_m, abs=0.04)


@pytest.mark.parametrize(
    ("kind", "curve"),
    [
        ("none", lambda d: 0 * d),
        ("offset", lambda d: 0.25 + 0 * d),
        ("linear", lambda d: 0.2 + 0.04 * d),
        ("poly3", lambda d: 0.3 * (d / 10 - 1) ** 3 - 0.25 * (d / 10 - 1) ** 2),
    ],
)
def test_the_simplest_kind_that_is_as_good_is_chosen_and_no_network_is_trained(kind, curve, monkeypatch):
    monkeypatch.delattr(calibration_fit, "fit_networks")
    fitted = fit_calibration(make_survey(TRUE_M, curve(TRUE_M) + SCATTER_M, repeats=10, anchor=DEVICE))
    assert (fitted.kind, fitted.prefilter) == (kind, "direct")
    assert np.abs(compute_bias(fitted, TRUE_M + curve(TRUE_M), anchor=DEVICE) - curve(TRUE_M)).mean() < 0.015


def test_a_bias_with_high_curvature_gets_a_flexible_kind():
    true_m = np.linspace(1, 20, 300)
    curve = 0.1 * np.sin(0.8 * true_m)
    fitted = fit_calibration(make_survey(true_m, curve))
    assert fitted.kind in ("poly10", "network")
    assert np.abs(compute_bias(fitted, true_m + curve) - curve).mean() < 0.015


@pytest.mark.parametrize("kind", CALIBRATIONS[1:])
def test_no_curve_is_extrapolated_beyond_the_survey(kind):
    rows = make_survey(TRUE_M, 0.01 * TRUE_M + SCATTER_M, anchor=DEVICE)
    fitted = fit_calibration(rows, None, kind)
    ends = compute_bias(fitted, [rows.range_m.min(), rows.range_m.max()], anchor=0)
    assert compute_bias(fitted, [-1.0, 300.0], anchor=0) == pytest.approx(ends)


def test_anchors_may_differ_in_slope():
    slopes = np.array([0.02, -0.01, 0.0, 0.035])
    fitted = fit_calibration(
        make_survey(TRUE_M, DELAYS_M[DEVICE] + slopes[DEVICE] * TRUE_M + SCATTER_M, anchor=DEVICE)
    )
    expected = DELAYS_M + 17 * slopes
    assert compute_bias(fitted, 17 + expected, anchor=DEVICES) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("nlos_fraction", [0.0, 0.3])
def test_each_tag_gets_its_own_offset(nlos_fraction):
    tag, offsets_m = np.arange(COUNT) // 4 % 3, np.array([-0.15, 0.0, 0.2])
    excess_m = EXCESS_M * (np.arange(COUNT) < nlos_fraction * COUNT)
    errors_m = DELAYS_M[DEVICE] + offsets_m[tag] + SCATTER_M + excess_m
    fitted = fit_calibration(make_survey(TRUE_M, errors_m, anchor=DEVICE, tag=tag))
    assert (
        np.abs(compute_bias(fitted, TRUE_M, anchor=DEVICE, tag=tag) - DELAYS_M[DEVICE] - offsets_m[tag]).max()
        < 0.04
    )


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("fraction", [0.3, 0.6])
def test_nlos_links_are_not_learned_as_delay(fraction, is_labelled):
    is_nlos = np.arange(COUNT) < fraction * COUNT
    labels = {"nlos": is_nlos} if is_labelled else {}
    errors_m = DELAYS_M[DEVICE] + SCATTER_M + is_nlos * EXCESS_M
    fitted = fit_calibration(make_survey(TRUE_M, errors_m, repeats=5, anchor=DEVICE, **labels))
    assert compute_bias(fitted, 10.0, anchor=DEVICES) == pytest.approx(DELAYS_M, abs=0.04)


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("excess_m", [0.15 + EXCESS_M, 0.3 + np.linspace(0, 0.5, COUNT)])
@pytest.mark.parametrize("device", ["anchor", "tag"])
def test_a_device_whose_every_link_is_nlos_gets_the_pooled_calibration(device, excess_m, is_labelled):
    is_nlos = DEVICE == 3
    columns = {device: DEVICE} | ({"nlos": is_nlos} if is_labelled else {})
    fitted = fit_calibration(make_survey(TRUE_M, -0.2 + SCATTER_M + is_nlos * excess_m, **columns))
    assert compute_bias(fitted, 10.0, **{device: DEVICES}) == pytest.approx([-0.2] * 4, abs=0.03)


def test_far_links_that_are_all_nlos_are_not_learned_as_a_slope():
    fitted = fit_calibration(
        make_survey(TRUE_M, -0.2 + SCATTER_M + (TRUE_M > 10) * (0.15 + EXCESS_M), anchor=DEVICE)
    )
    assert compute_bias(fitted, 18.0, anchor=DEVICES) == pytest.approx([-0.2] * 4, abs=0.04)


@pytest.mark.parametrize("name", [None, "trimmed", "cencen"])
def test_nlos_within_bursts_is_not_learned_as_delay(name):
    errors_m = 0.2 + SCATTER_M[:, None] + 0.5 * (np.arange(40) < 24) * (np.arange(COUNT) % 3 > 0)[:, None]
    fitted = fit_calibration(make_survey(TRUE_M, errors_m, repeats=40), name)
    assert fitted.prefilter == (name or "direct")
    assert compute_bias(fitted, 10.0) == pytest.approx(0.2, abs=0.015)


def test_another_prefilter_is_chosen_where_the_lowest_mode_is_the_wrong_one():
    false_early_path_m = (
        -EXCESS_M.clip(0.3, 0.9)[:, None] * (np.arange(40) < 8) * (np.arange(COUNT) % 2)[:, None]
    )
    fitted = fit_calibration(make_survey(TRUE_M, 0.2 + false_early_path_m, repeats=40, nlos=np.zeros(COUNT)))
    assert fitted.prefilter in ("maxave", "maxcen")
    assert compute_bias(fitted, 10.0) == pytest.approx(0.2, abs=0.01)


def test_hundreds_of_anchors_each_get_their_delay():
    rng = np.random.default_rng(0)
    anchor, delays_m = np.arange(6000) % 500, rng.normal(0.3, 0.1, 500)
    excess_m = (rng.random(6000) < 0.3) * rng.choice(EXCESS_M, 6000)
    fitted = fit_calibration(
        make_survey(rng.uniform(1, 20, 6000), delays_m[anchor] + excess_m, anchor=anchor)
    )
    assert np.abs(compute_bias(fitted, 10.0, anchor=np.arange(500)) - delays_m).mean() < 0.02


def test_outlier_links_are_ignored():
    errors_m = 0.3 + SCATTER_M
    errors_m[:4] = -97.4, 212.6, -3.0, 1e300
    assert compute_bias(fit_calibration(make_survey(TRUE_M, errors_m)), 10.0) == pytest.approx(0.3, abs=0.015)


@pytest.mark.parametrize(
    "rows",
    [
        make_survey(TRUE_M, EXCESS_M, nlos=np.ones(COUNT)),
        make_survey(TRUE_M, EXCESS_M + SCATTER_M, anchor=DEVICE),
        make_table(range_m=[1.0, 2.0], nlos=[0, 1], link=[0, 1]),
        make_table(range_m=[1.0, np.nan], true_range_m=[np.nan, 2.0], nlos=0, link=[0, 1]),
    ],
)
def test_without_los_links_or_truth_nothing_is_calibrated(rows):
    fitted = fit_calibration(rows, "maxcen", "linear")
    assert (fitted.kind, fitted.prefilter) == ("none", "maxcen")


@pytest.mark.parametrize("names", [("median", None), (None, "spline")])
def test_unknown_names_are_refused(names):
    with pytest.raises(InputError, match="must be one of"):
        fit_calibration(read_survey(THREE_ROWS), *names)


def test_graz_gives_the_same_curve_without_labels_and_none_from_its_nlos_links(data):
    labelled = read_survey(data / "graz/survey.csv")
    bare = labelled.with_numbers(nlos=np.full(len(labelled), np.nan))
    ranges_m = np.linspace(1, 12, 12)
    with_labels, without = (compute_bias(fit_calibration(rows), ranges_m) for rows in (labelled, bare))
    assert with_labels[0] < -0.1
    assert without == pytest.approx(with_labels, abs=0.04)
    assert fit_calibration(bare.take(labelled.numbers["nlos"] == 1)).kind == "none"

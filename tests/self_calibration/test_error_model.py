from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import firstpath as fp
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.densities import compute_error_densities
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import P_NLOS, SIGMA
from firstpath.io.tables.schema import ANCHOR_AXES
from firstpath.io.tables.training_tables import read_training_tables
from firstpath.self_calibration.position_sampling import sample_posterior_offsets
from tests.cli.helpers import make_anchor_table, run_expecting_success, save_table
from tests.self_calibration.simulated_logs import (
    ANCHOR_MAP,
    ANCHORS,
    BIASES_M,
    draw_positions,
    get_biases,
    make_path,
    make_table,
    make_tdoa_table,
    score_model,
    simulate_ranges,
)

TIME_S, PATH = make_path(120)
RANGES_M = simulate_ranges(PATH)[0]


def read_log(table, anchors=None):
    return read_training_tables(table, anchors=anchors).log


@pytest.fixture(scope="module")
def model():
    return fp.fit(make_table(RANGES_M, time_s=TIME_S), anchors=ANCHOR_MAP)


def test_two_minute_walk_matches_a_survey_with_consistent_coverage(model):
    points = draw_positions(100)
    surveyed = fp.fit(
        make_table(simulate_ranges(points)[0], tag_x=points[:, 0], tag_y=points[:, 1]), anchors=ANCHOR_MAP
    )
    error_m, coverage = score_model(model)
    assert error_m < min(0.6 * score_model(None)[0], 1.25 * score_model(surveyed)[0])
    assert 0.92 <= coverage <= 0.995
    assert get_biases(model) == pytest.approx(BIASES_M, abs=0.04)


def test_report_says_that_no_truth_was_used_and_what_was_learned(model):
    for phrase in ("no ground truth", "common bias of +0.2", "range scale", "D +0.1", "radius95_m"):
        assert phrase in model.report


def test_untimed_rounds_give_the_range_scale():
    ranges_m = simulate_ranges(draw_positions(600), scale=0.03)[0]
    fitted = fp.fit(make_table(ranges_m), anchors=ANCHOR_MAP)
    assert (get_biases(fitted, 12.0) - get_biases(fitted, 2.0)).mean() == pytest.approx(0.29, abs=0.05)


def test_single_timed_ranges_give_the_range_scale():
    time_s, path = make_path(400, rate_hz=5.0)
    indices = np.arange(len(path)) % len(ANCHORS)
    ranges_m = simulate_ranges(path, scale=0.07)[0][np.arange(len(path)), indices]
    fitted = fp.fit(
        {"time_s": time_s, "anchor": np.array(list(ANCHOR_MAP))[indices], "range_m": ranges_m},
        anchors=ANCHOR_MAP,
    )
    assert (get_biases(fitted, 12.0) - get_biases(fitted, 2.0)).mean() == pytest.approx(0.65, abs=0.1)


def test_diagnostics_are_learned_without_labels():
    site = fp.simulate(seed=2, points=1, rounds=800)
    fitted = fp.fit(
        site.log, anchors=dict(zip(site.anchor_ids, site.anchors, strict=True)), height=site.height_m
    )
    assert "fp_power_dbm" in fitted.needs
    p_nlos, nlos = fitted.predict_likelihoods(site.walk)[:, P_NLOS], site.walk.numbers["nlos"]
    assert p_nlos[nlos == 1].mean() > p_nlos[nlos == 0].mean() + 0.3


@pytest.mark.parametrize(
    ("positions", "anchor_count"),
    [(np.tile(PATH[0], (600, 1)), 6), (PATH[:30], 6), (PATH[:150], 4), (PATH[:400], 3), (PATH[:1], 3)],
    ids=["resting tag", "three seconds", "fifteen seconds", "three anchors", "one round"],
)
@pytest.mark.parametrize("biases_m", [0.0, BIASES_M], ids=["unbiased", "biased"])
def test_poor_log_is_no_worse_than_the_default(positions, anchor_count, biases_m):
    ranges_m = simulate_ranges(positions, biases_m)[0][:, :anchor_count]
    fitted = fp.fit(make_table(ranges_m, time_s=TIME_S[: len(positions)]), anchors=ANCHOR_MAP)
    (error_m, coverage), default = (
        score_model(each, anchor_count, biases_m=biases_m) for each in (fitted, None)
    )
    assert error_m <= 1.05 * default[0]
    assert coverage >= min(default[1], 0.9)


def test_three_anchors_in_a_triangle_improve_on_the_default():
    indices, positions = [0, 2, 4], draw_positions(400)
    table = make_table(RANGES_M[:, indices], time_s=TIME_S)
    fitted = fp.fit(table, anchors=dict(zip("ABC", ANCHORS[indices], strict=True)))
    locators = (fp.Locator(ANCHORS[indices], each, anchor_ids="ABC") for each in (fitted, None))
    fixes = (locator.locate_many(simulate_ranges(positions)[0][:, indices]) for locator in locators)
    error_m, default_error_m = (np.linalg.norm(each.position - positions, axis=1).mean() for each in fixes)
    assert error_m < default_error_m


def test_resting_tag_gives_the_default_model_and_says_why():
    fitted = fp.fit(make_table(simulate_ranges(np.tile(PATH[0], (100, 1)))[0]), anchors=ANCHOR_MAP)
    assert fitted.error_model is DEFAULT_MODEL.error_model
    assert "Walk the tag" in fitted.report


def test_anchor_absent_from_the_log_keeps_the_prior_uncertainty():
    fitted = fp.fit(make_table(RANGES_M[:, :5], time_s=TIME_S), anchors=ANCHOR_MAP)
    rows = Measurements({"range_m": np.full(2, 6.0)}, {"anchor": Ids.from_values("AF")})
    sigmas_m = fitted.predict_likelihoods(rows)[:, SIGMA]
    assert sigmas_m[1] > sigmas_m[0]
    assert fitted.calibration.bias_stds_m[0] > 2 * fitted.calibration.bias_stds_m[1:].max()


def test_survey_of_one_anchor_and_a_log_are_combined():
    survey = {"anchor": ["A"] * 3, "true_range_m": [2.0, 5.0, 9.0]}
    survey["range_m"] = np.add(survey["true_range_m"], BIASES_M[0])
    fitted = fp.fit([survey, make_table(RANGES_M, time_s=TIME_S)], anchors=ANCHOR_MAP)
    assert get_biases(fitted) == pytest.approx(BIASES_M, abs=0.04)
    assert "no ground truth" in fitted.report
    assert "with true distances" in fitted.report


def test_two_logs_with_overlapping_times_are_separate_tracks():
    logs = [make_table(RANGES_M[part], time_s=TIME_S[:600]) for part in (slice(600), slice(600, None))]
    assert get_biases(fp.fit(logs, anchors=ANCHOR_MAP)) == pytest.approx(BIASES_M, abs=0.04)


@pytest.mark.parametrize("name", ["tdoa_m", "toa_m"])
def test_time_differences_give_the_differences_of_the_biases(name):
    offsets_m = np.random.default_rng(0).uniform(0.0, 1e3, (len(PATH), 1))
    tables = {
        "tdoa_m": make_tdoa_table(RANGES_M, time_s=TIME_S),
        "toa_m": make_table(RANGES_M + offsets_m, name, time_s=TIME_S),
    }
    biases_m = get_biases(fp.fit(tables[name], anchors=ANCHOR_MAP))
    assert biases_m - biases_m.mean() == pytest.approx(BIASES_M - BIASES_M.mean(), abs=0.06)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"anchors": ANCHOR_MAP | {"A": ANCHORS[2], "C": ANCHORS[0]}}, "A and C"),
        ({"anchors": {name: 100 * position for name, position in ANCHOR_MAP.items()}}, "centimetres"),
        ({"anchors": dict(zip("ABCDEF", ANCHORS[[2, 5, 0, 1, 3, 4]], strict=True))}, "anchors"),
        ({"anchors": {"P": (0, 0), "Q": (1, 1)}}, "no anchor has a position"),
        ({"anchors": None}, "--true-range or --position.*--anchors"),
        ({"method": "adaptive"}, "needs method 'posterior'"),
    ],
)
def test_log_that_contradicts_its_options_is_refused(changes, message):
    with pytest.raises(fp.InputError, match=message):
        fp.fit(make_table(RANGES_M, time_s=TIME_S), **{"anchors": ANCHOR_MAP} | changes)


def test_command_saves_the_model_of_the_python_call(model, tmp_path):
    log = save_table(tmp_path / "log.csv", pl.DataFrame(make_table(RANGES_M, time_s=TIME_S)))
    anchors = save_table(tmp_path / "anchors.csv", make_anchor_table(ANCHOR_MAP))
    run_expecting_success("fit", log, "--anchors", anchors, "-o", tmp_path / "site.model")
    assert (tmp_path / "site.model").read_bytes().startswith(b"firstpath-model 2 ")
    np.testing.assert_allclose(fp.load(tmp_path / "site.model").calibration.curves, model.calibration.curves)


def test_sampled_positions_have_the_moments_of_a_grid_posterior():
    count, centre = 3000, np.array([5.0, 4.0, 0.0])
    ranges_m = np.linalg.norm(centre[:2] - ANCHORS[:4], axis=1) + np.array([0.0, 0.5, 0.0, 0.1])
    rows = Measurements({"range_m": np.tile(ranges_m, count)})
    rounds = RoundBatch(
        rows, 4 * np.arange(count + 1), np.tile(ANCHORS[:4], (count, 1)), np.full(count, np.nan)
    )
    range_likelihoods, covariance = DEFAULT_MODEL.predict_likelihoods(rows), np.diag([0.01, 0.01, 0.0])
    offsets = sample_posterior_offsets(
        rounds,
        range_likelihoods,
        np.tile(centre, (count, 1)),
        np.tile(covariance, (count, 1, 1)),
        np.random.default_rng(0),
    )
    grid = np.mgrid[-2:2:0.02, -2:2:0.02].reshape(2, -1).T
    errors_m = ranges_m[:, None] - np.linalg.norm(centre[:2] + grid - ANCHORS[:4, None], axis=2)
    masses = compute_error_densities(range_likelihoods[:4], errors_m).prod(axis=0)
    assert not offsets[:, 2].any()
    np.testing.assert_allclose(offsets[:, :2].mean(axis=0), np.average(grid, 0, masses), atol=0.02)
    np.testing.assert_allclose(
        offsets[:, :2].std(axis=0), np.diag(np.cov(grid.T, aweights=masses)) ** 0.5, rtol=0.1
    )


@pytest.mark.parametrize("estimator_class", [fp.Locator, fp.Tracker, fp.Smoother])
def test_undetectable_shift_widens_every_estimators_fix_and_does_not_move_it(model, estimator_class):
    log = read_log(make_table(RANGES_M[:50], time_s=TIME_S[:50]), anchors=ANCHOR_MAP)
    plain, widened = (
        estimator_class(model=replace(model, calibration=replace(model.calibration, position_std_m=std_m)))
        .estimate_positions(log)
        for std_m in (0.0, 0.2)
    )  # fmt: skip
    np.testing.assert_allclose(widened.position, plain.position, atol=0.01)
    added_m2 = np.median(widened.covariance - plain.covariance, axis=0)
    np.testing.assert_allclose(added_m2, 0.2**2 * np.eye(2), atol=0.005)
    assert widened.radius95_m.min() > 2.4 * 0.2


@pytest.mark.parametrize(("site", "max_error_ratio"), [("room", 0.85), ("hymn", 1.0)])
def test_real_site_improves_at_unseen_points_and_keeps_its_coverage(data, site, max_error_ratio):
    table = pl.read_csv(data / site / "ranges.csv.gz").with_columns(height_m="tag_z")
    table = table.filter(pl.col("round") % (20 if site == "room" else 2) == 1).sort("round")
    is_test = pl.col("point").rank("dense") % 2 == 0
    columns = "round", "anchor", "range_m", "height_m", *ANCHOR_AXES
    fitted, log = (
        fp.fit(table.filter(~is_test).select(columns)),
        read_log(table.filter(is_test).select(columns)),
    )
    truth = table.filter(is_test).unique("round", maintain_order=True).select("tag_x", "tag_y").to_numpy()
    default_fixes, fixes = (fp.Locator(model=each).estimate_positions(log) for each in (None, fitted))
    default_errors_m, errors_m = (
        np.hypot(*(each.position[:, :2] - truth).T) for each in (default_fixes, fixes)
    )
    assert np.nanmean(errors_m) < max_error_ratio * np.nanmean(default_errors_m)
    assert np.mean(errors_m <= fixes.radius95_m) > 0.8


def test_tdoa_log_with_diagnostics_is_no_worse_than_the_default():
    site = fp.simulate(points=1, rounds=600, measurement="tdoa")
    fitted = fp.fit(
        site.log, anchors=dict(zip(site.anchor_ids, site.anchors, strict=True)), height=site.height_m
    )
    positions = [
        fp.Locator(model=each).estimate_positions(site.round_batch).position for each in (fitted, None)
    ]
    error_m, default_error_m = (np.nanmean(np.linalg.norm(each - site.path, axis=1)) for each in positions)
    assert fitted.needs == ("range_m",)
    assert error_m < 1.02 * default_error_m

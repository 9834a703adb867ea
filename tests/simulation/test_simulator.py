import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import firstpath as fp
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.simulation.floor_plan import OFFICE, make_floor_plan


@pytest.fixture(scope="module")
def survey():
    return pd.DataFrame(fp.simulate(1, points=300, repeats=1, rounds=1).survey.numbers)


def compute_statistics(survey):
    """Return (value, tolerance) for each statistic that determines a survey's difficulty."""
    error, is_nlos = survey.range_m - survey.true_range_m, survey.nlos == 1
    gap = survey.rx_power_dbm - survey.fp_power_dbm
    readings = scale(np.column_stack([survey.rx_power_dbm, gap, np.log(survey.noise_std)]))
    scores = LogisticRegression().fit(readings, is_nlos).decision_function(readings)
    return [
        (error[~is_nlos].abs().mean(), 0.03),
        (error[is_nlos].median(), 0.15),
        ((error[is_nlos] > 1).mean(), 0.08),
        (gap[~is_nlos].median(), 1.0),
        (gap[is_nlos].median(), 1.5),
        (error[is_nlos].corr(gap[is_nlos], "spearman"), 0.15),
        (roc_auc_score(is_nlos, scores), 0.04),
    ]


def test_statistics_match_graz(survey, data):
    real = compute_statistics(pd.read_csv(data / "graz/survey.csv"))
    for (simulated, _), (measured, tolerance) in zip(compute_statistics(survey), real, strict=True):
        assert simulated == pytest.approx(measured, abs=tolerance)


def test_the_classes_overlap(survey):
    auc, _ = compute_statistics(survey)[-1]
    assert 0.85 < auc < 0.95


def test_seed_determines_output():
    first, repeated, other = (fp.simulate(seed, points=5, rounds=5, waveforms=True) for seed in (3, 3, 4))
    np.testing.assert_array_equal(first.survey.cir, repeated.survey.cir)
    np.testing.assert_array_equal(first.ranges, repeated.ranges)
    assert (first.ranges != other.ranges).any()
    np.testing.assert_array_equal(first.ranges, fp.simulate(3, points=9, rounds=5).ranges)


def test_ground_truth_matches_geometry():
    site = fp.simulate(points=1, rounds=450)
    distances = np.linalg.norm(site.path[:, None] - site.anchors, axis=2)
    np.testing.assert_allclose(site.walk.numbers["true_range_m"], distances.ravel())
    behind_walls = (
        OFFICE.count_walls_between(site.path.repeat(6, axis=0), np.tile(site.anchors, (450, 1))) > 0
    )
    assert site.walk.numbers["nlos"][behind_walls].all()
    assert not OFFICE.count_walls_between(site.path[1:], site.path[:-1]).any()
    np.testing.assert_allclose(np.linalg.norm(np.diff(site.path, axis=0), axis=1), 0.1, rtol=0.02)


def test_nlos_state_and_error_are_correlated_in_time():
    site = fp.simulate(points=1)
    is_nlos = site.walk.numbers["nlos"].reshape(site.ranges.shape) == 1
    errors = site.ranges - site.walk.numbers["true_range_m"].reshape(site.ranges.shape)
    assert (is_nlos[1:] == is_nlos[:-1]).mean() > 0.95
    assert np.median(np.abs(np.diff(errors, axis=0))[is_nlos[1:]]) < 0.2 * np.median(errors[is_nlos])


def test_the_diagnostics_are_read_from_the_waveforms():
    site = fp.simulate(points=1, rounds=20, waveforms=True)
    diagnostics = site.diagnostics
    assert set(diagnostics) == {*DIAGNOSTICS, "cir"}
    second = np.take_along_axis(
        diagnostics["cir"], diagnostics["fp_index"].astype(int)[..., None] + 2, axis=2
    )[..., 0]
    np.testing.assert_allclose(np.abs(second), diagnostics["fp_amp2"], atol=0.51)


@given(st.floats(4, 150), st.floats(4, 150), st.integers(3, 100))
def test_warehouse_route_crosses_no_rack(width_m, depth_m, anchor_count):
    floor = make_floor_plan((width_m, depth_m), anchor_count, np.random.default_rng(0))
    route = floor.compute_route_positions(np.zeros(1), tag_count=3000)
    assert not floor.count_walls_between(route, np.roll(route, 1, axis=0)).any()
    assert len(np.unique(floor.anchors, axis=0)) == anchor_count
    assert ((floor.anchors[:, :2] > 0) & (floor.anchors[:, :2] < floor.size_m)).all()


def test_warehouse_tags_range_to_nearest_anchors():
    site = fp.simulate(size_m=(120, 80), anchor_count=96, tag_count=25, points=2, rounds=4)
    distances = np.linalg.norm(site.path[:, None] - site.anchors, axis=2)
    is_nearest = distances <= np.sort(distances, axis=1)[:, [7]]
    np.testing.assert_array_equal(np.isfinite(site.ranges), is_nearest)
    assert np.median(np.abs(site.ranges - distances)[is_nearest]) < 0.3
    assert list(site.tags[[0, 24, 25]]) == ["T1", "T25", "T1"]
    np.testing.assert_allclose(np.linalg.norm(site.path[25:] - site.path[:-25], axis=1), 0.1, rtol=0.05)
    assert 0.2 < site.walk.numbers["nlos"].mean() < 0.6


def test_unsurveyed_site_has_anchor_ranges_and_no_truth_in_its_log():
    site = fp.simulate(size_m=(60, 40), points=1, rounds=2, unsurveyed=True)
    ranges = site.anchor_ranges
    initiators, responders = (site.anchors[ranges.ids[name].codes] for name in ("tag", "anchor"))
    errors = ranges.range_m - np.linalg.norm(initiators - responders, axis=1)
    assert ranges.ids["tag"].names == site.anchor_ids
    assert abs(np.quantile(errors, 0.2)) < 0.2 < np.quantile(errors, 0.9)
    np.testing.assert_allclose((site.rough_anchors - site.anchors).std(axis=0), [0.5, 0.5, 0], atol=0.2)
    assert not {"true_range_m", "nlos", "tag_x", "anchor_x"} & {*site.log.numbers, *ranges.numbers}


def test_time_differences_derive_from_the_same_ranges():
    ranging, tdoa, toa = (fp.simulate(points=2, rounds=9, measurement=m) for m in ("range", "tdoa", "toa"))
    expected = ranging.ranges[:, 1:] - ranging.ranges[:, :1]
    np.testing.assert_allclose(tdoa.walk.numbers["tdoa_m"], expected.ravel())
    assert set(tdoa.walk.ids["reference_anchor"].to_strings()) == {"A"}
    arrivals = toa.walk.numbers["toa_m"].reshape(9, 6)
    np.testing.assert_allclose(arrivals[:, 1:] - arrivals[:, :1], expected, atol=1e-9)
    assert np.isnan(tdoa.walk.range_m).all()
    assert np.ptp(arrivals - ranging.ranges) > 1


@pytest.mark.parametrize(
    "options",
    [
        {"points": 0},
        {"seed": -1},
        {"rate_hz": np.nan},
        {"rounds": 10**9},
        {"size_m": (1, 50)},
        {"anchor_count": 2},
        {"tag_count": 0},
        {"measurement": "aoa"},
    ],
)
def test_invalid_parameter_is_named(options):
    with pytest.raises(fp.InputError, match=next(iter(options))):
        fp.simulate(**options)

import inspect
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import firstpath as fp
from firstpath.core.measurements import DIAGNOSTICS
from tests.positioning.helpers import compute_ranges

ROOM = np.array([[0.0, 0.0], [6.0, 0.0], [6.0, 4.0], [0.0, 4.0]])
CEILING = np.column_stack([ROOM, np.full(4, 2.5)])
TAGS = np.random.default_rng(0).uniform([0.5, 0.5], [5.5, 3.5], (200, 2))


def compute_distances(positions, tags):
    return np.linalg.norm(positions - tags, axis=-1)


@pytest.fixture(scope="module")
def simulation():
    return fp.simulate(seed=5, rounds=150, waveforms=True)


@pytest.fixture(scope="module")
def model(simulation):
    return fp.fit(simulation.survey.numbers | {"link": simulation.survey.ids["link"].codes})


def test_exact_ranges_give_the_exact_position_inside_and_outside_the_anchors():
    tags = np.vstack([TAGS, [[-4, 2], [10, 9], [3, -6], [0.05, 0.05]]])
    fixes = fp.Locator(ROOM).locate_many(compute_ranges(ROOM, tags))
    assert compute_distances(fixes.position, tags)[:200].max() < 0.01
    assert compute_distances(fixes.position, tags).max() < 0.06
    assert set(fixes.status[:200]) == {"ok"}


def test_side_and_status_under_ceiling_anchors():
    ranges = compute_ranges(CEILING, [2, 1, 1])
    for options, z, status in [
        ({}, 1, "ambiguous_z"),
        ({"height": 1}, 1, "ok"),
        ({"side": "below"}, 1, "ok"),
        ({"side": "above"}, 4, "ok"),
        ({"bounds": [0, 0, 0, 6, 4, 2.4]}, 1, "ok"),
    ]:
        fix = fp.Locator(CEILING, **options).locate(ranges)
        assert fix.status == status
        np.testing.assert_allclose(fix.position, [2, 1, z], atol=0.03)


def test_default_side_of_uneven_ceiling_and_floor_anchors():
    rng = np.random.default_rng(0)
    tags = np.column_stack([TAGS, np.ones(200)])
    for level, side in ((2.8, -1), (0.1, 1)):
        anchors = np.column_stack([ROOM, level + np.array([0.1, -0.1, 0.1, -0.05])])
        fixes = fp.Locator(anchors).locate_many(compute_ranges(anchors, tags) + rng.normal(0, 0.03, (200, 4)))
        assert np.mean(side * (fixes.position[:, 2] - level) > 0) > 0.97


def test_collinear_anchors_are_ambiguous_with_a_radius_over_both_solutions():
    row, ranges = [[0, 0], [10, 0], [20, 0]], [7.6158, 4.2426, 13.3417]
    fix = fp.Locator(row).locate(ranges)
    assert fix.status == "ambiguous"
    assert fix.radius95_m >= 5.99
    np.testing.assert_allclose(np.abs(fix.position), [7, 3], atol=0.05)
    bounded = fp.Locator(row, bounds=[0, 0, 20, 10]).locate(ranges)
    assert bounded.status == "ok"
    np.testing.assert_allclose(bounded.position, [7, 3], atol=0.05)


def test_nearly_tangent_spheres_give_ambiguous_z():
    fix = fp.Locator([[0, 0, 0], [4, 0, 0], [0, 3, 0]]).locate([1.40, 3.15, 2.22])
    assert fix.status == "ambiguous_z"
    np.testing.assert_allclose(fix.position[:2], [1, 1], atol=0.05)
    assert fix.covariance[2, 2] > 2 * fix.covariance[0, 0]


@pytest.mark.parametrize("outlier_m", [-97.4, 212.6, 0.0, np.inf, np.nan])
def test_gross_outlier_is_excluded(outlier_m):
    fix = fp.Locator(ROOM).locate([*compute_ranges(ROOM[:3], [2, 1]), outlier_m])
    assert (fix.status, fix.ranges_used) == ("ok", 3)
    np.testing.assert_allclose(fix.position, [2, 1], atol=0.02)


def test_slightly_negative_range_at_an_anchor_is_used():
    fix = fp.Locator(ROOM).locate([-0.05, *compute_ranges(ROOM[1:], [0, 0])])
    assert fix.ranges_used == 4
    np.testing.assert_allclose(fix.position, [0, 0], atol=0.06)


@pytest.mark.parametrize("offset", [-0.35, -0.2, -0.1, 0.1, 0.17, 0.35, 0.5])
def test_common_bias_error_is_below_that_of_least_squares(offset):
    tags = np.vstack([[[2, 1], [5, 3]], TAGS])
    ranges = compute_ranges(ROOM, tags) + offset
    errors_m, least_squares_errors_m = (
        compute_distances(fp.Locator(ROOM).locate_many(ranges).position, tags),
        compute_distances(fp.multilaterate(ROOM, ranges), tags),
    )
    assert (errors_m[:2] < least_squares_errors_m[:2]).all()
    assert errors_m.mean() < 0.6 * least_squares_errors_m.mean()


@pytest.mark.parametrize("ranges", [[np.nan] * 4, [2.0, np.nan, np.nan, np.nan]])
def test_too_few_ranges_give_no_position(ranges):
    fix = fp.Locator(ROOM).locate(ranges)
    assert fix.status == "too_few"
    assert np.isnan([*fix.position, fix.radius95_m]).all()


def test_two_ranges_or_clustered_anchors_are_ambiguous():
    assert fp.Locator(ROOM[:2]).locate(compute_ranges(ROOM[:2], [2, 1])).status == "ambiguous"
    cluster = ROOM / 60
    assert fp.Locator(cluster).locate(compute_ranges(cluster, [8, 5])).status == "ambiguous"


def test_swapped_anchors_are_flagged_or_covered():
    tags = np.vstack([[[2, 1], [5, 3]], TAGS])
    fixes = fp.Locator(ROOM[[0, 1, 3, 2]]).locate_many(compute_ranges(ROOM, tags))
    covered = compute_distances(fixes.position, tags) <= fixes.radius95_m
    assert ((fixes.status == "poor_fit") | covered)[:2].all()
    assert np.mean((fixes.status != "ok") | covered) > 0.75


@pytest.mark.parametrize("factor", [1000, 100, 0.3])
def test_impossible_ranges_are_never_ok(factor):
    locator = fp.Locator(ROOM)
    assert "ok" not in {locator.locate(factor * ranges).status for ranges in compute_ranges(ROOM, TAGS)}


@pytest.mark.parametrize(
    ("factor", "unit"), [(1000, "millimetres"), (100, "centimetres"), (1 / 0.3048, "feet")]
)
def test_batch_in_the_wrong_unit_is_refused(factor, unit):
    with pytest.raises(fp.InputError, match=unit):
        fp.Locator(ROOM).locate_many(factor * compute_ranges(ROOM, TAGS))


def test_ranges_by_id_on_a_large_site():
    anchors = {f"A{k}": (10.0 * (k % 12), 10.0 * (k // 12)) for k in range(96)}
    locator, ranges = fp.Locator(anchors), compute_ranges(np.array([*anchors.values()]), [43, 26])
    by_id = {name: range_m for name, range_m in zip(anchors, ranges, strict=True) if range_m < 14}
    dense = np.where(ranges < 14, ranges, np.nan)
    batch = {name: [range_m] for name, range_m in by_id.items()}
    for fix in (
        locator.locate(by_id),
        locator.locate(dense),
        *locator.locate_many(batch),
        *locator.locate_many([dense]),
    ):
        assert (fix.status, fix.ranges_used) == ("ok", len(by_id))
        np.testing.assert_allclose(fix.position, [43, 26], atol=0.01)
    assert locator.locate({}).status == "too_few"


def test_diagnostics_by_id_match_arrays(simulation, model):
    locator = fp.Locator(simulation.anchors, model, simulation.height_m, simulation.anchor_ids)
    arrays = {
        name: values[3] for name, values in ({"ranges": simulation.ranges} | simulation.diagnostics).items()
    }
    by_id = {
        name: dict(zip(simulation.anchor_ids[::-1], row[::-1], strict=True)) for name, row in arrays.items()
    }
    for arguments in (by_id, by_id | {"ranges": arrays["ranges"]}, arrays | {"ranges": by_id["ranges"]}):
        np.testing.assert_allclose(
            locator.locate(**arguments).position, locator.locate(**arrays).position, atol=1e-3
        )


def test_range_std_weights_the_ranges_and_scales_the_radius():
    rng, std_m = np.random.default_rng(0), np.array([0.02, 0.02, 0.02, 0.6])
    locator, ranges = fp.Locator(ROOM), compute_ranges(ROOM, TAGS) + rng.normal(0, std_m, (200, 4))
    weighted, unweighted = locator.locate_many(ranges, range_std_m=std_m), locator.locate_many(ranges)
    assert (
        compute_distances(weighted.position, TAGS).mean()
        < 0.5 * compute_distances(unweighted.position, TAGS).mean()
    )
    assert locator.locate(ranges[0], range_std_m=1.0).radius95_m > 1.5
    np.testing.assert_allclose(
        locator.locate(ranges[0], range_std_m=np.nan).values, unweighted[0].values, atol=1e-4
    )


def test_to_dict_has_the_output_columns():
    fixes = fp.Locator(ROOM).locate_many([compute_ranges(ROOM, [2, 1]), [np.nan] * 4])
    columns, (first, second) = fixes.to_dict(), (fix.to_dict() for fix in fixes)
    covariances = ["cov_xx", "cov_xy", "cov_xz", "cov_yy", "cov_yz", "cov_zz"]
    assert list(columns) == list(first) == [*"xyz", *covariances, "radius95_m", "ranges_used", "status"]
    assert (first["x"], first["z"], first["status"]) == (columns["x"][0], None, "ok")
    assert json.loads(json.dumps(second, allow_nan=False))["x"] is None
    assert list(fixes.to_dict(include_velocity=True))[-3:] == ["vx", "vy", "vz"]


def test_fix_stays_within_bounds():
    fixes = fp.Locator(ROOM, bounds=[[1, 1], [5, 3]]).locate_many(compute_ranges(ROOM, TAGS))
    assert (np.abs(fixes.position - [3, 2]) <= np.array([2, 1]) + 1e-5).all()


@pytest.mark.parametrize("method", ["posterior", "adaptive", "hybrid", "global-gpr"])
def test_one_fix_and_a_batch_agree_and_beat_least_squares(simulation, method):
    locator = fp.Locator(
        simulation.anchors,
        fp.fit(simulation.survey, method=method),
        simulation.height_m,
        simulation.anchor_ids,
    )
    diagnostics = simulation.diagnostics | {"cir": simulation.walk.cir.reshape(*simulation.ranges.shape, -1)}
    fixes = locator.locate_many(simulation.ranges, **diagnostics)
    one = locator.locate(simulation.ranges[7], **{name: values[7] for name, values in diagnostics.items()})
    np.testing.assert_allclose(one.values, fixes[7].values, atol=1e-4)
    errors = compute_distances(fixes.position, simulation.path)
    assert (
        errors.mean()
        < compute_distances(
            fp.multilaterate(simulation.anchors, simulation.ranges, height=simulation.height_m),
            simulation.path,
        ).mean()
    )
    assert np.mean(errors <= fixes.radius95_m) > 0.85


def test_anchors_and_heights_may_vary_by_round():
    rng = np.random.default_rng(0)
    anchors, tags = CEILING + rng.normal(0, 0.3, (200, 4, 3)), np.column_stack([TAGS, rng.random(200)])
    fixes = fp.Locator().locate_many(compute_ranges(anchors, tags), anchors=anchors, height=tags[:, 2])
    np.testing.assert_allclose(fixes.position, tags, atol=0.02)
    assert len(fp.Locator(ROOM).locate_many(np.empty((0, 4)))) == 0


def test_any_real_array_is_accepted():
    locator, ranges = fp.Locator(ROOM), np.array([2.0, 4.0, 5.0, 4.0])
    frozen = np.broadcast_to(ranges, 4)
    other_dtypes = [ranges.astype(dtype) for dtype in (int, np.float32, ranges.dtype.newbyteorder())]
    for form in (*other_dtypes, frozen, ranges.repeat(2)[::2], list(ranges)):
        np.testing.assert_array_equal(locator.locate(form).values, locator.locate(ranges).values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.Locator(np.zeros((4, 3))), "every anchor is at"),
        (lambda: fp.Locator(ROOM, height=1), "height=1.0 requires anchors of shape"),
        (lambda: fp.Locator([[0, 0, 0, 0]]), r"\(x, y\) or \(x, y, z\)"),
        (lambda: fp.Locator([[0, np.nan], [1, 1]]), "finite"),
        (lambda: fp.Locator(np.random.default_rng(0).random((65, 2))).locate(np.ones(65)), "at most 64"),
        (lambda: fp.Locator(ROOM).locate({"A": 1.0}), "ranges names the unknown anchor 'A'"),
        (lambda: fp.Locator(ROOM).locate({0: 1.0, "0": 2.0}), "names an anchor twice"),
        (lambda: fp.Locator(ROOM).locate([1, 2, 3, 4], range_std_m=0), "range_std_m must be in"),
        (lambda: fp.Locator(ROOM).locate([1, 2, 3, 4], range_std_m=[1, 2]), "range_std_m must have"),
        (lambda: fp.Locator(ROOM, "site.model"), "`fit` or `load`"),
        (lambda: fp.Locator(ROOM, anchor_ids="AABC"), "each of the 4 anchors once"),
        (lambda: fp.Locator(ROOM, side="left"), "'above' or 'below'"),
        (lambda: fp.Locator(ROOM, bounds=[6, 4, 0, 0]), "each minimum below its maximum"),
        (lambda: fp.Locator(ROOM, norm="l2"), "apply only"),
        (lambda: fp.Locator().locate([1, 2, 3]), "anchors' positions"),
        (lambda: fp.Locator(ROOM).locate([1, 2, 3]), r"ranges must have shape \(4\)"),
        (lambda: fp.Locator(ROOM).locate(["1", "2", "3", "4"]), "real numbers"),
        (lambda: fp.Locator(ROOM).locate([1, 2, 3, 4], rx_power=[1] * 4), "no diagnostic 'rx_power'"),
        (lambda: fp.Locator(ROOM).locate([1, 2, 3, 4], noise_std=[1, 2]), "noise_std must have shape"),
        (lambda: fp.Locator(ROOM).locate(np.ones(3)), r"ranges must have shape \(4\)"),
        (lambda: fp.Locator(ROOM).locate(np.ones((4, 1))), r"ranges must have shape \(4\)"),
        (lambda: fp.Locator(ROOM).locate(np.ones(4), rx_power=np.ones(4)), "no diagnostic 'rx_power'"),
        (lambda: fp.Locator(ROOM).locate(np.ones(4), noise_std=np.ones(1)), "noise_std must have shape"),
        (lambda: fp.Locator(ROOM).locate_many([1, 2, 3, 4]), "ranges must have shape"),
        (lambda: fp.Locator(ROOM).locate_many(np.ones((2, 4)), anchors=np.ones((3, 4, 2))), "anchors must"),
        (lambda: fp.Locator(CEILING).locate_many(np.ones((2, 4)), height=[1, 2, 3]), "height must"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(fp.InputError, match=message):
        call()


def test_diagnostic_parameters_are_in_the_order_of_the_kernels_rows():
    assert tuple(inspect.signature(fp.Locator.locate).parameters)[-len(DIAGNOSTICS) - 1 : -1] == DIAGNOSTICS


def test_float_arrays_from_several_threads_give_the_fixes_of_lists(simulation):
    model = fp.fit(simulation.survey.numbers | {"link": simulation.survey.ids["link"].codes})
    locator = fp.Locator(simulation.anchors, model, anchor_ids=simulation.anchor_ids)

    def locate_round(index, convert=np.array):
        diagnostics = {name: convert(values[index]) for name, values in simulation.diagnostics.items()}
        height = simulation.height_m if index % 2 else None
        return locator.locate(convert(simulation.ranges[index]), height=height, **diagnostics).values

    indices = range(len(simulation.ranges))
    with ThreadPoolExecutor(4) as pool:
        fixes = list(pool.map(locate_round, indices))
    np.testing.assert_array_equal(fixes, [locate_round(index, list) for index in indices])


def test_a_used_locator_can_be_pickled():
    locator, ranges = fp.Locator(ROOM), np.array([2.0, 4.0, 5.0, 4.0])
    expected = locator.locate(ranges).values
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(locator)).locate(ranges).values, expected)


def test_a_missing_diagnostic_is_named(simulation, model):
    diagnostics = {name: values[0] for name, values in simulation.diagnostics.items() if name != "noise_std"}
    with pytest.raises(fp.InputError, match="needs noise_std,"):
        fp.Locator(simulation.anchors, model).locate(simulation.ranges[0], **diagnostics)


def test_locating_imports_no_optional_library(model, tmp_path):
    model.save(tmp_path / "site.model")
    program = """
import sys, firstpath as fp
model = fp.load("site.model")
fp.Locator([[0, 0], [6, 0], [6, 4]], model).locate([2, 4, 5], **dict.fromkeys(model.needs[1:], [1, 1, 1]))
optional = {"polars", "pandas", "matplotlib", "click", "rich", "osqp", "sklearn", "scipy.optimize"}
print(*optional & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split() == []

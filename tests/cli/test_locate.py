import gzip
import re

import numpy as np
import polars as pl
import pytest

import firstpath as fp
from tests.cli.helpers import (
    CEILING,
    ROOM,
    assert_at,
    make_anchor_table,
    make_locate_arguments,
    make_log,
    make_positions,
    run_expecting_error,
    run_expecting_success,
    save_table,
)

TWO = [(2, 1), (5, 3)]


def test_a_row_a_round_with_the_same_figures_as_python_gives(tmp_path):
    log = make_log(TWO).with_columns(tag=pl.lit("T1"))
    fixes, said = run_expecting_success(*make_locate_arguments(tmp_path, log))
    assert ",".join(fixes.columns) == (
        "round,time_s,tag,x,y,z,cov_xx,cov_xy,cov_xz,cov_yy,cov_yz,cov_zz,radius95_m,ranges_used,status"
    )
    assert fixes.select("round", "time_s", "tag", "z", "ranges_used", "status").rows() == [
        (0, 0.003, "T1", None, 4, "ok"),
        (1, 0.103, "T1", None, 4, "ok"),
    ]
    expected = fp.Locator(list(ROOM.values())).locate_many(log["range_m"].to_numpy().reshape(2, 4))
    assert_at(fixes, expected.position, tolerance_m=1e-6)
    assert_at(fixes, TWO)
    assert said.endswith("2 rounds: 2 ok.\n")


def test_heights_by_option_and_by_row(tmp_path):
    log = make_log([(2, 1, 1), (5, 3, 0.5)], CEILING)
    fixes, _ = run_expecting_success(*make_locate_arguments(tmp_path, log, CEILING))
    assert fixes["status"][0] == "ambiguous_z"
    log = log.with_columns(height_m=pl.when(pl.col("round") == 1).then(0.5))
    fixes, _ = run_expecting_success(*make_locate_arguments(tmp_path, log, CEILING), "--height", 1)
    assert fixes.select("z", "status").rows() == [(1, "ok"), (0.5, "ok")]
    assert_at(fixes, TWO)
    assert "the anchors have no z" in run_expecting_error(*make_locate_arguments(tmp_path, log))
    assert "the anchors have no z" in run_expecting_error(
        *make_locate_arguments(tmp_path, make_log(TWO)), "--height", 1
    )


def test_side_and_bounds_settle_a_mirror_image(tmp_path):
    fixes, _ = run_expecting_success(
        *make_locate_arguments(tmp_path, make_log([(2, 1, 1)], CEILING), CEILING), "--side", "above"
    )
    assert fixes["z"][0] == pytest.approx(4, abs=0.2)
    row = {"A": (0, 0), "B": (10, 0), "C": (20, 0)}
    fixes, _ = run_expecting_success(
        *make_locate_arguments(tmp_path, make_log([(7, 3)], row), row), "--bounds", "0,-9,20,0"
    )
    assert_at(fixes, [(7, -3)], tolerance_m=0.1)


def with_positions(log, anchors):
    axes = zip("xyz", zip(*anchors.values(), strict=True), strict=False)
    return log.with_columns(
        pl.col("anchor").replace_strict(list(anchors), list(values)).alias(f"anchor_{axis}")
        for axis, values in axes
    )


def test_positions_in_the_table_need_no_ids_and_yield_to_the_option(tmp_path):
    log = with_positions(make_log(TWO), ROOM)
    assert_at(run_expecting_success(*make_locate_arguments(tmp_path, log.drop("anchor"), None))[0], TWO)
    assert_at(
        run_expecting_success(*make_locate_arguments(tmp_path, log.with_columns(anchor_z=None), None))[0], TWO
    )
    fixes, said = run_expecting_success(
        *make_locate_arguments(tmp_path, log, {name: (x + 10, y) for name, (x, y) in list(ROOM.items())[:3]})
    )
    assert_at(fixes, [(12, 1), (15, 3)], tolerance_m=0.05)
    assert "2 ranges went unused, to anchors with no position: D (2)" in said


def test_a_column_an_anchor_in_millimetres(tmp_path):
    log = "Time (ms);A_mm;B_mm;C_mm;D_mm;Note\n100;2236;4123;5000;3606;\n200;5831;3162;1414;;x\n300;;;;;\n"
    fixes, said = run_expecting_success(*make_locate_arguments(tmp_path, log))
    assert_at(fixes[:2], TWO, tolerance_m=0.05)
    assert fixes.select("time_s", "x", "status").row(2) == (0.3, None, "too_few")
    assert "5 of 12 ranges are missing" in said
    assert "columns not used: Note." in said


def test_ids_that_look_like_numbers_stay_apart(tmp_path):
    anchors = dict(zip(["0010", "10", "1E03"], ROOM.values(), strict=False))
    arguments = make_locate_arguments(
        tmp_path, make_log([(2, 1)], anchors).with_columns(tag=pl.lit("007")), anchors
    )
    run_expecting_success(*arguments, "-o", tmp_path / "fixes.parquet")
    fixes = pl.read_parquet(tmp_path / "fixes.parquet")
    assert fixes.select("round", "tag", "ranges_used").rows() == [(0, "007", 3)]
    assert_at(fixes, [(2, 1)], tolerance_m=0.05)


def test_standard_input_and_gzipped_output(tmp_path):
    _, log, *anchors = make_locate_arguments(tmp_path, make_log(TWO))
    run_expecting_success("locate", "-", *anchors, "-o", tmp_path / "fixes.csv.gz", stdin=log.read_bytes())
    assert_at(pl.read_csv(gzip.decompress((tmp_path / "fixes.csv.gz").read_bytes())), TWO)


@pytest.mark.parametrize("options", [(), ("--track",)])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_streaming_changes_nothing(tmp_path, monkeypatch, options, suffix):
    positions = np.linspace((1, 1), (5, 3), 200)
    arguments = make_locate_arguments(tmp_path, make_log(positions, noise_m=0.03))
    whole, _ = run_expecting_success(*arguments, *options)
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 4000)
    run_expecting_success(*arguments, *options, "-o", tmp_path / f"fixes.{suffix}")
    streamed = getattr(pl, f"read_{suffix}")(tmp_path / f"fixes.{suffix}")
    assert streamed.select("round", "x", "y").equals(whole.select("round", "x", "y"))
    assert_at(whole, positions, tolerance_m=0.2)
    assert ("vx" in whole.columns) == bool(options)


def test_a_dash_is_standard_output(tmp_path):
    assert_at(run_expecting_success(*make_locate_arguments(tmp_path, make_log(TWO)), "-o", "-")[0], TWO)


def make_concurrent_tag_log(name):
    logs = [make_log([position]).with_columns(pl.lit(k).alias(name)) for k, position in enumerate(TWO)]
    return pl.concat(logs).sort("anchor", maintain_order=True)


def test_ids_may_be_called_tag_id_and_anchor_id(tmp_path):
    assert_at(
        run_expecting_success(
            *make_locate_arguments(
                tmp_path, make_concurrent_tag_log("Tag ID").rename({"anchor": "anchor_id"})
            )
        )[0],
        TWO,
    )
    assert_at(
        run_expecting_success(
            *make_locate_arguments(tmp_path, make_concurrent_tag_log("tag").with_columns(tag_id=0))
        )[0],
        TWO,
    )
    assert (
        "--column tag=NAME"
        in run_expecting_success(*make_locate_arguments(tmp_path, make_concurrent_tag_log("device")))[1]
    )


def test_a_tag_left_blank_in_some_rows_is_refused(tmp_path):
    log = make_log(TWO).with_columns(tag=pl.when(pl.col("anchor") == "A").then(pl.lit("T")))
    assert "row 3: the range has no tag" in run_expecting_error(*make_locate_arguments(tmp_path, log))
    assert_at(run_expecting_success(*make_locate_arguments(tmp_path, log.with_columns(tag=None)))[0], TWO)


def test_a_firmwares_mark_for_no_reading_is_a_missing_range(tmp_path):
    log = make_log([(2, 1)]).with_columns(pl.col("range_m").replace(5.0, 3.4e38))
    fixes, said = run_expecting_success(*make_locate_arguments(tmp_path, log))
    assert_at(fixes, [(2, 1)])
    assert "1 of 4 ranges are missing" in said


def test_one_anchor_at_the_origin_gives_too_few(tmp_path):
    fixes, _ = run_expecting_success(*make_locate_arguments(tmp_path, make_log(TWO).filter(anchor="A")))
    assert fixes["status"].to_list() == ["too_few"] * 2


def test_ranges_too_far_apart_in_time_point_to_the_window(tmp_path):
    arguments = make_locate_arguments(
        tmp_path, make_log([(2, 1)]).drop("round").with_columns(pl.col("time_s") * 1000)
    )
    assert "try a longer --window" in run_expecting_success(*arguments)[1]
    assert_at(run_expecting_success(*arguments, "--window", 4)[0], [(2, 1)])


def test_a_capture(tmp_path):
    ranges = make_log([(2, 1)])["range_m"]
    line = " ".join(f"0A0{k}[{x:.2f},{y:.2f},0.00]={ranges[k]:.2f}" for k, (x, y) in enumerate(ROOM.values()))
    capture = save_table(tmp_path / "capture.txt", f"{line}\r\n" * 3)
    fixes, _ = run_expecting_success("locate", capture, "--device", "dwm1001", "--height", 0, "--rate", 2)
    assert_at(fixes, [(2, 1)] * 3)
    assert (fixes["round"].dtype, fixes["time_s"].diff()[1]) == (pl.Int64, 0.5)


def test_the_plot_shows_ids_as_text(tmp_path):
    anchors = dict(zip(["$\\bad{$", "<b>", "C", "D"], ROOM.values(), strict=True))
    run_expecting_success(
        *make_locate_arguments(tmp_path, make_log(TWO, anchors), anchors), "--plot", tmp_path / "plan.svg"
    )
    picture = (tmp_path / "plan.svg").read_text()
    assert "$\\bad{$" in picture
    assert "<b>" not in picture


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--track",), "--track needs a column time_s"),
        (("--norm", "l2"), "apply only to a model"),
        (("--track", "--norm", "l2"), "single rounds"),
        (("--plot", "plan.doc"), "must end in"),
        (("--height", "nan"), "not a finite number"),
        (("--bounds", "1,2,3"), "4 or 6 numbers"),
        (("--bounds", "5,5,1,1"), "each minimum below its maximum"),
        (("--column", "range_m"), "OURS=YOURS"),
        (("--column", "distance=range_m"), "not one of our columns"),
        (("--column", "range_m=distance"), "there is no column 'distance'"),
    ],
)
def test_bad_options(tmp_path, options, cause):
    assert cause in run_expecting_error(
        *make_locate_arguments(tmp_path, make_log(TWO).drop("time_s")), *options
    )


class TestFaultsOfTheSetUp:
    def test_height_left_out(self, tmp_path):
        _, said = run_expecting_success(
            *make_locate_arguments(tmp_path, make_log(make_positions(40, height=1), CEILING, noise_m=0.03))
        )
        assert all(words in said for words in ("residuals keep one sign", "height", "antenna delay"))

    @pytest.mark.parametrize("positions", [[(2, 1)], make_positions(40)], ids=["one round", "a log"])
    @pytest.mark.parametrize(
        ("range_scale", "anchor_scale", "advice"),
        [
            (1000, 1, "millimetres.*range_mm"),
            (100, 1, "ranges seem to be in centimetres"),
            (1 / 0.3048, 1, "ranges seem to be in feet"),
            (1, 100, "anchors seem to be in centimetres"),
            (1, 1000, "anchors seem to be in millimetres"),
        ],
    )
    def test_wrong_unit(self, tmp_path, positions, range_scale, anchor_scale, advice):
        log = make_log(positions, noise_m=0.01).with_columns(pl.col("range_m") * range_scale)
        anchors = {name: (x * anchor_scale, y * anchor_scale) for name, (x, y) in ROOM.items()}
        for options in (), ("--track",):
            assert re.search(
                advice, run_expecting_error(*make_locate_arguments(tmp_path, log, anchors), *options)
            )

    def test_feet_that_might_be_blockage_are_suggested(self, tmp_path):
        log = make_log([(2, 1, 1)] * 20, CEILING, noise_m=0.02).with_columns(pl.col("range_m") / 0.3048)
        assert (
            "fit if they are in feet"
            in run_expecting_success(*make_locate_arguments(tmp_path, log, CEILING))[1]
        )

    def test_swapped_anchors(self, tmp_path):
        swapped = ROOM | {"C": ROOM["D"], "D": ROOM["C"]}
        _, said = run_expecting_success(
            *make_locate_arguments(tmp_path, make_log(make_positions(40), noise_m=0.03), swapped)
        )
        assert "C and D are swapped" in said

    def test_one_misplaced_anchor(self, tmp_path):
        six = ROOM | {"E": (3, 0), "F": (3, 4)}
        _, said = run_expecting_success(
            *make_locate_arguments(
                tmp_path, make_log(make_positions(40), six, noise_m=0.03), six | {"B": (9, 0)}
            )
        )
        assert re.search(r"by over 0.5 m: B \(\d+%\)\. They are blocked, or their positions are wrong", said)

    @pytest.mark.parametrize("ids", [["anchor"], []])
    def test_anchors_never_configured(self, tmp_path, ids):
        log = with_positions(make_log(TWO), dict.fromkeys(ROOM, (0, 0, 0)))
        said = run_expecting_error(
            *make_locate_arguments(tmp_path, log.select(*ids, pl.exclude("anchor")), None)
        )
        assert "every anchor is at (0.0, 0.0, 0.0)" in said
        assert "--anchors" in said

    def test_another_sites_model(self, tmp_path):
        log = make_log(make_positions(30), {"P": (0, 0), "Q": (6, 0), "A": (0, 4)}).rename(
            {"range_m": "true_range_m"}
        )
        delay_m = pl.col("anchor").replace_strict({"P": -0.45, "Q": -0.25, "A": -0.35})
        survey = log.with_columns(range_m=pl.col("true_range_m") + delay_m)
        fp.fit(survey, calibration="offset").save(tmp_path / "site.model")
        log = make_log(TWO).with_columns(pl.col("range_m") - 0.35)
        fixes, said = run_expecting_success(
            *make_locate_arguments(tmp_path, log), "--model", tmp_path / "site.model"
        )
        assert_at(fixes, TWO, tolerance_m=0.05)
        assert "pooled calibration: B, C, D." in said

    def test_a_sound_log_has_no_findings(self, tmp_path):
        _, said = run_expecting_success(
            *make_locate_arguments(tmp_path, make_log(make_positions(100), noise_m=0.08))
        )
        assert said.splitlines()[-1].startswith("100 rounds: ")

    @pytest.mark.parametrize("run", ["los-1", "nlos-3"])
    def test_a_tag_far_outside_real_anchors_is_not_refused(self, data, run):
        fixes, _ = run_expecting_success("locate", data / "outdoor" / f"{run}.csv", "--height", 1)
        volleys = (pl.read_csv(data / "outdoor" / f"{run}.csv")["time_s"].diff() > 0.05).sum() + 1
        assert len(fixes) == pytest.approx(volleys, rel=0.01)


def test_heights_differ_by_tag(tmp_path):
    logs = [
        make_log([(2, 1, z)], CEILING).with_columns(tag=pl.lit(tag))
        for tag, z in (("cart", 0.3), ("hat", 1.8))
    ]
    arguments = make_locate_arguments(tmp_path, pl.concat(logs), CEILING)
    fixes, _ = run_expecting_success(*arguments, "--height", "0.3", "--height", "hat=1.8")
    assert fixes["z"].to_list() == [0.3, 1.8]
    assert_at(fixes, [(2, 1), (2, 1)])


@pytest.mark.parametrize("options", [(), ("--track",), ("--smooth",)])
def test_uncertain_anchors_widen_the_covariance_and_the_radius(tmp_path, options):
    arguments = make_locate_arguments(tmp_path, make_log([(2, 1)] * 20, noise_m=0.03))
    exact, _ = run_expecting_success(*arguments, *options)
    save_table(tmp_path / "anchors.csv", make_anchor_table().with_columns(std_m=0.3))
    uncertain, _ = run_expecting_success(*arguments, *options)
    np.testing.assert_allclose(uncertain["cov_xx"] - exact["cov_xx"], 0.3**2, rtol=0.01)
    assert uncertain["radius95_m"].min() > 2.4 * 0.3

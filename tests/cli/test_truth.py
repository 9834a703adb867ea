import numpy as np
import polars as pl
import pytest

from firstpath.evaluation.ground_truth import Trajectory
from tests.cli.helpers import (
    CEILING,
    make_locate_arguments,
    make_log,
    run_expecting_error,
    run_expecting_success,
    save_table,
)

ROUND_COUNT = 60
LAST_RANGE_DELAY_S = 0.003


def compute_path(times_s, offset_m=0.0):
    return np.column_stack([1.0 + 0.5 * times_s, 1.0 + offset_m + 0.2 * times_s])


def make_truth(times_s, offset_m=0.0):
    x, y = compute_path(np.asarray(times_s), offset_m).T
    return pl.DataFrame({"time_s": times_s, "x": x, "y": y})


def parse_statistics(messages):
    """Return {row label: {column: value}} from the printed table."""
    lines = messages.splitlines()
    header_index = next(index for index, line in enumerate(lines) if line.startswith("estimator"))
    names = lines[header_index].split()[1:]
    rows = (line.rsplit(maxsplit=len(names)) for line in lines[header_index + 1 :])
    return {
        label.strip(): {
            name: float("nan" if cell == "-" else cell) for name, cell in zip(names, cells, strict=True)
        }
        for label, *cells in rows
    }


def locate_with_truth(directory, log, truth, *options):
    truth_option = "--truth", save_table(directory / "truth.csv", truth)
    return run_expecting_success(*make_locate_arguments(directory, log), *truth_option, *options)


@pytest.fixture(scope="module")
def log():
    return make_log(compute_path(np.arange(ROUND_COUNT) / 10 + LAST_RANGE_DELAY_S), noise_m=0.05)


@pytest.mark.parametrize("options", [(), ("--track",), ("--smooth",)])
def test_statistics_match_the_written_fixes(tmp_path, log, options):
    fixes, messages = locate_with_truth(tmp_path, log, make_truth(np.arange(-1.0, 8.0, 0.7)), *options)
    errors = np.hypot(*(fixes.select("x", "y").to_numpy() - compute_path(fixes["time_s"].to_numpy())).T)
    statistics = parse_statistics(messages)
    expected = {
        "fixes": ROUND_COUNT,
        "rmse_m": np.sqrt(np.mean(errors**2)),
        "p95_m": np.percentile(errors, 95),
        "coverage95": np.mean(errors <= fixes["radius95_m"].to_numpy()),
    }
    assert {name: statistics["firstpath"][name] for name in expected} == pytest.approx(expected, abs=6e-4)
    assert statistics["least squares"]["rmse_m"] == pytest.approx(0.05, abs=0.015)
    assert np.isnan(statistics["least squares"]["coverage95"])


def test_each_tag_is_scored_against_its_own_truth(tmp_path, log):
    logs = pl.concat(log.with_columns(tag=pl.lit(tag)) for tag in ("exact", "shifted", "unknown"))
    truth = pl.concat(
        make_truth([0.0, 3.0, 7.0], offset_m).with_columns(tag=pl.lit(tag))
        for tag, offset_m in (("exact", 0.0), ("shifted", 1.0))
    )
    _, messages = locate_with_truth(tmp_path, logs, truth)
    statistics = parse_statistics(messages)
    assert "120 of 180 rounds" in messages
    assert statistics["tag exact"]["rmse_m"] < 0.08
    assert statistics["tag shifted"]["mean_m"] == pytest.approx(1.0, abs=0.03)
    truth_option = "--truth", save_table(tmp_path / "truth.csv", make_truth([0.0, 7.0]))
    assert "requires a column tag" in run_expecting_error(
        *make_locate_arguments(tmp_path, logs), *truth_option
    )


def test_truth_by_round_in_millimetres(tmp_path, log):
    x, y = 1000 * compute_path(np.arange(10, 30) / 10).T
    truth = pl.DataFrame({"round": np.arange(10, 30), "x_mm": x, "y_mm": y})
    statistics = parse_statistics(locate_with_truth(tmp_path, log.drop("time_s"), truth)[1])["firstpath"]
    assert statistics["fixes"] == 20
    assert statistics["rmse_m"] < 0.08


def test_static_truth_and_vertical_error(tmp_path):
    log = make_log(np.tile([2.0, 3.0, 1.0], (5, 1)), CEILING)
    truth_option = "--truth", save_table(tmp_path / "truth.csv", "x,y,z\n2,3.4,0.75\n")
    _, messages = run_expecting_success(*make_locate_arguments(tmp_path, log, CEILING), *truth_option)
    baseline = parse_statistics(messages)["least squares"]
    assert (baseline["rmse_m"], baseline["rmse_z_m"]) == pytest.approx((0.4, 0.25), abs=0.002)


def test_truth_columns_in_the_log(tmp_path, log):
    x, y = compute_path(log["time_s"].to_numpy(), offset_m=1.0).T
    _, messages = run_expecting_success(*make_locate_arguments(tmp_path, log.with_columns(tag_x=x, tag_y=y)))
    assert parse_statistics(messages)["firstpath"]["mean_m"] == pytest.approx(1.0, abs=0.03)
    assert "rmse_m" not in run_expecting_success(*make_locate_arguments(tmp_path, log))[1]


def test_baseline_solves_time_differences(tmp_path, log):
    is_reference = pl.col("anchor") == "A"
    differences = log.with_columns(
        tdoa_m=pl.col("range_m") - pl.col("range_m").first().over("round"), reference_anchor=pl.lit("A")
    )
    _, messages = locate_with_truth(
        tmp_path, differences.filter(~is_reference).drop("range_m"), make_truth([0.0, 7.0])
    )
    baseline = parse_statistics(messages)["least squares"]
    assert baseline["fixes"] == ROUND_COUNT
    assert baseline["rmse_m"] < 0.1


def test_truth_on_another_clock_is_explained_and_fixes_are_kept(tmp_path, log):
    fixes, messages = locate_with_truth(tmp_path, log, make_truth([1000.0, 1010.0]))
    assert len(fixes) == ROUND_COUNT
    assert "time_s 0.003 to 5.903; the truth 1000.000 to 1010.000" in messages


def test_plot_has_the_truth_and_an_error_cdf(tmp_path, log):
    locate_with_truth(tmp_path, log, make_truth([0.0, 7.0]), "--plot", tmp_path / "plot.svg")
    svg = (tmp_path / "plot.svg").read_text()
    assert all(f"<!-- {label} -->" in svg for label in ("truth", "Error CDF", "least squares"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,east,north\n0,1,2\n", "time_s,x,y"),
        ("x,y\n1,2\n3,4\n", "require time_s or round"),
        ("time_s,x,y\n0,,\n", "no row has a true position"),
        ("time_s,x,y\n0,1,2\n1,one,2\n", "row 3"),
    ],
)
def test_invalid_truth_file_is_named(tmp_path, log, text, message):
    truth_option = "--truth", save_table(tmp_path / "truth.csv", text)
    assert message in run_expecting_error(*make_locate_arguments(tmp_path, log), *truth_option)


def test_trajectory_is_not_extrapolated_or_interpolated_across_a_dropout():
    times_s = np.array([0.0, 0.1, 0.2, 0.3, 5.0, 5.1, 9.0])
    x = np.array([0.0, 0.1, 0.2, 0.3, 5.0, 5.1, 5.1])  # moving in the first gap, at rest in the second
    trajectory = Trajectory(times_s[::-1], np.column_stack([x, x, x])[::-1])
    positions = trajectory.interpolate_positions(np.array([-0.1, 0.0, 0.15, 2.0, 5.0, 7.0, 9.0, 9.1, np.nan]))
    np.testing.assert_allclose(positions[:, 0], [np.nan, 0.0, 0.15, np.nan, 5.0, 5.1, 5.1, np.nan, np.nan])

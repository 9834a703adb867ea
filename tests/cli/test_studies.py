import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import firstpath as fp
from firstpath.cli import main

SMALL = ("--points", 15, "--repeats", 2, "--rounds", 10)
QUICK = ("--trials", 200, "--p-nlos", "0.2,0.8", "--folds", 2)


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    assert run_command("simulate", "-o", directory, *SMALL).exit_code == 0
    return directory


def test_the_demo_beats_least_squares_and_says_that_it_is_simulated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = run_command("demo").stdout.splitlines()
    plain, untrained, self_calibrated, surveyed = (float(line.split()[-4]) for line in lines[3:7])
    assert lines[0].startswith("Simulated data")
    assert max(self_calibrated, surveyed) < untrained < plain / 2
    assert (tmp_path / "firstpath-demo.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_writes_what_python_gives(site):
    expected = fp.simulate(points=15, repeats=2, rounds=10, waveforms=True)
    np.testing.assert_array_equal(pd.read_csv(site / "walk.csv").range_m, expected.walk.range_m)
    np.testing.assert_array_equal(np.load(site / "survey.npy"), expected.survey.cir)
    np.testing.assert_array_equal(pd.read_csv(site / "anchors.csv")[["x", "y", "z"]], expected.anchors)


@pytest.mark.parametrize(
    "options", [(), ("--measurement", "tdoa"), ("--measurement", "toa"), ("--unsurveyed",)]
)
def test_the_commands_that_simulate_suggests_work(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    for line in run_command("simulate", *SMALL, *options).stderr.partition("Try:\n")[2].splitlines():
        assert run_command(*line.split()[1:]).exit_code == 0
    truth = pd.read_csv("simulated/walk.csv").groupby("round").tag_x.first()
    np.testing.assert_allclose(pd.read_csv("fixes.csv").x, truth, atol=0.5)


def test_simulate_does_not_overwrite_without_force(tmp_path):
    (tmp_path / "survey.csv").write_text("a day's work")
    assert "--force" in run_command("simulate", "-o", tmp_path).stderr
    assert (tmp_path / "survey.csv").read_text() == "a day's work"
    assert run_command("simulate", "-o", tmp_path, "--force", *SMALL).exit_code == 0


def test_evaluate_writes_tables_figures_and_a_page(site, tmp_path):
    result = run_command(
        "evaluate", site / "survey.csv", "-o", tmp_path / "new", "--split", "anchor", "--folds", 2
    )
    assert "2 folds by anchor" in result.stderr
    assert all(word in result.stdout for word in ("MIBC", "F-GPR", "posterior"))
    assert (tmp_path / "new/evaluation.html").read_text().count("<img") == 5
    assert len(list(tmp_path.glob("new/*.pdf"))) == 5
    assert len(pd.read_csv(tmp_path / "new/identification.csv")) == 16


def test_evaluate_prints_the_calibration_tables(tmp_path):
    distances = np.repeat([1.0, 2.0, 4.0], 3)
    survey = pd.DataFrame({"anchor": "A", "range_m": distances - 0.35, "true_range_m": distances})
    survey.to_csv(tmp_path / "taped.csv", index=False)
    result = run_command("evaluate", tmp_path / "taped.csv", "-o", tmp_path / "out", "--calibration-table")
    assert "35.00" in result.stdout
    table = pd.read_csv(tmp_path / "out/calibration.csv")
    assert table[table.regression == "offset"].mean_error_m.max() < 0.01


def test_sweep_writes_what_python_gives(site, tmp_path):
    layout = ("--layout", site / "anchors.csv", "--height", 1.2)
    method_options = ("--methods", "least-squares,hybrid", "--solvers", "l2,l1")
    result = run_command("sweep", site / "survey.csv", "-o", tmp_path, *QUICK, *layout, *method_options)
    options = {"methods": ["least-squares", "hybrid"], "solvers": ["l2", "l1"], "height": 1.2, "folds": 2}
    expected = fp.sweep(
        site / "survey.csv", trials=200, p_nlos=[0.2, 0.8], layout=fp.simulate().anchors, **options
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "summary.csv"), pd.DataFrame(expected["summary"]))
    assert f"{expected['summary']['mean_m'][1:3].min():.3f}" in result.stdout
    assert (tmp_path / "sweep.html").read_text().count("<img") == 3


def test_sweep_imports_a_method_from_the_working_directory(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "centroid_method.py").write_text("def locate(anchors, ranges):\n    return anchors.mean(0)\n")
    methods = ("--methods", "least-squares,centroid_method:locate", "--export-trials", "trials.csv.gz")
    result = run_command("sweep", site / "survey.csv", "-o", "out", *QUICK, *methods)
    assert "centroid_method:locate  custom" in result.stdout
    assert len(pd.read_csv("trials.csv.gz")) == 2 * 200 * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--methods", "magic"), "some of least-squares"),
        (("--p-nlos", "nan"), "finite"),
        (("--split", "room"), "room"),
        (("--scheduler", "nonsense://127.0.0.1"), "cannot reach"),
    ],
)
def test_invalid_options_are_named(site, tmp_path, options, message):
    result = run_command("sweep", site / "survey.csv", "-o", tmp_path, *options)
    assert result.exit_code != 0
    assert message in result.stderr


def test_a_study_never_replaces_its_survey(site, tmp_path):
    (tmp_path / "summary.csv").write_bytes((site / "survey.csv").read_bytes())
    result = run_command(
        "sweep", tmp_path / "summary.csv", "-o", tmp_path, *QUICK, "--methods", "least-squares"
    )
    assert "choose another" in result.stderr

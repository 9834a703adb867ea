import numpy as np
import polars as pl
import pytest

import firstpath as fp
from firstpath.calibration.fitting import CALIBRATIONS
from firstpath.calibration.prefilter import PREFILTERS
from firstpath.cli.commands.fit import command
from firstpath.error_models.registry import METHODS
from tests.cli.helpers import (
    CEILING,
    assert_at,
    make_anchor_table,
    make_locate_arguments,
    make_log,
    make_positions,
    run_expecting_error,
    run_expecting_success,
    save_table,
)


def test_three_taped_distances_in_two_files_teach_the_antenna_delay(tmp_path):
    near = save_table(tmp_path / "near.csv", "anchor,range_m,true_range_m,by\nA,0.65,1,me\nA,1.65,2,me\n")
    far = save_table(tmp_path / "far.csv", "anchor;range_cm;true_range_m\nA;365;4\n")
    _, said = run_expecting_success("fit", near, far, "-o", tmp_path / "site.model")
    assert said.count("columns not used: by") == 1
    assert fp.load(tmp_path / "site.model").report in said
    log = make_log([(2, 1)]).with_columns(pl.col("range_m") - 0.35)
    assert_at(
        run_expecting_success(*make_locate_arguments(tmp_path, log), "--model", tmp_path / "site.model")[0],
        [(2, 1)],
    )


def test_known_positions_and_an_anchors_file_are_a_survey(tmp_path):
    positions = make_positions(8, height=1).repeat(5, axis=0)
    log = make_log(positions, CEILING, noise_m=0.01).with_columns(pl.col("range_m") + 0.4)
    survey = log.with_columns(**{f"tag_{axis}": positions[:, k].repeat(4) for k, axis in enumerate("xyz")})
    options = (
        "--anchors",
        save_table(tmp_path / "known.csv", make_anchor_table(CEILING)),
        "-o",
        tmp_path / "site.model",
    )
    assert "add tag_z" in run_expecting_error(
        "fit", save_table(tmp_path / "survey.csv", survey.drop("tag_z")), *options
    )
    assert (
        "optimistic"
        not in run_expecting_success("fit", save_table(tmp_path / "survey.csv", survey), *options)[1]
    )
    fixes, said = run_expecting_success(
        *make_locate_arguments(tmp_path, log, CEILING), "--model", tmp_path / "site.model", "--height", 1
    )
    assert_at(fixes, positions, tolerance_m=0.05)
    assert "one sign" not in said


def test_figures_are_marked_optimistic_where_links_are_unknown():
    rng = np.random.default_rng(0)
    nlos = rng.integers(0, 2, 200)
    model = fp.fit(
        {"range_m": rng.uniform(1, 9, 200), "fp_power_dbm": rng.normal(-82 - 8 * nlos, 3), "nlos": nlos}
    )
    assert "optimistic" in model.report


def test_norms_reach_the_papers_methods(tmp_path):
    truth_m = np.linspace(1, 8, 30)
    survey = pl.DataFrame({"range_m": truth_m + np.resize([-0.02, 0.02], 30), "true_range_m": truth_m})
    run_expecting_success(
        "fit",
        save_table(tmp_path / "survey.csv", survey),
        "--method",
        "global-gpr",
        "-o",
        tmp_path / "gp.model",
    )
    six = {name: position[:2] for name, position in CEILING.items()} | {"E": (3, 0), "F": (3, 4)}
    log = make_log([(2, 1)], six).with_columns(pl.col("range_m") + 1.0 * (pl.col("anchor") == "C"))
    arguments = *make_locate_arguments(tmp_path, log, six), "--model", tmp_path / "gp.model"
    l1, l2 = (run_expecting_success(*arguments, "--norm", norm)[0] for norm in ("l1", "l2"))
    assert_at(l1, [(2, 1)], tolerance_m=0.05)
    assert 2 - l2["x"][0] > 0.1


@pytest.mark.parametrize(
    ("option", "names"), [("method", METHODS), ("prefilter", PREFILTERS), ("calibration", CALIBRATIONS)]
)
def test_the_help_which_imports_no_kernels_offers_what_the_library_does(option, names):
    assert tuple(next(param for param in command.params if param.name == option).type.choices) == tuple(names)

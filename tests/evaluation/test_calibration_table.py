import numpy as np
import pytest

from firstpath.calibration.prefilter import PREFILTERS
from firstpath.core.errors import InputError
from firstpath.evaluation.experiments.calibration_table import (
    REGRESSIONS,
    compare_calibrations,
    format_calibration_table,
)
from tests.calibration.burst_surveys import make_survey, make_table

ANCHORS = np.array([[0, 0, 2.5], [8, 0, 2.5], [4, 7, 2.0]])


def get_cell(columns, name, regression, prefilter):
    return columns[name][(columns["regression"] == regression) & (columns["prefilter"] == prefilter)].item()


@pytest.fixture(scope="module")
def room():
    """Three anchors with a delay each and a common slope. A third of the bursts are partly NLOS."""
    rng = np.random.default_rng(0)
    anchor, tags = np.arange(90) % 3, np.repeat(rng.uniform([1, 1, 1], [7, 6, 1], (30, 3)), 3, axis=0)
    true_m = np.linalg.norm(ANCHORS[anchor] - tags, axis=1)
    is_nlos = (rng.random((90, 1)) < 0.33) & (np.arange(30) < 13)
    errors_m = (np.array([0.3, -0.2, 0.1])[anchor] + 0.03 * true_m)[:, None] + 0.6 * is_nlos
    names = [f"{end}_{axis}" for end in ("anchor", "tag") for axis in "xyz"]
    coordinates = dict(zip(names, np.hstack([ANCHORS[anchor], tags]).T, strict=True))
    return compare_calibrations(make_survey(true_m, errors_m, repeats=30, anchor=anchor, **coordinates))


@pytest.mark.parametrize("name", ["mean_error_m", "position_error_m"])
def test_matching_prefilter_and_regression_have_lowest_error(room, name):
    assert get_cell(room, name, "none", "direct") > get_cell(room, name, "offset", "direct") > 0.02
    assert get_cell(room, name, "linear", "trimmed") > 0.05
    assert get_cell(room, name, "linear", "direct") < 0.01
    assert get_cell(room, name, "default", "direct") < 0.01


def test_the_text_has_three_grids_in_centimetres(room):
    grids = [grid.splitlines() for grid in format_calibration_table(room).split("\n\n")]
    assert [len(grid) for grid in grids] == [2 + len(REGRESSIONS)] * 3
    assert grids[0][1].split() == list(PREFILTERS)
    assert grids[0][2].split()[:2] == [
        "none",
        f"{100 * get_cell(room, 'mean_error_m', 'none', 'direct'):.2f}",
    ]


def test_metrics_use_held_out_links_without_coordinates():
    columns = compare_calibrations(
        make_table(true_range_m=[1, 2, 4], range_m=[1.1, 2.1, 4.4], link=[0, 1, 2])
    )
    assert get_cell(columns, "mean_error_m", "offset", "trimmed") == pytest.approx(np.mean([0.15, 0.15, 0.3]))
    assert get_cell(columns, "std_error_m", "offset", "trimmed") == pytest.approx(np.std([0.15, 0.15, 0.3]))
    assert np.isnan(columns["position_error_m"]).all()
    assert "position" not in format_calibration_table(columns)


@pytest.mark.parametrize("ground_truth", [{"nlos": [0, 1]}, {"true_range_m": 2.0}])
def test_a_survey_without_two_true_distances_is_refused(ground_truth):
    with pytest.raises(InputError, match="distances"):
        compare_calibrations(make_table(range_m=[2.1, 2.2], link=[0, 1], **ground_truth))

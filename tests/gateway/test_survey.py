import math

import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.simulation.mock_device import MockDevice, Walk
from tests.gateway.helpers import invoke_command, parse_json_lines, send_walk_in_thread, write_anchors
from tests.io.devices.samples import AT_2_1, LEC, ROOM, make_mc_line


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_anchors(tmp_path / "anchors.csv", ROOM)


@pytest.fixture
def survey(tmp_path):
    def run_survey(capture, *options, device="trek"):
        (tmp_path / "capture").write_bytes(capture)
        return invoke_command("survey", "capture", "--device", device, "-o", "survey.csv", *options)

    return run_survey


def make_stationary_capture(ranges_m, tag=0):
    return b"".join(make_mc_line(ranges_m, 100 * k, tag) for k in range(80))


def test_survey_then_fit_then_run(survey, tmp_path):
    for position in ((1, 1), (3, 2), (5, 3.5)):
        short = [math.dist(anchor, position) - 0.35 for anchor in ROOM.values()]
        stderr = survey(
            make_stationary_capture(short), "--at", f"{position[0]},{position[1]}", "--anchors", "anchors.csv"
        ).stderr
        assert "anchor 2: 50 ranges, median error -0.35 m" in stderr
    rows = pd.read_csv("survey.csv")
    assert (len(rows), rows.link.nunique()) == (600, 12)
    fp.fit("survey.csv").save("site.model")
    (tmp_path / "capture").write_bytes(make_mc_line(np.subtract(AT_2_1, 0.35)))
    run = invoke_command(
        "run", "capture", "--device", "trek", "--anchors", "anchors.csv", "--model", "site.model"
    )
    (fix,) = parse_json_lines(run.stdout)
    assert (fix["x"], fix["y"]) == pytest.approx((2, 1), abs=0.02)


def test_a_live_tag_among_several(tmp_path):
    walk = Walk("mauwb", tags=3, rate_hz=20)
    with MockDevice("mauwb") as device, send_walk_in_thread(device, walk):
        options = ("--distance", 2, "--anchor", 4, "--tag", 1, "--seconds", 1, "-o", "survey.csv")
        assert invoke_command("survey", device.port, "--device", "mauwb", *options).exit_code == 0
    rows = pd.read_csv("survey.csv")
    assert rows[["tag", "anchor", "true_range_m"]].drop_duplicates().to_numpy().tolist() == [[1, 4, 2]]
    assert rows.time_s.max() - rows.time_s.min() < 1
    assert rows.rx_power_dbm.notna().all()


def test_appending_keeps_the_users_columns_and_adds_new_ones(survey):
    survey(make_stationary_capture([1.65, 0, 0, 0]), "--distance", 2, "--seconds", 0.2)
    pd.read_csv("survey.csv").assign(nlos="LOS").to_csv("survey.csv", index=False, encoding="utf-8-sig")
    survey(LEC, "--at", "2,1,1", device="dwm1001")
    rows = pd.read_csv("survey.csv")
    assert rows.nlos.fillna("").tolist() == ["LOS"] * 2 + [""] * 3
    assert rows.tag_z.fillna(0).tolist() == [0, 0, 1, 1, 1]
    assert rows.true_range_m.tolist() == pytest.approx([2, 2, 2.6926, 4.3875, 5.2202], abs=1e-4)


@pytest.mark.parametrize(
    ("capture", "options", "expected"),
    [
        (make_stationary_capture(AT_2_1), "", "either --at or --distance"),
        (make_stationary_capture(AT_2_1), "--distance 2", "--anchor; received: 0, 1, 2, 3"),
        (make_stationary_capture(AT_2_1), "--at 2,1", "give --anchors"),
        (make_stationary_capture(AT_2_1), "--at 2,1,1 --anchors anchors.csv", "the anchors have no z"),
        (
            make_stationary_capture(AT_2_1) + make_stationary_capture(AT_2_1, 1),
            "--distance 2 --anchor 0",
            "--tag",
        ),
        (make_stationary_capture(AT_2_1), "--distance 2 --anchor 0 --tag 9", "the tags received are 0"),
    ],
    ids=range(6),
)
def test_what_is_ambiguous_is_refused(survey, tmp_path, capture, options, expected):
    result = survey(capture, *options.split())
    assert result.exit_code
    assert expected in result.stderr
    assert not (tmp_path / "survey.csv").exists()


def test_a_file_of_another_kind_is_left_unchanged(survey, tmp_path):
    (tmp_path / "survey.csv").write_text(text := "anchor;range_m;true_range_m\nA;1,65;2\n")
    assert "left unchanged" in survey(make_stationary_capture(AT_2_1), "--distance", 2, "--anchor", 0).stderr
    assert (tmp_path / "survey.csv").read_text() == text

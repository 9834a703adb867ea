import numpy as np
import polars as pl
import pytest

from tests.cli.helpers import (
    CEILING,
    ROOM,
    assert_at,
    make_log,
    run_expecting_error,
    run_expecting_success,
    save_table,
)

ANGLES = np.linspace(0.0, 12.0, 300)
PATH = np.column_stack([3 + 2.5 * np.sin(ANGLES), 2 + 1.6 * np.sin(1.5 * ANGLES + 1)])


def test_output_locates_the_log(tmp_path):
    positions = np.column_stack([PATH, np.full(len(PATH), 1.0)])
    log = save_table(tmp_path / "log.csv", make_log(positions, CEILING, noise_m=0.02))
    initial = "anchor,x,y,z,std_m\nA,0,0,2.5,0\nB,6,0,2.5,0\nC,6.4,3.7,2.5,0.5\nD,,,2.5,\n"
    output, plot = tmp_path / "anchors.csv", tmp_path / "anchors.svg"
    options = "--anchors", save_table(tmp_path / "initial.csv", initial), "--height", 1, "--plot", plot
    _, messages = run_expecting_success("calibrate-anchors", log, *options, "-o", output)
    anchors = pl.read_csv(output)
    assert anchors.columns == ["anchor", "x", "y", "z", "std_m"]
    assert_at(anchors, list(CEILING.values()), 0.1)
    assert "Calibrated 4 anchors from 300 rounds" in messages
    assert "95% radius" in plot.read_text()
    assert_at(run_expecting_success("locate", log, "--anchors", output, "--height", 1)[0], PATH, 0.2)


def test_trek_capture(tmp_path):
    anchors = np.array(list(ROOM.values()))

    def format_line(kind, mask, ranges_m, index, source):
        ranges = " ".join(f"{round(1000 * range_m):08x}" for range_m in ranges_m)
        return (
            f"m{kind} {mask} {ranges} {index:04x} {index % 256:02x} {1000 + 100 * index:08x} {source}0:0\r\n"
        )

    lines = []
    for index, position in enumerate(PATH):
        lines.append(format_line("c", "0f", np.linalg.norm(anchors - position, axis=1), index, "t"))
        lines.append(format_line("a", "0e", [0.0, 6.0, np.hypot(6, 4), 4.0], index, "a"))
    capture = save_table(tmp_path / "capture.txt", "".join(lines))
    table, messages = run_expecting_success("calibrate-anchors", capture, "--device", "trek")
    assert table["anchor"].to_list() == [0, 1, 2, 3]
    assert_at(table, anchors, 0.1)
    assert "3 anchor pairs and 300 rounds" in messages


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--plot", "a.bmp"), "must end in"), (("--device", "trek", "--column", "tag=x"), "not to a capture")],
)
def test_invalid_options(tmp_path, options, message):
    assert message in run_expecting_error(
        "calibrate-anchors", save_table(tmp_path / "log.csv", make_log(PATH)), *options
    )


def test_output_must_not_replace_the_initial_anchors(tmp_path):
    log, initial = (save_table(tmp_path / name, make_log(PATH)) for name in ("log.csv", "initial.csv"))
    assert "would replace" in run_expecting_error(
        "calibrate-anchors", log, "--anchors", initial, "-o", initial
    )

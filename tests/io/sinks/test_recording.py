import io
import json
import math
import resource
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.sinks import recording as recording_module
from firstpath.io.sinks.recording import Recording
from firstpath.io.sinks.recording_file import RecordingFile, Rotation
from firstpath.simulation.mock_device import Walk
from tests.gateway.helpers import check_replay, invoke_command, parse_json_lines, wait_until, write_anchors
from tests.io.devices.samples import ROOM

VERSION_1 = Path(__file__).with_name("recording-v1.csv")


def make_round(assembler, cir=None, **numbers):
    message = RangeMessage('a,"b"', ("0010",), {"range_m": [0.1 + 0.2]} | numbers, 5.0, cir=cir)
    return assembler.assemble_messages([[message]])


@contextmanager
def open_recording(*arguments):
    recording = Recording(*arguments)
    recording.open()
    try:
        yield recording
    finally:
        recording.close(lambda: False)


def test_a_recording_of_format_version_1_replays():
    """Made by `run --record` from two tags of `mock --device linktrack`, which was stopped before the run."""
    fixes = pd.read_csv(io.StringIO(invoke_command("locate", VERSION_1, "--track").stdout))
    assert fixes["round"].tolist() == pd.read_csv(VERSION_1)["round"].unique().tolist()
    assert fixes.status.iloc[-1] == "coasting"
    walk = Walk("linktrack", tags=2)
    for tag in (0, 1):
        path = np.array([walk.get_position(tag, k) for k in range(450)])
        track = fixes[(fixes.tag == tag) & (fixes.status != "coasting")][["x", "y", "z"]].to_numpy()
        assert np.median(np.linalg.norm(track[:, None] - path, axis=2).min(axis=1)) < 0.5


@pytest.mark.parametrize("name", ["walk.csv", "walk.csv.gz"])
def test_late_columns_are_kept_and_the_open_file_is_readable(tmp_path, name):
    assembler, cir = RoundAssembler(None), np.array([[0.1, 1e-9]], np.float32)
    with open_recording(tmp_path / name) as recording:
        for count, options in enumerate(({}, {}, {"cir": cir, "noise_std": [7.0]}, {}), 1):
            recording.add_rounds(make_round(assembler, **options))
            wait_until(lambda count=count: recording.written_count == count)
            table = pd.read_csv(tmp_path / name, dtype={"anchor": str})
            assert (
                table[["tag", "anchor", "range_m"]].to_numpy().tolist()
                == [['a,"b"', "0010", 0.1 + 0.2]] * count
            )
    np.testing.assert_array_equal(table.noise_std, [np.nan, np.nan, 7.0, np.nan])
    np.testing.assert_array_equal(table[["cir_0", "cir_1"]].to_numpy(np.float32)[2:3], cir)


def test_existing_file_is_never_overwritten(tmp_path):
    path = tmp_path / "walk.csv"
    recording = Recording(path)
    path.write_text("earlier")
    with pytest.raises(fp.InputError, match="never overwrites"):
        Recording(path)
    with pytest.raises(FileExistsError):
        recording.open()
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("name", ["walk.csv", "walk.csv.gz"])
def test_full_disk_leaves_whole_rounds(tmp_path, name):
    file, limits = RecordingFile(tmp_path / name), resource.getrlimit(resource.RLIMIT_FSIZE)
    file.append_rows(b"a,b\n", b"1,2\n")
    expected = file.path.read_bytes()
    with pytest.raises(OSError, match=r"walk\.csv"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) + 5, limits[1]))
        try:
            file.append_rows(b"a,b\n", b"3.14159265358979,2.718281828459\n")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    file.close()
    assert file.path.read_bytes() == expected


@pytest.mark.parametrize("rotation", [Rotation(max_bytes=1), Rotation(max_age_s=0.0)])
def test_rotated_files_sort_in_order_and_hold_every_round(tmp_path, rotation):
    assembler = RoundAssembler(None)
    for _ in range(2):  # a restart within the same second
        with open_recording(tmp_path / "walk.csv.gz", rotation) as recording:
            for _ in range(3):
                recording.add_rounds(make_round(assembler))
    paths = sorted(tmp_path.glob("walk-*Z-*.csv.gz"))
    assert [pd.read_csv(path)["round"].tolist() for path in paths] == [[number] for number in range(6)]
    assert recording.describe() == f"Recorded 3 ranges in {paths[-1]} and 2 earlier files."


def test_stalled_disk_drops_and_counts_the_oldest_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "MAX_QUEUED_BLOCKS", 4)
    is_resumed, append_rows, assembler = threading.Event(), RecordingFile.append_rows, RoundAssembler(None)
    monkeypatch.setattr(RecordingFile, "append_rows", lambda *row: is_resumed.wait() and append_rows(*row))
    with open_recording(tmp_path / "walk.csv") as recording:
        for _ in range(20):
            recording.add_rounds(make_round(assembler))
        assert recording.dropped_count in (15, 16)
        is_resumed.set()
    rounds = pd.read_csv(tmp_path / "walk.csv")["round"].tolist()
    assert (rounds[-4:], len(rounds) + recording.dropped_count) == ([16, 17, 18, 19], 20)


@pytest.mark.parametrize("column", ["tdoa_ns", "toa_ns"])
def test_time_differences_replay_without_the_anchors_file(tmp_path, column):
    anchors = ROOM | {"4": (3.0, -1.0)}
    with (tmp_path / "capture").open("w") as capture:
        for step in range(20):
            times_ns = [math.dist(anchor, (2 + step / 20, 1)) / 0.299792458 for anchor in anchors.values()]
            fields = {"anchor": list(anchors), "toa_ns": [1e6 * step + time_ns for time_ns in times_ns]}
            if column == "tdoa_ns":
                differences_ns = [time_ns - times_ns[0] for time_ns in times_ns[1:]]
                fields = {"anchor": list(anchors)[1:], "reference_anchor": "0", "tdoa_ns": differences_ns}
            capture.write(json.dumps(fields | {"time_s": step / 10}) + "\n")
    options = "--anchors", write_anchors(tmp_path / "anchors.csv", anchors), "--record", tmp_path / "walk.csv"
    fixes = parse_json_lines(
        invoke_command("run", capture.name, "--device", "jsonl", "--no-track", *options).stdout
    )
    assert (fixes[-1]["x"], fixes[-1]["y"]) == pytest.approx((2.95, 1), abs=0.1)
    check_replay(fixes, tmp_path / "walk.csv")


def test_waveforms_reach_the_model_and_replay(tmp_path):
    site = fp.simulate(points=25, repeats=1, rounds=12, waveforms=True)
    fp.fit(site.survey).save(model := tmp_path / "site.model")
    assert "cir" in fp.load(model).needs
    rows = site.walk
    with (tmp_path / "capture").open("w") as capture:
        for row, anchor in enumerate(rows.ids["anchor"].to_strings()):
            fields = {name: column[row] for name, column in rows.numbers.items()}
            taps = [(float(tap.real), float(tap.imag)) for tap in rows.cir[row]]
            capture.write(json.dumps(fields | {"anchor": anchor, "cir": taps}) + "\n")
    record = tmp_path / "walk.csv"
    run = invoke_command(
        "run", capture.name, "--device", "jsonl", "--model", model, "--height", 1.2, "--record", record
    )
    assert len(parse_json_lines(run.stdout)) == 12
    check_replay(parse_json_lines(run.stdout), record, "--track", "--model", model)

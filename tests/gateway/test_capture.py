import io
import json
import math

import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.simulation.mock_device import Walk
from tests.gateway.helpers import invoke_command, write_anchors
from tests.io.devices.samples import (
    AT_2_1,
    AT_5_3,
    LEC,
    RANGING_DEVICES,
    ROOM,
    decode_stream,
    get_ranges,
    make_arduino_lines,
    make_mc_line,
)


@pytest.fixture
def locate(tmp_path):
    def locate(capture, device, *options, anchors=None):
        """The fixes, or None if there was a refusal, and what was said."""
        if isinstance(capture, bytes):
            (tmp_path / "capture").write_bytes(capture)
            capture = tmp_path / "capture"
        if anchors:
            options += ("--anchors", write_anchors(tmp_path / "anchors.csv", anchors))
        result = invoke_command("locate", capture, "--device", device, *options)
        return None if result.exit_code else pd.read_csv(io.StringIO(result.stdout)), result.stderr

    return locate


@pytest.mark.parametrize("device", RANGING_DEVICES)
def test_each_simulated_device_is_tracked(locate, device):
    walk = Walk(device)
    capture = b"".join(map(walk.encode_cycle, range(100)))
    fixes, said = locate(
        capture, device, "--height", walk.height_m, "--track", "--rate", 10, anchors=walk.anchors
    )
    assert "Skipped" not in said
    assert fixes.time_s.tolist() == pytest.approx(np.arange(100) / 10)
    errors_m = np.linalg.norm(
        fixes[["x", "y", "z"]].to_numpy() - [walk.get_position(0, k) for k in range(100)], axis=1
    )
    assert np.median(errors_m) < 0.5


def test_a_loco_capture_gives_the_fixes_of_its_true_differences(locate):
    walk, ranging_walk = Walk("loco"), Walk("jsonl")
    fixes, messages = locate(b"".join(map(walk.encode_cycle, range(100))), "loco", "--height", walk.height_m)
    assert "Skipped" not in messages
    ranges_m = [json.loads(ranging_walk.encode_cycle(k))["range_m"] for k in range(1, 100)]
    tdoa_m = {(str(k + 1), str(k)): values for k, values in enumerate(np.diff(ranges_m).T)}
    expected = fp.Locator(walk.anchors, height=walk.height_m).locate_many(tdoa_m=tdoa_m)
    assert np.median(np.linalg.norm(fixes[["x", "y", "z"]].to_numpy() - expected.position, axis=1)) < 0.02


def test_a_simulated_loco_sniffer_is_tracked_with_no_anchors_file(locate):
    walk = Walk("loco")
    capture = b"".join(map(walk.encode_cycle, range(100)))
    fixes, _ = locate(capture, "loco", "--height", walk.height_m, "--track")
    expected = np.array([walk.get_position(0, round(10 * time_s))[:2] for time_s in fixes.time_s])
    assert np.median(np.linalg.norm(fixes[["x", "y"]].to_numpy() - expected, axis=1)) < 0.5


def test_an_anchor_that_drops_out_is_not_remembered(locate):
    fixes, _ = locate(make_arduino_lines(AT_2_1) + make_arduino_lines(AT_5_3[:3]), "arduino", anchors=ROOM)
    np.testing.assert_allclose(fixes[["x", "y"]], [(2, 1), (5, 3)], atol=0.1)
    assert fixes.ranges_used.tolist() == [4, 3]


def test_a_clock_that_wraps(locate):
    fixes, _ = locate(make_mc_line(AT_2_1, 0xFFFFFFCE) + make_mc_line(AT_2_1, 0x32), "trek", anchors=ROOM)
    assert fixes.time_s.diff()[1] == pytest.approx(0.1, abs=1e-6)


def test_the_rate_of_a_capture_with_no_clock_can_be_given(locate):
    assert locate(LEC * 3, "dwm1001", "--rate", 2)[0].time_s.tolist() == [0.0, 0.5, 1.0]


def test_anchors_override_the_devices_own_and_others_are_named(locate):
    moved = {"0A01": (10, 0, 2.5), "0A02": (16, 0, 2.5), "0A03": (16, 4, 2.5)}
    line = LEC.replace(b"DIST,3", b"DIST,4").replace(b",POS", b",AN3,0BAD,9.00,9.00,9.00,1.00,POS")
    fixes, said = locate(b"junk\r\n" + line * 2, "dwm1001", "--height", 1, anchors=moved)
    np.testing.assert_allclose(fixes[["x", "y"]], [(12, 1)] * 2, atol=0.1)
    assert "0BAD (2)" in said
    assert "Skipped 1 bad line" in said


@pytest.mark.parametrize(
    ("capture", "device", "words"),
    [
        (b"0A01[0.00,0.00,0.00]=2.24 0A02[0.00,0.00,0.00]=4.12\r\n", "dwm1001", "configured: give --anchors"),
        (make_mc_line(AT_2_1), "trek", "give --anchors"),
        (b"POS,0,0B07,1.00,2.00,0.50,60,x08\r\n", "dwm1001", "sends positions but no ranges"),
        (make_mc_line(AT_2_1), "linktrack", "use --device trek"),
        (b"\x80\x81" * 50, "mauwb", "nothing decodes as mauwb"),
        (b"DIST,0\r\n", "dwm1001", "has no ranges"),
        (b"", "jsonl", "is empty"),
    ],
)
def test_a_capture_that_gives_no_positions_says_why(locate, capture, device, words):
    fixes, said = locate(capture, device)
    assert fixes is None
    assert words in said


def test_real_dwm1001_tag(data, locate):
    for options in ((), ("--track",)):
        fixes, said = locate(data / "captures/dwm1001-les.txt", "dwm1001", *options)
        assert len(fixes) == 70
        assert np.hypot(fixes.x - 1.91, fixes.y - 2.0).max() < 0.15
        assert "Skipped" not in said


@pytest.mark.parametrize("name", ["les", "nofix"])
def test_real_listener(data, locate, name):
    assert "positions but no ranges" in locate(data / f"captures/dwm1001-listener-{name}.txt", "dwm1001")[1]


def test_real_log_whose_counter_wraps(data, locate):
    rows = pd.read_csv(data / "room/ranges.csv.gz", nrows=4)
    anchors = dict(zip(rows.anchor, rows[["anchor_x", "anchor_y", "anchor_z"]].to_numpy(), strict=True))
    fixes, _ = locate(data / "captures/decarangertls.log", "trek", "--height", 0.88, anchors=anchors)
    assert len(fixes) == 375
    assert math.hypot(fixes.x.median() - 0.5, fixes.y.median() - 0.5) < 0.3


@pytest.mark.parametrize(
    ("name", "count", "bad", "tag", "ranges_m"),
    [
        ("linktrack-nodeframe2.bin", 1, 0, "1", [3.179, 5.548, 6.728, 4.651]),
        ("linktrack-nodeframe3.bin", 1, 0, "1", [2.85, 6.051, 7.304, 5.35]),
        ("linktrack-tagframe0.bin", 1, 0, "1", [3.125, 5.539, 6.861, 4.684]),
        ("linktrack-anchorframe0.bin", 2, 0, "2", [3.18, 2.98, 5.3, 5.31]),
        ("trek-anchor.txt", 3, 1, "0", [1.223, 2.281, 2.202]),
        ("trek-clone.txt", 2, 0, "0", [1.791, 4.999, 7.406, 5.801]),
    ],
)
def test_real_records(data, name, count, bad, tag, ranges_m):
    reports, decoder = decode_stream(name.split("-")[0], (data / "captures" / name).read_bytes())
    assert (len(reports), decoder.error_count) == (count, bad)
    assert get_ranges(reports)[-1] == (tag, {str(k): range_m for k, range_m in enumerate(ranges_m)})

"""The real command, in a process of its own, on a pseudo-terminal."""

import json
import os
import select
import shlex
import signal
import subprocess
import termios
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.core.measurements import Measurements
from firstpath.simulation import mock_device
from firstpath.simulation.mock_device import MockDevice, Walk
from tests.gateway import helpers
from tests.gateway.helpers import (
    COMMAND,
    TIMEOUT_S,
    Process,
    check_replay,
    invoke_command,
    parse_json_lines,
    read_metrics,
    send_walk_in_thread,
    wait_until,
    write_anchors,
)
from tests.gateway.mosquitto import Mosquitto
from tests.io.devices.samples import AT_2_1, LEC, ROOM, make_mc_line


def compute_path_distances(walk, fixes):
    """Return the distance of each fix from the walk's path."""
    path = np.array([walk.get_position(0, k)[:2] for k in range(round(45 * walk.rate_hz))])
    return [np.linalg.norm(path - (fix["x"], fix["y"]), axis=1).min() for fix in fixes]


def test_mock_is_started_tracked_recorded_and_replayed(tmp_path):
    record = tmp_path / "walk.csv"
    with Process("mock", "--device", "dwm1001", "--rate", 20) as mock:
        mock.wait_until(lambda: mock.out and any("firstpath run" in line for line in mock.err))
        suggested = shlex.split(next(line for line in mock.err if "firstpath run" in line))
        with Process(*suggested[1:], "--record", record) as run:
            run.wait_until(lambda: len(run.out) >= 20)
            assert mock.wait_for_exit(signal.SIGTERM) == 0
            run.wait_until(lambda: "coasting" in run.out[-1] and "Lost" in "".join(run.err))
            assert run.wait_for_exit(signal.SIGINT) == 0
    fixes = parse_json_lines("".join(run.out))
    assert np.median(compute_path_distances(Walk("dwm1001"), fixes)) < 0.5
    assert f"{len(fixes)} rounds." in "".join(run.err)
    check_replay(fixes, record, "--track")


@pytest.mark.parametrize(("method", "tracking"), [("adaptive", "--no-track"), ("posterior", "--track")])
def test_a_fitted_model_with_many_tags_to_a_broker(tmp_path, method, tracking):
    survey, walk = fp.simulate(points=40, repeats=2, rounds=1).survey, Walk("linktrack", tags=3, rate_hz=20)
    sent = {
        name: survey.numbers[name]
        for name in ("range_m", "true_range_m", "nlos", "rx_power_dbm", "fp_power_dbm")
    }
    fp.fit(Measurements(sent, {"link": survey.ids["link"]}), method=method).save(
        model := tmp_path / "site.model"
    )
    assert "fp_power_dbm" in fp.load(model).needs
    anchors, record = write_anchors(tmp_path / "anchors.csv", walk.anchors), tmp_path / "walk.csv"
    options = (
        "--device",
        "linktrack",
        "--anchors",
        anchors,
        "--model",
        model,
        "--height",
        1.2,
        "--height",
        "2=1.25",
    )
    with (
        Mosquitto(tmp_path) as broker,
        broker.subscribe_to_topics("firstpath/+") as messages,
        MockDevice("linktrack") as device,
        send_walk_in_thread(device, walk),
        Process("run", device.port, *options, tracking, "--mqtt", broker.url, "--record", record) as run,
    ):
        run.wait_until(lambda: len(messages) >= 60)
        assert run.wait_for_exit(signal.SIGTERM) == 0
        wait_until(lambda: len(messages) == len(run.out))
    fixes = parse_json_lines("".join(run.out))
    assert messages == [
        (f"firstpath/{fix['tag']}", line.strip()) for fix, line in zip(fixes, run.out, strict=True)
    ]
    assert f"{len(fixes)} delivered, 0 dropped" in "".join(run.err)
    assert {(fix["tag"], fix["z"]) for fix in fixes} == {("0", 1.2), ("1", 1.2), ("2", 1.25)}
    assert np.median(compute_path_distances(walk, fixes)) < 0.5
    check_replay(fixes, record, "--model", model, *["--track"] * (tracking == "--track"))


def test_standard_input_is_answered_line_by_line_until_the_output_closes():
    reading, writing = os.pipe()
    with Process(
        "run", "-", "--device", "dwm1001", "--height", 1, stdin=subprocess.PIPE, stdout=writing
    ) as run:
        os.close(writing)
        with os.fdopen(reading) as output:
            os.write(run.child.stdin.fileno(), LEC)
            (fix,) = parse_json_lines(output.readline())
        os.write(run.child.stdin.fileno(), LEC)
        assert run.wait_for_exit() == 128 + signal.SIGPIPE
    assert (fix["x"], fix["y"]) == pytest.approx((2, 1), abs=0.1)
    assert "Traceback" not in "".join(run.err)


@pytest.mark.parametrize("shares_stderr", [False, True])
def test_one_sigterm_stops_it_while_the_output_is_full_and_cuts_no_line(tmp_path, shares_stderr):
    (tmp_path / "capture").write_bytes(LEC * 20_000)
    reading, writing = os.pipe()
    pipes = {"stdout": writing, "stderr": writing if shares_stderr else subprocess.PIPE}
    with Process("run", tmp_path / "capture", "--device", "dwm1001", **pipes) as run:
        run.wait_until(lambda: not select.select([], [writing], [], 0)[1])
        os.close(writing)
        assert run.wait_for_exit(signal.SIGTERM) == 0
    with os.fdopen(reading) as output:
        fixes = parse_json_lines(
            "".join(line for line in output if line.startswith("{") or not shares_stderr)
        )
    assert [fix["round"] for fix in fixes] == list(range(len(fixes)))
    assert shares_stderr or f"Standard output: {len(fixes):,} written" in "".join(run.err)


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_replay_waits_for_a_slow_consumer_and_loses_nothing(tmp_path, source):
    (capture := tmp_path / "capture").write_bytes(LEC * 25_000)
    reading, writing = os.pipe()
    with (
        subprocess.Popen(["cat", capture], stdout=subprocess.PIPE) as cat,
        Process(
            "run",
            capture if source == "file" else "-",
            "--device",
            "dwm1001",
            "--metrics",
            0,
            stdin=cat.stdout,
            stdout=writing,
        ) as run,
        os.fdopen(reading) as output,
    ):
        os.close(writing)
        url = run.wait_for_message(r"http://127.0.0.1:\S+")
        run.wait_until(lambda: sum(read_metrics(url)["firstpath_source_messages_total"].values()) > 2500)
        fixes = parse_json_lines(output.read())
        assert run.wait_for_exit() == 0
    assert sum(fix["ranges_used"] > 0 for fix in fixes) == 25_000


def test_live_port_is_read_and_recorded_while_the_output_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(mock_device, "READER_TIMEOUT_S", TIMEOUT_S)
    (reading, writing), record, round_count = os.pipe(), tmp_path / "walk.csv", 400
    with (
        os.fdopen(reading),
        MockDevice("dwm1001") as device,
        Process(
            "run", device.port, "--device", "dwm1001", "--no-track", "--record", record, stdout=writing
        ) as run,
    ):
        run.wait_for_message("Opened")
        start_s = time.time()
        device.send_bytes(LEC * round_count)
        run.wait_until(lambda: not select.select([], [writing], [], 0)[1])
        os.close(writing)
        device.send_bytes(LEC)
        run.wait_until(lambda: record.read_text().count("\n") == 1 + 3 * (round_count + 1))
        assert start_s <= pd.read_csv(record).time_s.iloc[-1] <= time.time()
        assert run.wait_for_exit(signal.SIGTERM) == 0
    assert "dropped" in "".join(run.err)


def test_closing_the_terminal_stops_it(tmp_path):
    master, terminal = os.openpty()
    with Process("run", "udp://127.0.0.1:0", "--device", "jsonl", stdin=terminal) as run:
        run.wait_for_message("Listening")
        run.child.send_signal(signal.SIGHUP)
        run.wait_for_message("Reloaded")
        os.close(master)
        assert run.wait_for_exit(signal.SIGHUP) == 0
    os.close(terminal)


def test_config_file_gives_options_that_the_command_line_overrides(tmp_path):
    (tmp_path / "first").write_bytes(make_mc_line([2.69, 4.39, 5.22, 3.91], 100, tag=7))
    (tmp_path / "second").write_bytes(b"0,2.69\n1,4.39\n2,5.22\n3,3.91\n")
    write_anchors(tmp_path / "anchors.csv", {name: (*position, 2.5) for name, position in ROOM.items()})
    (config := tmp_path / "site.toml").write_text(
        'sources = ["first", {address = "second", device = "arduino", tag = "cart", rate = 5}]\n'
        'device = "trek"\nanchors = "anchors.csv"\nheight = [1.0, "7=1.1"]\n'
        "bounds = [0, 0, 6, 4]\ntrack = false\n"
    )
    fixes = parse_json_lines(invoke_command("run", "--config", config).stdout)
    assert {(fix["tag"], fix["z"], "vx" in fix) for fix in fixes} == {("7", 1.1, False), ("cart", 1.0, False)}
    (fix,) = parse_json_lines(
        invoke_command("run", tmp_path / "first", "--config", config, "--track", "--height", 0.9).stdout
    )
    assert (fix["z"], "vx" in fix) == (0.9, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("device = ", "not valid TOML"),
        ("hieght = 1", "unknown key 'hieght'"),
        ("window = [1, 2]", "window must be a single value"),
        ("window = -1", "not a positive number"),
        ('sources = [{port = "x"}]', "a table of address"),
        ('sources = ["loop://"]', "--device"),
        ('sources = [{address = "loop://", device = "trek", baud = "fast"}]', "baud must be"),
    ],
)
def test_invalid_config_file_is_refused(tmp_path, text, expected):
    (tmp_path / "site.toml").write_text(text)
    result = invoke_command("run", "--config", tmp_path / "site.toml")
    assert (bool(result.exit_code), expected in result.stderr) == (True, True), result.stderr


def test_mock_never_overwrites_another_anchors_file(tmp_path):
    text = write_anchors(tmp_path / "anchors.csv", ROOM).read_text()
    assert (
        "never overwrites"
        in invoke_command("mock", "--device", "trek", "-o", tmp_path / "anchors.csv").stderr
    )
    assert (tmp_path / "anchors.csv").read_text() == text


def test_mock_sends_every_round_of_a_cycle_larger_than_the_terminal_buffer(monkeypatch):
    monkeypatch.setattr(mock_device, "READER_TIMEOUT_S", TIMEOUT_S)
    walk = Walk("jsonl", tags=200, rate_hz=5)
    with MockDevice("jsonl") as device, Path(device.port).open("rb") as port:
        sender = threading.Thread(target=lambda: list(islice(device.send_walk(walk), 2)))
        sender.start()
        assert [json.loads(port.readline())["tag"] for _ in range(400)] == [str(k) for k in range(200)] * 2
        sender.join()


def test_a_terminal_gets_the_table(tmp_path):
    (tmp_path / "capture").write_bytes(LEC * 5)
    screen, terminal = os.openpty()
    with Process("run", tmp_path / "capture", "--device", "dwm1001", stdout=terminal) as run:
        screen_bytes = b""
        while b"0A03" not in screen_bytes:
            run.wait_until(lambda: select.select([screen], [], [], 0)[0])
            screen_bytes += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"95% radius" in screen_bytes
    assert b"cov_xx" not in screen_bytes


def test_one_sigterm_forces_an_exit_while_the_terminal_blocks_the_table(monkeypatch):
    shorter_timeout = "from firstpath.cli import run_job; run_job.FORCED_EXIT_TIMEOUT_S = 0.5; "
    monkeypatch.setattr(helpers, "COMMAND", [*COMMAND[:2], shorter_timeout + COMMAND[2]])
    screen, terminal = os.openpty()
    with (
        MockDevice("mauwb") as device,
        Process("run", device.port, "--device", "mauwb", stdout=terminal) as run,
    ):
        run.wait_until(lambda: select.select([screen], [], [], 0)[0])
        termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
        assert run.wait_for_exit(signal.SIGTERM) == 128 + signal.SIGTERM
    os.close(screen)
    os.close(terminal)


def test_with_no_anchors_it_shows_the_ids_and_ranges(tmp_path):
    (tmp_path / "capture").write_bytes(make_mc_line([2.5, 0, 4, 0], tag=3))
    result = invoke_command("run", tmp_path / "capture", "--device", "trek")
    assert parse_json_lines(result.stdout) == [
        {"round": 0, "time_s": 0, "tag": "3", "ranges_m": {"0": 2.5, "2": 4}}
    ]
    assert "--anchors" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ttyACM9 --record new.csv", "there is no port ttyACM9"),
        ("capture --record anchors.csv", "never overwrites"),
        ("capture --record new.parquet", "plain .csv"),
        ("capture --record nowhere/new.csv", "no directory"),
        ("capture --height T1=tall", "--height"),
        ("capture --anchors anchors.csv --height 1", "anchors with z"),
        ("capture --mqtt hub", "mqtt://HOST"),
        ("capture --record new.csv --rotate often", "one of kB, MB"),
        ("capture --no-track --coast-timeout 5", "apply only with --track"),
        ("capture --rotate 1h", "needs --record"),
        ("capture --metrics localhost:http", "PORT must be"),
        ("capture capture", "more than once"),
        ("capture ttyACM9", "there is no port ttyACM9"),
        ("capture --device jsonl", "once for each of the 1 sources; got 2"),
        ("", "at least one SOURCE"),
    ],
)
def test_refusals_leave_nothing_behind(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "capture").write_bytes(make_mc_line(AT_2_1))
    write_anchors(tmp_path / "anchors.csv", ROOM)
    result = invoke_command("run", *arguments.split(), "--device", "trek")
    assert result.exit_code
    assert expected in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["anchors.csv", "capture"]


def test_single_tag_device_cannot_be_mocked_with_more():
    assert "one tag only" in invoke_command("mock", "--device", "qorvo", "--tags", 2).stderr

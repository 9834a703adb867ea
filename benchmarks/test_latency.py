"""The latency of the real `firstpath run`, tracking simulated tags, with JSON Lines out."""

import json
import os
import select
import subprocess
import sys
import time
import tty
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest

from firstpath.io.devices.registry import DEVICES
from firstpath.simulation.mock_device import Walk
from tests.gateway.helpers import COMMAND, TIMEOUT_S, Process, connect_udp, write_anchors
from tests.gateway.mosquitto import Mosquitto

PEERS = [sys.executable, Path(__file__).with_name("serial_peers.py")]
RATE_HZ = 100.0
IDLE_S = 0.003  # with the other processes' turns, this leaves the caches cold, as between real rounds
WARM_UP_ROUNDS, TIMED_ROUNDS = 50, int(os.environ.get("LATENCY_ROUNDS", 250))
SITE_DURATION_S = float(os.environ.get("SITE_DURATION_S", 30))


class SerialProcess:
    """A command that reads a pseudo-terminal, whose name replaces `None` among its arguments."""

    def __init__(self, stack, arguments, walk, is_one_record_a_line=False):
        self._walk, self._round_index, self._is_one_record_a_line = walk, 0, is_one_record_a_line
        self._master, slave = os.openpty()
        tty.setraw(slave)
        stack.callback(os.close, self._master)
        stack.callback(os.close, slave)
        arguments = [os.ttyname(slave) if argument is None else str(argument) for argument in arguments]
        self._child = stack.enter_context(
            subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )
        stack.callback(self._child.kill)

    def wait_for_start(self):
        assert any(self.time_round(0.1) for _ in range(10 * TIMEOUT_S))

    def time_round(self, timeout_s=0.3):
        """Return the time from a round's last record to the output, or None."""
        data, output = self._walk.encode_cycle(self._round_index), self._child.stdout.fileno()
        self._round_index += 1
        if self._is_one_record_a_line:
            *earlier, data = data.splitlines(keepends=True)
            os.write(self._master, b"".join(earlier))
        time.sleep(IDLE_S)
        for descriptor in select.select([output, self._master], [], [], 0)[0]:
            assert os.read(descriptor, 1 << 16), "the process has ended"
        start_s = time.perf_counter()
        os.write(self._master, data)
        return time.perf_counter() - start_s if select.select([output], [], [], timeout_s)[0] else None


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    walk = Walk("mauwb", rate_hz=RATE_HZ)
    anchors = write_anchors(tmp_path_factory.mktemp("peers") / "anchors.csv", walk.anchors)
    with ExitStack() as stack:
        processes = [
            SerialProcess(stack, [*PEERS, name, None, anchors, walk.height_m], walk)
            for name in ("echo", "filterpy")
        ]
        for process in processes:
            process.wait_for_start()
        yield processes


@pytest.mark.parametrize(
    ("device", "has_sinks", "is_whole_cycle"),
    [*product(DEVICES, [False, True], [False]), ("loco", False, True)],
)
def test_serial_latency(benchmark, tmp_path, peers, device, has_sinks, is_whole_cycle):
    """Times are above the echo's median. The peer parses MaUWB.

    is_whole_cycle: the records of a round arrive at once, and not as the radio's packets do.
    """
    walk = Walk(device, rate_hz=RATE_HZ)
    options = ["--device", device, "--anchors", write_anchors(tmp_path / "anchors.csv", walk.anchors)]
    with ExitStack() as stack:
        if has_sinks:
            options += [
                "--record",
                tmp_path / "run.csv",
                "--mqtt",
                stack.enter_context(Mosquitto(tmp_path)).url,
            ]
        arguments = [*COMMAND, "run", None, *options, "--height", walk.height_m]
        ours = SerialProcess(stack, arguments, walk, device in ("arduino", "loco") and not is_whole_cycle)
        ours.wait_for_start()
        rounds = range(WARM_UP_ROUNDS + TIMED_ROUNDS)
        times_s = benchmark.pedantic(
            lambda: [[p.time_round() for p in (*peers, ours)] for _ in rounds], rounds=1
        )
    echo_s, peer_s, our_s = np.array(times_s[WARM_UP_ROUNDS:], float).T
    assert np.isfinite(our_s).all()
    floor_s = np.median(echo_s)
    benchmark.extra_info.update(
        table="Gateway: serial record in to JSON out, median above an echo process",
        work=f"`{device}`{', with recording and MQTT' * has_sinks}{', a whole cycle' * is_whole_cycle}",
        seconds=np.median(our_s) - floor_s,
        peers={"filterpy EKF script": np.median(peer_s) - floor_s},
        accuracy={},
        figures={
            "p99 in all": f"{np.percentile(our_s, 99) * 1e6:.0f} µs",
            "the peer's median in all": f"{np.median(peer_s) * 1e6:.0f} µs",
        },
        publish=has_sinks or is_whole_cycle or device == "mauwb",
    )


def encode_site_rounds(anchors, tag_count, round_count):
    """Return a `jsonl` line for each round, the tags in turn. They walk circles, and range to 6 anchors."""
    rng, positions = np.random.default_rng(0), np.array(list(anchors.values()))
    centres, phases = (
        rng.uniform(5, positions[:, :2].max(axis=0) - 5, (tag_count, 2)),
        rng.uniform(0, 7, tag_count),
    )
    lines = []
    for step in range(round_count):
        angles = phases + step / 40
        tags = np.column_stack(
            [centres + 4 * np.column_stack([np.cos(angles), np.sin(angles)]), np.ones(tag_count)]
        )
        distances_m = np.linalg.norm(tags[:, None] - positions, axis=2)
        nearest = np.sort(np.argpartition(distances_m, 6)[:, :6])
        errors_m = rng.normal(0, 0.05, nearest.shape) + (rng.random(nearest.shape) < 0.1) * rng.exponential(
            0.5, nearest.shape
        )
        ranges_m = (np.take_along_axis(distances_m, nearest, axis=1) + errors_m).round(3)
        for tag, (ids, values_m) in enumerate(
            zip(nearest.astype(str).tolist(), ranges_m.tolist(), strict=True)
        ):
            fields = {"tag": f"T{tag}", "time_s": step / 10, "anchor": ids, "range_m": values_m}
            lines.append(json.dumps(fields).encode() + b"\n")
    return lines


@contextmanager
def pin_to_separate_cores(pid):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(pid, cores[-1:])
    os.sched_setaffinity(0, cores[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def stream_rounds(sender, output, lines, rounds_per_s, process):
    """Send a datagram a round on a fixed schedule. Return the fixes, their times of arrival, and sizes."""
    start_s, sent_count, arrivals_s, chunks, sizes_mb = time.perf_counter(), 0, [], [], []
    while (now_s := time.perf_counter() - start_s) < SITE_DURATION_S + 0.4:
        due_count = min(len(lines), int(now_s * rounds_per_s) + 1)
        for line in lines[sent_count:due_count]:
            sender.send(line)
        sent_count = due_count
        if select.select([output], [], [], 1 / rounds_per_s)[0]:
            chunks.append(os.read(output, 1 << 16))
            arrivals_s += [time.perf_counter() - start_s] * chunks[-1].count(b"\n")
        if now_s > len(sizes_mb):
            sizes_mb.append(process.memory_info().rss / 1e6)
    return [json.loads(line) for line in b"".join(chunks).split(b"\n")[:-1]], arrivals_s, sizes_mb


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="pins the gateway to one core")
def test_large_site(benchmark, tmp_path):
    """200 anchors, and 2,000 tags at 10 Hz over UDP. The first 2 s start the tracks, untimed."""
    anchors, tag_count = {str(k): (10.0 * (k % 20), 10.0 * (k // 20), 4.0) for k in range(200)}, 2000
    lines, rounds_per_s = encode_site_rounds(anchors, tag_count, round(10 * SITE_DURATION_S)), 10 * tag_count
    options = (
        "--device",
        "jsonl",
        "--anchors",
        write_anchors(tmp_path / "anchors.csv", anchors),
        "--height",
        1,
    )
    reader, writer = os.pipe()
    with Process("run", "udp://127.0.0.1:0", *options, stdout=writer) as command, os.fdopen(reader, "rb"):
        os.close(writer)
        with (
            connect_udp(command.wait_for_message(r"udp://127.0.0.1:[1-9]\d*")) as sender,
            pin_to_separate_cores(command.child.pid),
        ):
            process = psutil.Process(command.child.pid)
            idle_cpu_s = sum(process.cpu_times()[:2])
            arguments = sender, reader, lines, rounds_per_s, process
            fixes, arrivals_s, sizes_mb = benchmark.pedantic(stream_rounds, arguments, rounds=1)
            cpu_s = sum(process.cpu_times()[:2]) - idle_cpu_s
    latencies_s = np.full(len(lines), np.inf)  # a round without a fix counts as infinitely late
    for fix, arrival_s in zip(fixes, arrivals_s, strict=True):
        if fix["status"] != "coasting":
            index = round(10 * fix["time_s"]) * tag_count + int(fix["tag"][1:])
            latencies_s[index] = arrival_s - index / rounds_per_s
    latencies_s = latencies_s[2 * rounds_per_s :]
    benchmark.extra_info.update(
        table="Gateway: 200 anchors and 2,000 tags at 10 Hz over UDP, on one core",
        work="round due to JSON out, median",
        seconds=np.median(latencies_s),
        peers={},
        accuracy={"firstpath": f"{np.mean([fix['status'] == 'ok' for fix in fixes]):.1%} ok"},
        figures={
            "p99": f"{np.percentile(latencies_s, 99, method='higher') * 1e3:.1f} ms",
            "rounds lost": f"{np.isinf(latencies_s).sum():,}",
            "core in use": f"{cpu_s / SITE_DURATION_S:.0%}",
            "resident after 3 s": f"{sizes_mb[3]:.0f} MB",
            f"after {len(sizes_mb) - 1} s": f"{sizes_mb[-1]:.0f} MB",
        },
        publish=True,
    )
    assert sizes_mb[-1] < sizes_mb[3] + 20

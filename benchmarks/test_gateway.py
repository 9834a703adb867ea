"""Throughput and memory of `firstpath run`, tracking, with JSON Lines out, on devices with six anchors."""

import os
import subprocess
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

import psutil
import pytest

import firstpath as fp
from firstpath.cli.run_job import RunJob
from firstpath.gateway.reload import SiteFiles
from firstpath.gateway.sources import stream
from firstpath.io.devices.registry import DEVICES
from firstpath.simulation.mock_device import MockDevice, Walk
from tests.gateway.helpers import Process, send_walk_in_thread, write_anchors

LINK_BYTES_PER_S = 921_600 / 10  # each byte has a start and a stop bit
TERMINAL_READ_BYTES = 4095  # the most that one read of a serial port returns on Linux
MEMORY_ROUNDS = int(os.environ.get("MEMORY_ROUNDS", 100_000))
MAX_RESIDENT_MB = 175


def run_capture(capture, device, walk, record_path):
    gateway = fp.Gateway(capture, device, anchors=walk.anchors, height=walk.height_m)
    with Path(os.devnull).open("w") as null_device, redirect_stdout(null_device):
        RunJob(gateway, SiteFiles(None, None), record_path=record_path).run()


def get_resident_mb(process):
    return psutil.Process(process.child.pid).memory_info().rss / 1e6


@pytest.mark.parametrize(
    ("device", "tags", "suffix"),
    [
        *((device, 1, "") for device in DEVICES),
        ("linktrack", 200, ""),
        ("linktrack", 1, ".csv"),
        ("linktrack", 1, ".csv.gz"),
    ],
)
def test_saturated_link(compare_timings, benchmark, tmp_path, monkeypatch, device, tags, suffix):
    monkeypatch.setattr(stream, "READ_BYTES", TERMINAL_READ_BYTES)
    walk, round_count, file_numbers, figures = Walk(device, tags=tags), 2000, count(), {}
    capture = tmp_path / "capture"
    size = capture.write_bytes(b"".join(map(walk.encode_cycle, range(round_count // tags))))
    compare_timings(
        f"`{device}`, {tags} tag{'s' * (tags > 1)}{suffix and f', recorded as {suffix}'}",
        lambda: run_capture(
            capture, device, walk, tmp_path / f"{next(file_numbers)}{suffix}" if suffix else None
        ),
        table="Gateway: a round, from bytes to JSON",
        items=round_count,
        rounds=3,
        figures=figures,
        publish=device in ("linktrack", "jsonl"),
    )
    elapsed_s = benchmark.stats.stats.median
    figures["rounds a second"] = f"{round_count / elapsed_s:,.0f}"
    figures["full 921,600-baud links"] = f"{size / LINK_BYTES_PER_S / elapsed_s:.0f}"


def test_resident_memory(compare_timings, tmp_path):
    """One tag on a serial port, with an anchors file. The first run fills the kernel cache."""
    walk, figures, sizes_mb = Walk("trek", rate_hz=200), {}, []
    options = (
        "--device",
        "trek",
        "--anchors",
        write_anchors(tmp_path / "anchors.csv", walk.anchors),
        "--height",
        1.2,
    )

    def run_gateway():
        with (
            MockDevice("trek") as device,
            send_walk_in_thread(device, walk),
            Process("run", device.port, *options) as run,
        ):
            run.wait_until(lambda: len(run.out) >= 400)
            sizes_mb.append(get_resident_mb(run))

    compare_timings(
        "Start, and 400 rounds at 200 Hz", run_gateway, table="Gateway: memory", rounds=1, figures=figures
    )
    figures["resident"] = f"{sizes_mb[-1]:.0f} MB"
    assert sizes_mb[-1] <= MAX_RESIDENT_MB


def test_memory_is_flat(compare_timings, tmp_path):
    """Fifty tags through standard input, recorded, while the process's resident size is sampled."""
    walk, figures, sizes_mb = Walk("linktrack", tags=50), {}, []
    options = (
        "--device",
        "linktrack",
        "--anchors",
        write_anchors(tmp_path / "anchors.csv", walk.anchors),
        "--height",
        1.2,
    )
    options += "--record", tmp_path / "walk.csv.gz", "--rotate", "1MB"
    cycles = [walk.encode_cycle(index) for index in range(MEMORY_ROUNDS // walk.tag_count)]

    def run_gateway():
        sizes_mb.clear()
        with Process("run", "-", *options, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as run:
            for index, cycle in enumerate(cycles, 1):
                run.child.stdin.buffer.write(cycle)
                if index % (len(cycles) // 4) == 0:
                    sizes_mb.append(get_resident_mb(run))
            run.child.stdin.close()
            assert run.wait_for_exit() == 0

    work = f"{MEMORY_ROUNDS:,} rounds of 50 tags, recorded"
    compare_timings(work, run_gateway, table="Gateway: memory", rounds=1, figures=figures)
    figures.update(
        {"resident after a quarter": f"{sizes_mb[0]:.0f} MB", "at the end": f"{sizes_mb[-1]:.0f} MB"}
    )
    assert sizes_mb[-1] < sizes_mb[0] + 10

"""Mock devices, gateways and commands in threads and processes. Every wait is for a condition."""

import io
import json
import math
import queue
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import contextmanager

import pandas as pd
import pytest
from click.testing import CliRunner

from firstpath.cli import main

TIMEOUT_S = 300  # allows for a cold compile on a busy machine
COMMAND = [sys.executable, "-c", "from firstpath.cli import main; main()"]


def wait_until(condition, step=lambda: time.sleep(0.01)):
    """Repeat `step` until the condition holds, and return its value."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        step()
    return value


def invoke_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def parse_json_lines(text):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=reject_constant) for line in text.splitlines()]


def write_anchors(path, anchors):
    header = "anchor,x,y,z"[: 6 + 2 * len(next(iter(anchors.values())))]
    rows = (",".join(map(str, (name, *position))) for name, position in anchors.items())
    path.write_text("\n".join([header, *rows, ""]))
    return path


def encode_jsonl_round(tag, position, anchors, **fields):
    ranges_m = [round(math.dist(anchor, position), 3) for anchor in anchors.values()]
    return json.dumps({"tag": tag, "anchor": list(anchors), "range_m": ranges_m, **fields}).encode() + b"\n"


def read_metrics(url):
    """Return {sample name: {label values: value}}."""
    parser, samples = pytest.importorskip("prometheus_client.parser"), defaultdict(dict)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=TIMEOUT_S
    ) as response:
        for family in parser.text_string_to_metric_families(response.read().decode()):
            for sample in family.samples:
                samples[sample.name][tuple(value for _, value in sorted(sample.labels.items()))] = (
                    sample.value
                )
    return samples


def connect_udp(url):
    sender = socket.socket(type=socket.SOCK_DGRAM)
    sender.connect(("127.0.0.1", int(url.rpartition(":")[2])))
    return sender


@contextmanager
def send_walk_in_thread(device, walk):
    stop_event = threading.Event()
    thread = threading.Thread(target=lambda: any(stop_event.is_set() for _ in device.send_walk(walk)))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def run_in_thread(gateway, open_count=None):
    """Once `open_count` sources, or all, are open, yields a function that waits for the next fix."""
    fixes = queue.Queue()

    def read_fixes():
        try:
            for fix in gateway:
                fixes.put(fix)
        except Exception as error:
            fixes.put(error)

    def get_next_fix(include_coasting=False):
        while True:
            result = fixes.get(timeout=TIMEOUT_S)
            if isinstance(result, Exception):
                raise result
            if include_coasting or result.fix.ranges_used or result.fix.status != "coasting":
                return result

    thread, sources = threading.Thread(target=read_fixes), gateway.multiplexer.sources
    thread.start()
    try:
        expected_count = len(sources) if open_count is None else open_count
        wait_until(
            lambda: sum(s.transport.is_open for s in sources) >= expected_count or not thread.is_alive()
        )
        yield get_next_fix
    finally:
        gateway.stop()
        thread.join()


class Process:
    """The real command, in a process of its own. `out` and `err` grow a line at a time."""

    def __init__(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        self.child = subprocess.Popen([*COMMAND, *map(str, arguments)], **options)
        self.out, self.err = [], []
        self._readers = [
            threading.Thread(target=lines.extend, args=(pipe,))
            for lines, pipe in ((self.out, self.child.stdout), (self.err, self.child.stderr))
            if pipe
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.child.kill()
        self.wait_for_exit()
        self.child.__exit__(*exception)

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.child.poll() is not None)
        assert condition(), "".join(self.err)

    def wait_for_message(self, pattern, count=1):
        """Return the `count`th match of `pattern` in standard error."""
        self.wait_until(lambda: len(re.findall(pattern, "".join(self.err))) >= count)
        return re.findall(pattern, "".join(self.err))[count - 1]

    def wait_for_exit(self, signal=None):
        if signal:
            self.child.send_signal(signal)
        code = self.child.wait(TIMEOUT_S)
        for reader in self._readers:
            reader.join()
        return code


def check_replay(printed, recording, *options):
    """`locate` on a recording gives the fixes that `run` printed, to the digits that it printed."""
    replayed = pd.read_csv(
        io.StringIO(invoke_command("locate", recording, *options).stdout), dtype={"tag": str}
    )
    assert len(printed) == len(replayed)
    assert [(fix["tag"], fix["status"]) for fix in printed] == list(
        zip(replayed.tag, replayed.status, strict=True)
    )
    for name in replayed.columns.drop(["tag", "status"]):
        live = [math.nan if fix[name] is None else fix[name] for fix in printed]
        tolerance = {"abs": 1e-6, "rel": 1e-5 * name.startswith("cov"), "nan_ok": True}
        assert live == pytest.approx(replayed[name].tolist(), **tolerance), name

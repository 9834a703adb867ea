"""A mock device: the simulator's walk, sent on a pseudo-terminal in the device's wire format."""

import os
import select
import time
import tty
from collections.abc import Iterator
from itertools import count
from typing import Self

import numpy as np

from firstpath.core.errors import InputError
from firstpath.io.devices.dwm1001 import PROMPT
from firstpath.simulation.encoders import WIRE_FORMATS, SimulatedRange
from firstpath.simulation.simulator import simulate

SIMULATED_DURATION_S = 50.0  # longer than one loop of the simulator's path
READER_TIMEOUT_S = 2.0  # a full terminal buffer that is not read for this long has no reader
BINARY_ERROR_REPLY = b"\x40\x01\x01"
BANNER = b"\r\nDWM1001 TWR Real Time Location System (simulated)\r\n\r\n"


class Walk:
    """Tags that loop around the simulated floor, evenly spaced, as one kind of device reports them."""

    def __init__(self, device: str, *, tags: int = 1, rate_hz: float = 10.0, seed: int = 0) -> None:
        self._format = WIRE_FORMATS[device]
        if tags > 1 and not self._format.supports_many_tags:
            raise InputError(f"a {device} device reports one tag only; got tags={tags}")
        round_count = round(SIMULATED_DURATION_S * rate_hz)
        site = simulate(seed, points=1, repeats=1, rounds=round_count, rate_hz=rate_hz)
        half = len(site.path) // 2
        self._loop_length = half + int(np.linalg.norm(site.path[half:] - site.path[0], axis=1).argmin())
        self.tag_count, self.rate_hz, self.height_m, self._path = tags, rate_hz, site.height_m, site.path
        positions = [tuple(position) for position in site.anchors.tolist()]
        self.anchors = {self._format.format_anchor_id(k): position for k, position in enumerate(positions)}
        powers = (site.diagnostics[name] for name in ("rx_power_dbm", "fp_power_dbm"))
        self._rounds = [
            [SimulatedRange(index, positions[index], *readings) for index, readings in enumerate(rows)]
            for rows in np.stack([site.ranges, *powers], axis=2).tolist()
        ]

    def encode_cycle(self, round_index: int) -> bytes:
        """Return round `round_index` of every tag."""
        time_ms = round(1000 * round_index / self.rate_hz)
        return b"".join(
            self._format.encode_round(
                tag, round_index, time_ms, self._rounds[self._get_step(tag, round_index)]
            )
            for tag in range(self.tag_count)
        )

    def get_position(self, tag: int, round_index: int) -> list[float]:
        """Return the tag's true position, in metres."""
        return self._path[self._get_step(tag, round_index)].tolist()

    def _get_step(self, tag: int, round_index: int) -> int:
        return (round_index + tag * self._loop_length // self.tag_count) % self._loop_length


class Firmware:
    """A device that reports without a start command."""

    is_reporting = True

    def handle_input(self, data: bytes) -> bytes:
        """Return the reply to `data`."""
        return b""


class Dwm1001Shell(Firmware):
    """Binary mode until two CRs; then `lec` toggles the stream, and a bare CR repeats the last command."""

    def __init__(self) -> None:
        self.is_in_shell = self.is_reporting = False
        self.last_command = b""
        self._line = b""
        self._last_cr_s = -1.0

    def handle_input(self, data: bytes) -> bytes:
        if self.is_in_shell:
            *commands, self._line = (self._line + data).split(b"\r")
            return b"".join(map(self._run_command, commands))
        now_s = time.monotonic()
        self.is_in_shell = b"\r\r" in data or (data == b"\r" and now_s - self._last_cr_s < 1.0)
        self._last_cr_s = now_s if data == b"\r" else -1.0
        return BANNER + PROMPT if self.is_in_shell else BINARY_ERROR_REPLY

    def _run_command(self, command: bytes) -> bytes:
        self.last_command = command or self.last_command
        self.is_reporting ^= self.last_command == b"lec"
        return command + b"\r\n" + PROMPT


class MockDevice:
    """A context manager that holds the pseudo-terminal, whose name is `port`."""

    def __init__(self, device: str) -> None:
        self.firmware = Dwm1001Shell() if device == "dwm1001" else Firmware()
        self._write_timeout_s = READER_TIMEOUT_S

    def __enter__(self) -> Self:
        self._master, self._slave = os.openpty()  # both stay open, so that readers can reconnect
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port = os.ttyname(self._slave)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._master)
        os.close(self._slave)

    def send_walk(self, walk: Walk) -> Iterator[int]:
        """Send the walk in real time, and yield the index of each cycle after its scheduled time."""
        start_s = time.monotonic()
        for round_index in count():
            self.serve_commands(start_s + round_index / walk.rate_hz)
            if self.firmware.is_reporting:
                self.send_bytes(walk.encode_cycle(round_index))
            yield round_index

    def serve_commands(self, deadline_s: float) -> None:
        """Reply to the reader's commands until the monotonic time `deadline_s`."""
        while select.select([self._master], [], [], max(0.0, deadline_s - time.monotonic()))[0]:
            self.send_bytes(self.firmware.handle_input(os.read(self._master, 4096)))

    def send_bytes(self, data: bytes) -> None:
        """Write all of `data`, which may exceed the terminal's buffer; with no reader, discard it."""
        while data:
            if not select.select([], [self._master], [], self._write_timeout_s)[1]:
                self._write_timeout_s = 0.0
                return
            data = data[os.write(self._master, data) :]
            self._write_timeout_s = READER_TIMEOUT_S

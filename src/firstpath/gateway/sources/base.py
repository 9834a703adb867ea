"""What all sources share: their configuration, and the diagnosis of a lack of measurements."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

from firstpath.core.errors import InputError
from firstpath.core.id_validation import check_id
from firstpath.gateway.clocks import Clock
from firstpath.gateway.sources.channels import Channel, ChannelMerger
from firstpath.io.devices.base import DEFAULT_TAG_ID, Decoder, RangeMessage
from firstpath.io.devices.registry import detect_device, make_decoder
from firstpath.io.transports.base import Transport
from firstpath.utils.atomic_write import FilePath
from firstpath.utils.formatting import format_count

DIAGNOSIS_TIMEOUT_S = 6.0  # longer than any handshake
DIAGNOSIS_ERROR_COUNT = 25
SAMPLE_BYTES = 4096

log = logging.getLogger("firstpath.gateway")


@dataclass(frozen=True)
class SourceConfig:
    """One input of a `Gateway`.

    Attributes
    ----------
    address : str or path
        A serial port, a saved capture, "-" for standard input, or a `socket://`, `udp://`, `mqtt://` or
        pyserial URL.
    device : str
        The wire format, as for `--device`.
    baud : int, optional
        Defaults to the device's.
    rate_hz : float, optional
        Rounds a second where nothing else tells the time. Defaults to the device's.
    tag : str, optional
        The tag's id, for records that name none.
    """

    address: FilePath
    device: str
    baud: int | None = None
    rate_hz: float | None = None
    tag: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.address, str | os.PathLike):
            raise InputError(f"port must be a name or a path; got {type(self.address).__name__}")
        make_decoder(self.device)
        for name in ("baud", "rate_hz"):
            if (value := getattr(self, name)) is not None:
                check_positive(name, value)
        if self.tag is not None and not (isinstance(self.tag, str) and check_id(self.tag)):
            raise InputError(f"tag must be non-empty text; got {self.tag!r}")


def check_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 1e-6 <= float(value) <= 1e9):
        raise InputError(f"{name} must be in [1e-6, 1e9]; got {value!r}")


def make_channel(
    config: SourceConfig, name: str, clock_type: type[Clock], anchor_ranges: bool = False
) -> Channel:
    decoder = make_decoder(config.device, anchor_ranges=anchor_ranges)
    decoder.default_tag = config.tag or DEFAULT_TAG_ID
    rate_hz = config.rate_hz or decoder.DEFAULT_RATE_HZ
    return Channel(name, decoder, clock_type(rate_hz, decoder.SEQUENCE_PERIOD, decoder.IS_USER_DEFINED))


def describe_decoder_errors(decoders: Iterable[Decoder], error_count: int) -> list[str]:
    """Return sentences on the skipped records and on the devices' configuration."""
    warnings: dict[str, None] = {}
    last_error = ""
    for decoder in decoders:
        last_error = decoder.last_error or last_error
        if warning := decoder.configuration_warning:
            warnings[f"{warning[0].upper()}{warning[1:]}."] = None
    if not error_count:
        return [*warnings]
    skipped = format_count(error_count, "bad line or frame", "bad lines or frames")
    return [f"Skipped {skipped}{f' (last cause: {last_error[:200]})' if last_error else ''}.", *warnings]


class Source(ABC):
    """Call `open`; then `read_messages` whenever the transport is readable, and `run_timer` periodically.

    `merger` is None for the only source of a gateway, whose failure raises; that of others is logged.
    """

    def __init__(self, config: SourceConfig, transport: Transport, merger: ChannelMerger | None) -> None:
        self.config, self.transport = config, transport
        self.message_count = 0
        self.is_capture = False
        self._merger, self._is_only_source = merger, merger is None
        self._sample = b""  # the newest bytes that decoded to no message
        self._is_diagnosed = False
        self._opened_s = time.monotonic()

    @property
    @abstractmethod
    def decoders(self) -> list[Decoder]: ...

    @property
    def error_count(self) -> int:
        return sum(decoder.error_count for decoder in self.decoders)

    @abstractmethod
    def read_messages(self, max_bytes: int, backlog_since_s: float | None = None) -> list[RangeMessage]:
        """Read once. `backlog_since_s` is the Unix time since which the reader was not running, if any."""

    def is_replay(self) -> bool:
        """Whether reading can be paused without loss or wrong times."""
        return self.is_capture

    def open(self, must_connect: bool = True) -> None:
        self.transport.open(must_connect)
        self._opened_s = time.monotonic()

    def run_timer(self, now_s: float) -> None:
        self.transport.run_timer(now_s)
        if not self._is_diagnosed:
            self._check_measurements(now_s)

    def get_warnings(self) -> list[str]:
        warnings = describe_decoder_errors(self.decoders, self.error_count)
        if dropped_count := self.transport.dropped_count:
            warnings.append(f"Dropped {format_count(dropped_count, 'packet')}: too fast or too large.")
        return warnings

    def _check_measurements(self, now_s: float) -> None:
        """Explain, once, why there are no measurements, or too few for a position."""
        is_overdue = now_s - self._opened_s > DIAGNOSIS_TIMEOUT_S and not self.is_capture
        if self.message_count:
            self._is_diagnosed = is_overdue or self.is_capture
            for warning in describe_decoder_errors(self.decoders, 0) if is_overdue else ():
                log.warning("%s", warning)
            return
        is_fatal = self.transport.is_at_end or any(decoder.unsupported_reason for decoder in self.decoders)
        if is_fatal and (self._is_only_source or self.is_capture):
            raise InputError(self._describe_missing_measurements())
        is_overdue |= self.error_count >= DIAGNOSIS_ERROR_COUNT and not self.is_capture
        if is_fatal or (is_overdue and self.transport.is_open):
            self._is_diagnosed = True
            log.warning("%s. Still listening.", self._describe_missing_measurements())

    def _describe_missing_measurements(self) -> str:
        name, device, decoders = self.transport.name, self.config.device, self.decoders
        if reason := next(filter(None, (decoder.unsupported_reason for decoder in decoders)), None):
            return f"{name}: {reason}"
        if any(decoder.record_count for decoder in decoders):
            return (
                f"{name}: the device reports, but has no ranges; check that its anchors are on and in range"
            )
        if not self._sample:
            advice = make_decoder(device).SILENCE_ADVICE
            return f"{name} is empty" if self.transport.is_at_end else f"{name} is silent; {advice}"
        problem = f"{name}: nothing decodes as {device} ranges"
        if (detected := detect_device(self._sample)) not in (None, device):
            return f"{problem}, but it does as {detected}: use --device {detected}"
        if cause := next(filter(None, (decoder.last_error for decoder in decoders)), None):
            return f"{problem}: {cause}"
        baud = f" and --baud (now {baud})" if (baud := getattr(self.transport, "baud", "")) else ""
        return f"{problem}; check --device{baud}. The last bytes were {self._sample[-60:]!r}"

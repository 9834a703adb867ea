"""The decoder of each `--device`. The command line imports this for its help, so decoders load on demand."""

from importlib import import_module
from typing import TYPE_CHECKING

from firstpath.core.errors import InputError

if TYPE_CHECKING:
    from firstpath.io.devices.base import Decoder

# --device name: (module in this package, class)
_DECODERS = {
    "dwm1001": ("dwm1001", "Dwm1001Decoder"),
    "trek": ("trek", "TrekDecoder"),
    "arduino": ("arduino", "ArduinoDecoder"),
    "mauwb": ("mauwb", "MaUwbDecoder"),
    "linktrack": ("linktrack", "LinkTrackDecoder"),
    "qorvo": ("qorvo", "QorvoDecoder"),
    "loco": ("loco", "LocoDecoder"),
    "jsonl": ("jsonl", "JsonLinesDecoder"),
}
DEVICES = tuple(_DECODERS)


def make_decoder(device: str, *, anchor_ranges: bool = False) -> Decoder:
    """Return a new decoder for `device`, one of `DEVICES`. `Decoder` describes `anchor_ranges`."""
    if device not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}; got {device!r}")
    module_name, class_name = _DECODERS[device]
    return getattr(import_module(f"{__package__}.{module_name}"), class_name)(anchor_ranges)


def detect_device(sample: bytes) -> str | None:
    """Return the `--device` that decodes the most messages from `sample`, or None if none decodes any."""
    message_counts = {}
    for device in DEVICES:
        decoder = make_decoder(device)
        message_counts[device] = len(decoder.feed(sample)) + len(decoder.flush())
    device = max(DEVICES, key=message_counts.__getitem__)
    return device if message_counts[device] else None

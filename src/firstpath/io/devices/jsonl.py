"""JSON Lines for custom firmware: an object of table columns, for one measurement or for a whole round.

{"tag": "T1", "anchor": "A", "range_m": 2.24, "round": 7, "rx_power_dbm": -79.5, "cir": [12, 840, 310]}
{"tag": "T1", "anchor": ["A", "B", "C"], "range_m": [2.24, 4.12, null], "time_s": 12.5}
{"tag": "T1", "anchor": ["B", "C"], "reference_anchor": "A", "tdoa_ns": [6.3, 9.2]}
"""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.id_validation import check_id
from firstpath.core.limits import MAX_LINE_BYTES, MAX_TAPS
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.core.units import METRES_PER, PATH_METRES_PER, SECONDS_PER
from firstpath.io.devices.base import RangeMessage, require_distinct
from firstpath.io.devices.lines import LineDecoder

MAX_MAGNITUDE = 1e18  # far above any reading, and its square is a finite float32
TOA_PERIOD_S = 1000  # larger arrival times are reduced modulo this, so that a float64 resolves 0.1 mm
MAX_TOA_RESOLUTION_M = 0.05

# field: (column, metres per unit)
_VALUE_FIELDS = {f"range_{unit}": ("range_m", scale) for unit, scale in METRES_PER.items()} | {
    f"{stem}_{unit}": (f"{stem}_m", scale)
    for stem in ("tdoa", "toa")
    for unit, scale in PATH_METRES_PER.items()
}
_OTHER_COLUMNS = frozenset({"anchor_x", "anchor_y", "anchor_z", "height_m", *DIAGNOSTICS})
_TOA_PERIODS = {f"toa_{unit}": round(TOA_PERIOD_S / seconds) for unit, seconds in SECONDS_PER.items()}
_TAP_FIELD_PATTERN = re.compile(r"cir_\d+|CIR\d+")
_FLOAT_TYPES = frozenset({float})
_decode_json = json.JSONDecoder().raw_decode


@lru_cache(maxsize=1 << 14, typed=True)
def _parse_id(value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise ValueError(f"an id must be text or an integer; got {value!r}")
    str(value).encode()  # rejects a lone surrogate, which no output could encode
    return check_id(unicodedata.normalize("NFC", str(value)))


@lru_cache(maxsize=1 << 12, typed=True)
def _parse_distinct_ids(*values: Any) -> tuple[str, ...]:
    return require_distinct(map(_parse_id, values))


def _parse_number(value: Any) -> float:
    if type(value) in (float, int):
        return float(value) if -MAX_MAGNITUDE < value < MAX_MAGNITUDE else math.nan
    if value is None:
        return math.nan
    raise ValueError(f"expected a number or null; got {type(value).__name__}")


def _parse_column(name: str, value: Any, row_count: int) -> list[float]:
    """Parse a list with a number for each row, or one number for all rows."""
    if type(value) is not list:
        return [_parse_number(value)] * row_count
    if len(value) != row_count:
        raise ValueError(f"{name} has {len(value)} items, and anchor has {row_count}")
    if _FLOAT_TYPES.issuperset(map(type, value)) and math.hypot(*value) < MAX_MAGNITUDE:
        return value
    return [_parse_number(item) for item in value]


def _reduce_arrival_time(name: str, value: Any) -> Any:
    """Reduce a clock reading modulo `TOA_PERIOD_S` while it is still exact, as an integer is."""
    if type(value) is list:
        return [_reduce_arrival_time(name, item) for item in value]
    period = _TOA_PERIODS[name]
    if type(value) is float and math.ulp(value) * _VALUE_FIELDS[name][1] > MAX_TOA_RESOLUTION_M:
        raise ValueError(f"{name}={value!r} has too few significant digits; send integer toa_ns")
    return value % period if type(value) in (float, int) and value >= period else value


def _parse_cir(waveforms: Any, row_count: int) -> Array:
    """Parse magnitudes of shape (rows, taps), or I and Q of shape (rows, taps, 2)."""
    taps = np.array(waveforms)
    if taps.dtype.kind not in "if" or taps.ndim < 2 or taps.shape[2:] not in ((), (2,)):
        raise ValueError("cir must hold numbers or [I, Q] pairs")
    if len(taps) != row_count or not 0 < taps.shape[1] <= MAX_TAPS or not (abs(taps) < MAX_MAGNITUDE).all():
        raise ValueError(f"cir must hold 1 to {MAX_TAPS:,} finite taps for each anchor")
    return (np.hypot(taps[..., 0], taps[..., 1]) if taps.ndim == 3 else np.abs(taps)).astype(np.float32)


def _parse_references(value: Any, anchors: tuple[str, ...], tdoa_m: Sequence[float]) -> tuple[str, ...]:
    values = value if type(value) is list else [value] * len(anchors)
    if len(values) != len(anchors):
        raise ValueError(f"reference_anchor has {len(values)} items, and anchor has {len(anchors)}")
    references = tuple("" if item is None else _parse_id(item) for item in values)
    if any(not (reference or math.isnan(tdoa)) for reference, tdoa in zip(references, tdoa_m, strict=True)):
        raise ValueError("tdoa needs reference_anchor")
    if len(set(zip(anchors, references, strict=True))) < len(anchors):
        raise ValueError("a pair of anchors is listed twice")
    return references


def _parse_numbers(fields: dict[str, Any], row_count: int, is_list: bool) -> dict[str, Sequence[float]]:
    numbers: dict[str, Sequence[float]] = {}
    value_columns = []
    for name, value in fields.items():
        if name in _VALUE_FIELDS:
            if (type(value) is list) != is_list and value is not None:
                raise ValueError(f"{name} and anchor must both be lists, or neither")
            column, scale = _VALUE_FIELDS[name]
            if name in _TOA_PERIODS:
                value = _reduce_arrival_time(name, value)
            values = _parse_column(name, value, row_count)
            if column not in numbers:
                numbers[column] = values if scale == 1.0 else [scale * item for item in values]
                value_columns.append(numbers[column])
        elif name in _OTHER_COLUMNS:
            numbers[name] = _parse_column(name, value, row_count)
    if not value_columns:
        raise ValueError("there is no range_m, tdoa_m or toa_m")
    if len(value_columns) > 1 and (np.isfinite(value_columns).sum(axis=0) > 1).any():
        raise ValueError("a measurement must have only one of range, tdoa and toa")
    return numbers


def _parse_message(fields: dict[str, Any], default_tag: str) -> RangeMessage:
    anchor: Any = fields.get("anchor", fields.get("anchor_id"))
    is_list = type(anchor) is list
    anchor_values = anchor if is_list else [anchor]
    row_count = len(anchor_values)
    numbers = _parse_numbers(fields, row_count, is_list)
    tag = _parse_id(fields.get("tag", fields.get("tag_id", default_tag)))
    message = RangeMessage(tag, (), numbers, _parse_number(fields.get("time_s")), is_list)
    if "tdoa_m" in numbers:
        message.anchors = anchors = tuple(map(_parse_id, anchor_values))
        references = fields.get("reference_anchor")
        message.reference_anchors = _parse_references(references, anchors, numbers["tdoa_m"])
    else:
        message.anchors = _parse_distinct_ids(*anchor_values)
    if (counter := fields.get("round")) is not None:
        message.counter = str(counter)
    if (cir := fields.get("cir")) is not None:
        message.cir = _parse_cir(cir if is_list else [cir], row_count)
    elif "cir_0" in fields or "CIR0" in fields:
        names = sorted(filter(_TAP_FIELD_PATTERN.fullmatch, fields), key=lambda name: (len(name), name))
        message.cir = _parse_cir([[fields[name] for name in names]], row_count)
    return message


class JsonLinesDecoder(LineDecoder):
    MAX_RECORD_BYTES = MAX_LINE_BYTES
    IS_USER_DEFINED = True

    def _parse_line(self, line: bytes) -> None:
        if line.startswith(b"#") or self._try_parse_object(line):
            return
        self.error_count += 1
        if (start := line.rfind(b"{")) > 0:  # a valid record may follow the corrupt bytes
            self._try_parse_object(line[start:])

    def _try_parse_object(self, line: bytes) -> bool:
        try:
            text = line.decode()
            fields, end = _decode_json(text)
        except ValueError, RecursionError:
            return False
        if type(fields) is not dict or end < len(text):
            return False
        try:
            self._emit_message(_parse_message(fields, self.default_tag))
        except (ValueError, TypeError, RecursionError) as error:  # TypeError: a list or an object as an id
            self.last_error = str(error)
            return False
        return True

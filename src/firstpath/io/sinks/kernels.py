"""The kernel that fills a JSON template with a fix.

With cold caches, converting a fix to Python floats and those to text takes as long as tracking it.
"""

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.fix_layout import COVARIANCE, FIX_SIZE, RADIUS95, RANGES_USED, STATUS, STATUSES
from firstpath.core.id_validation import MAX_ID_CHARACTERS
from firstpath.utils.jit.decorators import jit_compact, jit_kernel

# In a template, a byte below END stands for the value at that index, and TAG for the tag.
ROUND, TIME, END, TAG = range(FIX_SIZE, FIX_SIZE + 4)
MAX_TAG_BYTES = 32 * MAX_ID_CHARACTERS  # an escape has up to 12 bytes, and a tag may name its source
MAX_TEMPLATE_BYTES, MAX_NUMBER_BYTES = 256, 32
LINE = np.dtype(
    [
        ("values", float, END),  # a FIX, then the round number and `time_s`
        ("templates", np.uint8, (len(STATUSES), MAX_TEMPLATE_BYTES)),
        ("tag", np.uint8, MAX_TAG_BYTES),  # in JSON, followed by END
        ("text", np.uint8, MAX_TEMPLATE_BYTES + END * MAX_NUMBER_BYTES + MAX_TAG_BYTES),  # output
    ]
)
DECIMALS, COVARIANCE_DECIMALS = 6, 12
MAX_MAGNITUDE = 1e300  # a larger value counts as infinite: rounding it could overflow
_MAX_SIGNIFICAND = 1e18  # fits an int64
_NULL = np.frombuffer(b"null", np.uint8)
_ZERO, _POINT, _MINUS, _EXPONENT, _LINE_FEED = b"0.-e\n"


@jit_compact
def _write_digits(text: Array, start: int, significand: int, decimals: int) -> int:
    """Write significand / 10^decimals without trailing zeros, and return the index after it."""
    while decimals > 1 and significand % 10 == 0:
        significand, decimals = significand // 10, decimals - 1
    digit_count, rest = 1, significand // 10
    while rest or digit_count <= decimals:
        digit_count, rest = digit_count + 1, rest // 10
    stop = start + digit_count + (decimals > 0)
    for index in range(stop - 1, start - 1, -1):
        if decimals and index == stop - 1 - decimals:
            text[index] = _POINT
        else:
            text[index], significand = _ZERO + significand % 10, significand // 10
    return stop


@jit_compact
def _write_number(text: Array, start: int, value: float, decimals: int) -> int:
    """Write `value` rounded to `decimals`, or null, and return the index after it."""
    if not abs(value) < MAX_MAGNITUDE:
        for index in range(len(_NULL)):
            text[start + index] = _NULL[index]
        return start + len(_NULL)
    text[start] = _MINUS
    magnitude, scale, exponent = abs(value), 10.0**decimals, 0
    while magnitude * scale > _MAX_SIGNIFICAND:
        magnitude, exponent = magnitude / 10.0, exponent + 1
    stop = _write_digits(text, start + (value < 0.0), int(np.rint(magnitude * scale)), decimals)
    if exponent:
        text[stop] = _EXPONENT
        stop = _write_digits(text, stop + 1, exponent, 0)
    return stop


@jit_kernel
def write_line(lines: Array) -> int:
    """Fill the `text` of the one LINE in `lines`, and return its size in bytes."""
    line, size = lines[0], 0
    for byte in line.templates[int(line.values[STATUS])]:
        if byte == END:
            break
        if byte < END:
            decimals = COVARIANCE_DECIMALS if COVARIANCE <= byte < RADIUS95 else DECIMALS
            is_integer = (byte == ROUND) | (byte == RANGES_USED)
            size = _write_number(line.text, size, line.values[byte], 0 if is_integer else decimals)
        elif byte == TAG:
            for tag_byte in line.tag:
                if tag_byte == END:
                    break
                line.text[size], size = tag_byte, size + 1
        else:
            line.text[size], size = byte, size + 1
    line.text[size] = _LINE_FEED
    return size + 1

"""Validation of ids. Outputs hold ids verbatim, so formulas and control characters are rejected on input."""

import re

from firstpath.core.errors import InputError

MAX_ID_CHARACTERS = 256

# Both patterns also run in polars, on whole columns.
FORMULA = r"^\s*[=+\-@]"
SIGNED_NUMBER = r"^[+\-][0-9]+(\.[0-9]+)?$"
CONTROL = r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"  # with bidirectional controls


def check_id(text: str) -> str:
    """Return the id of an anchor, tag, link or round; raise `InputError` if it is unsafe to output."""
    if len(text) > MAX_ID_CHARACTERS:
        raise InputError(f"the id {text[:20]!r}... is longer than {MAX_ID_CHARACTERS} characters")
    if re.search(CONTROL, text):
        raise InputError(f"the id {text!r} holds a control character; rename it")
    if re.match(FORMULA, text) and not re.match(SIGNED_NUMBER, text):
        raise InputError(f"a spreadsheet would run the id {text!r} as a formula; rename it")
    return text

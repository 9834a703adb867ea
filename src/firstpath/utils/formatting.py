"""Formatting of lists, counts and untrusted text in messages."""

import re
from collections.abc import Collection, Sequence
from itertools import islice

MAX_LISTED_NAMES = 12
MAX_NAME_CHARACTERS = 40
# Control characters except tab and line feed, and bidirectional controls. Polars reads the pattern too.
TERMINAL_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would obey with its escape sequence."""
    return re.sub(TERMINAL_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def format_list(names: Collection[str]) -> str:
    """Names between commas, cut short if there are many."""
    shown = [
        name if len(name) <= MAX_NAME_CHARACTERS else f"{name[:MAX_NAME_CHARACTERS]}..."
        for name in islice(names, MAX_LISTED_NAMES)
    ]
    more = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(shown) + more


def describe_coincident_anchors(position: Sequence[float]) -> str:
    return (
        f"every anchor is at {tuple(position)}, so they seem never to have been configured; "
        "give their positions with --anchors"
    )


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"

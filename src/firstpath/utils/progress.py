"""The callback through which long jobs report progress."""

from collections.abc import Callable

type Progress = Callable[[str, float], None]
"""Called with the current step and its completed fraction, from 0 to 1."""


def ignore_progress(step: str, fraction: float) -> None:
    """The default `Progress`."""

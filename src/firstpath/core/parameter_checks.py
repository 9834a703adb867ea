"""Validation of integer parameters."""

import numpy as np

from firstpath.core.errors import InputError


def check_count(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise `InputError` unless the parameter `name` is an integer in [minimum, maximum]."""
    if (
        not isinstance(value, int | np.integer)
        or value < minimum
        or (maximum is not None and value > maximum)
    ):
        interval = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise InputError(f"{name} must be a whole number {interval}, not {value!r}")

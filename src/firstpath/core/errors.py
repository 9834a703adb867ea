"""The exception for invalid user input."""


class InputError(ValueError):
    """An argument, file or measurement is invalid. The message names the cause and the correction."""

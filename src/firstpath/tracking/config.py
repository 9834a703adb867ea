"""The Tracker's options."""

from dataclasses import dataclass
from numbers import Real

from firstpath.core.defaults import MAX_ACCELERATION_M_S2
from firstpath.core.errors import InputError

_LIMITS = {"max_acceleration_m_s2": (0.01, 1e3), "coast_timeout_s": (1e-3, 3600.0)}


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """Limits on a tag's motion and silence. Within them, the Tracker adapts to each tag by itself.

    Attributes
    ----------
    max_acceleration_m_s2 : float
        The sharpest acceleration to allow for. The default suits anything from a pallet to a sprinter.
        A lower value gives smoother tracks, which lag if a tag exceeds it.
    coast_timeout_s : float or None
        How long a track outlives its last measurement. None is 3 s, or 2.5 reporting intervals of the tag
        if that is longer.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    max_acceleration_m_s2: float = MAX_ACCELERATION_M_S2
    coast_timeout_s: float | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            is_unset = value is None and name == "coast_timeout_s"
            if not (is_unset or (isinstance(value, Real) and low <= float(value) <= high)):
                raise InputError(f"{name} must be in [{low:g}, {high:g}]; got {value!r}")

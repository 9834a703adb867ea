"""Conversion factors to metres and seconds, by the suffix of a column name."""

SPEED_OF_LIGHT_M_S = 299_792_458.0
MAX_MICROSECOND_TIME_S = 4e9  # below 2^52 microseconds

METRES_PER = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
SECONDS_PER = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

# `tdoa` and `toa` may be given as a distance or as a time of flight.
PATH_METRES_PER = METRES_PER | {unit: seconds * SPEED_OF_LIGHT_M_S for unit, seconds in SECONDS_PER.items()}

# The length units that a log is tested for when its ranges do not fit in metres.
LENGTH_UNIT_NAMES = {"mm": "millimetres", "cm": "centimetres", "ft": "feet"}


def round_to_microseconds(time_s: float) -> float:
    """Like ``round(time_s, 6)``, which with cold caches takes several microseconds."""
    if 0.0 <= time_s < MAX_MICROSECOND_TIME_S:
        return (time_s * 1e6 + 2.0**52 - 2.0**52) / 1e6  # a double of this size has no fraction
    return round(time_s, 6)

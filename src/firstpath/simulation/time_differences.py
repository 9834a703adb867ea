"""Conversion of simulated ranges to arrival times and time differences. Anchor clocks are ideal."""

import numpy as np

from firstpath.core.arrays import Ints
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements

MEASUREMENT_TYPES = ("range", "tdoa", "toa")
MAX_TOA_OFFSET_M = 100.0


def check_measurement_type(measurement: str) -> None:
    """Raise `InputError` unless `measurement` is one of `MEASUREMENT_TYPES`."""
    if measurement not in MEASUREMENT_TYPES:
        raise InputError(f"measurement must be one of {', '.join(MEASUREMENT_TYPES)}; got {measurement!r}")


def convert_to_toa(ranges: Measurements, round_indices: Ints, rng: np.random.Generator) -> Measurements:
    """Return `toa_m`: each range plus a random offset that the rows of its round have in common."""
    offsets_m = rng.uniform(0.0, MAX_TOA_OFFSET_M, round_indices.max() + 1).round(3)
    toa_m = ranges.range_m + offsets_m[round_indices]
    return ranges.with_numbers(range_m=np.full(len(ranges), np.nan), toa_m=toa_m)


def convert_to_tdoa(ranges: Measurements, round_indices: Ints) -> Measurements:
    """Return `tdoa_m`: each range minus the first of its round, whose row is dropped.

    A row keeps the diagnostics of `anchor`. It is labelled NLOS if either of its two links is.
    """
    reference_rows = np.unique(round_indices, return_index=True)[1][round_indices]
    rows = np.flatnonzero(reference_rows != np.arange(len(ranges)))
    pairs, references = ranges.take(rows), ranges.take(reference_rows[rows])
    numbers = {name: column for name, column in pairs.numbers.items() if name != "true_range_m"}
    numbers |= {"range_m": np.full(len(rows), np.nan), "tdoa_m": pairs.range_m - references.range_m}
    if "nlos" in numbers:
        numbers["nlos"] = np.maximum(numbers["nlos"], references.numbers["nlos"])
    return Measurements(numbers, pairs.ids | {"reference_anchor": references.ids["anchor"]}, pairs.cir)

"""Features of measurements, and the table columns that they require."""

from collections.abc import Collection, Mapping

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.measurements import Measurements
from firstpath.error_models.feature_kernels import (
    FEATURE_COUNT,
    FEATURE_SOURCES,
    PREAMBLE,
    READINGS,
    fill_features,
)
from firstpath.utils.parallel import fill_rows

INPUT_COLUMNS = (*READINGS, "cir")
PER_SYMBOL_COLUMNS = frozenset({"fp_amp2", "cir_power", "cir"})  # these grow with the preamble count
ROWS_PER_SLICE = 5_000
MIN_PRESENT_FRACTION = 0.5  # of a survey's rows must have a feature for it to be used


def stack_readings(numbers: Mapping[str, Floats], per_symbol: bool) -> Floats:
    """Return the (len(READINGS), rows) array of the kernels. Unless `per_symbol`, preamble counts are 1."""
    readings = np.full((len(READINGS), len(numbers["range_m"])), np.nan)
    for index, name in enumerate(READINGS):
        if name in numbers:
            readings[index] = numbers[name]
    if not per_symbol:
        readings[PREAMBLE] = 1.0
    return readings


def compute_reading_features(readings: Floats, cir: Array | None) -> Floats:
    """Return the features of stacked readings, shape (rows, FEATURE_COUNT); NaN where a row lacks one."""
    features = np.empty((readings.shape[1], FEATURE_COUNT))
    return fill_rows(fill_features, (readings, cir), features, ROWS_PER_SLICE)


def compute_features(rows: Measurements, per_symbol: bool) -> Floats:
    """Return the features of `rows`, shape (rows, FEATURE_COUNT); NaN where a row lacks one."""
    return compute_reading_features(stack_readings(rows.numbers, per_symbol), rows.cir)


def has_preamble_counts(rows: Measurements) -> bool:
    return bool(np.mean(rows.get_column("preamble_count") > 0) >= MIN_PRESENT_FRACTION)


def select_usable_features(features: Floats) -> tuple[str, ...]:
    """Return the names of the features that at least MIN_PRESENT_FRACTION of the rows have."""
    is_usable = np.isfinite(features).mean(axis=0) >= MIN_PRESENT_FRACTION
    return tuple(name for name, usable in zip(FEATURE_SOURCES, is_usable, strict=True) if usable)


def get_source_columns(features: Collection[str]) -> tuple[str, ...]:
    """Return the table columns from which `features` are computed."""
    sources = {source for name in features for source in FEATURE_SOURCES[name]}
    return tuple(name for name in INPUT_COLUMNS if name in sources)

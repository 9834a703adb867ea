"""Concatenation of measurement tables."""

from collections.abc import Sequence

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.core.measurements import Ids, Measurements


def concatenate_measurements(parts: Sequence[Measurements]) -> Measurements:
    """Return the rows of all `parts`, in order. A column that a part lacks is missing in its rows."""
    if len(parts) == 1:
        return parts[0]
    number_columns = dict.fromkeys(name for part in parts for name in part.numbers)
    id_columns = dict.fromkeys(name for part in parts for name in part.ids)
    return Measurements(
        {name: np.concatenate([part.get_column(name) for part in parts]) for name in number_columns},
        {name: _concatenate_ids(parts, name) for name in id_columns},
        _concatenate_waveforms(parts),
    )


def _concatenate_ids(parts: Sequence[Measurements], name: str) -> Ids:
    columns = [part.ids.get(name, Ids(np.zeros(len(part), np.int64), ("",))) for part in parts]
    merged = Ids.from_values(text for column in columns for text in column.names)
    offsets = np.cumsum([0, *(len(column.names) for column in columns[:-1])])
    return merged.take(np.concatenate([c.codes + offset for c, offset in zip(columns, offsets, strict=True)]))


def _concatenate_waveforms(parts: Sequence[Measurements]) -> Array | None:
    waveforms = [part.cir for part in parts if part.cir is not None]
    if not waveforms:
        return None
    if len(tap_counts := sorted({cir.shape[1] for cir in waveforms})) > 1:
        raise InputError(f"the surveys' waveforms differ in length: {tap_counts} taps")
    missing = np.zeros((1, tap_counts[0]), waveforms[0].dtype)
    return np.concatenate([missing.repeat(len(p), axis=0) if p.cir is None else p.cir for p in parts])

"""Reading the input of `fit`: surveys, which have ground truth, and logs, which have none."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import as_finite
from firstpath.core.defaults import ROUND_WINDOW_S
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch, concatenate_rounds
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.io.tables.anchors import read_anchors
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.ranges import RangeTable, open_ranges
from firstpath.io.tables.rounds import TableRounds
from firstpath.io.tables.schema import TAG_AXES
from firstpath.io.tables.survey import (
    GROUND_TRUTH_HINT,
    WarningCallback,
    has_ground_truth,
    ignore_warning,
    join_survey_tables,
    pair_with_waveforms,
    read_survey_table,
)
from firstpath.io.tables.waveforms import Waveforms
from firstpath.utils.formatting import format_list

LOG_GAP_S = 3600.0  # separates consecutive logs, so that no track continues from one into the next


class TrainingTables(NamedTuple):
    """All surveys as one, and all logs as one; None where there is none."""

    survey: Measurements | None
    log: RoundBatch | None


def read_training_tables(
    sources: TableLike | Sequence[TableLike],
    *,
    cir: Waveforms | Sequence[Waveforms] = None,
    anchors: AnchorMap | TableLike = None,
    height_m: float | None = None,
    columns: Mapping[str, str] | None = None,
    nlos_values: Collection[object] = (),
    true_range_m: ArrayLike | None = None,
    position: ArrayLike | None = None,
    window_s: float = ROUND_WINDOW_S,
    note: WarningCallback = ignore_warning,
) -> TrainingTables:
    """Read each table as a survey if it has ground truth, and otherwise as a log. See `firstpath.fit`."""
    if isinstance(sources, Measurements):  # from `simulate`
        if {"true_range_m", "nlos"} & sources.numbers.keys() and not sources.has_time_differences:
            return TrainingTables(sources, None)
        ids = {name: column.to_strings() for name, column in sources.ids.items()}
        cir, sources = sources.cir, sources.numbers | ids
    tables = pair_with_waveforms(sources, cir)
    anchors = None if anchors is None else read_anchors(anchors)
    height_m = None if height_m is None else as_finite(height_m, "height").item()
    labels = [str(value) for value in ([nlos_values] if isinstance(nlos_values, str) else nlos_values)]
    surveys, logs = [], []
    for (source, waveforms), constants in zip(
        tables, _make_constants(len(tables), true_range_m, position), strict=True
    ):
        with open_ranges(
            source, cir=waveforms, columns=columns, anchors=anchors, nlos_values=labels
        ) as table:
            if constants or has_ground_truth(table):
                surveys.append(
                    read_survey_table(table, anchors, constants=constants, height_m=height_m, note=note)
                )
            else:
                logs.append(_read_log(table, anchors, height_m, window_s, note))
    return TrainingTables(
        join_survey_tables(surveys, note) if surveys else None, _join_logs(logs) if logs else None
    )


def _make_constants(
    table_count: int, true_range_m: ArrayLike | None, position: ArrayLike | None
) -> list[dict[str, float]]:
    """Return, for each table, the ground truth columns that the options give."""
    names: tuple[str, ...]
    if true_range_m is not None and position is not None:
        raise InputError("give true_range_m (--true-range) or position (--position), not both")
    if true_range_m is not None:
        option, names = "true_range_m (--true-range)", ("true_range_m",)
        values = as_finite(true_range_m, option).reshape(-1, 1)
        if (values < 0.0).any():
            raise InputError(f"{option} must not be negative; got {values.min()}")
    elif position is not None:
        option, names = "position (--position)", TAG_AXES
        values = np.atleast_2d(as_finite(position, option))
        if values.shape[1:] not in ((2,), (3,)):
            raise InputError(f"{option} must be x,y or x,y,z for each table; got shape {values.shape}")
    else:
        return [{}] * table_count
    if len(values) != table_count:
        raise InputError(f"{option} needs one value for each of the {table_count} tables; got {len(values)}")
    return [dict(zip(names, row, strict=False)) for row in values.tolist()]


def _read_log(
    table: RangeTable,
    anchors: AnchorMap | None,
    height_m: float | None,
    window_s: float,
    note: WarningCallback,
) -> RoundBatch:
    if anchors is None and "anchor_x" not in table:
        raise table.source.make_error(
            f"{GROUND_TRUTH_HINT}. A log without it needs the anchors' positions: give --anchors. "
            f"It has {format_list(table.source.header)}"
        )
    batches = TableRounds(table, DEFAULT_MODEL, anchors=anchors, height_m=height_m, window_s=window_s)
    log = concatenate_rounds([rounds for rounds, _ in batches])
    for message in batches.get_warnings():
        note(message)
    return log


def _join_logs(logs: list[RoundBatch]) -> RoundBatch:
    if len({log.anchors.shape[1] for log in logs}) > 1:
        raise InputError("some logs have anchors with z and some without; give --anchors for all of them")
    end_s, shifted = 0.0, []
    for log in logs:
        times_s = log.measurements.get_column("time_s")
        if np.isfinite(times_s).any():
            times_s = times_s - np.nanmin(times_s) + end_s
            end_s = np.nanmax(times_s) + LOG_GAP_S
            log = log._replace(measurements=log.measurements.with_numbers(time_s=times_s))
        shifted.append(log)
    return concatenate_rounds(shifted)

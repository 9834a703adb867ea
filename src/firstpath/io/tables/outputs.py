"""The columns that `locate` and `correct` write."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from firstpath.calibration.prefilter import compute_burst_keys
from firstpath.core.arrays import Array
from firstpath.core.fix_layout import STATUS, STATUSES
from firstpath.core.fixes import Fixes
from firstpath.core.id_validation import FORMULA
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.core.validity import remove_invalid_ranges
from firstpath.error_models.bursts import correct_bursts
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import CORRECTED, MEASURED, P_NLOS, SIGMA
from firstpath.io.tables.aliases import Column
from firstpath.io.tables.column_parser import ColumnParser
from firstpath.io.tables.links import infer_burst_links
from firstpath.io.tables.ranges import RangeTable
from firstpath.io.tables.schema import ANCHOR_AXES, GROUND_TRUTH_COLUMNS, IDS
from firstpath.io.tables.write import Columns

DECIMALS = 6  # a micrometre; variances get twice as many
SIGNED_VALUE = r"(?i)^\s*(-|[+-]([0-9.,]+(e[+-]?[0-9]+)?|inf|nan))\s*$"  # begins like a formula, but is none
CORRECTIONS = {"p_nlos": P_NLOS, "corrected_m": CORRECTED, "sigma_m": SIGMA}


def make_fix_columns(
    rounds: RoundBatch, numbers: pl.Series | Array, fixes: Fixes, *, tracked: bool
) -> Columns:
    """One row per round, at the time of its last range."""
    rows, firsts = rounds.measurements, rounds.starts[:-1]
    blank = pl.repeat(None, len(fixes), dtype=pl.String, eager=True)
    times_s = rows.numbers.get("time_s")
    figures = fixes.to_dict(include_velocity=False)
    for k, axis in enumerate("xyz" if tracked else ""):
        figures[f"v{axis}"] = fixes.velocity[:, k] if k < fixes.dimensions else figures["z"]
    return {
        "round": _restore_integers(pl.Series(numbers)),
        "time_s": blank.cast(pl.Float64) if times_s is None else np.fmax.reduceat(times_s, firsts),
        "tag": rows.ids["tag"].take(firsts) if "tag" in rows.ids else blank,
        **{name: _trim_decimals(name, values) for name, values in figures.items()},
        "status": Ids(fixes.values[:, STATUS].astype(np.int64), STATUSES),
    }


def iter_corrected_blocks(
    table: RangeTable, model: Model, anchors: set[str], *, typed: bool
) -> Iterator[Columns]:
    """The table's own columns, then the corrections. Adds each anchor that it meets to `anchors`.

    typed: whether columns that are known to hold numbers become numbers, and not their text.
    """
    for frame, parser in table.iter_blocks(
        {"time_s", *GROUND_TRUTH_COLUMNS, *ANCHOR_AXES, "height_m"}, as_text=True
    ):
        own = _copy_source_columns(table, parser, frame, typed)
        for first in range(0, len(frame), table.get_max_block_rows()):
            part = slice(first, first + table.get_max_block_rows())
            rows = _read_valid_ranges(table, frame[part].drop("link", "round", strict=False))
            anchors.update(rows.ids["anchor"].names if "anchor" in rows.ids else ())
            range_likelihoods = model.predict_likelihoods(rows)
            range_likelihoods[np.isnan(range_likelihoods[:, MEASURED])] = np.nan
            corrections = {
                name: _trim_decimals(name, range_likelihoods[:, position])
                for name, position in CORRECTIONS.items()
            }
            yield {name: column[part] for name, column in own.items()} | corrections


def make_burst_columns(table: RangeTable, model: Model, anchors: set[str]) -> Columns:
    """One row per link: its ids, its count of repeats, and the one distance that they give."""
    rows = infer_burst_links(
        _read_valid_ranges(table, pl.concat(table.iter_frames(skip={"round", "time_s"})))
    )
    anchors.update(rows.ids["anchor"].names if "anchor" in rows.ids else ())
    firsts, figures = correct_bursts(model, rows)
    bursts = np.unique(compute_burst_keys(rows), return_inverse=True)[1]
    repeats = np.bincount(bursts, np.isfinite(rows.range_m)).astype(np.int64)
    return {
        **{name: rows.ids[name].take(firsts) for name in ("link", "tag", "anchor") if name in rows.ids},
        "repeats": repeats[bursts[firsts]],
        **{name: rows.numbers[name][firsts] for name in ("true_range_m",) if name in rows.numbers},
        **{name: _trim_decimals(name, values) for name, values in figures.items()},
    }


def _read_valid_ranges(table: RangeTable, frame: pl.DataFrame) -> Measurements:
    """Exact zeros and impossible negatives become missing, and are counted as such."""
    rows = table.to_measurements(frame)
    ranges_m = remove_invalid_ranges(rows.range_m)
    table.missing_count += int(np.isnan(ranges_m).sum() - np.isnan(rows.range_m).sum())
    return rows.with_numbers(range_m=ranges_m)


def _copy_source_columns(
    table: RangeTable, parser: ColumnParser, frame: pl.DataFrame, typed: bool
) -> dict[str, pl.Series]:
    """Verbatim, except for decimal commas in our columns and for formulas. Wide format becomes long."""
    schema = table.schema
    wide = {column.position for column in schema.wide_columns.values()}
    texts = [*IDS, "nlos"]
    if "time_s" in schema.columns and parser.has_time_of_day(schema.columns["time_s"]):
        texts.append("time_s")
    numeric = [column.position for name, column in schema.columns.items() if name not in texts]
    columns = (
        parser.frame.to_dict() | parser.replace_decimal_commas([*numeric, *schema.tap_indices]).to_dict()
    )
    if typed and table.source.separator:
        columns |= {str(position): parser.parse_numbers(Column(position)) for position in numeric}
        if schema.tap_indices:
            columns |= zip(
                map(str, schema.tap_indices),
                map(pl.Series, parser.parse_matrix(schema.tap_indices).T),
                strict=True,
            )
    own: dict[str, pl.Series] = {}
    for position, name in enumerate(table.source.header):
        if position not in wide and name not in CORRECTIONS:
            own[f"{name}_{position + 1}" if name in own else name] = columns[str(position)]
    if wide:
        repeated = np.arange(len(frame)) // len(wide)
        own = {name: values[repeated] for name, values in own.items()}
        own |= {"anchor": frame["anchor"], "range_m": frame["range_m"]}
    if typed:
        return own
    names = _escape_formulas(pl.Series(list(own), dtype=pl.String))
    return {name: _escape_formulas(column) for name, column in zip(names, own.values(), strict=True)}


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    texts = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
    if texts.dtype != pl.String:
        return column
    is_formula = texts.str.contains(FORMULA) & ~texts.str.contains(SIGNED_VALUE)
    return ("'" + texts).zip_with(is_formula, texts) if is_formula.any() else column


def _trim_decimals(name: str, values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    return np.round(values, 2 * DECIMALS if name.startswith("cov_") else DECIMALS) + 0.0  # no negative zero


def _restore_integers(numbers: pl.Series) -> pl.Series:
    """Round numbers are read as text. In Parquet they should be integers again, unless that changes them."""
    whole = numbers.cast(pl.Int64, strict=False)
    same = whole.cast(numbers.dtype).eq_missing(numbers).all()
    return whole if same else numbers

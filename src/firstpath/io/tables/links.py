"""Links: rows that repeat one placement of tag and anchor. No validation split may separate them."""

import numpy as np
import polars as pl

from firstpath.core.arrays import Array, Bools, Floats, Ints
from firstpath.core.measurements import INFERRED_LINK, Ids, Measurements
from firstpath.io.tables.schema import ANCHOR_AXES, TAG_AXES

CELL_SIZE_M = 1.0  # the approximate correlation distance of NLOS errors
MAX_MOVING_STEP_M = 0.25  # a tag whose placements are closer together than this was moving
POSITION_TOLERANCE_M = 0.001
DISTANCE_TOLERANCE_M = 0.05
MIN_REPEATS = 3


def with_links(survey: Measurements, files: Ints) -> Measurements:
    """Keep the links that are given, and derive the others. files: which table each row is from."""
    given = survey.ids.get("link", Ids(np.zeros(len(survey), np.int64), ("",)))
    if files.any():
        given = _split_links_by_file(given, survey, files)
    is_blank = np.array([not name for name in given.names])[given.codes]
    codes, names, numbers = given.codes.copy(), given.names, survey.numbers
    if is_blank.any():
        derived, is_inferred = _derive_links(Measurements(survey.numbers, survey.ids).take(is_blank))
        codes[is_blank] = len(names) + derived
        names += tuple(f"derived {k}" for k in range(1, derived.max() + 2))
        if is_inferred.any():
            numbers = numbers | {INFERRED_LINK: np.zeros(len(survey))}
            numbers[INFERRED_LINK][is_blank] = is_inferred
    used = np.bincount(codes, minlength=len(names)) > 0
    link = Ids((np.cumsum(used) - 1)[codes], tuple(names[k] for k in np.flatnonzero(used)))
    return Measurements(numbers, survey.ids | {"link": link}, survey.cir)


def _split_links_by_file(links: Ids, survey: Measurements, files: Ints) -> Ids:
    """Two files may both count their links from 1. One name is one link only if it has one truth."""
    _, first_rows, pairs = np.unique(
        _encode_combinations([links.codes, files]), return_index=True, return_inverse=True
    )
    truth = _quantize_columns(survey, ("true_range_m",), POSITION_TOLERANCE_M)
    codes = _encode_combinations(
        [links.codes, *(column[first_rows][pairs] for column in (*truth, *_get_device_codes(survey)))]
    )
    names: list[str] = []
    seen: set[str] = set()
    for row in np.unique(codes, return_index=True)[1]:
        name = links.names[links.codes[row]]
        names.append(f"{name} (file {files[row] + 1})" if name and name in seen else name)
        seen.add(name)
    return Ids.from_values(names).take(codes)


def _derive_links(rows: Measurements) -> tuple[Ints, Bools]:
    """Return each row's link, and whether it is inferred without evidence of repeats."""
    truth_m = rows.get_column("true_range_m")
    has_position = np.isfinite(rows.get_column("tag_x") + rows.get_column("tag_y"))
    devices = _encode_combinations(
        [*_get_device_codes(rows), *_quantize_columns(rows, ANCHOR_AXES, CELL_SIZE_M), has_position]
    )
    links = _encode_combinations(
        [devices, *_quantize_columns(rows, (*TAG_AXES, "true_range_m", "nlos"), POSITION_TOLERANCE_M)]
    )

    if has_position.any() and _is_moving(rows.take(has_position), devices[has_position], links[has_position]):
        grid_cells = _encode_combinations([devices, *_quantize_columns(rows, TAG_AXES[:2], CELL_SIZE_M)])
        links = np.where(has_position, len(rows) + grid_cells, links)
    is_inferred = ~has_position & np.isnan(truth_m)
    links = np.where(is_inferred, 2 * len(rows) + np.arange(len(rows)), links)
    has_distance = ~has_position & ~is_inferred
    if has_distance.any() and _is_continuous(
        truth_m[has_distance], devices[has_distance], links[has_distance]
    ):
        is_inferred |= has_distance
    return _encode_combinations([links]), is_inferred


def _is_moving(rows: Measurements, devices: Ints, links: Ints) -> bool:
    first_rows = np.sort(np.unique(links, return_index=True)[1])
    first_rows = first_rows[np.argsort(devices[first_rows], kind="stable")]
    steps_m = np.hypot(*(np.diff(rows.numbers[axis][first_rows]) for axis in TAG_AXES[:2]))
    steps_m = steps_m[(np.diff(devices[first_rows]) == 0) & (steps_m > 0)]
    if steps_m.size and np.median(steps_m) < MAX_MOVING_STEP_M:
        return True
    # An irrational slope keeps the points of a grid distinct.
    projection_m = rows.numbers["tag_x"] + np.pi * rows.numbers["tag_y"]
    return _is_continuous(projection_m, devices, links)


def _is_continuous(values_m: Floats, devices: Ints, links: Ints) -> bool:
    """Whether values hardly repeat yet lie close together, as a moving tag's do in any order of rows."""
    first_rows = np.unique(links, return_index=True)[1]
    first_rows = first_rows[np.lexsort((values_m[first_rows], devices[first_rows]))]
    gaps_m = np.diff(values_m[first_rows])[np.diff(devices[first_rows]) == 0]
    return (
        len(links) < MIN_REPEATS * len(first_rows)
        and gaps_m.size > 0
        and np.median(gaps_m) < DISTANCE_TOLERANCE_M
    )


def _get_device_codes(rows: Measurements) -> list[Array]:
    return [rows.ids[name].codes for name in ("anchor", "reference_anchor", "tag") if name in rows.ids]


def _quantize_columns(rows: Measurements, names: tuple[str, ...], size_m: float) -> list[Array]:
    return [np.floor(rows.numbers[name] / size_m + 0.5) for name in names if name in rows.numbers]


def _encode_combinations(keys: list[Array]) -> Ints:
    """Number the distinct combinations in order of appearance. NaN equals NaN."""
    frame = pl.DataFrame({str(k): key for k, key in enumerate(keys)})
    first = frame.with_row_index().select(pl.col("index").first().over(frame.columns)).to_series().to_numpy()
    return (np.cumsum(first == np.arange(len(first))) - 1)[first]


def infer_burst_links(rows: Measurements) -> Measurements:
    """Add links for bursts. With no link and no truth, the tag is assumed stationary."""
    if "link" in rows.ids or {"true_range_m", "tag_x"} & rows.numbers.keys():
        return with_links(rows, np.zeros(len(rows), np.int64))
    codes = _encode_combinations(
        [
            np.zeros(len(rows)),
            *_get_device_codes(rows),
            *_quantize_columns(rows, ANCHOR_AXES, POSITION_TOLERANCE_M),
        ]
    )
    link = Ids(codes, tuple(f"derived {k}" for k in range(1, codes.max() + 2)))
    return Measurements(rows.numbers, rows.ids | {"link": link}, rows.cir)

"""One range from each burst of repeats."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firstpath.calibration.kernels.prefilter import prefilter_bursts
from firstpath.core.arrays import Floats, Ints, as_floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.utils.parallel import run_in_slices

PREFILTERS = ("direct", "trimmed", "maxave", "maxcen", "cenave", "cencen")  # in the kernel's order
DEFAULT_PREFILTER = PREFILTERS[0]
RANGES_PER_THREAD = 20_000
LONG_BURST_SIZE = (
    32  # from this size NumPy's vectorised sort beats the kernel's, even at a Python call a burst
)


class FilteredBursts(NamedTuple):
    """Each burst's value, and the minimum and maximum of the repeats that it averages."""

    value: Floats
    lower_m: Floats
    upper_m: Floats


def check_prefilter(name: str) -> None:
    if name not in PREFILTERS:
        raise InputError(f"prefilter must be one of {', '.join(PREFILTERS)}; got {name!r}")


def apply_prefilter(values: ArrayLike, starts: ArrayLike, name: str = DEFAULT_PREFILTER) -> Floats:
    """Reduce `values[starts[k]:starts[k + 1]]` to one value for each k; NaN where none is finite."""
    return filter_bursts(values, starts, name).value


def filter_bursts(values: ArrayLike, starts: ArrayLike, name: str = DEFAULT_PREFILTER) -> FilteredBursts:
    """Like `apply_prefilter`, and also return the interval of the repeats that each value averages."""
    check_prefilter(name)
    ranges = as_floats(values, "values", None)
    edges = np.array(starts)
    if edges.ndim != 1 or edges.dtype.kind not in "iu" or len(edges) == 0:
        raise InputError(
            f"starts must be a non-empty 1D integer array; got {edges.dtype} of shape {edges.shape}"
        )
    edges = edges.astype(np.int64, copy=False)
    sizes = edges[1:] - edges[:-1]
    if edges.min() < 0 or edges.max() > len(ranges) or sizes.min(initial=0) < 0:
        raise InputError(f"starts must be non-decreasing and in [0, {len(ranges)}]; got {edges}")
    buffer_size, kind = sizes.max(initial=0) + 1, PREFILTERS.index(name)
    if buffer_size > LONG_BURST_SIZE:
        ranges, long_bursts = ranges.copy(), np.flatnonzero(sizes >= LONG_BURST_SIZE)
        for start, end in zip(edges[long_bursts].tolist(), edges[long_bursts + 1].tolist(), strict=True):
            ranges[start:end].sort()
    out = np.empty((3, len(sizes)))

    def filter_slice(start: int, stop: int) -> None:
        prefilter_bursts(
            ranges, edges, kind, start, stop, np.empty((3, buffer_size)), np.empty(buffer_size, np.int64), out
        )

    run_in_slices(filter_slice, len(sizes), max(1, RANGES_PER_THREAD * len(sizes) // max(len(ranges), 1)))
    return FilteredBursts(*out)


def compute_burst_keys(rows: Measurements) -> Ints:
    """Return a key for each row's burst. One `link` may name a position only, and span several devices."""
    if "link" not in rows.ids:
        raise InputError("a column link is needed, to tell which rows repeat one placement of tag and anchor")
    keys = rows.ids["link"].codes
    for name in ("anchor", "tag"):
        if name in rows.ids:
            keys = keys * len(rows.ids[name].names) + rows.ids[name].codes
    return keys


def group_bursts(links: Ints) -> tuple[Ints, Ints]:
    """Return the row order that puts each link's together, and the `starts` of the bursts in that order."""
    order = np.argsort(links, kind="stable")
    return order, np.append(np.flatnonzero(np.diff(links[order], prepend=-1)), len(links))


def rank_in_burst(links: Ints) -> Ints:
    """Return, for each row, the number of earlier rows of its link."""
    order, starts = group_bursts(links)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(links)) - np.repeat(starts[:-1], np.diff(starts))
    return ranks

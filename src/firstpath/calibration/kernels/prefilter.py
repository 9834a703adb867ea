"""One value from a burst of repeated ranges.

Each prefilter picks a run of the sorted burst. The published ones first drop a tenth at each end: `trimmed`
averages the rest, and the other four split it into three clusters by k-means, take the largest (Max) or the
central one (Cen), and give its mean (Ave) or median (Cen). Ours, `direct`, takes the lowest mode that has
enough support not to be a few outliers, since no path is shorter than the direct one.
"""

import math

from firstpath.core.arrays import Floats, Ints
from firstpath.utils.jit.decorators import jit_helper, jit_inline, jit_kernel

DIRECT, TRIMMED, MAX_AVE, MAX_CEN, CEN_AVE, CEN_CEN = range(6)

TRIMMED_ONE_IN = 10

INITIAL_WIDTH_M = 0.15  # a mode is first seen as a run this narrow,
MIN_FRACTION = 0.1  # with this fraction of the burst in it,
FAR_M = 1.0  # or, if it is so far below the median,
MIN_FAR_FRACTION = 0.15  # with this fraction
RADIUS_PER_DECILE = (
    2.0  # times the distance from a mode's lowest decile to its median: 2.6 standard deviations
)
MIN_RADIUS_M = 0.05  # ranges come in steps, so the two may coincide
SMALL_SAMPLE_RADIUS_M = 0.2  # added, over sqrt(count), since few ranges underestimate their std
GROWTH_STEPS = 20


@jit_helper
def _sort_finite(values: Floats, out: Floats) -> int:
    """Shell sort of the finite values into `out`. Returns how many there are."""
    count, is_sorted, previous = 0, True, -math.inf
    for value in values:
        if math.isfinite(value):
            out[count] = value
            count, is_sorted, previous = count + 1, is_sorted & (value >= previous), value
    gap = 1 if is_sorted else count
    while gap > 1:
        gap = gap // 4 | 1
        for i in range(gap, count):
            value = out[i]
            while i >= gap and out[i - gap] > value:
                out[i] = out[i - gap]
                i -= gap
            out[i] = value
    return count


@jit_inline
def _compute_median(ordered: Floats, low: int, high: int) -> float:
    return 0.5 * (ordered[(low + high - 1) // 2] + ordered[(low + high) // 2])


@jit_helper
def _find_lowest_run(ordered: Floats, count: int) -> tuple[int, int]:
    """The first narrow run with enough ranges in it; failing that, the median range alone."""
    far_below = _compute_median(ordered, 0, count) - FAR_M
    min_count = min(3, 1 + count // 5)
    high = 0
    for low in range(count):
        while high < count and ordered[high] <= ordered[low] + INITIAL_WIDTH_M:
            high += 1
        if ordered[low] >= far_below:
            if high - low >= max(min_count, MIN_FRACTION * count):
                return low, high
        elif ordered[low] > 0.0 and high - low >= max(
            min_count, 2, MIN_FAR_FRACTION * count
        ):  # 0 means missing
            return low, high
    return count // 2, count // 2 + 1


@jit_helper
def _find_direct_mode(ordered: Floats, count: int) -> tuple[int, int]:
    """Grow the lowest run to a radius set by its own dispersion. A unimodal burst is taken whole.

    The dispersion is estimated from the lower side, which holds no NLOS range.
    """
    low, high = _find_lowest_run(ordered, count)
    for _ in range(GROWTH_STEPS):
        size = high - low
        centre = _compute_median(ordered, low, high)
        radius = max(RADIUS_PER_DECILE * (centre - ordered[low + size // 10]), MIN_RADIUS_M)
        radius += SMALL_SAMPLE_RADIUS_M / math.sqrt(size)
        while low > 0 and ordered[low - 1] >= centre - radius - MIN_RADIUS_M:
            low -= 1
        while high < count and ordered[high] <= centre + radius:
            high += 1
        if high - low == size:
            break
    return low, high


@jit_helper
def _solve_three_means(sums: Floats, sizes: Floats, run_count: int, cuts: Ints) -> tuple[int, int]:
    """Exact k-means, k = 3, of three or more runs of equal values: where the last two clusters begin.

    sums[i], sizes[i]: the total and the number of the values before run i.
    The least sum of squares has the greatest sum over clusters of total^2 / size. The best first cut never
    moves left as the second moves right, so halving the stride between second cuts gives O(n log n).
    """
    stride = 1
    while 2 * stride < run_count - 1:
        stride *= 2
    best, best_second = -1.0, 2
    while stride > 0:
        for second in range(1 + stride, run_count, 2 * stride):
            lowest = cuts[second - stride] if second - stride > 1 else 1
            highest = cuts[second + stride] if second + stride < run_count else run_count
            max_gain = -1.0
            cuts[second] = lowest
            for first in range(lowest, min(highest + 1, second)):
                gain = sums[first] ** 2 / sizes[first]
                gain += (sums[second] - sums[first]) ** 2 / (sizes[second] - sizes[first])
                if gain > max_gain:
                    max_gain, cuts[second] = gain, first
            max_gain += (sums[run_count] - sums[second]) ** 2 / (sizes[run_count] - sizes[second])
            if max_gain > best:
                best, best_second = max_gain, second
        stride //= 2
    return int(sizes[cuts[best_second]]), int(sizes[best_second])


@jit_helper
def _select_cluster(
    ordered: Floats, selects_largest: bool, sums: Floats, sizes: Floats, cuts: Ints
) -> tuple[int, int]:
    """The largest or the central cluster. Of two as large, the lower; of only two, the larger is central."""
    count, run_count, total = len(ordered), 0, 0.0
    for i in range(count):
        sums[run_count], sizes[run_count] = total, i
        run_count += i == 0 or ordered[i] != ordered[i - 1]
        total += ordered[i] - ordered[count // 2]
    sums[run_count], sizes[run_count] = total, count
    if run_count < 3:
        first = int(sizes[1])
        return (0, first) if 2 * first >= count else (first, count)
    first, second = _solve_three_means(sums, sizes, run_count, cuts)
    if selects_largest and first >= max(second - first, count - second):
        return 0, first
    if selects_largest and count - second > second - first:
        return second, count
    return first, second


@jit_kernel
def prefilter_bursts(
    values: Floats, starts: Ints, kind: int, start: int, stop: int, work: Floats, cuts: Ints, out: Floats
) -> None:
    """out: (3, bursts), each burst's value and the minimum and maximum of the ranges that it averages.

    work: (3, n) and cuts: (n,), with n greater than the longest burst.
    """
    ordered = work[0]
    for burst in range(start, stop):
        count = _sort_finite(values[starts[burst] : starts[burst + 1]], ordered)
        if count == 0:
            out[0, burst] = out[1, burst] = out[2, burst] = math.nan
            continue
        trim = count // TRIMMED_ONE_IN
        low, high = trim, count - trim
        if kind == DIRECT:
            low, high = _find_direct_mode(ordered, count)
        elif kind != TRIMMED:
            low, high = _select_cluster(ordered[low:high], kind <= MAX_CEN, work[1], work[2], cuts)
            low, high = low + trim, high + trim
        out[1, burst], out[2, burst] = ordered[low], ordered[high - 1]
        trim = (high - low) // TRIMMED_ONE_IN if kind == DIRECT else 0
        if kind in (MAX_CEN, CEN_CEN):
            trim = (high - low - 1) // 2  # the mean of the middle one or two
        total = 0.0
        for i in range(low + trim, high - trim):
            total += ordered[i]
        out[0, burst] = total / (high - low - 2 * trim)

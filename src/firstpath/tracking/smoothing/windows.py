"""Smoothing a log of any length in overlapping windows, so that memory stays bounded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch, concatenate_rounds, select_rounds

OVERLAP_FRACTION = 0.1  # of a window, on either side
_TAPS_PER_ROW = 100  # a waveform of this length takes as much memory as a row does in the solver


def iter_windowed_fixes[Label](
    pieces: Iterable[tuple[RoundBatch, Label]], solve: Callable[[RoundBatch], Fixes], window_rows: int
) -> Iterator[tuple[RoundBatch, Label, Fixes]]:
    """Yield each of `pieces` with its fixes, solved together with the rounds before and after it.

    A window holds about `window_rows` rows, an overlap on either side, and at most two more batches.
    """
    overlap_rows = OVERLAP_FRACTION * window_rows
    context: list[RoundBatch] = []
    pending: deque[RoundBatch] = deque()
    labels: deque[Label] = deque()
    pending_rows = 0.0

    def solve_pending(lookahead_rows: float) -> Iterator[tuple[RoundBatch, Label, Fixes]]:
        nonlocal context, pending_rows
        window = concatenate_rounds([*context, *pending])
        fixes, stop = solve(window), sum(batch.round_count for batch in context)
        while pending and (not lookahead_rows or pending_rows - _get_size(pending[0]) >= lookahead_rows):
            batch = pending.popleft()
            pending_rows -= _get_size(batch)
            start, stop = stop, stop + batch.round_count
            yield batch, labels.popleft(), Fixes(fixes.values[start:stop], fixes.dimensions)
        if pending:
            overlap = overlap_rows * window.round_count / _get_size(window)
            context = [select_rounds(window, np.arange(max(stop - int(overlap) - 1, 0), stop))]

    for batch, label in pieces:
        labels.append(label)
        pending.append(batch)
        pending_rows += _get_size(batch)
        if pending_rows > window_rows + overlap_rows and pending_rows - _get_size(pending[0]) >= overlap_rows:
            yield from solve_pending(overlap_rows)
    if pending:
        yield from solve_pending(0.0)


def solve_in_windows(rounds: RoundBatch, solve: Callable[[RoundBatch], Fixes], window_rows: int) -> Fixes:
    """Return the fixes of `rounds`, of which `solve_steps` gets about `window_rows` rows at a time."""
    if _get_size(rounds) <= window_rows:
        return solve(rounds)
    slice_count = min(int(_get_size(rounds) / (OVERLAP_FRACTION * window_rows)), rounds.round_count)
    slices = np.array_split(np.arange(rounds.round_count), slice_count)
    pieces = ((select_rounds(rounds, indices), None) for indices in slices)
    parts = [fixes.values for _, _, fixes in iter_windowed_fixes(pieces, solve, window_rows)]
    return Fixes(np.vstack(parts), rounds.anchors.shape[1])


def _get_size(rounds: RoundBatch) -> float:
    cir = rounds.measurements.cir
    return len(rounds.anchors) * (1.0 if cir is None else 1.0 + cir.shape[1] / _TAPS_PER_ROW)

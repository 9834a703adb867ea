"""A log as a pseudo-survey: a sample of its rounds, each with a drawn position as its truth.

Errors repeat while a tag stays in one spot, so an anchor and a floor cell count as one link, however many
rounds they have.
"""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.measurement_function import predict_measurements
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch, select_rounds
from firstpath.error_models.model import Model
from firstpath.error_models.time_differences import convert_arrival_times
from firstpath.ml.splits import count_group_sizes, encode_groups, sample_rows
from firstpath.self_calibration.log_coverage import assign_floor_cells
from firstpath.self_calibration.position_sampling import sample_gaussian_offsets, sample_posterior_offsets
from firstpath.tracking.smoothing.batch import BatchSolution

CELL_SIZE_M = 0.5
MAX_ROUNDS_PER_CELL = 64
MIN_REDUNDANT_ROUND_SIZE = 3.5  # on average; smaller rounds are located only through the motion prior
_SOURCE_ROW = "source_row"


class LogSample(NamedTuple):
    """Rows with ``link`` ids; their true ranges or differences; and the weight, at most 1, of their links."""

    rows: Measurements
    true_values_m: Floats
    link_weights: Floats


def sample_log(
    log: RoundBatch, solution: BatchSolution, model: Model, max_rows: int, max_link_count: float,
    rng: np.random.Generator,
) -> LogSample:  # fmt: skip
    """Select rounds evenly by floor cell, and draw their positions under `model`, near `solution`."""
    determined = np.flatnonzero(np.isfinite(solution.positions[:, 0] + solution.covariances.sum(axis=(1, 2))))
    cells, cell_weights = assign_floor_cells(solution.positions[determined], CELL_SIZE_M)
    round_size = len(log.measurements) / log.round_count
    selected = sample_rows(cells, int(max_rows / round_size), MAX_ROUNDS_PER_CELL, int(rng.integers(1 << 32)))
    indexed = log.measurements.with_numbers(**{_SOURCE_ROW: np.arange(len(log.measurements), dtype=float)})
    rounds = select_rounds(log._replace(measurements=indexed), determined[selected])
    centres, covariances = (
        solution.positions[determined[selected]],
        solution.covariances[determined[selected]],
    )
    rows, round_indices = rounds.measurements, rounds.compute_round_indices()

    if round_size >= MIN_REDUNDANT_ROUND_SIZE and np.isfinite(rows.range_m).all():
        # The tag moves during a round, so each row is shifted into the frame of the round's position.
        motion = solution.row_positions[rows.numbers[_SOURCE_ROW].astype(np.intp)] - centres[round_indices]
        shifted = rounds._replace(anchors=rounds.anchors - motion[:, : rounds.anchors.shape[1]])
        offsets = sample_posterior_offsets(
            shifted, model.predict_likelihoods(rows), centres, covariances, rng
        )
    else:
        offsets = sample_gaussian_offsets(covariances, rng)
    positions = solution.row_positions[rows.numbers[_SOURCE_ROW].astype(np.intp)] + offsets[round_indices]
    positions = positions[:, : rounds.anchors.shape[1]]
    true_values_m = predict_measurements(positions, rounds.anchors, rounds.reference_anchors)
    rows, partners = convert_arrival_times(rows, round_indices)
    true_values_m = true_values_m - np.where(partners >= 0, true_values_m[partners], 0.0)

    row_cells, anchors = cells[selected][round_indices], rows.ids["anchor"]
    links = encode_groups(row_cells * len(anchors.names) + anchors.codes)
    link_weights = cell_weights[selected][round_indices]
    link_weights *= min(1.0, max_link_count / (link_weights / count_group_sizes(links)).sum())
    # Only equal tag positions matter to the fit: they group the links whose NLOS may be correlated.
    numbers = rows.numbers | {"tag_x": row_cells.astype(float), "tag_y": np.full(len(rows), -1e9)}
    link_ids = Ids(links, tuple(f"cell link {code}" for code in range(links.max() + 1)))
    rows = Measurements(numbers, rows.ids | {"link": link_ids}, rows.cir)
    usable = np.flatnonzero(np.isfinite(rows.get_values() + true_values_m))
    return LogSample(rows.take(usable), true_values_m[usable], link_weights[usable])

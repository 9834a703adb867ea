"""Writing a sweep's trials as a long-format table, with their ground truth."""

from collections.abc import Iterator, Sequence

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.evaluation.cross_validation import SurveySplit
from firstpath.evaluation.monte_carlo.runner import SweepConfig, iter_blocks, iter_jobs
from firstpath.evaluation.monte_carlo.trials import select_diagnostics
from firstpath.io.tables.write import Columns, write_blocks
from firstpath.utils.atomic_write import FilePath


def write_trials(
    path: FilePath, split: SurveySplit, config: SweepConfig, p_nlos_values: Sequence[float], trial_count: int
) -> None:
    """Write the trials that `run_trials` solves for these arguments, one `round` each, block by block."""
    write_blocks(_iter_trial_columns(split, config, p_nlos_values, trial_count), path)


def _make_reference_columns(rounds: RoundBatch) -> dict[str, Floats]:
    if rounds.reference_anchors is None:
        return {}
    return {
        f"reference_{axis}": column for axis, column in zip("xyz", rounds.reference_anchors.T, strict=False)
    }


def _iter_trial_columns(
    split: SurveySplit, config: SweepConfig, p_nlos_values: Sequence[float], trial_count: int
) -> Iterator[Columns]:
    survey = Measurements(split.survey.numbers, split.survey.ids)  # a table has no CIR column
    diagnostics = [select_diagnostics(survey, pool.survey_rows) for pool in config.pools]
    first_round = 0
    for job in iter_jobs(config.pools, p_nlos_values, trial_count):
        for block in iter_blocks(config, job):
            rounds = block.to_round_batch(diagnostics[job.fold])
            round_indices = rounds.compute_round_indices()
            pool_rows = config.pools[job.fold].survey_rows
            survey_rows = pool_rows[block.measured_rows]
            nlos = split.nlos[survey_rows]
            if survey_rows.shape != block.rows.shape:  # a difference is NLOS if either link is
                nlos = np.maximum(nlos, split.nlos[pool_rows[block.rows[:, :1]]])
            tags, axes = block.geometry.tags[round_indices], "xyz"[: config.design.layout.dimensions]
            yield {
                "round": first_round + round_indices,
                "trial_p_nlos": np.full(len(round_indices), job.p_nlos),
                "fold": np.full(len(round_indices), job.fold),
                "link": survey.ids["link"].take(survey_rows.ravel()),
                **rounds.measurements.ids,
                **rounds.measurements.numbers,
                **{f"anchor_{axis}": rounds.anchors[:, index] for index, axis in enumerate(axes)},
                **_make_reference_columns(rounds),
                **{f"tag_{axis}": tags[:, index] for index, axis in enumerate(axes)},
                "nlos": nlos.ravel().astype(np.int64),
            }
            first_round += rounds.round_count

"""Error statistics of a log's fixes against ground truth, beside plain least squares."""

import numpy as np
import polars as pl

from firstpath.core.arrays import Array, Floats
from firstpath.core.estimator import Estimator
from firstpath.core.fix_layout import OK
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch
from firstpath.evaluation.ground_truth import TruthTable, encode_round_tags, extract_logged_truth
from firstpath.evaluation.results import Table, build_table, format_table
from firstpath.utils.formatting import format_count

ESTIMATOR_LABEL, BASELINE_LABEL = "firstpath", "least squares"
PERCENTILES = (50, 95, 99)
MAX_LISTED_TAGS = 10

# Exact percentiles need every error: 25 bytes for each fix.
SCORED_FIX = np.dtype(
    [
        ("error_m", np.float32),
        ("z_error_m", np.float32),
        ("baseline_error_m", np.float32),
        ("baseline_z_error_m", np.float32),
        ("radius95_m", np.float32),
        ("tag_index", np.int32),
        ("is_ok", np.bool_),
    ]
)


class AccuracyReport:
    """Accumulates the errors of a log's fixes, batch by batch.

    Parameters
    ----------
    baseline : Estimator
        Solves the same rounds, for comparison.
    truth : TruthTable, optional
        By default, the truth is the log's `tag_x`, `tag_y` and `tag_z`, if it has them.
    """

    def __init__(self, baseline: Estimator, truth: TruthTable | None = None) -> None:
        self._baseline, self._truth = baseline, truth
        self._batches = [np.empty(0, SCORED_FIX)]
        self._index_by_tag: dict[str, int] = {}
        self._round_count = 0

    def add_batch(self, rounds: RoundBatch, round_numbers: pl.Series, fixes: Fixes) -> Floats | None:
        """Score `fixes`. Return the true positions, shape (rounds, 3), or None if there is no truth."""
        self._round_count += rounds.round_count
        if self._truth is not None:
            expected = self._truth.find_positions(rounds, round_numbers)
        elif (logged := extract_logged_truth(rounds)) is not None:
            expected = logged
        else:
            return None
        scored = np.empty(rounds.round_count, SCORED_FIX)
        for prefix, estimated in ("", fixes), ("baseline_", self._baseline.estimate_positions(rounds)):
            errors_m = estimated.position - expected[:, : estimated.dimensions]
            scored[f"{prefix}error_m"] = np.hypot(errors_m[:, 0], errors_m[:, 1])
            estimates_z = np.isnan(rounds.heights) & (estimated.dimensions == 3)
            scored[f"{prefix}z_error_m"] = np.where(estimates_z, errors_m[:, -1], np.nan)
        scored["tag_index"] = encode_round_tags(rounds, self._index_by_tag)
        scored["radius95_m"], scored["is_ok"] = fixes.radius95_m, fixes.status_codes == OK
        self._batches.append(scored.compress(np.isfinite(expected[:, 0])))
        return expected

    def get_errors(self) -> dict[str, Array]:
        """Return the horizontal errors in metres, by label; empty if no fix was scored."""
        scored = self._merge_batches()
        errors_m = {ESTIMATOR_LABEL: scored["error_m"], BASELINE_LABEL: scored["baseline_error_m"]}
        return {label: e[np.isfinite(e)] for label, e in errors_m.items() if np.isfinite(e).any()}

    def build_statistics(self) -> Table:
        """Return rows for all fixes, the `ok` ones, the baseline, and the tags with the largest RMSE."""
        scored = self._merge_batches()
        rows = [_summarize_errors(ESTIMATOR_LABEL, scored)]
        if 0 < scored["is_ok"].sum() < np.isfinite(scored["error_m"]).sum():
            rows.append(_summarize_errors("  status ok", scored.compress(scored["is_ok"])))
        tag_indices, tags = scored["tag_index"], list(self._index_by_tag)
        counts = np.bincount(tag_indices, np.isfinite(scored["error_m"]))
        if np.count_nonzero(counts) > 1:
            mean_squares = np.bincount(tag_indices, np.nan_to_num(scored["error_m"]) ** 2) / np.maximum(
                counts, 1
            )
            worst = [index for index in np.argsort(-mean_squares) if counts[index]][:MAX_LISTED_TAGS]
            rows += [_summarize_errors(f"  tag {tags[i]}", scored.compress(tag_indices == i)) for i in worst]
        return build_table([*rows, _summarize_errors(BASELINE_LABEL, scored, prefix="baseline_")])

    def format_summary(self) -> list[str]:
        """Return the lines to print; none if there is no truth."""
        scored = self._merge_batches()
        if not len(scored):
            if self._truth is None:
                return []
            return [f"No round has a true position: {self._truth.describe_extent()}."]
        table = self.build_statistics()
        names = [name for name in table if name != "rmse_z_m" or np.isfinite(table[name]).any()]
        total = format_count(self._round_count, "round")
        heading = f"Horizontal error in the {len(scored):,} of {total} that have a true position"
        if (tag_count := len(np.unique(scored["tag_index"]))) > MAX_LISTED_TAGS:
            heading += f" (the {MAX_LISTED_TAGS} of {tag_count:,} tags with the largest RMSE are listed)"
        return [f"{heading}:", *format_table(table, names).splitlines()]

    def _merge_batches(self) -> Array:
        self._batches = [np.concatenate(self._batches)]
        return self._batches[0]


def _summarize_errors(label: str, scored: Array, prefix: str = "") -> dict[str, object]:
    """Return one row of statistics, over the rounds that have a position. The baseline has no radius."""
    scored = scored.compress(np.isfinite(scored[f"{prefix}error_m"]))
    row = {"estimator": label, "fixes": len(scored)}
    errors_m = scored[f"{prefix}error_m"].astype(np.float64) if len(scored) else np.array([np.nan])
    z_errors_m = scored[f"{prefix}z_error_m"][np.isfinite(scored[f"{prefix}z_error_m"])]
    has_radius = len(scored) and not prefix
    return row | {
        "rmse_m": np.sqrt(np.mean(errors_m**2)),
        "mean_m": errors_m.mean(),
        **{
            f"p{p}_m": value
            for p, value in zip(PERCENTILES, np.percentile(errors_m, PERCENTILES), strict=True)
        },
        "max_m": errors_m.max(),
        "rmse_z_m": np.sqrt(np.mean(z_errors_m**2)) if len(z_errors_m) else np.nan,
        "coverage95": np.mean(errors_m <= scored["radius95_m"]) if has_radius else np.nan,
        "median_radius95_m": np.median(scored["radius95_m"]) if has_radius else np.nan,
    }

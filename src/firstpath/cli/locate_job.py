"""The work of `firstpath locate`: rounds in, rows of fixes out, and a summary at the end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from firstpath.cli.compilation import compile_on_two_cores, compile_row_kernels
from firstpath.core.anchor_map import AnchorMap
from firstpath.core.errors import InputError
from firstpath.core.fix_layout import STATUS, STATUSES
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import DEFAULT_MODEL, Model, load
from firstpath.evaluation.accuracy import AccuracyReport
from firstpath.evaluation.baselines import LeastSquaresEstimator
from firstpath.evaluation.ground_truth import TruthTable
from firstpath.io.tables.anchors import read_anchors
from firstpath.io.tables.outputs import make_fix_columns
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import Piece, TableRounds
from firstpath.io.tables.truth import read_truth
from firstpath.io.tables.write import Columns
from firstpath.monitoring.residual_monitor import ResidualMonitor
from firstpath.positioning.configuration_checks import check_configuration
from firstpath.positioning.locator import Locator
from firstpath.tracking.config import TrackerConfig
from firstpath.utils.formatting import format_count
from firstpath.utils.progress import Progress


@dataclass(kw_only=True)
class LocateJob:
    """The fields are the command's options."""

    ranges: Path
    model: Path | None
    anchors: Path | None
    height: dict[str | None, float]
    cir: Path | None
    side: str | None
    bounds: tuple[float, ...] | None
    norm: str | None
    log_residuals: bool
    track: bool
    tracker_config: TrackerConfig | None
    smooth: bool
    device: str | None
    plot: Path | None
    truth: Path | None
    columns: dict[str, str]
    window_s: float
    rate_hz: float | None
    progress: Progress
    _messages: list[str] = field(default_factory=list, init=False)

    def iter_blocks(self) -> Iterator[Columns]:
        """The plot is saved before the blocks end, so that its failure leaves no new table."""
        model = DEFAULT_MODEL if self.model is None else load(self.model)
        anchors = None if self.anchors is None else read_anchors(self.anchors)
        monitor, floor_plot = ResidualMonitor(model), None
        truth = None if self.truth is None else TruthTable(read_truth(self.truth), str(self.truth))
        accuracy = AccuracyReport(LeastSquaresEstimator(self.side, self.bounds), truth)
        if self.plot is not None:
            from firstpath.evaluation.reports.floor_plot import FloorPlot

            floor_plot = FloorPlot(joined=self._is_timed)
        statuses = np.zeros(len(STATUSES), np.int64)
        pieces = self._read_capture(anchors, model) if self.device else self._read_table(anchors, model)
        for rounds, numbers, fixes in self._iter_fixes(pieces, anchors, model):
            if not statuses.any():
                self._check_configuration(rounds, model, fixes)
            statuses += np.bincount(fixes.values[:, STATUS].astype(np.intp), minlength=len(STATUSES))
            monitor.add_batch(rounds, fixes)
            true_positions = accuracy.add_batch(rounds, numbers, fixes)
            if floor_plot is not None:
                floor_plot.add_batch(rounds, fixes, true_positions)
            yield make_fix_columns(rounds, numbers, fixes, tracked=self._is_timed)
        if not statuses.any():
            raise InputError(f"{self.ranges} holds no ranges")
        counts = [f"{count:,} {name}" for name, count in zip(STATUSES, statuses, strict=True) if count]
        headline = f"{format_count(int(statuses.sum()), 'round')}: {', '.join(reversed(counts))}."
        self._messages = [headline, *self._messages, *monitor.get_warnings(), *accuracy.format_summary()]
        if floor_plot is not None and self.plot is not None:
            floor_plot.save(self.plot, self.ranges.name, accuracy.get_errors())

    def get_summary(self) -> list[str]:
        return self._messages

    @property
    def _is_timed(self) -> bool:
        return self.track or self.smooth

    def _iter_fixes(
        self, pieces: Iterator[Piece], anchors: AnchorMap | None, model: Model
    ) -> Iterator[tuple[RoundBatch, pl.Series, Fixes]]:
        if not self.smooth:
            solve = self._make_estimator(anchors, model)
            return ((rounds, numbers, solve(rounds)) for rounds, numbers in pieces)
        from firstpath.tracking.smoothing.smoother import Smoother

        return Smoother(anchors, model, side=self.side, bounds=self.bounds).iter_fixes(pieces)

    def _make_estimator(self, anchors: AnchorMap | None, model: Model) -> Callable[[RoundBatch], Fixes]:
        if self.track:
            from firstpath.tracking.tracker import Tracker

            tracker = Tracker(anchors, model, side=self.side, bounds=self.bounds, config=self.tracker_config)
            return tracker.estimate_positions
        return Locator(
            anchors,
            model,
            side=self.side,
            bounds=self.bounds,
            norm=self.norm,
            log_residuals=self.log_residuals,
        ).estimate_positions

    def _check_configuration(self, rounds: RoundBatch, model: Model, fixes: Fixes) -> None:
        try:
            check_configuration(rounds, model, fixes)
        except InputError as error:
            raise InputError(f"{self.ranges}: {error}") from None

    def _read_table(self, anchors: AnchorMap | None, model: Model) -> Iterator[Piece]:
        with open_ranges(self.ranges, cir=self.cir, columns=self.columns, anchors=anchors) as table:
            table.require_model_columns(model)
            table.progress = self.progress
            rounds = TableRounds(
                table,
                model,
                anchors=anchors,
                height_m=self.height,
                window_s=self.window_s,
                timed=self._is_timed,
            )
            is_tdoa = "tdoa_m" in table or "toa_m" in table
            compile_on_two_cores(track=self.track, tdoa=is_tdoa, other_job=compile_row_kernels)
            yield from rounds
        self._messages += rounds.get_warnings()

    def _read_capture(self, anchors: AnchorMap | None, model: Model) -> Iterator[Piece]:
        from firstpath.gateway.capture import iter_capture_rounds
        from firstpath.gateway.sources.stream import make_capture_source
        from firstpath.io.rounds.assembler import RoundAssembler

        source = make_capture_source(self.ranges, str(self.device), rate_hz=self.rate_hz)
        assembler = RoundAssembler(anchors, self.height, model.calibration.prefilter)
        for rounds in iter_capture_rounds(
            source.iter_messages(), assembler, self.window_s, source.transport.name
        ):
            yield rounds, pl.Series(rounds.measurements.numbers["round"][rounds.starts[:-1]].astype(np.int64))
        self._messages += source.get_warnings() + assembler.discards.get_warnings()

"""From stamped messages to fixes: round assembly, estimation, coasting and monitoring. It does no I/O."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Ints
from firstpath.core.defaults import ROUND_WINDOW_S
from firstpath.core.errors import InputError
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch, concatenate_rounds
from firstpath.error_models.model import Model
from firstpath.gateway.single_round import SingleRoundSolver
from firstpath.gateway.tag_timeouts import TagTimeoutMonitor
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.geometry import Heights, to_anchor_map
from firstpath.io.rounds.message_buffers import CaptureBuffer, LiveBuffer
from firstpath.io.rounds.messages import MessageRound
from firstpath.io.rounds.warm_up import assemble_synthetic_round
from firstpath.io.sinks.json_lines import FixRecord, to_fix_records
from firstpath.monitoring.residual_monitor import ResidualMonitor, describe_uncalibrated_anchors
from firstpath.positioning.configuration_checks import check_configuration
from firstpath.positioning.locator import Locator
from firstpath.tracking.config import TrackerConfig
from firstpath.tracking.tracker import Tracker
from firstpath.utils.formatting import format_count

CONFIGURATION_CHECK_ROUNDS = 30  # enough to tell feet from metres
MIN_REJECTION_ROUNDS = 5  # a device's first rounds may be outliers that fit another unit by chance
MAX_SINGLE_ROUNDS = 40  # more rounds at once cost less as a batch
MAX_LINKS = 500_000
MAX_LINKS_PER_TAG = 1024  # applied above MAX_LINKS: a device may send ever new anchor ids

log = logging.getLogger("firstpath.gateway")


class SolvedRounds(NamedTuple):
    """Rounds and their fixes. `fixes` is None while no anchor position is known."""

    rounds: RoundBatch
    fixes: Fixes | None


class Pipeline:
    """Turns the messages of any number of sources into fixes.

    Call `process_messages` after each read, `expire_rounds` about every 50 ms, and `flush` at the end; each
    returns the fixes that it completed. Call `drain_rounds` off the latency path, a few times a second.

    Parameters
    ----------
    anchors, model, height, track, side, bounds, window_s, tracker_config
        As for `Gateway`.
    live : bool
        False for saved captures, whose arrival times mean nothing: no timeouts and no coasting.
    """

    def __init__(
        self,
        *,
        anchors: Any = None,
        model: Model | None = None,
        height: Heights = None,
        track: bool = True,
        side: str | None = None,
        bounds: ArrayLike | None = None,
        window_s: float = ROUND_WINDOW_S,
        tracker_config: TrackerConfig | None = None,
        live: bool = True,
    ) -> None:
        anchor_map = to_anchor_map(anchors)
        self._locator = Locator(anchor_map, model, side=side, bounds=bounds)
        self._tracker = (
            Tracker(anchor_map, model, side=side, bounds=bounds, config=tracker_config) if track else None
        )
        self._side, self._bounds = side, bounds
        self.model, self.is_tracking, self._live = self._locator.model, track, live
        prefilter = self.model.calibration.prefilter
        self.assembler = assembler = RoundAssembler(anchor_map, height, prefilter, live=live)
        self.monitor = ResidualMonitor(self.model)
        self._capture_buffer = CaptureBuffer(assembler.links, window_s)
        self._live_buffer = LiveBuffer(assembler.links, window_s, assembler.discards)
        self._live_buffer.anchor_ids = anchor_map.ids if anchor_map else ()
        self._timeouts = TagTimeoutMonitor(self._get_coast_timeout_s)
        self._arrivals: list[tuple[Sequence[MessageRound], float]] = []  # not yet given to `_timeouts`
        self._first_rounds: list[RoundBatch] | None = []  # until the configuration has been checked
        self._pending_error: InputError | None = None
        self._undrained: list[SolvedRounds] = []
        self._warned_of_no_anchors = False
        self._round_count = 0
        self._single_round_solver: SingleRoundSolver | None = None  # once the configuration has been checked
        self._deferred: list[tuple[MessageRound, bytes, Ints | None]] = []  # solved, not assembled

    @property
    def dimensions(self) -> int:
        """Of the anchors: 2 or 3, or 0 while no anchor position is known."""
        return self.assembler.geometry.dimensions

    @property
    def has_open_rounds(self) -> bool:
        """Whether a live round is waiting for further parts."""
        return self._live_buffer.has_open_rounds

    def warm_up(self, *, tdoa: bool = False, parts: bool = True) -> None:
        """Compile or load the kernels, on a synthetic round.

        Parameters
        ----------
        tdoa : bool
            Also those for time differences.
        parts : bool
            Also those that join the parts of a round and reduce bursts.
        """
        rounds = assemble_synthetic_round(self.model.needs, 2 * parts)
        ResidualMonitor(self.model).add_batch(rounds, self._locator.estimate_positions(rounds))
        if self._live:
            SingleRoundSolver(self.assembler, self._locator, None).warm_up()
        if tdoa:
            self._locator.warm_up(tdoa=True)
        if self._tracker:
            self._tracker.warm_up(tdoa=tdoa)

    def process_messages(self, messages: list[RangeMessage], now_s: float) -> list[FixRecord]:
        """Add stamped `messages` that arrived at the monotonic time `now_s`."""
        if not self._live:
            return self._solve_rounds(self._capture_buffer.add_messages(messages))
        rounds = self._live_buffer.add_messages(messages, now_s)
        self._arrivals.append((rounds, now_s))
        return self._solve_rounds(rounds)

    def expire_rounds(self, now_s: float) -> list[FixRecord]:
        """Close the rounds that have timed out at the monotonic time `now_s`, and coast silent tags."""
        if not self._live:
            return []
        rounds = self._live_buffer.expire_rounds(now_s)
        self._arrivals.append((rounds, now_s))
        self._record_arrivals()
        coasting, expired_tags = self._timeouts.poll_timeouts(now_s)
        return self._solve_rounds(rounds + coasting) + self._release_tags(expired_tags)

    def flush(self) -> list[FixRecord]:
        """Close every open round, at the end of the input."""
        records = self._solve_rounds(
            [*self._live_buffer.expire_rounds(math.inf), *self._capture_buffer.add_messages([], is_last=True)]
        )
        self._assemble_deferred()
        if self._pending_error:
            raise self._pending_error
        return records

    def drain_rounds(self) -> list[SolvedRounds]:
        """Return the rounds solved since the last call, in order, after adding them to `monitor`."""
        self._record_arrivals()  # here too, so that no one call to `expire_rounds` has a busy site's rounds
        self._assemble_deferred()
        batches, self._undrained = self._undrained, []
        for rounds, fixes in batches:
            if fixes is not None:
                self.monitor.add_batch(rounds, fixes)
        return batches

    def replace_site(self, anchors: Any, model: Model | None) -> None:
        """Use other anchors and another model from the next round on. Tracks and open rounds continue.

        Parameters
        ----------
        anchors : mapping, table or None
            None keeps the current source of positions.
        model : Model or None
            None is the default model.

        Raises
        ------
        InputError
            If `anchors` are invalid or have other dimensions. Nothing has then changed.
        """
        anchor_map = to_anchor_map(anchors)
        site_anchors = anchor_map or self.assembler.geometry.anchor_map
        locator = Locator(site_anchors, model, side=self._side, bounds=self._bounds)
        self._assemble_deferred()
        if anchor_map is not None:
            self.assembler.geometry.replace_anchors(anchor_map)
            self._live_buffer.anchor_ids = anchor_map.ids
        self._locator, self.model = locator, locator.model
        self.assembler.prefilter, self.monitor.model = self.model.calibration.prefilter, self.model
        if self._tracker:
            self._tracker.reconfigure(site_anchors, model, side=self._side, bounds=self._bounds)
        self._single_round_solver = None
        self._first_rounds = self._pending_error = None  # a running service must not stop on a reload

    def get_warnings(self) -> list[str]:
        """Describe the measurements that were not used, up to the last `drain_rounds`."""
        warnings = self.assembler.discards.get_warnings()
        if count := self.assembler.geometry.ignored_height_count:
            warnings.append(f"height_m was ignored in {format_count(count, 'round')}: the anchors have no z.")
        return warnings

    def _record_arrivals(self) -> None:
        for rounds, arrival_s in self._arrivals:
            self._timeouts.add_rounds(rounds, arrival_s)
        self._arrivals.clear()

    def _get_coast_timeout_s(self, tag: str) -> float:
        return self._tracker.get_coast_timeout_s(tag) if self._tracker and self.dimensions else 0.0

    def _release_tags(self, expired_tags: list[str]) -> list[FixRecord]:
        links, tags = self.assembler.links, expired_tags
        if links.link_count > MAX_LINKS:
            tags = tags + [tag for tag, tag_links in links.items() if len(tag_links) > MAX_LINKS_PER_TAG]
        if not tags:
            return []
        records = self._solve_rounds(
            [messages for tag in tags for messages in self._live_buffer.release_tag(tag)]
        )
        self._assemble_deferred()
        for tag in tags:
            links.release_tag(tag)
        if self._single_round_solver:
            self._single_round_solver.invalidate_links()
        if self._tracker:
            for tag in expired_tags:
                self._tracker.forget(tag)
        return records

    def _solve_rounds(self, rounds: Sequence[MessageRound]) -> list[FixRecord]:
        solver, records = self._single_round_solver, []
        if solver is None or len(rounds) > MAX_SINGLE_ROUNDS:
            return self._solve_batch(rounds)
        for messages in rounds:
            time_s, fix, codes = solver.solve_round(messages)
            if fix is None:
                records += self._solve_batch([messages], codes)
            else:
                records.append((self._round_count, time_s, messages[0].tag, fix))
                self._round_count += 1
                self._deferred.append((messages, fix, codes))
        return records

    def _assemble_deferred(self) -> None:
        if not self._deferred:
            return
        rounds, fixes, round_codes = zip(*self._deferred, strict=True)
        self._deferred.clear()
        known_codes = {index: codes for index, codes in enumerate(round_codes) if codes is not None}
        batch = self.assembler.assemble_messages(rounds, known_codes)
        values = np.frombuffer(bytearray().join(fixes)).reshape(len(fixes), FIX_SIZE)
        self._undrained.append(SolvedRounds(batch, Fixes(values, self.dimensions)))

    def _solve_batch(self, rounds: Sequence[MessageRound], codes: Ints | None = None) -> list[FixRecord]:
        """`codes` are those of a single round that `_single_round_solver` has checked."""
        if not rounds:
            return []
        self._assemble_deferred()
        self._round_count += len(rounds)
        # Once a live site's configuration has been checked, one sender must not end the service.
        self.assembler.geometry.rejects_heights_in_2d = self._first_rounds is not None or not self._live
        batch = self.assembler.assemble_messages(rounds, None if codes is None else {0: codes})
        if not self.dimensions:
            if not self._warned_of_no_anchors:
                self._warned_of_no_anchors = True
                cause = self.assembler.geometry.describe_missing_positions()
                log.warning("There are ranges but no positions: %s.", cause)
            self._undrained.append(SolvedRounds(batch, None))
            return []
        if self._first_rounds is not None:
            self._check_configuration(self._first_rounds, batch)
        elif self._single_round_solver is None:
            self._single_round_solver = SingleRoundSolver(self.assembler, self._locator, self._tracker)
        else:
            self._single_round_solver.invalidate_positions()
        fixes = (self._tracker or self._locator).estimate_positions(batch)
        self._undrained.append(SolvedRounds(batch, fixes))
        return to_fix_records(batch, fixes)

    def _check_configuration(self, first_rounds: list[RoundBatch], batch: RoundBatch) -> None:
        """Reject a wrong unit at once if it is evident, and otherwise when there are enough rounds."""
        if not first_rounds:
            names = self._live_buffer.anchor_ids or batch.measurements.ids["anchor"].names
            for warning in describe_uncalibrated_anchors(self.model, names):
                log.warning("%s", warning)
        first_rounds.append(batch)
        round_count = sum(part.round_count for part in first_rounds)
        if round_count >= CONFIGURATION_CHECK_ROUNDS:
            self._first_rounds = None
        if self._first_rounds is None or len(first_rounds) == 1 or self._pending_error:
            self._pending_error = None
            try:
                check_configuration(concatenate_rounds(first_rounds), self.model)
            except InputError as error:
                if round_count >= MIN_REJECTION_ROUNDS or not self._live:
                    raise
                self._pending_error = error

"""The low-latency route for one live round: the batch route's kernels, bound to preallocated arrays.

With cold caches a NumPy call costs as much as a kernel, and every Python operation counts. So a round
takes one `struct.pack_into` and three kernel calls, and its `RoundBatch` is assembled later, after the fix
has been written.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from firstpath.core.arrays import Ints
from firstpath.core.fix_layout import FIX
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.round_validity import REPEATED
from firstpath.error_models.feature_kernels import READINGS
from firstpath.error_models.features import stack_readings
from firstpath.error_models.model import ErrorModelInputs
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.gateway.kernels import ROUND, ROW_GEOMETRY, load_round
from firstpath.gateway.row_geometry import RowGeometryCache
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.links import LinkKey, LinkState
from firstpath.io.rounds.messages import MessageRound, get_link_keys
from firstpath.positioning.locator import Locator
from firstpath.tracking.tracker import Tracker
from firstpath.utils.jit.decorators import bind_kernel

type SingleRoundResult = tuple[float, bytes | None, Ints | None]
"""The round's time; its FIX record, or None if it needs the batch route; its row codes, if any is not 0."""

_NEEDS_BATCH_ROUTE: SingleRoundResult = 0.0, None, None


class _Buffers:
    """The arrays of a round of `count` rows, and the kernels that are bound to them."""

    def __init__(
        self, count: int, is_tdoa: bool, is_merged: bool, locator: Locator, tracker: Tracker | None
    ) -> None:
        self.tag: str | None = None
        self.keys: Sequence[LinkKey] = ()
        self.link_state: LinkState | None = None
        self.load_round: Callable[[], int]
        self.geometries = memoryview(bytearray(count * ROW_GEOMETRY.itemsize))
        self.rounds = np.zeros(1, ROUND)
        self.pack_tag = partial(struct.Struct(f"dd{count}q").pack_into, self.rounds.data, 0)

        # The times precede the readings, whose first row takes the values, so that one call packs both.
        time_count = count if is_merged else 1
        readings = stack_readings({"range_m": np.zeros(count)}, locator.model.per_symbol)
        inputs = np.append(np.zeros(time_count), readings)
        self.times_s, self.readings = inputs[:time_count], inputs[time_count:].reshape(readings.shape)
        self.pack_inputs = partial(struct.Struct(f"{time_count + count}d").pack_into, inputs.data, 0)
        self.diagnostics = [
            (name, partial(struct.Struct(f"{count}d").pack_into, self.readings[index].data, 0))
            for index, name in enumerate(READINGS)
            if name in locator.model.needs and name != "range_m"
        ]

        names = "anchors", "reference_anchors", "curve_indices", "offsets_m", "codes"
        anchors, references, curve_indices, offsets_m, self.codes = (self.rounds[n][0, :count] for n in names)
        likelihoods, self.fix = np.zeros((count, LIKELIHOOD_SIZE)), bytearray(FIX.itemsize)
        model_inputs = ErrorModelInputs(self.readings, None, curve_indices, offsets_m)
        self.predict_likelihoods = locator.model.bind_predictor(model_inputs, likelihoods)
        starts, heights, fix = self.rounds["starts"][0], self.rounds["height_m"], np.frombuffer(self.fix)

        def locate_round(tag: str | None) -> None:
            fix[:] = locator.locate_likelihoods(
                starts, anchors, heights, likelihoods, reference_anchors=references if is_tdoa else None
            ).values[0]

        self.estimate: Callable[[str | None], None] = locate_round
        if tracker:
            self.estimate = tracker.bind_round(
                starts, anchors, references[: count * is_tdoa], heights, self.times_s, likelihoods, fix
            )

    def bind_links(self, state: LinkState) -> None:
        geometries = np.frombuffer(self.geometries, ROW_GEOMETRY)
        self.load_round = bind_kernel(
            load_round, geometries, self.readings, self.times_s, self.rounds, *state
        )
        self.link_state = state


class SingleRoundSolver:
    """Gives the fix that `assembler` and the estimator would give. Make a new one when either changes."""

    def __init__(self, assembler: RoundAssembler, locator: Locator, tracker: Tracker | None) -> None:
        self._geometry, self._links = assembler.geometry, assembler.links
        self._locator, self._tracker, self._calibration = locator, tracker, locator.model.calibration
        self._required_columns = set(locator.model.needs) - {"range_m"}  # `cir` is never in `numbers`
        self._default_height_m = self._geometry.default_height_m if self._geometry.dimensions == 3 else 0.0
        self._has_anchor_map = self._geometry.anchor_map is not None
        self._rows = RowGeometryCache(self._geometry, locator.model)
        self._buffers: dict[tuple[int, bool, bool], _Buffers] = {}
        self._last_buffers: _Buffers | None = None  # if its tag, anchors and ranges determined the last round

    def warm_up(self) -> None:
        """Compile or load the kernel that the batch route does not use."""
        _Buffers(1, False, False, self._locator, None).bind_links(self._links.state)

    def solve_round(self, messages: MessageRound) -> SingleRoundResult:
        """Without a fix or codes, nothing has changed: only the batch route can take the round."""
        message, buffers, is_merged = messages[0], self._last_buffers, len(messages) > 1
        if is_merged and (message := _merge_messages(messages)) is None:  # type: ignore[assignment]
            return _NEEDS_BATCH_ROUTE
        numbers = message.numbers
        if "height_m" in numbers or "toa_m" in numbers:
            return _NEEDS_BATCH_ROUTE
        if (
            buffers is not None
            and message.tag == buffers.tag
            and message.anchors == buffers.keys
            and buffers.link_state is self._links.state
            and not (is_merged or "tdoa_m" in numbers)
        ):
            buffers.pack_inputs(message.time_s, *numbers["range_m"])
        elif (buffers := self._fill_buffers(message, is_merged)) is None:
            return _NEEDS_BATCH_ROUTE
        codes = None
        if buffers.load_round():
            codes = buffers.codes.copy()
            if REPEATED in codes.tolist():  # a burst must be reduced
                return message.time_s, None, codes
        buffers.predict_likelihoods()
        buffers.estimate(message.tag)
        return message.time_s, bytes(buffers.fix), codes

    def invalidate_links(self) -> None:
        """Call when link indices have been released."""
        for buffers in self._buffers.values():
            buffers.tag = None

    def invalidate_positions(self) -> None:
        """Call when the batch route has taken messages, which may have moved anchors."""
        if not self._has_anchor_map:
            self._rows.clear()

    def _fill_buffers(self, message: RangeMessage, is_merged: bool) -> _Buffers | None:
        """Return buffers that hold `message`, or None if it is of a kind that they cannot hold."""
        tag, numbers, references = message.tag, message.numbers, message.reference_anchors
        keys: Sequence[LinkKey] = message.anchors
        if is_tdoa := "tdoa_m" in numbers:
            if "range_m" in numbers or not (references and all(references)):
                return None
            keys = get_link_keys(message)
        if self._required_columns and not self._required_columns <= numbers.keys():
            return None
        kind = len(keys), is_tdoa, is_merged
        if (buffers := self._buffers.get(kind)) is None:
            if len(keys) > MAX_ANCHORS:
                return None
            buffers = self._buffers[kind] = _Buffers(*kind, self._locator, self._tracker)
        if not self._has_anchor_map and self._rows.update_positions(message):
            for other in self._buffers.values():
                other.keys = ()
        if keys != buffers.keys:
            try:
                buffers.geometries[:] = b"".join(map(self._rows.__getitem__, keys))
            except KeyError:
                return self._fill_buffers(message, is_merged) if self._rows.add_rows(message, keys) else None
            buffers.keys, buffers.tag = keys, None
        if tag != buffers.tag:
            buffers.pack_tag(
                self._geometry.heights_m.get(tag, self._default_height_m),
                self._calibration.offset_by_tag.get(tag, 0.0),
                *map(self._links[tag].__getitem__, keys),
            )
            buffers.tag = tag
        if buffers.link_state is not self._links.state:
            buffers.bind_links(self._links.state)
        times_s = numbers["time_s"] if is_merged else (message.time_s,)
        buffers.pack_inputs(*times_s, *numbers["tdoa_m" if is_tdoa else "range_m"])
        for name, pack_values in buffers.diagnostics:
            pack_values(*numbers[name])
        is_plain = self._has_anchor_map and not (is_merged or buffers.diagnostics)
        self._last_buffers = buffers if is_plain else None
        return buffers


def _merge_messages(messages: MessageRound) -> RangeMessage | None:
    """Return one message with a `time_s` column, or None for too many messages or different columns."""
    if len(messages) > MAX_ANCHORS:
        return None
    first = messages[0]
    numbers: dict[str, list[float]] = {name: [] for name in first.numbers}
    anchors: tuple[str, ...] = ()
    times_s: list[float] = []
    try:
        for message in messages:
            if len(message.numbers) != len(numbers):
                return None
            for name in numbers:
                numbers[name] += message.numbers[name]
            anchors += message.anchors
            times_s += [message.time_s] * len(message.anchors)
    except KeyError:
        return None
    numbers["time_s"] = times_s
    merged = RangeMessage(first.tag, anchors, numbers, max(times_s))  # type: ignore[arg-type]
    if "tdoa_m" in numbers:
        merged.reference_anchors = sum([message.reference_anchors or ("",) for message in messages], ())
    return merged

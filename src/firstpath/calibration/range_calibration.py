"""The bias of LOS ranges: a curve for each anchor and an offset for each tag."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from firstpath.calibration.kernels.bias_table import (
    BIASES,
    DENSITY,
    POOLED,
    START,
    VARIANCE,
    calibrate_ranges,
)
from firstpath.calibration.prefilter import DEFAULT_PREFILTER, check_prefilter
from firstpath.core.arrays import Array, Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements

KINDS = {  # simplest first
    "none": "none",
    "offset": "an offset",
    "linear": "a line",
    "poly3": "a polynomial of order 3",
    "poly5": "a polynomial of order 5",
    "poly10": "a polynomial of order 10",
    "network": "a neural network",
}
NLOS_THRESHOLD_M = 0.2  # the excess that marks an NLOS range or burst
MAX_STD_M = 100.0


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise InputError(f"calibration must be one of {', '.join(KINDS)}; got {kind!r}")


@dataclass(frozen=True, eq=False)
class Calibration:
    """Calibrated range = measured range - the anchor's curve at that range - the tag's offset.

    Attributes
    ----------
    kind, prefilter : str
        The regression, among KINDS, and the burst prefilter.
    anchors, tags : tuple of str
        Those with their own curve or offset. Other anchors get the pooled curve, and other tags no offset.
    curves : ndarray, shape (1 + len(anchors), BIASES + knots)
        The pooled curve, then each anchor's, in the layout of kernels/bias_table.py.
    offsets_m : ndarray, shape (len(tags),)
    persistent_odds_ratio : float
        The NLOS odds of a prefiltered burst, over those of a single range. Near 1 where walls obstruct
        links, and near 0 where people pass through them.
    position_std_m : float
        Standard deviation, along x and along y, of a shift of all positions that the training data could
        not reveal. 0 after a survey.
    """

    kind: str
    prefilter: str
    anchors: tuple[str, ...]
    tags: tuple[str, ...]
    curves: Floats
    offsets_m: Floats
    persistent_odds_ratio: float = 1.0
    position_std_m: float = 0.0

    @classmethod
    def from_arrays(
        cls,
        kind: str,
        prefilter: str,
        anchors: Sequence[str],
        tags: Sequence[str],
        arrays: Mapping[str, Array],
    ) -> Self:
        """Invert `to_arrays`, refusing any array that a kernel could not safely index."""
        check_kind(kind)
        check_prefilter(prefilter)
        if missing := {"curves", "offsets_m", "lasting_odds"} - arrays.keys():
            raise InputError(f"the calibration lacks its {' and '.join(sorted(missing))}")
        curves = as_finite(arrays["curves"], "the calibration's curves", 1 + len(anchors), None)
        if curves.shape[1] < VARIANCE + 2 or (curves[:, DENSITY] < 0).any():
            raise InputError("a calibration curve needs two or more knots, in increasing order")
        # Format 1 has no uncertainties.
        stds_m = np.append(
            as_finite(
                arrays.get("bias_std_m", np.zeros(len(curves))), "the calibration's bias_std_m", len(curves)
            ),
            as_finite(arrays.get("position_std_m", np.zeros(1)), "the calibration's position_std_m", 1),
        )
        if stds_m.min() < 0.0 or stds_m.max() > MAX_STD_M:
            raise InputError(
                f"the calibration's standard deviations must be in [0, {MAX_STD_M:g}]; got {stds_m}"
            )
        curves = np.insert(curves, VARIANCE, stds_m[:-1] ** 2, axis=1)
        offsets_m = as_finite(arrays["offsets_m"], "the calibration's tag offsets", len(tags))
        (odds,) = as_finite(arrays["lasting_odds"], "the calibration's odds", 1).tolist()
        if not 0.0 < odds <= 1.0:
            raise InputError(f"the calibration's lasting_odds must be in (0, 1]; got {odds}")
        return cls(kind, prefilter, tuple(anchors), tuple(tags), curves, offsets_m, odds, stds_m[-1].item())

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays of a model file, by key."""
        arrays = {
            "curves": np.delete(self.curves, VARIANCE, axis=1),
            "offsets_m": self.offsets_m,
            "lasting_odds": np.array([self.persistent_odds_ratio]),
        }
        if self.has_uncertainty:
            arrays |= {"bias_std_m": self.bias_stds_m, "position_std_m": np.array([self.position_std_m])}
        return arrays

    @property
    def has_uncertainty(self) -> bool:
        return bool(self.position_std_m or self.bias_stds_m.any())

    @property
    def bias_stds_m(self) -> Floats:
        """The uncertainty of each curve, which widens the likelihoods of its ranges; 0 after a survey."""
        return np.sqrt(self.curves[:, VARIANCE])

    def add_linear_biases(
        self,
        anchors: Sequence[str],
        biases_m: Floats,
        bias_stds_m: Floats | float = 0.0,
        scale: float = 0.0,
        max_range_m: float = 1.0,
    ) -> Calibration:
        """Return this calibration followed by the inverse of range = (1 + scale) distance + bias.

        Parameters
        ----------
        biases_m, bias_stds_m : ndarray, shape (1 + len(anchors),)
            The value for any other anchor, then one for each of `anchors`.
        max_range_m : float
            The new curves span ranges from 0 to this, or to the end of the present ones.
        """
        names = tuple(dict.fromkeys([*self.anchors, *anchors]))
        index_by_name = {name: index for index, name in enumerate(anchors, POOLED + 1)}
        added = [POOLED, *(index_by_name.get(name, POOLED) for name in names)]
        knot_count, end_m = 2, max_range_m
        if self.kind not in ("none", "offset"):
            segment_count = self.curves.shape[1] - BIASES - 1
            end_m = max(end_m, (self.curves[:, START] + segment_count / self.curves[:, DENSITY]).max())
            knot_count = 4 * segment_count + 1
        knots_m = np.linspace(0.0, end_m, knot_count)
        ranges_m = np.tile(knots_m, len(added))
        curve_indices = np.append(POOLED, self.get_curve_indices(names)).repeat(knot_count)
        calibrate_ranges(self.curves, curve_indices, ranges_m, ranges_m)
        curves = np.zeros((len(added), BIASES + knot_count))
        curves[:, DENSITY] = 1.0 / knots_m[1]
        curves[:, VARIANCE] = np.broadcast_to(bias_stds_m, biases_m.shape)[added] ** 2
        curves[:, BIASES:] = knots_m - (ranges_m.reshape(len(added), -1) - biases_m[added, None]) / (
            1.0 + scale
        )
        kind = max(self.kind, "linear" if scale else "offset", key=list(KINDS).index)
        return replace(self, kind=kind, anchors=names, curves=curves)

    def shrink_to_mean(self, weight: float) -> Calibration:
        """Scale every bias's deviation from the mean of the pooled curve by `weight`."""
        curves, mean_m = self.curves.copy(), self.curves[POOLED, BIASES:].mean()
        curves[:, BIASES:] = mean_m + weight * (curves[:, BIASES:] - mean_m)
        if weight == 0.0 and self.kind != "none":
            pooled = curves[: POOLED + 1]
            return replace(self, kind="offset", anchors=(), tags=(), curves=pooled, offsets_m=np.zeros(0))
        return replace(self, curves=curves, offsets_m=weight * self.offsets_m)

    @cached_property
    def _curve_index_by_anchor(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.anchors, POOLED + 1)}

    @cached_property
    def offset_by_tag(self) -> dict[str, float]:
        return dict(zip(self.tags, self.offsets_m.tolist(), strict=True))

    def get_curve_indices(self, anchor_names: Iterable[str]) -> Ints:
        """Return the row of `curves` for each anchor."""
        return np.array(
            [self._curve_index_by_anchor.get(name, POOLED) for name in anchor_names], dtype=np.int64
        )

    def get_tag_offsets(self, tag_names: Iterable[str]) -> Floats:
        return np.array([self.offset_by_tag.get(name, 0.0) for name in tag_names], dtype=np.float64)

    def get_row_corrections(self, rows: Measurements) -> tuple[Ints, Floats]:
        """Return each row's curve index, and its tag's offset."""
        anchor, tag, row_count = rows.ids.get("anchor"), rows.ids.get("tag"), len(rows)
        return (
            self.get_curve_indices(anchor.names)[anchor.codes]
            if anchor and self.anchors
            else np.full(row_count, POOLED),
            self.get_tag_offsets(tag.names)[tag.codes] if tag and self.tags else np.zeros(row_count),
        )

    def calibrate_ranges(self, rows: Measurements) -> Floats:
        """Return the calibrated range of each row."""
        ranges = np.array(rows.range_m, dtype=np.float64)
        if self.kind == "none":
            return ranges
        curve_indices, offsets_m = self.get_row_corrections(rows)
        calibrate_ranges(self.curves, curve_indices, ranges, ranges)
        return ranges - offsets_m

    def calibrate_time_differences(self, rows: Measurements) -> Floats:
        """Return each row's `tdoa_m` or `toa_m` minus its anchor's bias, plus its reference anchor's.

        The distances are unknown, so each anchor's bias is the mean of its curve. A tag's offset cancels.
        """
        mean_biases_m = self.curves[:, BIASES:].mean(axis=1)

        def get_biases(name: str) -> Floats | float:
            ids = rows.ids.get(name)
            return (
                mean_biases_m[self.get_curve_indices(ids.names)][ids.codes] if ids else mean_biases_m[POOLED]
            )

        tdoa_m = rows.get_column("tdoa_m") + get_biases("reference_anchor")
        return np.where(np.isnan(tdoa_m), rows.get_column("toa_m"), tdoa_m) - get_biases("anchor")

    def describe(self) -> str:
        """Return a sentence for a model's report."""
        if self.kind == "none":
            return "Ranges are not calibrated."
        anchors = f"each of {len(self.anchors)} anchors" if len(self.anchors) > 1 else "all anchors"
        tags = f", and an offset for each of {len(self.tags)} tags" if self.tags else ""
        biases = self.curves[:, BIASES:]
        minimum, maximum = f"{biases.min():+.2f}", f"{biases.max():+.2f}"
        size = minimum if minimum == maximum else f"{minimum} to {maximum}"
        return f"Calibration: {KINDS[self.kind]} for {anchors}{tags}. LOS ranges were off by {size} m."


NO_CALIBRATION = Calibration("none", DEFAULT_PREFILTER, (), (), np.zeros((1, BIASES + 2)), np.zeros(0))

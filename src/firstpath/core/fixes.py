"""Fixes: views of the rows that the kernels wrote, and their output columns."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Array, Floats, as_floats
from firstpath.core.errors import InputError
from firstpath.core.fix_layout import (
    COVARIANCE,
    FIX_SIZE,
    OK,
    POSITION,
    RADIUS95,
    RANGES_USED,
    STATUS,
    STATUSES,
    TOO_FEW,
    VELOCITY,
    view_fix_fields,
)


class OutputColumn(NamedTuple):
    """A column of every output: its name, its offset in a fix's row, and the dimensions that it requires."""

    name: str
    offset: int
    min_dimensions: int = 2


_AXES = tuple(enumerate("xyz"))
FIX_COLUMNS = (
    *(OutputColumn(a, POSITION + i, i + 1) for i, a in _AXES),
    *(OutputColumn(f"cov_{a}{b}", COVARIANCE + 3 * i + j, j + 1) for i, a in _AXES for j, b in _AXES[i:]),
    OutputColumn("radius95_m", RADIUS95),
    OutputColumn("ranges_used", RANGES_USED),
    OutputColumn("status", STATUS),
)
VELOCITY_COLUMNS = tuple(OutputColumn(f"v{a}", VELOCITY + i, i + 1) for i, a in _AXES)

_POSITION_INDEX = {dimensions: np.s_[..., POSITION : POSITION + dimensions] for dimensions in (2, 3)}
_COVARIANCE_INDICES = {d: COVARIANCE + np.arange(9).reshape(3, 3)[:d, :d] for d in (2, 3)}


def get_output_columns(include_velocity: bool) -> tuple[OutputColumn, ...]:
    """Return the output columns of a fix, in order."""
    return FIX_COLUMNS + VELOCITY_COLUMNS if include_velocity else FIX_COLUMNS


class _FixView:
    __slots__ = ("dimensions", "values")

    def __init__(self, values: Floats, dimensions: int) -> None:
        self.values = values
        self.dimensions = dimensions

    @property
    def position(self) -> Floats:
        """Shape (..., d), in metres, where d is the anchors' dimension. NaN if the status is `too_few`."""
        return self.values[_POSITION_INDEX[self.dimensions]]

    @property
    def covariance(self) -> Floats:
        """Shape (..., d, d), in square metres: the expected outer product of the position error."""
        values, indices = self.values, _COVARIANCE_INDICES[self.dimensions]
        return values[indices] if values.ndim == 1 else values.take(indices, -1)  # the faster for each

    @property
    def velocity(self) -> Floats:
        """Shape (..., d), in metres per second. NaN from a Locator."""
        return self.values[..., VELOCITY : VELOCITY + self.dimensions]

    def _select_columns(self, include_velocity: bool | None) -> tuple[OutputColumn, ...]:
        if include_velocity is None:
            include_velocity = not np.isnan(self.values[..., VELOCITY]).all()
        return get_output_columns(include_velocity)


class Fix(_FixView):
    """One position with its uncertainty and status."""

    __slots__ = ()

    @property
    def radius95_m(self) -> float:
        """The radius of the horizontal circle about `position` that holds the tag with 95% probability."""
        return float(self.values[RADIUS95])

    @property
    def ranges_used(self) -> int:
        """The number of measurements that the fix rests on."""
        return int(self.values[RANGES_USED])

    @property
    def status(self) -> str:
        """`ok`, `ambiguous_z`, `ambiguous`, `poor_fit`, `coasting` or `too_few`."""
        return STATUSES[int(self.values[STATUS])]

    def to_dict(self, include_velocity: bool | None = None) -> dict[str, Any]:
        """Return the output columns as Python numbers and text.

        Parameters
        ----------
        include_velocity : bool, optional
            Whether to add `vx`, `vy` and `vz`. By default they are added if the fix has a velocity.

        Returns
        -------
        dict
            `x` to `status`. A missing value, such as `z` in 2D, is None, so the result is valid JSON.
        """
        values = self.values.tolist()
        fields = {
            name: values[offset] if dimensions <= self.dimensions and math.isfinite(values[offset]) else None
            for name, offset, dimensions in self._select_columns(include_velocity)
        }
        return fields | {"ranges_used": self.ranges_used, "status": self.status}

    def __repr__(self) -> str:
        position = self.position.round(3).tolist()
        return f"Fix(position={position}, radius95_m={self.radius95_m:.3f}, status={self.status!r})"


class Fixes(_FixView):
    """A sequence of fixes: each attribute of `Fix`, with one row per round."""

    __slots__ = ()

    @classmethod
    def from_positions(cls, positions: ArrayLike) -> Self:
        """Wrap the result of an estimator that has no measure of uncertainty.

        Parameters
        ----------
        positions : array_like, shape (rounds, 2) or (rounds, 3)
            In metres; NaN for a round without a fix.

        Returns
        -------
        Fixes
            With status `ok` or `too_few`, and NaN for the covariance and the radius.
        """
        positions = as_floats(positions, "positions", None, None)
        round_count, dimensions = positions.shape
        if dimensions not in (2, 3):
            raise InputError(f"positions must have shape (rounds, 2) or (rounds, 3); got {positions.shape}")
        values = np.full((round_count, FIX_SIZE), np.nan)
        fields = view_fix_fields(values)
        fields["position"] = np.pad(positions, ((0, 0), (0, 3 - dimensions)))
        fields["ranges_used"] = 0
        fields["status"] = np.where(np.isfinite(positions).all(axis=1), OK, TOO_FEW)
        return cls(values, dimensions)

    @property
    def radius95_m(self) -> Floats:
        """Shape (rounds,), in metres: see `Fix.radius95_m`."""
        return self.values[:, RADIUS95]

    @property
    def ranges_used(self) -> Array:
        """Shape (rounds,), integers."""
        return self.values[:, RANGES_USED].astype(np.int64)

    @property
    def status_codes(self) -> Array:
        """Shape (rounds,): the index of each status in `STATUSES`."""
        return self.values[:, STATUS].astype(np.intp)

    @property
    def status(self) -> Array:
        """Shape (rounds,), text: see `Fix.status`."""
        return np.array(STATUSES)[self.status_codes]

    def to_dict(self, include_velocity: bool | None = None) -> dict[str, Array]:
        """Return the output columns, ready for ``pandas.DataFrame`` or ``polars.DataFrame``.

        Parameters
        ----------
        include_velocity : bool, optional
            Whether to add `vx`, `vy` and `vz`. By default they are added if any fix has a velocity.

        Returns
        -------
        dict of ndarray, each of shape (rounds,)
            `x` to `status`. The columns along z are NaN in 2D.
        """
        columns = {
            name: self.values[:, offset] if dimensions <= self.dimensions else np.full(len(self), np.nan)
            for name, offset, dimensions in self._select_columns(include_velocity)
        }
        return columns | {"ranges_used": self.ranges_used, "status": self.status}

    def __len__(self) -> int:
        return len(self.values)

    @overload
    def __getitem__(self, index: int | np.integer) -> Fix: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int]) -> Fixes: ...
    def __getitem__(self, index: Any) -> Fix | Fixes:
        values = self.values[index]
        return (Fix if values.ndim == 1 else Fixes)(values, self.dimensions)

    def __iter__(self) -> Iterator[Fix]:
        return (Fix(row, self.dimensions) for row in self.values)

    def __repr__(self) -> str:
        return f"<{len(self)} fixes in {self.dimensions}D>"

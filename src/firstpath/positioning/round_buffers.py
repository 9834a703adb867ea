"""Reusable arrays for one round: allocating and stacking them would take longer than solving it."""

from collections import defaultdict
from typing import Any

import numpy as np

from firstpath.core.fix_layout import FIX_SIZE
from firstpath.error_models.feature_kernels import READINGS
from firstpath.error_models.features import stack_readings


class RoundBuffers:
    """The kernel's arrays for `row_count` ranges, under a model that needs the columns `needs`."""

    __slots__ = ("_unused_view", "_views", "fix", "fixes", "readings", "starts", "zero_offsets_m")

    def __init__(self, row_count: int, needs: tuple[str, ...]) -> None:
        self.readings = stack_readings({"range_m": np.zeros(row_count)}, per_symbol=False)
        self.starts, self.zero_offsets_m = np.array([0, row_count]), np.zeros(row_count)
        self.fixes = np.empty((1, FIX_SIZE))
        self.fix = self.fixes[0]
        self._unused_view = np.empty(row_count).data  # validates a column that the model does not need
        rows = zip(READINGS, self.readings, strict=True)
        self._views = [row.data if name in needs else self._unused_view for name, row in rows]

    def load_readings(self, readings: tuple[Any, ...]) -> bool:
        """Copy each of READINGS. Return False unless each is `row_count` doubles, or None and not needed.

        A memoryview checks the dtype and the shape, and copies, in about half of NumPy's time.
        """
        try:
            for view, values in zip(self._views, readings):  # noqa: B905  (a keyword would cost 0.1 us)
                if values is not None:
                    view[:] = values
                elif view is not self._unused_view:
                    return False
        except TypeError, ValueError:
            return False
        return True


# By `row_count` and `needs`. `pop` and `append` are atomic, so threads need no lock.
FREE_BUFFERS: defaultdict[tuple[int, tuple[str, ...]], list[RoundBuffers]] = defaultdict(list)

import numpy as np
import pytest

from firstpath.core.measurements import Measurements
from firstpath.error_models.cir_kernels import WAVEFORM_FEATURES
from firstpath.error_models.features import compute_features
from tests.error_models.cir_reference import compute_waveform_features, simulate_cirs


@pytest.mark.parametrize("rows", [100, 2_000, 20_000])
def test_waveform_features(compare_timings, rows):
    cir = np.tile(simulate_cirs(np.random.default_rng(0), 100), (rows // 100, 1))
    fp_index, symbols = np.full(rows, 745.0), np.full(rows, 128.0)
    table = Measurements({"range_m": np.ones(rows), "fp_index": fp_index, "preamble_count": symbols}, {}, cir)

    def run_peer():
        return compute_waveform_features(cir, fp_index, symbols)

    ours = compare_timings(
        f"Waveform features, 1,016 taps, {rows:,} rows",
        lambda: compute_features(table, per_symbol=True),
        {"vectorised NumPy, on the same window": (run_peer, rows)},
        items=rows,
        table="Features",
        publish=rows == 2_000,
    )
    np.testing.assert_allclose(ours[:, -len(WAVEFORM_FEATURES) :], run_peer(), atol=1e-3)

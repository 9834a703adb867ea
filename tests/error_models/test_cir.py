import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from firstpath.core.measurements import Measurements
from firstpath.error_models.cir_kernels import WAVEFORM_FEATURES
from firstpath.error_models.features import compute_features
from tests.error_models.cir_reference import compute_waveform_features, simulate_cirs

seeds = st.integers(0, 2**32 - 1)


def compute_cir_features(cir, fp_index=np.nan, symbols=1.0):
    columns = {"range_m": 1.0, "fp_index": fp_index, "preamble_count": symbols}
    rows = Measurements({k: np.full(len(cir), v, float) for k, v in columns.items()}, {}, cir.copy())
    return compute_features(rows, per_symbol=True)[:, -len(WAVEFORM_FEATURES) :]


@given(seeds, st.integers(40, 850), st.floats(1e-6, 1e6), st.floats(50, 1000))
def test_matches_the_reference(seed, first, gain, symbols):
    cir = simulate_cirs(np.random.default_rng(seed), 4, first=first) * np.float32(gain)
    expected = compute_waveform_features(cir.astype(complex), np.full(4, first + 0.4), symbols)
    np.testing.assert_allclose(compute_cir_features(cir, first + 0.4, symbols), expected, atol=1e-4)
    np.testing.assert_allclose(compute_cir_features(np.abs(cir), first + 0.4, symbols), expected, atol=1e-4)


@given(seeds, st.integers(0, 850), st.sampled_from([np.nan, -3.0, 1016.0, 1e300, np.inf]))
def test_finds_the_first_path_without_a_usable_index(seed, first, fp_index):
    cir = simulate_cirs(np.random.default_rng(seed), 4, first=first, noise=0.003)
    np.testing.assert_allclose(
        compute_cir_features(cir, fp_index), compute_cir_features(cir, first), atol=1e-6
    )


@pytest.mark.parametrize("lead", [0, 10, 50])
def test_a_waveform_cut_to_a_window_gives_much_the_same(lead):
    cir = simulate_cirs(np.random.default_rng(0), 50)
    cut = compute_cir_features(cir[:, 745 - lead :][:, :152], fp_index=745)
    assert np.median(np.abs(cut - compute_cir_features(cir, 745)), axis=0).max() < 0.25


@given(seeds, st.integers(2, 200), st.floats(allow_nan=True))
def test_any_length_gives_finite_features(seed, taps, fp_index):
    cir = np.random.default_rng(seed).uniform(0.1, 1, (2, taps)).astype(np.float32)
    assert np.isfinite(compute_cir_features(cir, fp_index)).all()


def test_an_ideal_impulse():
    cir = np.zeros((1, 300), np.float32)
    cir[0, 100] = 6.0
    kurtosis = (127**3 + 1) / (128 * 127)
    np.testing.assert_allclose(
        np.exp(compute_cir_features(cir, symbols=2.0)[0]), [9, 3, 0.58, 0.98, 0.1, kurtosis], 1e-5
    )


@pytest.mark.parametrize("fp_index", [np.nan, 745])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_empty_and_broken_waveforms_have_no_features(fp_index, fault):
    cir = simulate_cirs(np.random.default_rng(0), 3)
    cir[0], cir[1, 760], cir[2] = 0, fault, fault
    assert np.isnan(compute_cir_features(cir, fp_index)).all()
    assert np.isnan(compute_cir_features(cir[:, :0], fp_index)).all()


def test_each_feature_separates_nlos_from_los_in_warsaw(data):
    survey = pd.read_csv(data / "warsaw/survey.csv")
    iq = np.load(data / "warsaw/cir_iq.npz")["cir_iq"]
    cir = iq.astype(np.float32).view(np.complex64)[..., 0]
    actual = compute_cir_features(cir, survey.fp_index, survey.preamble_count) * [-1, -1, 1, 1, 1, -1]
    assert min(roc_auc_score(survey.nlos, column) for column in actual.T) > 0.7

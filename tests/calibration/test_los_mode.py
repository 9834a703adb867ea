import numpy as np
import pytest

from firstpath.calibration.los_mode import DEVICE_BLOCK_SIZE, find_los_modes


@pytest.mark.parametrize("device_count", [1, DEVICE_BLOCK_SIZE + 10])
def test_each_devices_mode_is_separated_from_its_tail(device_count):
    rng = np.random.default_rng(0)
    devices = 3 * np.repeat(np.arange(device_count), 30)
    is_nlos = rng.random(len(devices)) < 0.4
    errors_m = rng.normal(0, 0.2, devices.max() + 1)[devices] + rng.normal(0, 0.03, len(devices))
    errors_m += is_nlos * rng.uniform(0.2, 2.0, len(devices))
    modes = find_los_modes(errors_m, devices, np.zeros(len(devices), bool))
    assert np.mean(modes.is_los == is_nlos) < 0.04
    assert modes.log_evidence > modes.log_evidence_all_nlos


def test_a_tail_alone_is_better_explained_without_a_mode():
    errors_m = np.random.default_rng(0).lognormal(np.log(0.6), 0.9, 300)
    modes = find_los_modes(errors_m, np.zeros(300, int), np.zeros(300, bool))
    assert modes.log_evidence < modes.log_evidence_all_nlos


def test_labels_admit_a_wide_mode_but_not_an_outlier():
    errors_m = np.append(np.random.default_rng(0).normal(0.5, 0.3, 100), [4.0, -40.0])
    is_los = find_los_modes(errors_m, np.zeros(102, int), np.ones(102, bool)).is_los
    assert is_los[:100].mean() > 0.97
    assert not is_los[100:].any()

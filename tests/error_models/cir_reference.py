"""The waveform features in vectorised NumPy, for waveforms whose window lies within the taps."""

import numpy as np


def find_crossing(magnitudes, level):
    padded = np.pad(magnitudes, ((0, 0), (1, 0)))
    rows, k = np.arange(len(padded)), (magnitudes >= level[:, None]).argmax(axis=1)
    before, after = padded[rows, k], padded[rows, k + 1]
    return k - 1 + (level - before) / (after - before)


def compute_waveform_features(cir, fp_index, symbols):
    windows = np.lib.stride_tricks.sliding_window_view(cir, 32 + 128, axis=1)
    magnitudes = np.abs(windows[np.arange(len(cir)), fp_index.astype(int) - 8 - 32])
    noise, r = np.sqrt(np.mean(magnitudes[:, :32] ** 2, axis=1) / 2), magnitudes[:, 32:]
    t = np.arange(128, dtype=r.dtype)
    power, peak = r * r, r.max(axis=1)
    energy = power.sum(axis=1)
    centre = power @ t / energy
    edge = find_crossing(r, np.clip(6 * noise, 0.02 * peak, 0.3 * peak))
    square = (r - r.mean(axis=1, keepdims=True)) ** 2
    times = find_crossing(r, 0.6 * peak) - edge, centre - edge, np.sqrt(power @ (t * t) / energy - centre**2)
    kurtosis = (square * square).mean(axis=1) / square.mean(axis=1) ** 2
    return np.log(np.column_stack([energy / symbols**2, peak / symbols, *np.maximum(times, 0.1), kurtosis]))


def simulate_cirs(rng, rows, taps=1016, first=745, noise=0.01):
    """Noise, and from tap `first` on a direct path of amplitude 1 and a fading train of echoes."""
    delay = np.arange(taps) - first
    envelope = np.where(delay > 0, np.exp(-np.abs(delay) / rng.uniform(5, 30, (rows, 1))), 0.0) + noise
    cir = envelope * (rng.normal(size=(rows, taps)) + 1j * rng.normal(size=(rows, taps)))
    cir[:, first] += 1.0
    return cir.astype(np.complex64)

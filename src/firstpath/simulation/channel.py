"""A simulated DW1000-like receiver: channel impulse responses (CIRs), and diagnostics computed from them.

The channel follows IEEE 802.15.4a in form: a direct path, then clusters of Rayleigh-fading rays with Poisson
arrivals and exponential decay. An NLOS channel's first cluster rises slowly. The tap spacing is 1 ns.
"""

import numpy as np

from firstpath.core.arrays import Array, Bools, Floats

TAP_COUNT = 160
FIRST_PATH_TAP = 42  # and up to FIRST_PATH_JITTER more
FIRST_PATH_JITTER = 6.0
PULSE_SIGMA_NS = 0.95
CLUSTER_COUNT = 4
CLUSTER_GAP_NS = 9.0
CLUSTER_DECAY_NS = (9.0, 14.0)  # LOS, NLOS
RAY_DECAY_NS = 6.0
NLOS_RISE_NS = 4.0

PREAMBLE_SYMBOLS = 101.0
POWER_OFFSET_DB = 121.74  # the DW1000 User Manual's constant A
CIR_POWER_SCALE = 2.0**17
SATURATION_DBM = -79.3  # the gain control holds strong signals near this reading
THERMAL_NOISE = 22.0  # accumulator counts
SIDELOBE_NOISE = 0.0016  # of the signal's amplitude


def _draw_complex_normal(rng: np.random.Generator, row_count: int) -> Array:
    return rng.standard_normal((row_count, 2 * TAP_COUNT), dtype=np.float32).view(np.complex64)


def _normalize_energy(waveforms: Array) -> Array:
    return waveforms / np.linalg.norm(waveforms, axis=1, keepdims=True)


def _draw_multipath(delay_ns: Array, is_nlos: Bools, rng: np.random.Generator) -> Array:
    arrivals = np.cumsum(rng.exponential(CLUSTER_GAP_NS, (CLUSTER_COUNT, len(is_nlos), 1)), axis=0)
    arrivals += 1.0 - arrivals[0]
    strengths = np.exp(-arrivals / np.take(CLUSTER_DECAY_NS, is_nlos)[:, None])
    strengths *= rng.lognormal(0.0, 0.7, arrivals.shape)
    profile = np.zeros_like(delay_ns)
    for arrival, strength in zip(arrivals.astype(np.float32), strengths.astype(np.float32), strict=True):
        profile += strength * (delay_ns >= arrival) * np.exp((arrival - delay_ns) / RAY_DECAY_NS)
    profile[is_nlos] *= 1.0 - 0.8 * np.exp(-np.abs(delay_ns[is_nlos]) / NLOS_RISE_NS)
    rays = np.sqrt(profile) * _draw_complex_normal(rng, len(is_nlos))
    neighbour = np.float32(np.exp(-0.5 / PULSE_SIGMA_NS**2))
    return _normalize_energy(rays + neighbour * (np.roll(rays, 1, axis=1) + np.roll(rays, -1, axis=1)))


def simulate_reception(
    power_dbm: Floats, direct_fraction: Floats, is_nlos: Bools, repeats: int, rng: np.random.Generator
) -> tuple[Array, dict[str, Floats]]:
    """Simulate `repeats` receptions on each link. Repeats have the same multipath and independent noise.

    Parameters
    ----------
    power_dbm : ndarray, shape (links,)
        Power at the antenna.
    direct_fraction : ndarray, shape (links,)
        The fraction of that power in the direct path.
    is_nlos : ndarray of bool, shape (links,)

    Returns
    -------
    cir : ndarray of complex64, shape (links * repeats, TAP_COUNT)
    diagnostics : dict of ndarray, shape (links * repeats,)
    """
    arrival = FIRST_PATH_TAP + FIRST_PATH_JITTER * rng.random(len(is_nlos))
    delay_ns = (np.arange(TAP_COUNT) - arrival[:, None]).astype(np.float32)
    direct = _normalize_energy(np.exp(-0.5 * np.minimum(np.abs(delay_ns) / PULSE_SIGMA_NS, 8.0) ** 2))
    fraction = direct_fraction.astype(np.float32)[:, None]
    channel = _normalize_energy(
        np.sqrt(fraction) * direct + np.sqrt(1.0 - fraction) * _draw_multipath(delay_ns, is_nlos, rng)
    )

    reading_dbm = -10.0 * np.log10(10.0 ** (-power_dbm / 10.0) + 10.0 ** (-SATURATION_DBM / 10.0))
    reading_dbm += rng.normal(0.0, 0.4, len(is_nlos))
    reading_dbm = np.repeat(reading_dbm, repeats) + rng.normal(0.0, 0.2, len(is_nlos) * repeats)
    amplitude = PREAMBLE_SYMBOLS * 10.0 ** ((reading_dbm + POWER_OFFSET_DB) / 20.0)
    first_path = amplitude * np.sqrt(np.repeat(direct_fraction, repeats))
    noise = (THERMAL_NOISE + SIDELOBE_NOISE * first_path) * np.repeat(
        np.where(is_nlos, 1.05, 1.22) * rng.lognormal(0.0, 0.18, len(is_nlos)), repeats
    )
    cir = np.repeat(channel, repeats, axis=0) * amplitude.astype(np.float32)[:, None]
    cir += noise.astype(np.float32)[:, None] * _draw_complex_normal(rng, len(cir))
    return cir, _compute_diagnostics(cir, np.repeat(arrival - 1.5, repeats).round(2))


def _compute_diagnostics(cir: Array, fp_index: Floats) -> dict[str, Floats]:
    def to_dbm(energy: Floats) -> Floats:
        return 10.0 * np.log10(energy / PREAMBLE_SYMBOLS**2) - POWER_OFFSET_DB

    first_taps = fp_index.astype(np.int64)[:, None] + np.arange(1, 4)
    amplitudes = np.abs(np.take_along_axis(cir, first_taps, axis=1)).astype(np.float64).round()
    energy = np.linalg.norm(cir, axis=1).astype(np.float64) ** 2
    return {
        "rx_power_dbm": to_dbm(energy).round(2),
        "fp_power_dbm": to_dbm((amplitudes**2).sum(axis=1)).round(2),
        **{f"fp_amp{k + 1}": amplitudes[:, k] for k in range(3)},
        "noise_std": cir[:, : FIRST_PATH_TAP - 8].real.std(axis=1, dtype=np.float64).round(),
        "preamble_count": np.full(len(cir), PREAMBLE_SYMBOLS),
        "fp_index": fp_index,
        "cir_power": (energy / CIR_POWER_SCALE).round(),
    }

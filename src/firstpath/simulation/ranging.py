"""Simulated two-way ranges and their diagnostics on a floor plan.

With d the true distance, n the number of obstacles, and u and v standard normal random fields over the floor:

    range = d + antenna delay + bias_slope * (d - 8 m) + los_std * u      (LOS error)
              + nlos_median * sqrt(n) * exp(nlos_log_std * v)             (NLOS excess)
              + white noise + a rare outlier
"""

from dataclasses import dataclass

import numpy as np

from firstpath.core.arrays import Array, Bools, Floats, Ints
from firstpath.core.measurements import Ids, Measurements
from firstpath.simulation.channel import simulate_reception
from firstpath.simulation.floor_plan import FloorPlan

ROWS_PER_CHUNK = 2048  # bounds the memory of the CIRs from which diagnostics are computed
FIELD_COUNT = 4  # LOS error, NLOS excess, direct-path shadowing, penetration loss
WAVES_PER_FIELD = 12


@dataclass(frozen=True)
class RangingConfig:
    """Constants of the simulated errors, chosen to resemble the Graz measurements (docs/studies.md)."""

    correlation_length_m: float = 1.5  # of a link's error and shadowing, as the tag moves
    person_probability: float = 0.1  # that a person obstructs a link
    person_duration_s: float = 2.5
    antenna_delay_std_m: float = 0.04
    los_std_m: float = 0.06
    bias_slope: float = 0.012  # strong signals read short, and weak ones long
    noise_std_m: tuple[float, float] = (0.015, 0.025)  # between repeats: LOS, NLOS
    nlos_median_m: float = 0.53  # behind one obstacle
    nlos_log_std: float = 0.9
    outlier_probability: float = 0.002
    outlier_mean_m: float = 2.0


class RangingSimulator:
    """The state that all measurements on one site have in common: antenna delays and random fields."""

    def __init__(self, floor: FloorPlan, config: RangingConfig, rng: np.random.Generator) -> None:
        self.floor, self.config = floor, config
        shape = (FIELD_COUNT, len(floor.anchors), WAVES_PER_FIELD)
        self.antenna_delays_m = rng.normal(0.0, config.antenna_delay_std_m, len(floor.anchors))
        self._wave_vectors = rng.normal(0.0, 1.0 / config.correlation_length_m, (2, *shape))
        self._phases = rng.uniform(0.0, 2.0 * np.pi, shape)

    def measure_links(
        self,
        positions: Floats,
        anchor_indices: Ints,
        has_person: Bools,
        rng: np.random.Generator,
        *,
        repeats: int = 1,
        keep_cir: bool = False,
    ) -> Measurements:
        """Simulate `repeats` ranges from each position to each of its anchors.

        Parameters
        ----------
        positions : ndarray, shape (n, 3)
        anchor_indices, has_person : ndarray, shape (n, k)
            Each position's anchors, and whether a person obstructs that link.

        Returns
        -------
        Measurements
            n * k * repeats rows, in that order, with diagnostics, ground truth and `anchor` ids.
        """
        links_per_position = anchor_indices.shape[1]
        tags, anchors = np.repeat(positions, links_per_position, axis=0), anchor_indices.ravel()
        step = max(1, ROWS_PER_CHUNK // (links_per_position * repeats)) * links_per_position
        chunks, cirs = [], []
        for start in range(0, len(tags), step):
            links = slice(start, start + step)
            columns, cir = self._measure_chunk(
                tags[links], anchors[links], has_person.ravel()[links], repeats, rng
            )
            chunks.append(columns)
            if keep_cir:
                cirs.append(cir)
        numbers = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        anchors = np.repeat(anchors, repeats)
        for index, axis in enumerate("xyz"):
            numbers[f"anchor_{axis}"] = self.floor.anchors[anchors, index]
            numbers[f"tag_{axis}"] = np.repeat(tags[:, index], repeats)
        ids = {"anchor": Ids(anchors, self.floor.anchor_ids)}
        return Measurements(numbers, ids, np.concatenate(cirs) if keep_cir else None)

    def _evaluate_fields(self, tags: Floats, anchors: Ints) -> Floats:
        """Return smooth standard normal fields (random Fourier features), shape (FIELD_COUNT, links)."""
        k_x, k_y = self._wave_vectors[:, :, anchors]
        waves = np.cos(tags[:, :1] * k_x + tags[:, 1:2] * k_y + self._phases[:, anchors])
        return np.sqrt(2.0 / WAVES_PER_FIELD) * waves.sum(axis=2)

    def _measure_chunk(
        self, tags: Floats, anchors: Ints, has_person: Bools, repeats: int, rng: np.random.Generator
    ) -> tuple[dict[str, Floats], Array]:
        config, anchor_positions = self.config, self.floor.anchors[anchors]
        distance_m = np.linalg.norm(tags - anchor_positions, axis=1)
        obstruction = np.sqrt(self.floor.count_walls_between(tags, anchor_positions) + has_person)
        is_nlos = obstruction > 0
        los_error, excess, shadowing, loss = self._evaluate_fields(tags, anchors)

        error_m = self.antenna_delays_m[anchors] + config.bias_slope * (distance_m - 8.0)
        error_m += config.los_std_m * los_error
        error_m += config.nlos_median_m * obstruction * np.exp(config.nlos_log_std * excess)
        # The NLOS excess and the direct path's attenuation are only weakly correlated, as in real data.
        fading = np.where(is_nlos, 0.3 * excess + 0.95 * shadowing, shadowing)
        direct_loss_db = np.minimum(np.exp(1.3 + 0.65 * fading + 0.6 * obstruction), 24.0)
        power_dbm = -52.0 - 17.0 * np.log10(distance_m) - obstruction * (6.0 + 4.0 * loss)
        cir, diagnostics = simulate_reception(
            power_dbm, 10.0 ** (-direct_loss_db / 10.0), is_nlos, repeats, rng
        )

        true_m, nlos = np.repeat(distance_m, repeats), np.repeat(is_nlos, repeats)
        range_m = rng.normal(true_m + np.repeat(error_m, repeats), np.take(config.noise_std_m, nlos))
        is_outlier = rng.random(len(nlos)) < config.outlier_probability
        range_m += is_outlier * rng.exponential(config.outlier_mean_m, len(nlos))
        truth = {"true_range_m": true_m, "nlos": nlos.astype(np.float64)}
        return {"range_m": range_m.round(3), **truth, **diagnostics}, cir

"""The Tracker's IMM filter in dense NumPy, for 2D ranges, with the priors of the biases held fixed."""

import numpy as np
from scipy import stats

from firstpath.tracking.kernels.constants import ERRORS, MOTION

POSITION, VELOCITY, COMMON_BIAS, SCALE, FIRST_LINK = [0, 1], [3, 4], 7, 8, 9
MAX_PSD = 100.0


class ReferenceFilter:
    """Starts from a copy of a TRACK record."""

    def __init__(self, track):
        self.links, self.common_bias = track["links"][: track["link_count"]], track["links"][-1]
        self.size = size = FIRST_LINK + 2 * len(self.links)
        self.means, self.covariances = track["mean"][:, :size], track["covariance"][:, :size, :size]
        self.probabilities, self.point = track["mode_probability"], track["linearization_point"][:2]
        self.psd, self.noise_variance = track["acceleration_psd"], track["noise_variance"]
        self.travelled_m, self.delay_fraction = track["travelled_m"], track["delay_fraction"]

    def get_mean(self):
        return self.probabilities @ self.means

    def predict(self, dt):
        start_hz, end_hz = MOTION.maneuver_start_hz, MOTION.maneuver_end_hz
        prior = start_hz / (start_hz + end_hz)
        excess = self.probabilities[1] - prior
        rate_hz = MOTION.psd_rise_hz if excess > 0 else MOTION.psd_fall_hz / prior
        squared_speed = np.sum(self.get_mean()[VELOCITY] ** 2)
        min_psd, turn_psd = MOTION.drift_rate_hz * squared_speed, MOTION.turn_rate_hz * squared_speed
        self.psd = max(self.psd * np.exp(rate_hz * excess * dt), MOTION.min_psd, min_psd)
        psds = self.psd, min(max(MOTION.psd_ratio * self.psd, turn_psd), MAX_PSD)

        transitions = np.linalg.inv(np.eye(2) - dt * np.array([[-start_hz, start_hz], [end_hz, -end_hz]]))
        joint = self.probabilities[:, None] * transitions
        self.probabilities = joint.sum(axis=0)
        weights = joint / self.probabilities
        means = weights.T @ self.means
        gaps = self.means[:, None] - means
        covariances = np.einsum("ij,iab->jab", weights, self.covariances)
        covariances += np.einsum("ij,ija,ijb->jab", weights, gaps, gaps)

        correlations, centres, variances = self._get_processes(dt)
        motion = np.eye(self.size)
        motion[POSITION, VELOCITY] = dt
        for mode, psd in enumerate(psds):
            covariance = covariances[mode] * np.outer(correlations, correlations)
            covariance += np.diag((1 - correlations**2) * variances)
            block = covariance[:2, :2]
            elongation = np.ptp(np.linalg.eigvalsh(block)) / np.trace(block)
            fading = (
                MOTION.fading_rate
                * elongation**8
                * block
                / (1 + np.trace(block) / MOTION.max_fading_variance)
            )
            covariances[mode] = motion @ covariance @ motion.T
            covariances[mode][np.ix_(POSITION + VELOCITY, POSITION + VELOCITY)] += np.kron(
                [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], psd * np.eye(2) + fading
            )
            means[mode] = motion @ (centres + correlations * (means[mode] - centres))
        self.means, self.covariances = means, covariances

        offset = self.get_mean()[POSITION] - self.point
        self.travelled_m = max(np.linalg.norm(offset) - MOTION.horizontal_deadband_m, 0)
        self.point = self.point + self.travelled_m * offset / np.linalg.norm(offset)

    def correct(self, ranges):
        mean = self.get_mean()
        distances = np.linalg.norm(mean[POSITION] - self.links["anchor"][:, :2], axis=1)
        for index in np.argsort(np.abs(ranges - distances - mean[COMMON_BIAS] - mean[FIRST_LINK::2])):
            self._apply_range(index, ranges[index])

    def _get_processes(self, dt):
        correlations, centres, variances = np.ones(self.size), np.zeros(self.size), np.zeros(self.size)
        correlations[COMMON_BIAS:] = 1 / (1 + dt / ERRORS.delay_time_s)
        lengths_m = np.interp(
            self.links["fault_probability"], [0, 1], [ERRORS.los_length_m, ERRORS.nlos_length_m]
        )
        correlations[FIRST_LINK::2] = 1 / (1 + dt / ERRORS.path_time_s + self.travelled_m / lengths_m)
        centres[COMMON_BIAS::2] = self.common_bias["prior_mean"], *self.links["prior_mean"]
        variances[COMMON_BIAS::2] = self.common_bias["prior_variance"], *self.links["prior_variance"]
        variances[SCALE::2] = ERRORS.scale_std**2, *(self.delay_fraction * self.links["los_variance"])
        return correlations, centres, variances

    def _apply_range(self, index, range_m):
        link, jacobian = self.links[index], np.zeros(self.size)
        offset = self.point - link["anchor"][:2]
        distance = np.linalg.norm(offset)
        jacobian[POSITION], jacobian[SCALE] = offset / distance, distance
        jacobian[[COMMON_BIAS, FIRST_LINK + 2 * index, FIRST_LINK + 2 * index + 1]] = 1
        noise = self.noise_variance + ERRORS.noise_fraction * link["los_variance"]
        noise += ERRORS.nlos_noise_fraction * link["fault_probability"] * link["prior_variance"]

        expected = np.linalg.norm(self.means[:, POSITION] - link["anchor"][:2], axis=1)
        innovations = range_m - expected - self.means[:, COMMON_BIAS:] @ jacobian[COMMON_BIAS:]
        tangent = np.array([-jacobian[1], jacobian[0]])
        across = tangent @ self.covariances[:, :2, :2] @ tangent
        variances = jacobian @ self.covariances @ jacobian + noise + across**2 / (distance**2 + across) / 4
        densities = self.probabilities * stats.t.pdf(innovations, 5, scale=np.sqrt(variances))
        weights = densities + ERRORS.outlier_density * self.probabilities
        self.probabilities = weights / weights.sum()
        for mode, (innovation, variance) in enumerate(zip(innovations, variances, strict=True)):
            dof = ERRORS.negative_dof if innovation < 0 else ERRORS.positive_dof
            robust_variance = max(variance, (dof * variance + innovation**2) / (dof + 1))
            gain = self.covariances[mode] @ jacobian / robust_variance
            self.means[mode] += gain * innovation
            self.covariances[mode] -= robust_variance * np.outer(gain, gain)
        best = densities.argmax()
        gradient = (min(innovations[best] ** 2 / variances[best], 9) - 1) * noise / variances[best]
        self.noise_variance *= 1 + ERRORS.noise_gain * gradient

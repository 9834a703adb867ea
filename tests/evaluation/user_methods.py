"""Methods as a user would write them."""

import numpy as np

import firstpath as fp
from firstpath.error_models.base import ErrorModel, make_likelihoods


class MeanShift(ErrorModel):
    method = "mean-shift"

    def __init__(self, shift_m):
        self.shift_m = shift_m

    @classmethod
    def fit(cls, training_data, progress):
        return cls(np.nanmean(training_data.errors_m))

    def predict_likelihoods(self, ranges):
        return make_likelihoods(ranges.range_m, ranges.range_m - self.shift_m, 0.4)


class BatchLeastSquares:
    def estimate_positions(self, rounds):
        ranges = rounds.measurements.range_m.reshape(rounds.round_count, -1)
        return fp.multilaterate(rounds.anchors.reshape(*ranges.shape, 2), ranges)


def solve_least_squares(anchors, ranges, height=None):
    return fp.multilaterate(anchors, ranges, height=height)

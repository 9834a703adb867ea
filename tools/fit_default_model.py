"""Fit the default error model: `fit_default_model.py SURVEY...` prints DEFAULT_PARAMETERS.

The constants in error_models/mixture/model.py come from the Graz and Warsaw surveys.
Each site counts equally, and loses the median error of its LOS links first: that is the common bias,
which the solver finds for itself. Surveys oversample NLOS links, so their fraction is set, not fitted.
"""

import sys

import numpy as np

from firstpath.error_models.mixture.objective import GroundTruth, fit_parameters
from firstpath.error_models.mixture.parameters import LOS_BIAS, PARAMETER_COUNT, SKEW
from firstpath.io.tables.survey import read_survey
from firstpath.ml.splits import sample_rows_per_group

NLOS_FRACTION = 0.4
LINKS_PER_SITE = 200
INITIAL_PARAMETERS = np.array([-1.0, -2.0, -1.0, 0.0, 0.0, -2.5, -1.5, -0.5, 0.0, 0.5, 0.5])


def read_ground_truth(path):
    survey = read_survey(path)
    survey = survey.take(sample_rows_per_group(survey.ids["link"].codes, 16))
    errors, nlos, links = (
        survey.range_m - survey.get_column("true_range_m"),
        survey.get_column("nlos"),
        survey.ids["link"].codes,
    )
    weights = 1.0 / np.bincount(links)[links]
    for label, fraction in ((0, 1.0 - NLOS_FRACTION), (1, NLOS_FRACTION)):
        weights[nlos == label] *= LINKS_PER_SITE * fraction / weights[nlos == label].sum()
    return errors - np.median(errors[nlos == 0]), nlos, weights


if __name__ == "__main__":
    ground_truth = GroundTruth(*map(np.concatenate, zip(*map(read_ground_truth, sys.argv[1:]), strict=True)))
    prior_stds = np.ones(PARAMETER_COUNT)
    prior_stds[[LOS_BIAS, SKEW]] = 0.0  # a LOS range is unbiased, so exact ranges give the exact position
    no_features = np.empty((len(ground_truth.weights), 0))
    print(
        fit_parameters(no_features, ground_truth, INITIAL_PARAMETERS, prior_stds, np.zeros(PARAMETER_COUNT))[
            0
        ]
        .round(2)
        .tolist()
    )

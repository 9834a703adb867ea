"""The papers' methods: fitting one, and the likelihoods of a batch and of one round."""

import numpy as np
import pytest

import firstpath as fp
from firstpath.error_models.baselines.fitting import fit_baseline
from firstpath.error_models.baselines.model import BASELINES
from firstpath.error_models.features import compute_features, select_usable_features
from firstpath.error_models.range_likelihood import CORRECTED
from firstpath.error_models.registry import get_error_model_class

BASELINE_METHODS = [model_class.method for model_class in BASELINES]
TABLE = "The papers' methods"
SURVEY = fp.simulate(points=80, repeats=20).survey
FEATURES, TRUTH = compute_features(SURVEY, per_symbol=True), SURVEY.numbers["true_range_m"]


def make_fit_call(method, count):
    """A call that fits on `count` rows. Beyond the survey's length its links come again under new names."""
    wrap_counts, rows = np.divmod(np.arange(count), len(SURVEY))
    ranges, links = SURVEY.range_m[rows], SURVEY.ids["link"].codes[rows] + wrap_counts * len(SURVEY)
    columns = ranges, ranges - TRUTH[rows], SURVEY.numbers["nlos"][rows], links
    features, names = FEATURES[rows], select_usable_features(FEATURES)
    return lambda: fit_baseline(get_error_model_class(method), features, names, *columns)


@pytest.mark.parametrize("count", [1000, 1_000_000])
@pytest.mark.parametrize("method", BASELINE_METHODS)
def test_fit(compare_timings, method, count):
    model = compare_timings(
        f"{method}: fit on {count:,} rows", make_fit_call(method, count), table=TABLE, rounds=1, publish=False
    )
    assert np.isfinite(model.predict_from_features(FEATURES, SURVEY.range_m)[:, CORRECTED]).all()


@pytest.mark.parametrize("method", BASELINE_METHODS)
@pytest.mark.parametrize(("work", "size"), [("a round of 6", 6), ("a batch", len(SURVEY))])
def test_predict_likelihoods(compare_timings, method, work, size):
    model = make_fit_call(method, len(SURVEY))()
    calls = [(FEATURES[k : k + size], SURVEY.range_m[k : k + size]) for k in range(0, len(SURVEY), size)]
    range_likelihoods = compare_timings(
        f"{method}: a range's likelihood, in {work}",
        lambda: [model.predict_from_features(*call) for call in calls],
        table=TABLE,
        items=len(SURVEY),
        publish=False,
    )
    assert np.std(np.vstack(range_likelihoods)[:, CORRECTED] - TRUTH) < np.std(SURVEY.range_m - TRUTH)

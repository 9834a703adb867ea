from dataclasses import dataclass

import numpy as np
import pytest

import firstpath as fp
from firstpath.core.measurements import Ids, Measurements
from firstpath.error_models import registry
from firstpath.error_models.base import CalibratedRanges, ErrorModel, make_likelihoods
from firstpath.error_models.features import stack_readings
from firstpath.error_models.nlos_labels import infer_nlos_labels
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.error_models.training import fit_model

SITE = fp.simulate(seed=1, points=30, rounds=100)


@dataclass(frozen=True)
class PowerGapModel(ErrorModel):
    """The error is linear in the gap between the total and the first-path power."""

    method = "power-gap"
    features = ("power_gap",)
    coefficients: np.ndarray

    @classmethod
    def fit(cls, training_data, progress):
        gap = training_data.ranges.compute_features(cls.features)[:, 0]
        return cls(np.polyfit(gap, training_data.errors_m, 1))

    def predict_likelihoods(self, ranges):
        errors_m = np.polyval(self.coefficients, np.nan_to_num(ranges.compute_features(self.features)[:, 0]))
        return make_likelihoods(ranges.range_m, ranges.range_m - errors_m, 0.1 + np.abs(errors_m))

    def to_arrays(self):
        return {"coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, features, arrays):
        return cls(arrays["coefficients"])


def test_custom_error_model_locates_better_than_least_squares():
    model = fit_model(SITE.survey, method=PowerGapModel, validate=False)
    assert model.needs == ("range_m", "rx_power_dbm", "fp_power_dbm")
    fixes = fp.Locator(SITE.anchors, model, SITE.height_m).locate_many(SITE.ranges, **SITE.diagnostics)
    least_squares = fp.multilaterate(SITE.anchors, SITE.ranges, height=SITE.height_m)
    errors_m = [np.linalg.norm(each - SITE.path, axis=1).mean() for each in (fixes.position, least_squares)]
    assert errors_m[0] < errors_m[1]


def test_custom_error_model_loads_only_once_registered(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_CLASS_BY_METHOD", dict(registry._CLASS_BY_METHOD))
    model = fit_model(SITE.survey, method=PowerGapModel, validate=False)
    model.save(tmp_path / "site.model")
    with pytest.raises(fp.InputError, match=r"register_error_model; got 'power-gap'"):
        fp.load(tmp_path / "site.model")
    registry.register_error_model(PowerGapModel)
    loaded = fp.load(tmp_path / "site.model")
    np.testing.assert_array_equal(loaded.predict_likelihoods(SITE.walk), model.predict_likelihoods(SITE.walk))


def test_built_in_method_cannot_be_replaced():
    with pytest.raises(fp.InputError, match="built in"):
        registry.register_error_model(type("Replacement", (PowerGapModel,), {"method": "posterior"}))


def test_likelihoods_of_the_wrong_shape_never_reach_a_kernel():
    model_class = type("Truncated", (PowerGapModel,), {"predict_likelihoods": lambda *_: np.zeros((1, 3))})
    with pytest.raises(fp.InputError, match="predict_likelihoods must have shape"):
        fit_model(SITE.survey, method=model_class, validate=False).predict_likelihoods(SITE.walk)


@pytest.mark.parametrize(("corrected_m", "sigma_m"), [(np.nan, 0.1), (1.0, 0.0), ([1.0, 2.0, 3.0], 0.1)])
def test_make_likelihoods_refuses_invalid_values(corrected_m, sigma_m):
    with pytest.raises(fp.InputError, match="corrected_m"):
        make_likelihoods([1.0, np.nan], corrected_m, sigma_m)


def test_mixture_protocol_method_matches_the_fused_kernel():
    model, rows = fit_model(SITE.survey, validate=False), Measurements(SITE.walk.numbers, SITE.walk.ids)
    readings = stack_readings(rows.numbers, model.per_symbol)
    ranges = CalibratedRanges(model.calibration.calibrate_ranges(rows), readings, None)
    np.testing.assert_allclose(model.error_model.predict_likelihoods(ranges), model.predict_likelihoods(rows))


def test_inferred_labels_are_relative_to_the_los_bias_when_links_are_given():
    errors_m = np.array([0.5, 0.5, 0.52, np.nan, 0.7, 1.3])
    np.testing.assert_array_equal(infer_nlos_labels(errors_m), [1, 1, 1, np.nan, 1, 1])
    links = np.array([0, 1, 2, 2, 3, 3])
    np.testing.assert_array_equal(infer_nlos_labels(errors_m, links), [0, 0, 0, np.nan, 1, 1])


def test_time_differences_lose_the_difference_of_the_anchor_biases():
    survey = {
        "anchor": list("AAABBB"),
        "true_range_m": [1, 2, 4] * 2,
        "range_m": [1.2, 2.2, 4.2, 1.4, 2.4, 4.4],
    }
    values = dict(
        zip(("range_m", "tdoa_m", "toa_m"), np.where(np.eye(3), [3.0, -2.0, -7.0], np.nan), strict=True)
    )
    ids = {"anchor": Ids.from_values("AAB"), "reference_anchor": Ids.from_values(["", "B", ""])}
    range_likelihoods = fp.fit(survey).predict_likelihoods(Measurements(values, ids))
    np.testing.assert_allclose(range_likelihoods[:, MEASURED], [2.8, -1.8, -7.4], atol=0.02)

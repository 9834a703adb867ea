"""The fast path for differences and arrival times gives the fixes of a batch."""

import numpy as np
import pytest

import firstpath as fp

SITE = fp.simulate(rounds=60, measurement="range")
FORMS = {
    "arrival times": lambda ranges: {"toa_m": ranges + 5000.0},
    "one reference": lambda ranges: {"tdoa_m": (ranges.T - ranges.T[2]).T, "reference_anchor": "C"},
    "pairs": lambda ranges: {
        "tdoa_m": {(a, "A"): ranges.T[k] - ranges.T[0] for k, a in enumerate("BCDE", 1)}
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_updates_equal_a_batch(form, is_calibrated):
    survey = {name: SITE.survey.numbers[name] for name in ("range_m", "true_range_m")}
    survey |= {name: SITE.survey.ids[name].to_strings() for name in ("anchor", "link")}
    arguments = SITE.anchors, fp.fit(survey) if is_calibrated else None, SITE.height_m, SITE.anchor_ids
    distances = np.linalg.norm(SITE.path[:, None] - SITE.anchors, axis=2)
    ranges = distances + np.random.default_rng(0).normal(0, 0.05, distances.shape)
    ranges[20:25, 3] = np.nan
    tracker, batch_tracker = fp.Tracker(*arguments), fp.Tracker(*arguments)
    fixes = [tracker.update(t, **FORMS[form](row)) for t, row in zip(SITE.times_s, ranges, strict=True)]
    rounds = batch_tracker.site.make_rounds(is_batch=True, time_s=SITE.times_s, **FORMS[form](ranges))
    expected = batch_tracker.estimate_positions(rounds)
    np.testing.assert_allclose([fix.position for fix in fixes], expected.position, atol=1e-6)
    assert [fix.ranges_used for fix in fixes] == expected.ranges_used.tolist()

import numpy as np
import pytest

from firstpath import GPR, FuzzyGPR, InputError


def make_obstructions(rows=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    return X, np.where(X[:, 0] + rng.normal(0.0, 0.3, rows) > 0.0, 2.5, 0.4) + rng.normal(0.0, 0.1, rows)


def test_a_decisive_membership_selects_one_expert_and_any_other_blends():
    X, y = make_obstructions()
    model = FuzzyGPR(factors=[0]).fit(X, y)
    degree = model.fce_.predict_proba(np.exp(X[:, :1]))[:, 1]
    mild, severe = (expert.predict(X) for expert in model.experts_)
    cases = [degree > 0.7, degree < 0.3]
    assert 0 < np.sum(cases) < len(X)
    expected = np.select(cases, [severe, mild], (1.0 - degree) * mild + degree * severe)
    np.testing.assert_allclose(model.predict(X), expected)
    assert (mild.mean(), severe.mean()) == pytest.approx((0.4, 2.5), abs=0.1)


def test_factors_may_come_on_a_linear_scale():
    X, y = make_obstructions()
    logs, linear = FuzzyGPR().fit(X, y), FuzzyGPR(log_factors=False).fit(np.exp(X), y)
    np.testing.assert_allclose(logs.fce_.weights_, linear.fce_.weights_)


@pytest.mark.parametrize("shift", [-5.0, 5.0])
def test_errors_of_one_class_give_one_expert(shift):
    X, y = make_obstructions(50)
    np.testing.assert_allclose(FuzzyGPR().fit(X, y + shift).predict(X), GPR().fit(X, y + shift).predict(X))


def test_a_factor_that_is_no_column_is_refused():
    with pytest.raises(InputError, match="factors"):
        FuzzyGPR(factors=[2]).fit(*make_obstructions())

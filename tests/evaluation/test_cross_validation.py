from dataclasses import replace

import numpy as np
import pytest

import firstpath as fp
from firstpath.evaluation.cross_validation import fit_folds, make_model_trainer, split_survey


@pytest.fixture(scope="module")
def survey():
    return fp.simulate(points=12, repeats=3, rounds=1).survey


@pytest.mark.parametrize("by", ["link", "anchor", "tag_x", "noise_std"])
def test_no_link_lies_in_two_folds(survey, by):
    split = split_survey(survey, by, 5, 0)
    assert len(set(zip(split.links, split.fold, strict=True))) == len(set(split.links))
    assert split.fold_count == 5


def test_a_named_column_is_held_out_together(survey):
    split = split_survey(survey, "anchor", 3, 0)
    assert len(set(zip(survey.ids["anchor"].codes, split.fold, strict=True))) == 6


def test_folds_are_stratified_by_nlos(survey):
    split = split_survey(survey, "link", 5, 0)
    assert np.ptp(np.bincount(split.fold, split.nlos)) <= 3


def test_test_fold_ground_truth_does_not_leak(survey):
    split = split_survey(survey, "link", 2, 0)
    perturbed = survey.with_numbers(true_range_m=survey.numbers["true_range_m"] - 0.5 * (split.fold == 0))
    original, changed = (
        fit_folds(split._replace(survey=s), {"posterior": make_model_trainer("posterior")})
        for s in (survey, perturbed)
    )
    np.testing.assert_array_equal(
        original[0].range_likelihoods["posterior"], changed[0].range_likelihoods["posterior"]
    )
    assert (original[1].range_likelihoods["posterior"] != changed[1].range_likelihoods["posterior"]).any()


def test_nlos_is_inferred_without_labels(survey):
    numbers = {name: column for name, column in survey.numbers.items() if name != "nlos"}
    split = split_survey(replace(survey, numbers=numbers), "link", 5, 0)
    assert not split.has_labels
    assert "Labels" in split.metadata
    assert np.mean(split.nlos == survey.numbers["nlos"]) > 0.8


@pytest.mark.parametrize(
    ("by", "folds", "message"), [("tag", 5, "only one tag"), ("room", 5, "room"), ("link", 1, "from 2")]
)
def test_impossible_splits_are_refused(survey, by, folds, message):
    with pytest.raises(fp.InputError, match=message):
        split_survey(survey, by, folds, 0)

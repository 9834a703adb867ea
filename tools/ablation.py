"""The contribution of each part of the `posterior` method on a survey: `ablation.py SURVEY [WAVEFORMS.npy]`.

Every variant is fitted on the same five folds of links, for three splits, and meets the same trials of the
jittered five-anchor ring. The output is a Markdown table.
"""

import sys
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

import firstpath as fp
from firstpath.error_models.base import make_likelihoods
from firstpath.error_models.baselines.fitting import select_factors
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import compute_features, select_usable_features
from firstpath.error_models.mixture import fitting
from firstpath.error_models.mixture.parameters import SKEW
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.error_models.training import fit_model
from firstpath.evaluation.baselines import LeastSquaresEstimator
from firstpath.evaluation.cross_validation import DEFAULT_FOLD_COUNT, Fold, split_survey
from firstpath.evaluation.monte_carlo.layouts import RingLayout
from firstpath.evaluation.monte_carlo.runner import SweepConfig, run_trials
from firstpath.io.tables.survey import read_survey
from firstpath.ml.splits import make_group_folds

SPLIT_COUNT, TRIAL_COUNT, P_NLOS_VALUES = 3, 10_000, (0.2, 0.5, 0.8)


def fit_variant(train, test, link_count=None, **constants):
    """Return a model and its likelihoods for `test`, from `link_count` links and with other fit constants."""
    if link_count is not None:
        codes = train.ids["link"].codes
        rng = np.random.default_rng(len(train))
        train = train.take(np.isin(codes, rng.permutation(np.unique(codes))[:link_count]))
    if unknown := constants.keys() - vars(fitting).keys():
        raise KeyError(f"the fit has no constants {sorted(unknown)}")
    with patch.dict(vars(fitting), constants):
        model = fit_model(train, validate=False)
    return model, model.predict_likelihoods(test)


def replace_error_model_fields(model, range_likelihoods, **changes):
    return replace(model, error_model=replace(model.error_model, **changes)), range_likelihoods


def reduce_to_one_component(model, range_likelihoods):
    """Keep only each range's corrected value and standard deviation, as the published methods do."""
    fields = view_likelihood_fields(range_likelihoods)
    reduced = make_likelihoods(*(fields[name] for name in ("measured_m", "corrected_m", "sigma_m", "p_nlos")))
    return replace_error_model_fields(model, reduced, nlos_fraction=0.0)


def fit_without_skew(train, test):
    parameters, prior_stds = fitting.DEFAULT_PARAMETERS.copy(), fitting.INTERCEPT_PRIOR_STDS.copy()
    parameters[SKEW:] = prior_stds[SKEW:] = 0.0
    return fit_variant(train, test, DEFAULT_PARAMETERS=parameters, INTERCEPT_PRIOR_STDS=prior_stds)


def compute_mibc_scores(features, names, rows, queries):
    mibc = fp.MIBC(kernel="rbf").fit(features, rows.get_column("nlos"), rows.ids["link"].codes)
    return np.clip(mibc.decision_function(queries), -20, 20)


def compute_fce_scores(features, names, rows, queries):
    factors = [names.index(name) for name in select_factors(names)]
    errors_m, is_nlos = rows.range_m - rows.get_column("true_range_m"), rows.get_column("nlos") == 1
    links = rows.ids["link"].codes[is_nlos]
    fce = fp.FCE().fit(np.exp(features[is_nlos][:, factors]), errors_m[is_nlos] > 1.0, links)
    return 10 * fce.predict_proba(np.exp(queries[:, factors]))[:, 1]


def fit_with_extra_feature(compute_scores, train, test):
    """Add the score of a classifier that never saw the row's link, in the `cir_power` column."""
    names = select_usable_features(compute_features(train, True))
    columns = [FEATURES.index(name) for name in names]
    features, queries = (np.nan_to_num(compute_features(rows, True)[:, columns]) for rows in (train, test))
    train_scores = np.empty(len(train))
    for held_out in make_group_folds(train.ids["link"].codes):
        train_scores[held_out] = compute_scores(
            features[~held_out], names, train.take(~held_out), features[held_out]
        )
    return fit_variant(
        *(
            rows.with_numbers(cir_power=np.exp(scores) * rows.get_column("preamble_count") ** 2)
            for rows, scores in (
                (train, train_scores),
                (test, compute_scores(features, names, train, queries)),
            )
        )
    )


def fit_variants(train, test):
    fit = partial(fit_variant, train, test)
    complete, default = fit(), (DEFAULT_MODEL, DEFAULT_MODEL.predict_likelihoods(test))
    return {
        "The default model": default,
        "… with no common bias or noisy regime": replace_error_model_fields(*default, common_bias_std_m=0.0),
        "Fitted on 12 links": fit(link_count=12),
        "… without scale inflation": fit(link_count=12, SCALE_INFLATION=0.0),
        "Fitted on 50 links": fit(link_count=50),
        "**Fitted on all links**": complete,
        "… one value and deviation for each range": reduce_to_one_component(*complete),
        "… no features": fit(MIN_FEATURE_LINKS=np.inf),
        "… linear in the features, no GP": fit(INDUCING_POINT_COUNT=1),
        "… features not scaled by the LOS class": fit(LOS_SCALING_EXPONENT=0.0),
        "… no skew": fit_without_skew(train, test),
        "… independent NLOS": replace_error_model_fields(*complete, nlos_correlation=0.0),
        "… plus MIBC's score": fit_with_extra_feature(compute_mibc_scores, train, test),
        "… plus FCE's membership": fit_with_extra_feature(compute_fce_scores, train, test),
    }


def run_split(survey, seed):
    split, folds = split_survey(survey, "link", DEFAULT_FOLD_COUNT, seed), []
    for k in range(split.fold_count):
        rows = split.select_test_rows(k)
        variants = fit_variants(split.survey.take(split.fold != k), split.survey.take(rows))
        models, range_likelihoods = ({name: pair[part] for name, pair in variants.items()} for part in (0, 1))
        folds.append(Fold(rows, {"least-squares": LeastSquaresEstimator()} | models, range_likelihoods))
    config = SweepConfig.from_folds(split, folds, RingLayout(5, is_jittered=True), seed)
    return run_trials(config, P_NLOS_VALUES, TRIAL_COUNT)["summary"]


def main(path, cir=None):
    survey = read_survey(path, cir=cir)
    tables = [run_split(survey, seed) for seed in range(SPLIT_COUNT)]
    print("| Variant | Mean error, m | Outage | Coverage |\n| --- | --- | --- | --- |")
    for name in dict.fromkeys(tables[0]["method"]):
        cells = (
            " / ".join(f"{v:.3f}" for v in np.mean([t[column][t["method"] == name] for t in tables], axis=0))
            for column in ("mean_m", "outage_0.5m", "coverage95")
        )
        print(f"| {name} | {' | '.join(cells)} |".replace("nan / nan / nan", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])

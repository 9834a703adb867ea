"""Accuracy on public measurements, always on links that the model never saw."""

import numpy as np
import pandas as pd
import pytest

import firstpath as fp

SPLITS = range(3)


def sample_links(table, count, seed):
    links = np.random.default_rng(seed).permutation(table.link.unique())
    return table[table.link.isin(links[:count])]


def compute_mean_error(rounds, model):
    """rounds: a table of equal rounds, with each row's anchor and tag. The model "plain" is least squares."""
    count = rounds.anchor.nunique()
    columns = {name: rounds[name].to_numpy().reshape(-1, count) for name in rounds}
    anchors, tags = (
        np.stack([columns[f"{end}_{axis}"] for axis in "xyz"], axis=-1) for end in ("anchor", "tag")
    )
    if model == "plain":
        found = fp.multilaterate(anchors, columns["range_m"], height=tags[:, 0, 2])
    else:
        diagnostics = {name: columns[name] for name in (model.needs[1:] if model else ())}
        locator = fp.Locator(anchors[0], model, anchor_ids=columns["anchor"][0])
        found = locator.locate_many(
            columns["range_m"], anchors=anchors, height=tags[:, 0, 2], **diagnostics
        ).position
    return np.linalg.norm(found - tags[:, 0], axis=1).mean()


def split_graz(data, seed):
    table, rng = pd.read_csv(data / "graz/survey.csv"), np.random.default_rng(seed)
    test = sample_links(table, 120, seed)
    rounds = test.sample(5_000, replace=True, random_state=seed)
    angles = 2 * np.pi * (np.arange(5_000) + rng.uniform(-0.25, 0.25, 5_000)) / 5
    x, y = rounds.true_range_m * np.sin(angles), rounds.true_range_m * np.cos(angles)
    ring = {"anchor": np.arange(5_000) % 5, "anchor_x": x, "anchor_y": y}
    return table.drop(test.index), rounds.assign(**ring, anchor_z=0.0, tag_x=0.0, tag_y=0.0, tag_z=0.0)


def split_room(data, seed):
    table = pd.read_csv(data / "room/ranges.csv.gz").query("round % 16 == 0")
    test = table.point.isin(np.random.default_rng(seed).permutation(table.point.unique())[:70])
    return table[~test], table[test]


@pytest.mark.parametrize("split", [split_graz, split_room])
def test_any_survey_beats_the_default_model_which_beats_least_squares(data, split):
    errors = []
    for seed in SPLITS:
        survey, rounds = split(data, seed)
        models = [fp.fit(sample_links(survey, count, seed)) for count in (12, 50, None)]
        errors.append([compute_mean_error(rounds, model) for model in ("plain", None, *models)])
    plain, default, *fitted = np.mean(errors, axis=0)
    assert max(fitted) < 1.05 * default < plain, np.mean(errors, axis=0)

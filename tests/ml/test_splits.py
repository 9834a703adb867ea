import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.ml.splits import (
    compute_class_weights,
    make_group_folds,
    sample_classes,
    sample_rows,
    sample_rows_per_group,
)

groupings = st.lists(st.integers(-5, 20), min_size=1, max_size=80).map(np.array)


@given(groupings, st.integers(2, 6))
def test_folds_cover_each_row_once_and_split_no_group(groups, count):
    folds = make_group_folds(groups, count)
    assert (np.sum(folds, axis=0) == 1).all()
    assert len(folds) == min(count, len(set(groups)))
    assert all(test.any() and not set(groups[test]) & set(groups[~test]) for test in folds)


@given(groupings, st.integers(1, 4))
def test_rows_per_group_are_limited(groups, max_count):
    rows = sample_rows_per_group(groups, max_count)
    assert (np.diff(rows) > 0).all()
    assert all((groups[rows] == group).sum() == min(max_count, (groups == group).sum()) for group in groups)


@given(groupings, st.integers(1, 30))
def test_a_sample_reaches_as_many_groups_as_it_can(groups, max_count):
    rows = sample_rows(groups, max_count, 3)
    assert len(rows) <= max_count
    assert len(set(groups[rows])) == min(max_count, len(set(groups)))


def test_rare_class_is_sampled_and_reweighted():
    links = np.arange(1000)
    is_positive = links < 10
    rows = sample_classes(is_positive, links, 20, 1)
    assert is_positive[rows].sum() == 10
    assert np.average(
        is_positive[rows], weights=compute_class_weights(is_positive, links, rows)
    ) == pytest.approx(0.01)

"""Splits and samples by link. Rows of one link are near duplicates, so a split by row leaks data."""

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Bools, Floats, Ints


def encode_groups(groups: ArrayLike) -> Ints:
    """Each row's group as a number from 0 up, with no gaps."""
    return np.unique(np.asarray(groups), return_inverse=True)[1].astype(np.int64, copy=False)


def make_group_folds(groups: ArrayLike, count: int = 5, seed: int = 0) -> list[Bools]:
    """Test masks that cover every row once and split no group. With few groups there is one mask each."""
    codes = encode_groups(groups)
    group_count = int(codes.max(initial=-1)) + 1
    fold = (np.random.default_rng(seed).permutation(group_count) % count)[codes]
    return [fold == k for k in range(min(count, group_count))]


def sample_rows_per_group(groups: ArrayLike, max_count: int, seed: int = 0) -> Ints:
    """The indices, in order, of up to `max_count` rows drawn at random from each group."""
    codes = encode_groups(groups)
    order = np.argsort(codes + np.random.default_rng(seed).random(len(codes)))
    sizes = np.bincount(codes)
    rank = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.sort(order[rank < max_count])


def sample_rows(groups: ArrayLike, max_count: int, per_group: int, seed: int = 0) -> Ints:
    """At most `max_count` rows, from as many groups as possible, and no more than `per_group` from each."""
    codes = encode_groups(groups)
    group_count = int(codes.max(initial=0)) + 1
    rows = sample_rows_per_group(codes, max(1, min(per_group, max_count // group_count)), seed)
    if len(rows) > max_count:
        rows = np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))
    return rows


def count_group_sizes(codes: Ints) -> Ints:
    """For each row, how many rows its group has."""
    return np.bincount(codes)[codes]


def sample_classes(is_positive: Bools, codes: Ints, max_count: int, per_group: int) -> Ints:
    """`sample_rows` within each of two classes, so that a rare class is never lost."""
    max_class_size = max(np.count_nonzero(is_positive), np.count_nonzero(~is_positive))
    if max_class_size <= max_count and np.bincount(codes).max() == 1:
        return np.arange(len(codes))
    classes = np.flatnonzero(~is_positive), np.flatnonzero(is_positive)
    return np.sort(np.concatenate([rows[sample_rows(codes[rows], max_count, per_group)] for rows in classes]))


def compute_class_weights(is_positive: Bools, codes: Ints, sample: Ints) -> Floats:
    """Weights for a sample of rows that sum to one per group, and restore the class proportions."""
    weights, class_indices = 1.0 / count_group_sizes(codes[sample]), is_positive[sample].astype(np.intp)
    fractions = np.bincount(is_positive, 1.0 / count_group_sizes(codes))
    return (
        weights
        * (fractions / np.bincount(class_indices, weights))[class_indices]
        * weights.sum()
        / fractions.sum()
    )

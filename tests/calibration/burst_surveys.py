"""Surveys made of bursts, for the tests of calibration."""

import numpy as np

from firstpath.core.measurements import Ids, Measurements


def make_table(**columns):
    """Measurements from columns that broadcast together. `anchor`, `tag` and `link` become ids."""
    arrays = dict(zip(columns, np.broadcast_arrays(*map(np.atleast_1d, columns.values())), strict=True))
    ids = {
        name: Ids.from_values(arrays.pop(name).ravel().tolist())
        for name in ("anchor", "tag", "link")
        if name in arrays
    }
    return Measurements({name: column.astype(float).ravel() for name, column in arrays.items()}, ids)


def make_survey(true_m, error_m, *, repeats=1, noise_m=0.02, seed=0, **columns):
    """A link for each true distance. `error_m` is one a link, or one for each of a link's repeats."""
    count = len(true_m)
    true_m, error_m = (
        np.reshape(true_m, (count, 1)),
        np.broadcast_to(np.transpose(error_m), (repeats, count)).T,
    )
    noise = np.random.default_rng(seed).normal(0, noise_m, (count, repeats))
    by_link = {name: np.reshape(column, (-1, 1)) for name, column in columns.items()}
    links = np.arange(count)[:, None]
    return make_table(range_m=true_m + error_m + noise, true_range_m=true_m, link=links, **by_link)


def compute_bias(calibration, range_m, **ids):
    """Return the bias that `calibration` subtracts from `range_m`."""
    rows = make_table(range_m=range_m, **ids)
    return rows.range_m - calibration.calibrate_ranges(rows)

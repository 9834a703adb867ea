"""`Model`: a range calibration followed by an error model."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from firstpath.calibration.kernels.bias_table import calibrate_ranges
from firstpath.calibration.range_calibration import NO_CALIBRATION, Calibration
from firstpath.core.arrays import Array, Floats, Ints, as_floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.error_models.base import CalibratedRanges, ErrorModel
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.features import INPUT_COLUMNS, PER_SYMBOL_COLUMNS, ROWS_PER_SLICE, stack_readings
from firstpath.error_models.mixture.kernels import fill_likelihoods
from firstpath.error_models.mixture.model import DEFAULT_ERROR_MODEL
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.error_models.serialization import load_model_fields, save_model_fields
from firstpath.utils.atomic_write import FilePath
from firstpath.utils.jit.decorators import bind_kernel
from firstpath.utils.parallel import fill_rows

NOMINAL_RANGE_M = 5.0  # the range feature of a `tdoa_m` or `toa_m` row, whose distance is unknown


class ErrorModelInputs(NamedTuple):
    """n rows in the layout of `mixture.kernels.write_likelihoods`."""

    readings: Floats  # (len(READINGS), n)
    cir: Array | None  # (n, taps)
    slots: Ints  # (n,) each row's index into `Calibration.curves`
    offsets_m: Floats  # (n,) each row's tag offset


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A site's calibration and error model, from `fit` or `load`. Immutable, so threads may share one.

    Attributes
    ----------
    calibration : Calibration
        Removes each anchor's and tag's bias.
    error_model : ErrorModel
        Gives each calibrated range a likelihood of the true distance.
    per_symbol : bool
        Whether amplitudes are divided by ``preamble_count``, which is so if the training data had it.
    report : str
        What the model was fitted on, and its gain on held-out data.
    """

    calibration: Calibration
    error_model: ErrorModel
    per_symbol: bool = False
    report: str = ""

    @property
    def method(self) -> str:
        return self.error_model.method

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The columns that a table must have; ``cir`` stands for the waveform."""
        columns = {"range_m", *self.error_model.required_columns}
        if unknown := sorted(columns - set(INPUT_COLUMNS)):
            raise InputError(f"required_columns must be among {', '.join(INPUT_COLUMNS)}; got {unknown}")
        if self.per_symbol and columns & PER_SYMBOL_COLUMNS:
            columns.add("preamble_count")
        return tuple(name for name in INPUT_COLUMNS if name in columns)

    @property
    def common_bias_std_m(self) -> float:
        return self.error_model.common_bias_std_m

    @property
    def nlos_fraction(self) -> float:
        return self.error_model.nlos_fraction

    @property
    def nlos_correlation(self) -> float:
        return self.error_model.nlos_correlation

    @property
    def position_std_m(self) -> float:
        return self.calibration.position_std_m

    def find_unknown_anchors(self, names: Iterable[str]) -> list[str]:
        """Return the anchors among `names` that get the pooled calibration, having none of their own."""
        known = set(self.calibration.anchors)
        return [name for name in names if name not in known] if known else []

    def check_columns(self, present: Collection[str]) -> None:
        """Raise `InputError` unless `present` includes every column of `needs`."""
        if missing := [name for name in self.needs if name not in present]:
            names = ", ".join("the waveform (cir)" if name == "cir" else name for name in missing)
            raise InputError(
                f"the model needs {names}, which these measurements lack; "
                "supply what is missing, or fit a model on a survey without it"
            )

    def prepare_inputs(self, rows: Measurements) -> ErrorModelInputs:
        """Check the columns of `rows`, and convert them to the kernels' layout."""
        self.check_columns([*rows.numbers, *(() if rows.cir is None else ("cir",))])
        readings = stack_readings(rows.numbers, self.per_symbol)
        curve_indices, offsets_m = self.calibration.get_row_corrections(rows)
        if rows.has_time_differences:
            # The range is a feature too, so a nominal one stands in, and the offset turns it into the value.
            values_m = self.calibration.calibrate_time_differences(rows)
            is_difference = np.isnan(rows.range_m) & np.isfinite(values_m)
            readings[RANGE, is_difference], calibrated_m = NOMINAL_RANGE_M, np.empty(len(rows))
            calibrate_ranges(self.calibration.curves, curve_indices, readings[RANGE], calibrated_m)
            offsets_m = np.where(is_difference, calibrated_m - values_m, offsets_m)
        return ErrorModelInputs(readings, rows.cir if "cir" in self.needs else None, curve_indices, offsets_m)

    def make_warm_up_inputs(self) -> list[ErrorModelInputs]:
        """Return one empty row for each waveform dtype that the kernels must be compiled for."""
        numbers = dict.fromkeys(self.needs, np.full(1, np.nan))
        waveforms = [np.zeros((1, 8), dtype) for dtype in (np.float32, np.complex64)]
        return [
            self.prepare_inputs(Measurements(numbers, {}, cir))
            for cir in (waveforms if "cir" in self.needs else [None])
        ]

    def predict_likelihoods(self, rows: Measurements) -> Floats:
        """Return the likelihood of each row's true distance, shape (rows, LIKELIHOOD_SIZE).

        For a `tdoa_m` or `toa_m` row, it is the likelihood of one link, centred on the calibrated value.
        """
        return self.predict_from_inputs(self.prepare_inputs(rows))

    def predict_from_inputs(self, model_inputs: ErrorModelInputs) -> Floats:
        """Like `predict_likelihoods`, for rows that are already in the kernels' layout."""
        readings, cir, curve_indices, offsets_m = model_inputs
        row_count, curves = len(curve_indices), self.calibration.curves
        if (parameters := self.error_model.kernel_parameters) is not None:
            out = np.empty((row_count, LIKELIHOOD_SIZE))
            return fill_rows(fill_likelihoods, (parameters, curves, *model_inputs), out, ROWS_PER_SLICE)
        ranges_m = np.empty(row_count)
        calibrate_ranges(curves, curve_indices, readings[RANGE], ranges_m)
        predicted = self.error_model.predict_likelihoods(
            CalibratedRanges(ranges_m - offsets_m, readings, cir)
        )
        # The solvers' kernels do not check bounds.
        return as_floats(predicted, "the result of predict_likelihoods", row_count, LIKELIHOOD_SIZE)

    def bind_predictor(self, model_inputs: ErrorModelInputs, range_likelihoods: Floats) -> Callable[[], None]:
        """Return a function that recomputes `range_likelihoods` after `model_inputs` changes in place."""
        if (parameters := self.error_model.kernel_parameters) is not None:
            inputs = parameters, self.calibration.curves, *model_inputs
            return bind_kernel(fill_likelihoods, *inputs, 0, len(range_likelihoods), range_likelihoods)
        return lambda: np.copyto(range_likelihoods, self.predict_from_inputs(model_inputs))

    def save(self, path: FilePath) -> None:
        """Write the model to `path`, atomically. The file holds JSON and numeric arrays, and no code."""
        save_model_fields(path, self.calibration, self.error_model, self.per_symbol, self.report)

    def __repr__(self) -> str:
        return f"<Model {self.method}, calibration {self.calibration.kind}, needs {', '.join(self.needs)}>"


DEFAULT_MODEL = Model(NO_CALIBRATION, DEFAULT_ERROR_MODEL, report="The default error model: ranges only.")


def load(path: FilePath) -> Model:
    """Read a model that `Model.save` or ``firstpath fit`` wrote.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is not a model, is damaged, or has a newer format version.
    """
    try:
        return Model(*load_model_fields(path))
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} cannot be loaded: its contents are malformed ({error})") from None

"""From a user's tables to a model, or to anchor positions. Heavy layers are imported on first use."""

from collections.abc import Collection, Mapping, Sequence

from numpy.typing import ArrayLike

from firstpath.calibration.prefilter import DEFAULT_PREFILTER, check_prefilter
from firstpath.calibration.range_calibration import check_kind
from firstpath.core.defaults import ROUND_WINDOW_S
from firstpath.core.errors import InputError
from firstpath.error_models.base import ErrorModel
from firstpath.error_models.mixture.model import MixtureErrorModel
from firstpath.error_models.model import DEFAULT_MODEL, Model
from firstpath.error_models.registry import get_error_model_class
from firstpath.io.tables.anchors import read_anchors
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.survey import WarningCallback, ignore_warning
from firstpath.io.tables.training_tables import read_training_tables
from firstpath.io.tables.waveforms import Waveforms
from firstpath.self_calibration.anchors.result import AnchorCalibration
from firstpath.utils.progress import Progress, ignore_progress


def fit(
    survey: TableLike | Sequence[TableLike],
    *,
    method: str | type[ErrorModel] = "posterior",
    prefilter: str | None = None,
    calibration: str | None = None,
    cir: Waveforms | Sequence[Waveforms] = None,
    anchors: TableLike = None,
    height: float | None = None,
    columns: Mapping[str, str] | None = None,
    nlos_values: Collection[object] = (),
    true_range_m: ArrayLike | None = None,
    position: ArrayLike | None = None,
    window_s: float = ROUND_WINDOW_S,
    progress: Progress = ignore_progress,
    note: WarningCallback = ignore_warning,
) -> Model:
    """Learn a site's biases and error distribution, from surveys, from logs with no ground truth, or both.

    Parameters
    ----------
    survey : path, DataFrame or mapping of columns, or a list of those
        A table with ``true_range_m``, ``nlos``, or ``tag_x`` and ``tag_y`` is a survey. Any other is a log,
        which needs the anchors' positions.
    method : {"posterior", "adaptive", "hybrid", "global-gpr"} or ErrorModel subclass
        Logs need "posterior".
    prefilter : {"direct", "trimmed", "maxave", "maxcen", "cenave", "cencen"}, optional
        How a burst of repeats becomes one range. By default, chosen on held-out links.
    calibration : {"none", "offset", "linear", "poly3", "poly5", "poly10", "network"}, optional
        Each anchor's regression of bias on range. By default, chosen on held-out links; from a log, a line.
    cir : ndarray of shape (rows, taps) or .npy path, or a list with one for each table, optional
        Channel impulse responses, real or complex.
    anchors : table of anchor, x, y[, z], or mapping from id to position, optional
        In metres.
    height : float, optional
        The tag's z in metres, for tables without their own.
    columns : mapping, optional
        From our column names to the tables', such as ``{"range_mm": "Distance"}``.
    nlos_values : collection, optional
        The values of the ``nlos`` column that mean NLOS. Every other value then means LOS.
    true_range_m : float or array_like of shape (tables,), optional
        Each table's one true distance, in metres.
    position : array_like of shape (tables, 2) or (tables, 3), optional
        The tag's one position during each table, in metres.
    window_s : float
        The maximum duration of a log's round that has no number.
    progress : callable, optional
        Called with the name of a step and its completed fraction.
    note : callable, optional
        Called with a sentence for each thing that was ignored.

    Returns
    -------
    Model
        Its `report` says what it used, what it learned, and what the data could not determine.

    Raises
    ------
    InputError
        If a table is malformed, or its units, coordinates or labels contradict its measurements.
    """
    from firstpath.error_models.training import fit_model

    model_class = get_error_model_class(method)
    check_prefilter(prefilter or DEFAULT_PREFILTER)
    check_kind(calibration or "none")
    progress("Reading", 0.0)
    rows, log = read_training_tables(
        survey, cir=cir, anchors=anchors, height_m=height, columns=columns, nlos_values=nlos_values,
        true_range_m=true_range_m, position=position, window_s=window_s, note=note,
    )  # fmt: skip
    if log is not None and model_class is not MixtureErrorModel:
        raise InputError(f"a log with no ground truth needs method 'posterior'; got {model_class.method!r}")
    model = DEFAULT_MODEL
    if rows is not None:
        model = fit_model(
            rows, method=model_class, prefilter=prefilter, calibration=calibration, progress=progress
        )
    if log is None:
        return model

    from firstpath.self_calibration.error_model import Survey, fit_log

    surveyed = None if rows is None else Survey(rows, model)
    return fit_log(log, surveyed, prefilter=prefilter, calibration=calibration, progress=progress)


def calibrate_anchors(
    log: TableLike,
    anchors: TableLike = None,
    height: float | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    note: WarningCallback = ignore_warning,
) -> AnchorCalibration:
    """Estimate the x and y of anchors from ranges between them, from a tag's log, or from both.

    Parameters
    ----------
    log : path, DataFrame or mapping of columns, or a list of those
        Measurement tables. A row whose `tag` is an anchor's id is a range between two anchors.
    anchors : path, DataFrame, mapping of columns or {id: position}, optional
        What is known. x and y may be blank; `std_m` is their uncertainty, 0 to fix them and 0.5 m if it
        is blank. A z is kept. Without `anchors`, the problem is 2D and nothing is known.
    height : float, optional
        The tag's z in metres, under anchors with z.
    columns : mapping, optional
        From our column names to those of `log`.
    note : callable, optional
        Is called with a sentence on each thing that was left out.

    Returns
    -------
    AnchorCalibration
        Accepted wherever `anchors` are. Its `report` names the anchors that need attention.

    Raises
    ------
    InputError
        If a table is invalid, or the measurements connect fewer than three anchors.
    """
    from firstpath.io.tables.anchor_logs import read_log_rows, split_logs
    from firstpath.self_calibration.anchors.calibration import estimate_anchor_positions

    initial = None if anchors is None else read_anchors(anchors, allow_unknown=True)
    tables = log if isinstance(log, list | tuple) else [log]
    if not tables:
        raise InputError("log must hold at least one table; got an empty list")
    rows = [read_log_rows(table, initial, columns, note) for table in tables]
    return estimate_anchor_positions(*split_logs(rows, initial, height, note))

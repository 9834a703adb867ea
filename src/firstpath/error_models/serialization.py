"""The mapping between a model's fields and the keys of a model file. Stored keys never change."""

from collections.abc import Mapping
from typing import Any

from firstpath.calibration.range_calibration import Calibration
from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.error_models.base import ErrorModel
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.model_file import read_model_file, write_model_file
from firstpath.error_models.registry import get_error_model_class
from firstpath.utils.atomic_write import FilePath

CALIBRATION_PREFIX, ERROR_MODEL_PREFIX = "calibration/", "mitigation/"
# The stored names, in the order of FEATURES. A feature may be renamed there, but not here.
_STORED_FEATURES = (
    *("range", "rx_power", "fp_power", "power_gap", "amp1_ratio", "amp3_ratio", "noise", "amp2", "cir_power"),
    *("noise_floor", "energy", "peak", "rise_time", "mean_delay", "delay_spread", "kurtosis"),
)
_KEY_BY_FEATURE = dict(zip(FEATURES, _STORED_FEATURES, strict=True))
_FEATURE_BY_KEY = dict(zip(_STORED_FEATURES, FEATURES, strict=True))


def save_model_fields(
    path: FilePath, calibration: Calibration, error_model: ErrorModel, per_symbol: bool, report: str
) -> None:
    """Write the fields of a `Model` to `path`."""
    metadata = {
        "method": error_model.method,
        "features": [_KEY_BY_FEATURE[name] for name in error_model.features],
        "per_symbol": per_symbol,
        "calibration": calibration.kind,
        "prefilter": calibration.prefilter,
        "anchors": calibration.anchors,
        "tags": calibration.tags,
        "report": report,
    }
    arrays = {CALIBRATION_PREFIX + key: array for key, array in calibration.to_arrays().items()}
    arrays |= {ERROR_MODEL_PREFIX + key: array for key, array in error_model.to_arrays().items()}
    # The oldest version that holds the model, so that a gateway need not be upgraded to read a survey's.
    version = 2 if calibration.has_uncertainty else 1
    write_model_file(path, version, metadata, arrays)


def load_model_fields(path: FilePath) -> tuple[Calibration, ErrorModel, bool, str]:
    """Read the fields of a `Model` from `path`. Malformed contents raise ValueError, KeyError or the like."""
    metadata, arrays = read_model_file(path)
    model_class, feature_keys = get_error_model_class(metadata["method"]), _get_names(metadata, "features")
    if unknown := sorted(set(feature_keys) - _FEATURE_BY_KEY.keys()):
        raise InputError(
            f"it uses features that this version lacks ({', '.join(unknown)}); upgrade firstpath"
        )
    calibration = Calibration.from_arrays(
        metadata["calibration"],
        metadata["prefilter"],
        _get_names(metadata, "anchors"),
        _get_names(metadata, "tags"),
        _select_arrays(arrays, CALIBRATION_PREFIX),
    )
    features = tuple(_FEATURE_BY_KEY[key] for key in feature_keys)
    error_model = model_class.from_arrays(features, _select_arrays(arrays, ERROR_MODEL_PREFIX))
    return calibration, error_model, bool(metadata["per_symbol"]), str(metadata["report"])


def _select_arrays(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _get_names(metadata: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = metadata[key]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{key} is not a list of strings")
    return tuple(names)

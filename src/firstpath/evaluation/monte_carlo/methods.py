"""The methods that a sweep compares: built-in names, and users' error models, estimators and functions."""

import copy
import pkgutil
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firstpath.calibration.range_calibration import NO_CALIBRATION
from firstpath.core.errors import InputError
from firstpath.core.estimator import Estimator
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.base import ErrorModel
from firstpath.error_models.model import DEFAULT_MODEL, Model, load
from firstpath.error_models.registry import METHODS, get_error_model_class, is_error_model_class
from firstpath.evaluation.baselines import CauchyEstimator, LeastSquaresEstimator
from firstpath.evaluation.cross_validation import Trainer, TrainingSet, make_model_trainer
from firstpath.evaluation.monte_carlo.trials import LinkPool, TrialDesign, select_diagnostics
from firstpath.self_calibration.error_model import fit_log

type MethodLike = str | Model | ErrorModel | Estimator | type | Callable[..., ArrayLike]

MODEL_FILE_SUFFIX = ".model"
LEAST_SQUARES = "least-squares"
SELF_CALIBRATED = "self-calibrated"
SELF_CALIBRATION_ROUNDS = 1500
DEFAULT_METHODS = (LEAST_SQUARES, "robust", *METHODS)
_PARAMETER_FREE_METHODS: dict[str, Model | Estimator] = {
    LEAST_SQUARES: LeastSquaresEstimator(),
    "robust": CauchyEstimator(),
    "untrained": DEFAULT_MODEL,
}

_USER_CODE_LOCK = threading.Lock()  # a user's estimator need not be thread-safe


class Method(NamedTuple):
    """A resolved entry of `methods`.

    Attributes
    ----------
    name : str
        The value in the `method` column.
    train : callable
        From a fold's `TrainingSet` to a `Model` or an `Estimator`.
    is_prefitted : bool
        Whether it is a model that was fitted outside the cross-validation.
    local_module : module or None
        The module that defines it, if that is not an installed package.
    """

    name: str
    train: Trainer
    is_prefitted: bool = False
    local_module: ModuleType | None = None


@dataclass(frozen=True)
class UserEstimator:
    """Calls a user's estimator from one thread at a time, and validates its result."""

    name: str
    estimator: Any
    solver = "custom"

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        with _USER_CODE_LOCK:
            result = self.estimator.estimate_positions(rounds)
        shape = result.position.shape if isinstance(result, Fixes) else np.shape(result)
        if shape not in ((rounds.round_count, 2), (rounds.round_count, 3)):
            raise InputError(
                f"method {self.name!r} must return one position for each of {rounds.round_count} rounds; "
                f"got shape {shape}"
            )
        return result if isinstance(result, Fixes) else Fixes.from_positions(result)


@dataclass(frozen=True)
class FunctionEstimator:
    """Calls ``function(anchors, ranges)`` for each round; with ``height=`` too, if the anchors are 3D."""

    function: Callable[..., ArrayLike]

    def estimate_positions(self, rounds: RoundBatch) -> list[ArrayLike]:
        if rounds.measurements.has_time_differences:
            raise InputError("a function in methods takes ranges; for TDOA, implement estimate_positions")
        anchors, ranges = (
            np.split(a, rounds.starts[1:-1]) for a in (rounds.anchors, rounds.measurements.range_m)
        )
        keywords = [{} if np.isnan(height) else {"height": height} for height in rounds.heights.tolist()]
        return [self.function(a, r, **k) for a, r, k in zip(anchors, ranges, keywords, strict=True)]


def resolve_methods(
    methods: Sequence[MethodLike] | Mapping[str, MethodLike], design: TrialDesign
) -> list[Method]:
    """Resolve the parameter `methods` of `sweep`. Equal names get a numeric suffix.

    Raises
    ------
    InputError
        If `methods` is empty, or an entry is unknown or cannot be imported.
    """
    if isinstance(methods, str) or not isinstance(methods, Iterable) or not len(methods):
        raise InputError(f"methods must be a list or a dict with at least one entry; got {methods!r}")
    if isinstance(methods, Mapping):
        return [_resolve_method(str(name), value, design) for name, value in methods.items()]
    value_by_name: dict[str, MethodLike] = {}
    for value in methods:
        name = base_name = _get_default_name(value)
        if isinstance(value, str) and value_by_name.get(name) == value:
            continue
        suffixes = count(2)
        while name in value_by_name:
            name = f"{base_name} {next(suffixes)}"
        value_by_name[name] = value
    return resolve_methods(value_by_name, design)


def _get_default_name(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Model):
        return f"fitted {value.method}"
    value = _unwrap_partial(value)
    return str(getattr(value, "method", None) or getattr(value, "__name__", type(value).__name__))


def _resolve_method(name: str, value: Any, design: TrialDesign) -> Method:
    if isinstance(value, str):
        if value in _PARAMETER_FREE_METHODS:
            return Method(name, lambda training_set: _PARAMETER_FREE_METHODS[value])
        if value == SELF_CALIBRATED:
            return Method(name, partial(_train_without_truth, design))
        value = _load_method(value)
    if is_error_model_class(value):
        return Method(
            name, make_model_trainer(get_error_model_class(value)), False, _find_local_module(value)
        )
    if isinstance(value, ErrorModel):
        value = Model(NO_CALIBRATION, value)
    if isinstance(value, Model):
        return Method(name, lambda training_set: value, True, _find_local_module(value.error_model))
    if isinstance(value, Estimator):
        estimator = value() if isinstance(value, type) else value
    elif callable(value) and not isinstance(value, type):
        estimator = FunctionEstimator(value)
    else:
        raise InputError(
            f"method {name!r} must be a name, a Model, an ErrorModel, an Estimator "
            f"or a function of (anchors, ranges); got {value!r}"
        )
    return Method(name, partial(_train_estimator, name, estimator), False, _find_local_module(value))


def _load_method(text: str) -> Any:
    """Return the model file, the `module:name` object or the registered error model that `text` names."""
    if text.endswith(MODEL_FILE_SUFFIX):
        return load(text)
    if ":" in text:
        try:
            return pkgutil.resolve_name(text)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import method {text!r}: {error}") from None
    try:
        return get_error_model_class(text)
    except InputError:
        raise InputError(
            f"methods must be some of {', '.join((*_PARAMETER_FREE_METHODS, SELF_CALIBRATED, *METHODS))}, "
            f"module:name or a {MODEL_FILE_SUFFIX} file; got {text!r}"
        ) from None


def _train_without_truth(design: TrialDesign, training_set: TrainingSet) -> Model:
    """Fit on an unlabelled log: trials of the training links, each link being equally likely."""
    pool = LinkPool.from_rows(training_set.split, training_set.rows)
    p_nlos, rng = pool.nlos_link_count / pool.link_count, np.random.default_rng(0)
    block = pool.draw_trials(SELF_CALIBRATION_ROUNDS, p_nlos, design, rng)
    return fit_log(block.to_round_batch(select_diagnostics(training_set.split.survey, pool.survey_rows)))


def _train_estimator(name: str, estimator: Any, training_set: TrainingSet) -> UserEstimator:
    """Fit a copy of `estimator` on the training rows, if it has a `fit` method."""
    if hasattr(estimator, "fit"):
        with _USER_CODE_LOCK:
            estimator = copy.deepcopy(estimator)
            estimator.fit(training_set.copy_survey())
    return UserEstimator(name, estimator)


def _unwrap_partial(value: Any) -> Any:
    return value.func if isinstance(value, partial) else value


def _find_local_module(value: Any) -> ModuleType | None:
    module = sys.modules.get(getattr(_unwrap_partial(value), "__module__", ""))
    if module is None or module.__name__.partition(".")[0] == "firstpath":
        return None
    library_directories = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
    return None if (getattr(module, "__file__", None) or "").startswith(library_directories) else module

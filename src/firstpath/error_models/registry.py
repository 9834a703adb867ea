"""Error model classes by method name."""

from firstpath.core.errors import InputError
from firstpath.error_models.base import ErrorModel
from firstpath.error_models.baselines.model import BASELINES
from firstpath.error_models.mixture.model import MixtureErrorModel

_BUILT_IN: tuple[type[ErrorModel], ...] = (MixtureErrorModel, *BASELINES)
_CLASS_BY_METHOD = {model_class.method: model_class for model_class in _BUILT_IN}
METHODS = tuple(_CLASS_BY_METHOD)  # the built-in ones


def register_error_model[T: ErrorModel](model_class: type[T]) -> type[T]:
    """Make a class available to `fit` and `load` under its `method` name. Usable as a decorator.

    Raises
    ------
    InputError
        If `model_class` is not an `ErrorModel` subclass with a `method`, or that name is built in.
    """
    method = get_error_model_class(model_class).method
    if method in METHODS:
        raise InputError(f"method {method!r} is built in; choose another name for {model_class.__name__}")
    _CLASS_BY_METHOD[method] = model_class
    return model_class


def is_error_model_class(value: object) -> bool:
    """Return whether `value` is a subclass of `ErrorModel`."""
    return isinstance(value, type) and ErrorModel in value.__mro__


def get_error_model_class(method: str | type[ErrorModel]) -> type[ErrorModel]:
    """Return the class registered as `method`. A class is validated and returned as it is."""
    if isinstance(method, str):
        if method not in _CLASS_BY_METHOD:
            raise InputError(
                f"method must be one of {', '.join(_CLASS_BY_METHOD)}, "
                f"or a name added by register_error_model; got {method!r}"
            )
        return _CLASS_BY_METHOD[method]
    if not (is_error_model_class(method) and isinstance(getattr(method, "method", None), str)):
        raise InputError(
            f"method must be a name, or an ErrorModel subclass that sets `method`; got {method!r}"
        )
    return method

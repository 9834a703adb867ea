"""The scikit-learn estimator interface, without importing scikit-learn."""

import math
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Array, Bools, Floats, Ints, as_finite, as_floats, check_shape
from firstpath.core.errors import InputError
from firstpath.ml.splits import encode_groups


class BaseEstimator:
    """Hyperparameters are dataclass fields, and fitted attributes end in an underscore."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    n_features_in_: int

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **options: Any) -> Self:
        if unknown := options.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no option {min(unknown)!r}")
        vars(self).update(options)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        estimator_type = "classifier" if isinstance(self, Classifier) else None
        estimator_type = "regressor" if isinstance(self, Regressor) else estimator_type
        return Tags(
            estimator_type=estimator_type,
            target_tags=TargetTags(required=estimator_type is not None),
            classifier_tags=ClassifierTags(multi_class=False) if estimator_type == "classifier" else None,
            regressor_tags=RegressorTags() if estimator_type == "regressor" else None,
        )

    def _validate_training_data(self, X: ArrayLike, groups: ArrayLike | None) -> tuple[Floats, Ints]:
        """The checked features, and each row's link. Without `groups`, each row is a link.

        Until `fit` ends by setting `n_features_in_`, the estimator counts as unfitted.
        """
        vars(self).pop("n_features_in_", None)
        X = as_finite(X, "X", None, None)
        if X.size == 0:
            raise InputError(f"X must have at least one row and one feature; got shape {X.shape}")
        if groups is None:
            return X, np.arange(len(X))
        check_shape(np.asarray(groups), "groups", len(X))
        return X, encode_groups(groups)

    def _validate_queries(self, X: ArrayLike) -> Floats:
        if not hasattr(self, "n_features_in_"):
            raise InputError(f"this {type(self).__name__} is not fitted yet: call fit first")
        X = as_floats(X, "X")
        if X.shape[1:] == (self.n_features_in_,) and math.isfinite(np.vdot(X, X)):
            return X  # the full check would take longer than a prediction
        return as_finite(X, "X", None, self.n_features_in_)

    def _check_positive(self, *names: str) -> None:
        """Require each named parameter to be its default, or a positive number of its default's type."""
        for name in names:
            value, default = getattr(self, name), getattr(type(self), name)
            number_type, description = (Integral, "integer") if isinstance(default, int) else (Real, "number")
            if value is not default and not (
                isinstance(value, number_type) and 0.0 < float(value) < math.inf
            ):
                raise InputError(f"{name} must be a positive {description}; got {value!r}")


class Classifier(BaseEstimator):
    """A binary classifier. The second label in sorted order (NLOS, or severe) is the positive class."""

    classes_: Array

    def decision_function(self, X: ArrayLike) -> Floats:
        raise NotImplementedError

    def predict(self, X: ArrayLike) -> Array:
        """Return the label of each row of X: (rows, features)."""
        is_positive = self.decision_function(X) > 0.0
        return self.classes_[is_positive.astype(np.intp)]

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the accuracy on X: (rows, features), given the true labels y: (rows,)."""
        return float(np.mean(self.predict(X) == np.asarray(y)))


class Regressor(BaseEstimator):
    def predict(self, X: ArrayLike) -> Any:
        raise NotImplementedError

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return R^2 on X: (rows, features), given the true targets y: (rows,)."""
        predicted = self.predict(X)
        y = as_finite(y, "y", len(predicted))
        return float(1.0 - np.mean(np.square(y - predicted)) / y.var())


def encode_two_classes(y: ArrayLike, count: int) -> tuple[Array, Bools]:
    """Return the two labels in sorted order, and a mask of the rows that have the second."""
    labels = np.asarray(y)
    check_shape(labels, "y", count)
    if labels.dtype.kind == "f":
        as_finite(labels, "y")
    classes = np.sort(labels[[0, int(np.argmax(labels != labels[0]))]])
    is_positive = labels == classes[1]
    if is_positive.all() or not (is_positive | (labels == classes[0])).all():
        raise InputError(f"y must hold exactly two classes; got {len(np.unique(labels))}")
    return classes, is_positive

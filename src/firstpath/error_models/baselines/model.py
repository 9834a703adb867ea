"""The published methods as error models. Evaluating one needs neither SciPy nor OSQP."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from firstpath.core.arrays import Array, Bools, Floats, Ints, as_finite, as_floats
from firstpath.core.errors import InputError
from firstpath.error_models.base import CalibratedRanges, ErrorModel, TrainingData
from firstpath.error_models.baselines.kernels import (
    LOS_BASE,
    NLOS_BASE,
    OUT_OF_DOMAIN,
    PackedBaseline,
    fill_likelihoods,
)
from firstpath.error_models.feature_kernels import FEATURE_COUNT, FEATURES
from firstpath.error_models.features import select_usable_features
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.ml.fce import build_prior_table
from firstpath.ml.rbf import Basis, Expansion
from firstpath.utils.parallel import fill_rows
from firstpath.utils.progress import Progress

MIN_EXTRAPOLATION_MARGIN = 1.0  # features are logs, so this is a factor of e
ROWS_PER_THREAD = 1000

# The model file's key prefixes for the NLOS classifier and the two experts, and its keys for `FceBlend`.
_EXPANSION_KEYS = ("gate", "mild", "severe")
_BLEND_KEYS = {
    "factors": "blend_factors",
    "weights": "blend_weights",
    "priors": "blend_priors",
    "is_severe": "blend_severe",
}


class FceBlend(NamedTuple):
    """The FCE parameters that blend the mild and the severe expert."""

    factors: Ints  # indices into the model's features
    weights: Floats  # (factors,)
    priors: Floats  # (priors, factors)
    is_severe: Bools  # (priors,)


NO_BLEND = FceBlend(np.empty(0, np.int64), np.empty(0), np.empty((0, 0)), np.empty(0, np.bool_))


@dataclass(frozen=True, eq=False)
class BaselineErrorModel(ErrorModel):
    """The structure that the published methods share; kernels.py states how its parts combine."""

    uses_posterior: ClassVar[bool] = False
    selects_los_ranges: ClassVar[bool] = True  # so only if the method has an NLOS classifier

    feature_names: tuple[str, ...]
    feature_bounds: Floats  # (2, features): the minimum and maximum in the survey
    expansions: tuple[Expansion, ...]  # the NLOS classifier's log odds, the mild expert, the severe expert
    blend: FceBlend
    variances: Floats  # (5,), indexed as in kernels.py

    @classmethod
    def fit(cls, training_data: TrainingData, progress: Progress) -> Self:
        from firstpath.error_models.baselines.fitting import fit_baseline  # imports SciPy and OSQP

        ranges, errors_m, nlos, links, _ = training_data
        features = ranges.compute_features()
        names = select_usable_features(features)
        return fit_baseline(cls, features, names, ranges.range_m, errors_m, nlos, links, progress)

    @property
    def features(self) -> tuple[str, ...]:
        return self.feature_names

    def predict_likelihoods(self, ranges: CalibratedRanges) -> Floats:
        return self.predict_from_features(ranges.compute_features(), ranges.range_m)

    def predict_from_features(self, features: Floats, ranges: Floats) -> Floats:
        """Return (n, LIKELIHOOD_SIZE) likelihoods from (n, FEATURE_COUNT) features and (n,) ranges."""
        features = as_floats(features, "features", len(ranges), FEATURE_COUNT)
        inputs = self._packed, features, as_floats(ranges, "ranges", len(features))
        return fill_rows(fill_likelihoods, inputs, np.empty((len(ranges), LIKELIHOOD_SIZE)), ROWS_PER_THREAD)

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"box": self.feature_bounds, "variances": self.variances}
        arrays |= {key: getattr(self.blend, field) for field, key in _BLEND_KEYS.items()}
        for name, (basis, weights, offset) in zip(_EXPANSION_KEYS, self.expansions, strict=True):
            arrays[f"{name}_points"], arrays[f"{name}_transform"] = basis.points, basis.transform
            arrays[f"{name}_weights"], arrays[f"{name}_offset"] = weights, np.array([offset])
        return arrays

    @classmethod
    def from_arrays(cls, features: tuple[str, ...], arrays: Mapping[str, Array]) -> Self:
        def read_array(name: str, *shape: int | None) -> Floats:
            if name not in arrays:
                raise InputError(f"the model lacks its array {name}")
            return as_finite(arrays[name], f"the model's array {name}", *shape)

        def read_expansion(name: str) -> Expansion:
            points = read_array(f"{name}_points", None, feature_count)
            with np.errstate(over="ignore", invalid="ignore"):  # the kernel treats overflow as out of domain
                basis = Basis(points, read_array(f"{name}_transform", feature_count, feature_count))
            return Expansion(
                basis, read_array(f"{name}_weights", len(points)), read_array(f"{name}_offset", 1).item()
            )

        feature_count = len(features)
        if not 0 < feature_count == len(set(features) & set(FEATURES)):
            raise InputError(f"the model's features must be distinct names among {', '.join(FEATURES)}")
        bounds, variances = read_array("box", 2, feature_count), read_array("variances", OUT_OF_DOMAIN + 1)
        if (bounds[0] > bounds[1]).any():
            raise InputError("the model's array box has a lower bound above its upper bound")
        if variances.min() < 0.0 or variances[[LOS_BASE, NLOS_BASE, OUT_OF_DOMAIN]].min() == 0.0:
            raise InputError("the model's variances must be positive")
        factors = read_array("blend_factors", None)
        if len(factors) > feature_count or not np.isin(factors, range(feature_count)).all():
            raise InputError("the model's factors are not among its features")
        weights, priors = (
            read_array("blend_weights", len(factors)),
            read_array("blend_priors", None, len(factors)),
        )
        if (weights < 0.0).any() or (priors < 0.0).any():
            raise InputError("the model's factor weights and priors must not be negative")
        blend = FceBlend(
            factors.astype(np.int64), weights, priors, read_array("blend_severe", len(priors)) != 0.0
        )
        return cls(features, bounds, tuple(map(read_expansion, _EXPANSION_KEYS)), blend, variances)

    @cached_property
    def _packed(self) -> tuple[Any, ...]:
        # A range beyond those surveyed is no anomaly.
        margins = np.maximum(self.feature_bounds[1] - self.feature_bounds[0], MIN_EXTRAPOLATION_MARGIN)
        margins[[name == "range" for name in self.features]] = np.inf
        bases = [expansion.basis for expansion in self.expansions]
        packed = PackedBaseline(
            has_classifier=self.selects_los_ranges,
            columns=np.array([FEATURES.index(name) for name in self.features], dtype=np.int64),
            bounds=as_floats(np.vstack([self.feature_bounds, margins]), "box"),
            frames=np.array([basis.frame for basis in bases]),
            terms=as_floats(np.hstack([basis.terms[:, : len(basis)] for basis in bases]), "terms"),
            weights=np.concatenate([expansion.weights for expansion in self.expansions]),
            edges=np.cumsum([0, *map(len, bases)], dtype=np.int64),
            offsets=np.array([expansion.offset for expansion in self.expansions]),
            factors=self.blend.factors,
            factor_weights=self.blend.weights,
            prior_table=build_prior_table(self.blend.priors, self.blend.is_severe),
            variances=self.variances,
        )
        return tuple(packed)


class AdaptiveErrorModel(BaselineErrorModel):
    """MIBC identifies NLOS ranges, and F-GPR corrects them."""

    method = "adaptive"


class HybridErrorModel(BaselineErrorModel):
    """An LS-SVM classifier identifies NLOS ranges, and an LS-SVM regressor corrects them."""

    method = "hybrid"


class GlobalGprErrorModel(BaselineErrorModel):
    """One GPR corrects every range."""

    method = "global-gpr"
    selects_los_ranges = False


BASELINES = (AdaptiveErrorModel, HybridErrorModel, GlobalGprErrorModel)

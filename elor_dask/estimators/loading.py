"""Build estimators from settings and from model stores."""

from typing import Any

from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.estimators.elor import ELOR
from elor_dask.estimators.threshold import (
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    ThresholdEstimator,
)
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance, read_model
from elor_dask.store.reading import Location

BASES: dict[str, type[ThresholdEstimator]] = {
    "logistic": OrdinalLogistic,
    "svm": OrdinalSVM,
    "discriminant": OrdinalDiscriminant,
}


def build(base: str, single: bool, arguments: dict[str, Any]) -> OrdinalEstimator:
    """The ensemble gets the arguments that it takes, and the base model those of the rest."""
    outer = {} if single else _taken_by(ELOR, arguments)
    rest = {name: value for name, value in arguments.items() if name not in outer}
    member = BASES[base](**_taken_by(BASES[base], rest))
    return member if single else ELOR(member, **outer)


def _taken_by(estimator: type[OrdinalEstimator], arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in estimator._get_param_names() if name in arguments}


def load(path: Location) -> Any:
    """The fitted estimator in a model store."""
    return estimator_of(*read_model(path))


def estimator_of(model: Model, provenance: Provenance) -> OrdinalEstimator:
    settings = model.settings
    arguments = {**vars(settings), **provenance.arguments, "random_state": settings.seed}
    return build(settings.base, settings.single, arguments)._adopt(model, provenance)

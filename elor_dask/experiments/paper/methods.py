"""Every method, in families that share their fits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from elor_dask.experiments.paper import comparators, svm_comparators
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold
from elor_dask.experiments.paper.members import (
    AdditiveMembers,
    DiscriminantMembers,
    OwnModels,
    SVMMembers,
)
from elor_dask.experiments.paper.protocol import Protocol
from elor_dask.model.settings import Settings


@dataclass(frozen=True, eq=False)
class Family:
    """Each `tuned` method chooses its own candidate. The `learned` fusion takes the first one's.

    `grids` maps each hyperparameter to the field of Protocol that has its values. The last one
    varies fastest.
    """

    tuned: tuple[str, ...]
    fitter: Callable[[Fold], Fitter]
    grids: Mapping[str, str]
    learned: str | None = None

    @property
    def methods(self) -> tuple[str, ...]:
        return (*self.tuned, self.learned) if self.learned else self.tuned

    def candidates(self, protocol: Protocol) -> list[Candidate]:
        values = product(*(getattr(protocol, field) for field in self.grids.values()))
        return [dict(zip(self.grids, chosen, strict=True)) for chosen in values]


_RULES = ("product", "mean", "simple")
_SVM_GRIDS = {"gamma": "gamma", "C": "svm_C"}
_DISCRIMINANT_GRIDS = {"gamma": "gamma", "u": "u"}
_svm = partial(Settings, "svm", kernel="rbf")
_discriminant = partial(Settings, "discriminant", C=None, link="probit", kernel="rbf")

# The slowest families come first, so that a run does not end with one worker busy on one.
FAMILIES = {
    "svm ensemble": Family(
        ("EPS", "EAS", "SS"), partial(SVMMembers, _svm(), _RULES), _SVM_GRIDS, "ELS"
    ),
    "svm": Family(("SVOI",), partial(SVMMembers, _svm(single=True), ()), _SVM_GRIDS),
    "one versus all": Family(("SVMA", "SVMPA"), svm_comparators.OneVersusAllSVM, _SVM_GRIDS),
    "weighted cuts": Family(("OCCW",), svm_comparators.WeightedCuts, _SVM_GRIDS),
    "discriminant ensemble": Family(
        ("EPK", "EAK", "SK"),
        partial(DiscriminantMembers, _discriminant(), _RULES),
        _DISCRIMINANT_GRIDS | {"C": "discriminant_C"},
        "ELK",
    ),
    "additive ensemble": Family(("ELA",), AdditiveMembers, {}),
    "gradient boosting": Family(("GB",), comparators.GradientBoosting, {"rounds": "rounds"}),
    "one versus one": Family(("SVM1",), svm_comparators.OneVersusOneSVM, _SVM_GRIDS),
    "discriminant": Family(
        ("KDO",), partial(DiscriminantMembers, _discriminant(single=True), ()), _DISCRIMINANT_GRIDS
    ),
    "logistic ensemble": Family(
        ("EPL",), partial(OwnModels, Settings(), _RULES[:1]), {"C": "logistic_C"}, "ELL"
    ),
    "tree cuts": Family(("OCC",), comparators.TreeCuts, {"leaf_rows": "leaf_rows"}),
    "extreme machine": Family(
        ("ELMOR",), comparators.ExtremeLearningMachine, {"hidden_units": "hidden_units"}
    ),
    "proportional odds": Family(
        ("POM",), partial(OwnModels, Settings(single=True, C=np.inf), ()), {}
    ),
    "adaboost": Family(("AdaB",), comparators.AdaBoost, {}),
}
FAMILY_OF = {method: name for name, family in FAMILIES.items() for method in family.methods}
METHODS = (
    *("EPS", "EAS", "SS", "SVOI", "EPK", "EAK", "SK", "KDO"),
    *("OCCW", "OCC", "ELMOR", "POM", "SVM1", "SVMA", "SVMPA", "AdaB"),
    *("ELS", "ELK", "ELL", "ELA", "EPL", "GB"),
)

"""Every choice that defines a fit, checked before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from elor_dask.core.decisions import Decision, as_decision
from elor_dask.core.errors import ElorError, check_choice, check_number
from elor_dask.core.fusion import DISTRIBUTIONS, FUSIONS
from elor_dask.core.links import LINKS
from elor_dask.model.schemes import OneModel, OnePerLevel, Scheme

_CHOICES: dict[str, tuple[Any, ...]] = {
    "base": ("logistic", "svm", "discriminant", "external"),
    "kernel": ("linear", "rbf"),
    "landmark_method": ("uniform", "kmeans"),
    "link": tuple(LINKS),
    "solver": ("newton", "incremental"),
    "cov_type": ("auto", "classical", "sandwich", "cluster", None),
    "weight_type": ("frequency", "sampling"),
    "fusion": FUSIONS,
    "distribution": DISTRIBUTIONS,
}
_AUTO_GAPS = {"svm": 4.0, "discriminant": 4.0}


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimators' arguments, flattened. `single` is the base model without the ensemble."""

    base: str = "logistic"
    single: bool = False
    C: float | None = 1.0
    u: float = 1e-3
    link: str = "logit"
    solver: str = "newton"
    cov_type: str | None = "auto"
    kernel: str = "linear"
    gamma: float | str = "scale"
    n_components: int = 500
    landmark_method: str = "uniform"
    standardize: bool = True
    weight_type: str = "frequency"
    class_weight: str | Mapping[Any, float] | None = None
    tol: float = 0.01
    max_passes: int = 50
    fusion: str = "learned"
    distribution: str = "equal"
    min_gap: float | str = "auto"
    decision: Decision = "mode"
    seed: int = 0
    formula: str | None = None
    l1_ratio: float = 0.0
    nominal: str | None = None
    scale: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        if self.C is None and self.base != "svm":
            pass
        elif self.has_errors:
            check_number("C", self.C, "above 0, or inf for no penalty", lambda C: C > 1e-300)
        else:
            check_number("C", self.C, "above 0 and finite here", lambda C: 1e-300 < C < np.inf)
        if not self.has_errors and self.cov_type not in ("auto", None):
            raise ElorError("A kernel model has no standard errors. Leave out cov_type (--cov).")
        if not isinstance(self.formula, str | None):
            raise ElorError(f"formula must be text, as in 's(age) + sex', not {self.formula!r}.")
        if self.varying:
            self._check_varying()
        if self.formula is not None and self.kernel != "linear":
            raise ElorError("A model has a formula or a kernel, and not both. Leave one out.")
        check_number("l1_ratio", self.l1_ratio, "from 0 to 1", lambda share: 0 <= share <= 1)
        if self.l1_ratio:
            self._check_lasso()
        check_number("u", self.u, "0 or more", lambda u: 0 <= u < np.inf)
        check_number("n_components", self.n_components, "1 or more", lambda n: n >= 1, Integral)
        if self.gamma != "scale":
            check_number("gamma", self.gamma, "'scale' or above 0", lambda g: 0 < g < np.inf)
        check_number("tol", self.tol, "above 0", lambda tol: 0 < tol < np.inf)
        check_number("max_passes", self.max_passes, "1 or more", lambda n: n >= 1, Integral)
        check_number(
            "The seed", self.seed, "from 0 to 2**63 - 1", lambda n: 0 <= n < 2**63, Integral
        )
        if self.min_gap != "auto":
            check_number("min_gap", self.min_gap, "'auto', 0 or more", lambda g: 0 <= g < np.inf)
        if not isinstance(self.standardize, bool | np.bool_):
            raise ElorError(f"standardize must be True or False, not {self.standardize!r}.")
        if isinstance(self.class_weight, Mapping):
            for weight in self.class_weight.values():
                check_number("A class weight", weight, "above 0", lambda w: 0 < w < np.inf)
        else:
            check_choice("class_weight, unless a dict,", self.class_weight, (None, "balanced"))
        object.__setattr__(self, "decision", as_decision(self.decision))

    def _check_varying(self) -> None:
        from elor_dask.formula.varying import check_formulas  # slow to import

        for name, text in self.varying.items():
            if not isinstance(text, str):
                raise ElorError(f"{name} must be text, as in 'country + age', not {text!r}.")
        faults = {
            "ELOR, whose members each have slopes and a scale of their own. Use OrdinalLogistic "
            "alone (--single)": not self.single,
            "a kernel. Use kernel='linear'": not self.has_errors,
            "l1_ratio. Use l1_ratio=0": self.l1_ratio,
            "the incremental solver. Use solver='newton'": self.solver == "incremental",
        }
        if fault := next((fault for fault, applies in faults.items() if applies), None):
            raise self.refusal(fault)
        if self.formula is None:
            object.__setattr__(self, "formula", ".")
        check_formulas(str(self.formula), self.varying)

    @property
    def varying(self) -> dict[str, str]:
        """The text of `nominal` and of `scale`, where given."""
        texts = {"nominal": self.nominal, "scale": self.scale}
        return {name: text for name, text in texts.items() if text is not None}

    def refusal(self, fault: str) -> ElorError:
        """For what a model with `varying` terms cannot do. `fault` names it, and then a cure."""
        names = " and ".join(f"{name}= (--{name})" for name in self.varying)
        return ElorError(f"A model with {names} does not go with {fault}.")

    @property
    def all_terms(self) -> str | None:
        """One formula with every term of the model. It tells which columns are read."""
        others = (f" + ({text.strip().removeprefix('~')})" for text in self.varying.values())
        return self.formula and self.formula + "".join(others)

    def _check_lasso(self) -> None:
        from elor_dask.formula.syntax import Formula  # slow to import

        if not self.has_errors:
            fault = "a kernel, whose coefficients belong to no feature. Use kernel='linear'"
        elif self.formula is not None and Formula.parse(self.formula).is_smooth:
            fault = (
                "formula='auto' or terms such as s() and te(), which have penalties of their own. "
                "Write ns(x, 4) for s(x), a * b for te(a, b) and C(g) for re(g)"
            )
        elif self.solver == "incremental":
            fault = "the incremental solver, which cannot tell what is 0. Use solver='newton'"
        elif self.cov_type not in ("auto", None):
            fault = "standard errors, which ignore its choice of columns. Drop cov_type (--cov)"
        elif self.C == np.inf:
            fault = "C=inf, which means no penalty. State a finite C"
        else:
            return
        raise ElorError(f"l1_ratio (--l1-ratio) does not go with {fault}, or leave l1_ratio out.")

    @property
    def has_errors(self) -> bool:
        """Whether this is a logistic model with no kernel, which alone can have standard errors."""
        return self.base == "logistic" and self.kernel == "linear"

    @property
    def scheme(self) -> Scheme:
        return OneModel() if self.single else OnePerLevel()

    @property
    def gap(self) -> float:
        """The least distance between a member's two thresholds when probabilities are taken."""
        gap = _AUTO_GAPS.get(self.base, 0.0) if self.min_gap == "auto" else float(self.min_gap)
        return 0.0 if self.single else gap

    def covariance_type(self, weighted: bool, grouped: bool) -> str | None:
        """What `cov_type` means for data with or without weights and groups."""
        if not self.has_errors or self.l1_ratio:
            return None
        if self.cov_type == "cluster" and not grouped:
            raise ElorError(
                "Cluster-robust errors need each row's cluster: pass groups= to fit, or name the "
                "column with --group."
            )
        chosen = self.cov_type
        if chosen == "auto":
            reweighted = self.class_weight or (weighted and self.weight_type == "sampling")
            robust = "sandwich" if reweighted or not self.single else "classical"
            chosen = "cluster" if grouped else robust
        if chosen == "cluster" and self.solver == "incremental":
            raise ElorError(
                "Cluster-robust errors need a second look at the rows, which the incremental "
                "solver never takes. Use the newton solver, or choose another cov_type (--cov)."
            )
        return chosen

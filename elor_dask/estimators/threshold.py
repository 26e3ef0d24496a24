"""The base models, each of which can stand alone or be ELOR's members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from elor_dask.estimators.base import COLUMN_ARGUMENTS, OrdinalEstimator, as_seed
from elor_dask.estimators.likelihood import HasLikelihood
from elor_dask.model.settings import Settings
from elor_dask.model.varying import thresholds_cross


@dataclass(eq=False, repr=False, kw_only=True)
class ThresholdEstimator(OrdinalEstimator, HasLikelihood):
    """One projection of the features, cut into levels by thresholds.

    The fields are the arguments that all base models take. A dataclass's constructor stores them
    untouched, as scikit-learn requires.
    """

    kernel: str = "linear"
    gamma: float | str = "scale"
    n_components: int = 500
    landmark_method: str = "uniform"
    standardize: bool = True
    weight_type: str = "frequency"
    class_weight: str | Mapping[Any, float] | None = None
    decision: Any = "mode"
    levels: Sequence[Any] | None = None
    tol: float = 0.01
    max_passes: int = 50
    missing: str = "impute"
    max_categories: int | None = None
    reference: Mapping[str, str] | None = None
    categorical: Sequence[str] | None = None
    random_state: Any = 0

    _fixed: ClassVar[dict[str, Any]]  # the settings that this class does not offer

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # one direction cannot part classes with no order
        return tags

    def _settings(self, **overrides: Any) -> Settings:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in self._arguments():
            del values[name]
        values |= {**self._fixed, "single": True, "seed": values.pop("random_state")}
        values |= overrides
        return Settings(**values | {"seed": as_seed(values["seed"])})

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("levels", *COLUMN_ARGUMENTS)}


@dataclass(eq=False, repr=False)
class OrdinalLogistic(ThresholdEstimator):
    """A cumulative link model: P(y <= j | x) = F(threshold_j - x . coef).

    With the logit link this is the proportional-odds model. It minimises
    `C * summed loss + |coef|^2 / 2`; thresholds are not penalised.

    Parameters
    ----------
    C
        Inverse strength of the penalty. `inf` is maximum likelihood. So is None, except that
        separated coefficients, members with few rows and kernel models get C=1.
    link
        "logit", "probit", "cloglog", "loglog" or "cauchit".
    solver
        "newton" finds the optimum in a few passes. "incremental" approximates it in one.
    cov_type
        Standard errors: "classical", "sandwich", "cluster", or None to skip them. "auto" is
        cluster-robust with `groups`, the sandwich with sampling or class weights and in ELOR's
        members, and otherwise classical. If they do not fit in memory, it warns and skips them.
    formula
        The terms of the score, as in "s(age) + country * gender". "auto" writes its own, with
        curves, shrunken factors and pairs. None gives each feature one slope.
    l1_ratio
        As in scikit-learn, the penalty is `l1_ratio * |coef|_1 + (1 - l1_ratio) * |coef|^2 / 2`.
        1 is the lasso, and less the elastic net. Above 0, some coefficients are exactly 0, there
        are no standard errors, and C=None means 1.
    nominal, scale
        Terms that shift each threshold on its own (partial proportional odds), and terms of the log
        of the latent scale, as in R's clm: F((threshold_j + nominal_j - score) / exp(scale)).
        They are for a model alone, and not for ELOR's members.
    kernel, gamma, n_components, landmark_method
        "linear", or "rbf" for exp(-gamma |x - x'|^2) on `n_components` landmarks, which are
        "uniform" draws from all rows or "kmeans" centres. With at least as many landmarks as rows,
        the kernel model is exact.
    standardize
        Apply the penalty or kernel to standardised columns. Results are in the columns' own units.
    weight_type
        What `sample_weight` means: "frequency" (counts of rows) or "sampling" (survey weights).
    class_weight
        "balanced", or a dict from label to weight.
    decision
        How `predict` chooses: "mode", "median", or a matrix cost[true, predicted] in rank order.
    levels
        The labels from lowest to highest. Needed for text, unless y is an ordered Categorical.
    tol
        How close to the optimum to stop, in standard errors.
    max_passes
        The most passes in search of the optimum. Reaching it draws a warning. Standard errors may
        take more.
    missing, max_categories, reference, categorical
        How a DataFrame's columns are encoded: what to do with missing values ("impute", "drop" or
        "error"), the cap past which rare categories are pooled, each column's reference category,
        and numeric columns that are categories.
    random_state
        Seeds the samples and folds.
    """

    C: float | None = None
    link: str = "logit"
    solver: str = "newton"
    cov_type: str | None = "auto"
    formula: str | None = None
    l1_ratio: float = 0.0
    nominal: str | None = None
    scale: str | None = None

    _fixed: ClassVar = {"base": "logistic"}

    def thresholds_cross(self, X: Any) -> Any:
        """For each row, whether the `nominal` terms put its thresholds out of order.

        Predictions pool such thresholds, so a level between them has a probability of about 0.
        """
        return self._map(thresholds_cross, X)


@dataclass(eq=False, repr=False)
class OrdinalSVM(ThresholdEstimator):
    """The ordinal support vector machine with implicit constraints (Chu and Keerthi; SVOI).

    It minimises `C * summed hinge loss + |coef|^2 / 2`, in which every row counts at every
    threshold. Probabilities come from the logit. `decision="median"` is the usual threshold rule.
    The other arguments are those of `OrdinalLogistic`.
    """

    C: float = 1.0

    _fixed: ClassVar = {"base": "svm", "link": "logit"}


@dataclass(eq=False, repr=False)
class OrdinalDiscriminant(ThresholdEstimator):
    """Discriminant learning for ordinal regression (Sun et al.; KDO).

    It finds the direction of least scatter within the levels that keeps their means in order.
    Probabilities come from the probit. `decision="median"` is the usual threshold rule. It is
    solved in closed form, so `tol` and `max_passes` have no effect.

    Parameters
    ----------
    C
        The scale of the projection that the probit sees. None makes its within-level variance 1.
    u
        The ridge on the scatter matrix.

    The other arguments are those of `OrdinalLogistic`.
    """

    C: float | None = None
    u: float = 1e-3

    _fixed: ClassVar = {"base": "discriminant", "link": "probit"}

"""A fitted model as a plain record, and its predictions on rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.decisions import Decision, decide
from elor_dask.core.features import Features
from elor_dask.core.fusion import (
    Fusion,
    Segments,
    learned_inputs,
    member_proba,
    segment_log_proba,
    softmax,
    spread,
)
from elor_dask.core.relabelling import Relabelling
from elor_dask.design.datafit import has_compiled_code
from elor_dask.design.design import Design
from elor_dask.design.formula_term import FormulaTerm
from elor_dask.design.term import Term
from elor_dask.model.record import FitRecord, Likelihood, TermFits
from elor_dask.model.schemes import Estimates
from elor_dask.model.settings import Settings
from elor_dask.model.stacked_smooths import StackedDesign

_COMPILED_CELLS = 2**16  # of probabilities, fused at once
_FEW_ROWS = 16  # up to which curves and pairs are scored together


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """From members' log-probabilities to the levels'. Arrays cover the whole scale.

    fusion: over the levels that have rows; None for a single model.
    """

    settings: Settings
    levels: np.ndarray
    level_counts: np.ndarray
    level_weights: np.ndarray
    feature_names: tuple[str, ...]
    features: Features
    fusion: Fusion | None
    record: FitRecord

    @cached_property
    def present(self) -> np.ndarray:
        """Whether each level had training rows."""
        return self.level_counts > 0

    @property
    def member_names(self) -> list[str]:
        return [str(label) for label in self.settings.scheme.labels(self.levels).tolist()]

    @abstractmethod
    def log_proba(self, X: np.ndarray) -> np.ndarray:
        """(segments, rows): of each trained member's segments; see `core.fusion`."""

    @abstractmethod
    def _batches(self, n_rows: int) -> Iterator[slice]: ...

    def compiled_if(self, worthwhile: bool) -> Self:
        """The same model, set to score rows with compiled code if it has any."""
        return self

    def fuse(self, log_proba: np.ndarray) -> np.ndarray:
        """(levels that have rows, rows)."""
        return (self.fusion or softmax)(log_proba)

    def level_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """(rows, levels), in rank order."""
        proba = np.zeros((len(X), len(self.levels)), dtype)
        for rows in self._batches(len(X)):
            proba[rows, self.present] = self.fuse(self.log_proba(X[rows])).T
        return np.maximum(proba, np.finfo(dtype).tiny, out=proba)

    def member_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """(rows, members, levels). The member of a level without rows gives the level shares."""
        weights, present = self.level_weights, np.flatnonzero(self.present)
        gamma = spread(self.settings.distribution, weights[present])
        proba = np.empty((len(X), len(weights), len(weights)), dtype)
        proba[:] = weights / weights.sum()
        for rows in self._batches(len(X)):
            by_member = member_proba(self.log_proba(X[rows]), gamma)
            proba[rows, present[:, None], present] = by_member.transpose(2, 0, 1)
        return np.maximum(proba, np.finfo(dtype).tiny, out=proba)

    def decide(self, level_proba: np.ndarray) -> np.ndarray:
        return decide(level_proba, self.settings.decision)

    def deciding_by(self, decision: Decision) -> Self:
        """The same model with this rule. The last one is kept, with all that it has cached."""
        for model in (self, vars(self).get("_redecided")):
            if model and np.array_equal(decision, model.settings.decision):
                return model
        model = replace(self, settings=replace(self.settings, decision=decision))
        vars(self)["_redecided"] = model
        return model


@dataclass(frozen=True, eq=False)
class SingleModel:
    """One model of all the levels, and its share in an ensemble's probabilities."""

    model: "Model"
    share: float


@dataclass(frozen=True, eq=False)
class Model(Predictor):
    """Threshold members, in the user's units.

    coef: (members, the terms' columns).
    thresholds: (members, cuts), infinite at open ends.
    covariance: (members, parameters, parameters), with thresholds taken at centred features.
    mixed_with: what a fusion that was learned from few rows is mixed with.
    term_fits: for a model with a formula.
    likelihood: for one logistic model.
    joint_covariance: of an ensemble that is small enough; see `inference.joint`.
    missed_effects: (2, effects, levels), for a fusion of few rows; see `inference.residuals`.
    """

    terms: tuple[Term, ...]
    coef: np.ndarray
    thresholds: np.ndarray
    covariance: np.ndarray | None
    mixed_with: SingleModel | None = None
    compiled: bool = False
    term_fits: TermFits | None = None
    likelihood: Likelihood | None = None
    joint_covariance: np.ndarray | None = None
    missed_effects: np.ndarray | None = None

    @property
    def design(self) -> Design:
        return Design(self.features, self.terms)

    @property
    def term_labels(self) -> list[str]:
        return [term.label for term in self.terms if isinstance(term, FormulaTerm)]

    @property
    def formula(self) -> str:
        """Its terms as a formula that gives them again."""
        text = str(self.settings.formula)
        target, tilde, terms = text.rpartition("~")
        if terms.strip() != "auto":
            return text
        return f"{target.strip()} {tilde} {' + '.join(self.term_labels)}".strip()

    @cached_property
    def relabelling(self) -> Relabelling:
        return self.settings.scheme.relabelling(int(self.present.sum()))

    @property
    def trained_members(self) -> np.ndarray:
        """All but those of levels without rows."""
        return self.settings.scheme.trained(self.present)[0]

    @cached_property
    def trained(self) -> Estimates:
        """The estimates among the levels that have rows, with thresholds at centred features."""
        members, cuts = self.settings.scheme.trained(self.present)
        coef, p, covariance = self.coef[members], self.coef.shape[1], self.covariance
        thresholds = self.thresholds[np.ix_(members, cuts)] - (coef @ self.design.origin)[:, None]
        if covariance is not None and not self.present.all():
            parameters = np.append(np.arange(p), p + cuts)
            covariance = covariance[np.ix_(members, parameters, parameters)]
        return Estimates(coef, thresholds, covariance)

    @cached_property
    def standard_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `coef` and of `thresholds`. NaN where there is none."""
        if (fits := self.term_fits) and fits.coef_se is not None and fits.thresholds_se is not None:
            return fits.coef_se, fits.thresholds_se
        if self.covariance is None:
            return np.full(self.coef.shape, np.nan), np.full(self.thresholds.shape, np.nan)
        p, variance = self.coef.shape[1], np.diagonal(self.covariance, axis1=1, axis2=2)
        known, origin = np.nan_to_num(self.covariance), self.design.origin
        shift = (known[:, :p, :p] @ origin @ origin)[:, None] + 2 * known[:, p:, :p] @ origin
        return np.sqrt(np.abs(variance[:, :p])), np.sqrt(np.abs(variance[:, p:] + shift))

    @property
    def whole_covariance(self) -> np.ndarray | None:
        """Of all the trained parameters together, if it is known. It is 0 for those not fitted."""
        if self.settings.single and (own := self.trained.covariance) is not None:
            return np.nan_to_num(own[0])
        return self.joint_covariance

    @property
    def mixture(self) -> list[tuple[float, "Model"]]:
        """The unmixed models whose probabilities, in these shares, add up to this one's."""
        if (single := self.mixed_with) is None:
            return [(1.0, self)]
        parts = (1 - single.share, self._unmixed), (single.share, single.model)
        return [(share, model) for share, model in parts if share]

    @cached_property
    def _unmixed(self) -> "Model":
        return replace(self, mixed_with=None)

    @cached_property
    def _stacked(self) -> StackedDesign:
        return StackedDesign.of(self.design, self.trained.coef)

    @cached_property
    def segments(self) -> Segments:
        return Segments.of(self.trained.thresholds, self.relabelling, self.settings.gap)

    def level_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        if self.mixed_with is None:
            return super().level_proba(X, dtype)
        proba = np.sum([share * model.level_proba(X) for share, model in self.mixture], axis=0)
        return np.maximum(proba.astype(dtype), np.finfo(dtype).tiny)

    def compiled_if(self, worthwhile: bool) -> Self:
        compiled = worthwhile and has_compiled_code(self.design, self.settings.link)
        return replace(self, compiled=True) if compiled and self._is_plain else self

    @property
    def _is_plain(self) -> bool:
        """Whether thresholds go to the link as they are, neither stretched nor put in order."""
        return not self.settings.gap and bool((np.diff(self.trained.thresholds) > 0).all())

    def _batches(self, n_rows: int) -> Iterator[slice]:
        if not self.compiled:
            return batches(n_rows, self.coef.shape[1])
        step = max(_COMPILED_CELLS // len(self.levels), 2048)  # it takes its rows a tile at a time
        return (slice(start, start + step) for start in range(0, n_rows, step))

    def log_proba(self, X: np.ndarray) -> np.ndarray:
        coef, thresholds, _ = self.trained
        if self.compiled and X.dtype in (np.float32, np.float64):
            from elor_dask.design.compiled.log_proba import logit_log_proba

            return logit_log_proba(X, self.features.center, coef, thresholds, self.relabelling)
        is_few = 0 < len(X) <= _FEW_ROWS
        scores = self._stacked.scores(X) if is_few else self.design.scores(coef, X)
        return self.segments.log_proba(scores, self.settings.link)

    def log_proba_at(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        link, gap = self.settings.link, self.settings.gap
        return segment_log_proba(scores, thresholds, self.relabelling, link, gap)


def fusion_inputs(
    model: Model, scores: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What a learned fusion is linear in, with a last row of ones, and its probabilities."""
    assert model.fusion is not None
    log_proba = model.log_proba_at(scores, thresholds)
    return learned_inputs(log_proba), model.fusion(log_proba)

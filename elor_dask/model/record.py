"""How a fit went, and what it found out about the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

FALLBACK = "fallback"  # the kind of note that says why the learned fusion is not used
UNCENTRED = "uncentred scale"  # and the one on coefficients whose unit is that of no real row


@dataclass(frozen=True)
class Note:
    """A finding about a fit. It is kept with the model, and if it `warns`, raised as a warning.

    Where it has both `columns` and `members`, they pair up.
    """

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    warns: bool = True


class TermFits(NamedTuple):
    """What a formula's terms have learned. Arrays cover all members of the scale.

    edf, importance: (members, terms).
    coef_se, thresholds_se: those of a model with smooth terms, which may have no covariance.
    sd: (members, terms): of each group effect, and NaN for other terms.
    """

    edf: np.ndarray
    importance: np.ndarray
    coef_se: np.ndarray | None = None
    thresholds_se: np.ndarray | None = None
    sd: np.ndarray | None = None


@dataclass(frozen=True)
class Likelihood:
    """One model's log-likelihood, and all that is needed to set it beside another's.

    value: without any penalty. With group effects, it is the Laplace approximation's.
    n_params: with the thresholds. Penalised terms count their effective degrees of freedom.
    rows, marks: the training rows' digest and each feature's mark; see `core.fingerprint`.
    reweighted: whether the weights are other than counts, which makes it a pseudo-likelihood.
    clustered: whether the rows were said to be dependent.
    """

    value: float
    n_params: float = 0.0
    rows: str = ""
    marks: Sequence[float] = ()
    reweighted: bool = False
    clustered: bool = False


@dataclass(frozen=True)
class SurveyRecord:
    """The design that a model's errors follow, where that is more than one-way groups.

    parts: those of "group", "group2", "strata" and "fpc" that it has.
    n_strata, n_clusters: that have rows in the fit. Without groups, each row is a cluster. With
        two-way clusters, it counts the way that has fewer, and `n_crossed` the other.
    """

    parts: tuple[str, ...]
    n_strata: int
    n_clusters: int
    n_crossed: int = 0

    @property
    def df(self) -> int:
        return self.n_clusters - self.n_strata

    @property
    def df_of_differences(self) -> int:
        """For tests that slopes are the same at each cut, or in each member.

        What a group's rows share mostly cancels in such a difference. Each of two ways then
        estimates the whole variance, and the noise of the two adds up (Satterthwaite's formula).
        """
        other = self.n_crossed - 1
        return max(1, self.df * other // (self.df + other)) if self.n_crossed else self.df

    def __str__(self) -> str:
        if "group2" in self.parts:
            return f"two-way cluster-robust, with {self.df:,} degrees of freedom"
        units = f"{self.n_clusters:,} {'clusters' if 'group' in self.parts else 'rows'}"
        strata = f" in {self.n_strata:,} strata" * (self.n_strata > 1)
        fpc = "a finite-population correction and " * ("fpc" in self.parts)
        return f"design-based, from {units}{strata}, with {fpc}{self.df:,} degrees of freedom"


@dataclass(frozen=True)
class FitRecord:
    """How a fit went. `history` has an entry for each member in each evaluation.

    n_groups: behind cluster-robust errors. Thousands are counted only to a few per cent.
    total_weight: of the rows as they were given, before sampling weights are rescaled.

    Release 0.2.0 recorded neither, and its models have 0.
    """

    n_passes: int
    converged: bool
    cov_type: str | None
    history: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    survey: SurveyRecord | None = None
    n_groups: int = 0
    total_weight: float = 0.0

    @property
    def design_df(self) -> float:
        """The degrees of freedom of t tests and intervals. Infinity makes them normal."""
        return self.survey.df if self.survey else np.inf

    def with_notes(self, notes: list[Note]) -> "FitRecord":
        return replace(self, notes=self.notes + notes)

    def of_kind(self, *kinds: str) -> list[Note]:
        return [note for note in self.notes if note.kind in kinds]

    def marked(self, kind: str, columns: Sequence[str], members: Sequence[str]) -> np.ndarray:
        """(members, columns): the coefficients that notes of this kind concern."""
        marked = np.zeros((len(members), len(columns)), bool)
        for note in self.of_kind(kind):
            if note.columns and note.members:
                pairs = set(zip(note.members, note.columns, strict=True))
                marked |= [[(m, column) in pairs for column in columns] for m in members]
            else:  # it names only columns or only members, and concerns all of the other
                own_members = [not note.members or member in note.members for member in members]
                own_columns = [not note.columns or column in note.columns for column in columns]
                marked |= np.outer(own_members, own_columns).astype(bool)
        return marked

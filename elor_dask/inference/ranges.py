"""Split conformal ranges: a run of adjacent levels that holds the truth with a stated probability.

Each level of a row has a *conformity*, and the range spans the levels whose conformity reaches a
cut-off. That is a quantile of the true levels' conformities in held-out rows.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError, check_number, listing, warn
from elor_dask.design.varying import in_order
from elor_dask.model.model import Predictor

# A calibration keeps a cut-off for each of these, and any other coverage is rounded up to one.
# They and the steps of conformity are part of the store format.
COVERAGES = np.r_[np.r_[5:950:5, 950:1000] / 1000, 0.9995, 0.9999, 0.99999, 0.999999]
_STEPS = 2**14  # in a unit of asinh(log-odds)
_LARGEST_LOG_ODDS = 40
_MIDDLE = round(_STEPS * np.arcsinh(_LARGEST_LOG_ODDS))
_TOO_FEW = -1  # a cut-off that every level reaches
_VERSION = 1


def conformity(proba: np.ndarray, by_level: bool) -> np.ndarray:
    """(rows, levels), as whole numbers that rise with the probability.

    The shortest ranges on average take in each level whose probability is over one cut-off. A run
    cannot skip a level, so where probabilities dip and rise again away from the likeliest level,
    they are pooled at their mean: what each level of that stretch gains for its width.

    Rounding is part of the definition, the same in calibration and in use, so the guarantee is
    exact. It lets any number of rows be tallied in bounded memory.
    """
    ranks, mode = np.arange(proba.shape[1])[:, None], proba.argmax(axis=1)
    below = in_order(np.where(ranks < mode, proba.T, 1))
    above = in_order(np.where(ranks > mode, proba.T, 1)[::-1])[::-1]
    # The likeliest level is left at 1, so that the cut-off allows for its being in every range.
    pooled = np.minimum(below, above).clip(max=1)
    if by_level:
        pooled = np.where(ranks == mode, proba.T.clip(max=1), pooled)
    log_odds = special.logit(pooled.T).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
    return np.rint(_STEPS * np.arcsinh(log_odds)).astype(np.int32) + _MIDDLE


@dataclass(frozen=True)
class ConformityTally:
    """Of held-out rows, in one class or in one for each level. Those of two blocks add up.

    weights: (classes, conformities), the weight of the rows whose true level has each.
    whole: whether all the rows' weights are whole numbers.
    """

    weights: sparse.csr_array
    n_rows: np.ndarray
    heaviest: np.ndarray
    whole: bool

    @classmethod
    def of(
        cls, model: Predictor, X: np.ndarray, ranks: np.ndarray, weights: np.ndarray, by_level: bool
    ) -> Self:
        found = np.empty(len(X), np.int32)
        for rows in batches(len(X), len(model.levels)):
            each = conformity(model.level_proba(X[rows]), by_level)
            found[rows] = each[np.arange(len(each)), ranks[rows]]
        classes, n_classes = (ranks, len(model.levels)) if by_level else (0 * ranks, 1)
        heaviest = np.zeros(n_classes)
        np.maximum.at(heaviest, classes, weights)
        tally = sparse.csr_array((weights, (classes, found)), (n_classes, 2 * _MIDDLE + 1))
        n_rows = np.bincount(classes, minlength=n_classes)
        return cls(tally, n_rows, heaviest, not (weights % 1).any())

    def __add__(self, other: "ConformityTally") -> "ConformityTally":
        return ConformityTally(
            self.weights + other.weights,
            self.n_rows + other.n_rows,
            np.maximum(self.heaviest, other.heaviest),
            self.whole and other.whole,
        )

    def calibration(self, model: Predictor) -> "Calibration":
        """Of n rows, the cut-off lets in `coverage * (n + 1)`, rounded up: the 1 is the new row.

        Weights that are not counts do not say what a new row weighs, so it counts as the heaviest.
        """
        cutoffs = np.full((len(self.n_rows), len(COVERAGES)), _TOO_FEW)
        are_counts = self.whole and model.settings.weight_type != "sampling"
        for place in np.flatnonzero(self.n_rows):
            from_the_top = self.weights[[place]].toarray()[0, ::-1].cumsum()
            new_row = 1 if are_counts else self.heaviest[place]
            # Rounding must not turn 0.9 * 10 into more than 9.
            wanted = COVERAGES * (from_the_top[-1] + new_row) * (1 - 1e-12)
            cutoffs[place] = len(from_the_top) - 1 - np.searchsorted(from_the_top, wanted)
        return Calibration(cutoffs, self.n_rows, int(model.level_counts.sum()))


@dataclass(frozen=True, eq=False)
class Calibration:
    """`cutoffs` is (classes, COVERAGES). There is one class, or one for each level.

    n_trained: the model's training rows at the time. Once it has learned from more, this is void.
    """

    cutoffs: np.ndarray
    n_rows: np.ndarray
    n_trained: int

    @property
    def by_level(self) -> bool:
        return len(self.cutoffs) > 1

    @property
    def highest_coverage(self) -> np.ndarray:
        """That each class has enough rows for."""
        return (COVERAGES * (self.cutoffs != _TOO_FEW)).max(axis=1)

    def to_json(self) -> dict[str, Any]:
        """Cut-offs are text, since zarr would give each number of a list a line of its own."""
        cutoffs = [" ".join(map(str, own)) for own in self.cutoffs.tolist()]
        counts = {"n_rows": self.n_rows.tolist(), "n_trained": self.n_trained}
        return {"version": _VERSION, **counts, "cutoffs": cutoffs}

    @classmethod
    def from_json(cls, record: dict[str, Any] | None, model: Predictor) -> Self:
        n_trained = int(model.level_counts.sum())
        if record is None or record.get("n_trained", n_trained) != n_trained:
            raise ElorError(
                "This model is not calibrated, or has been fitted again or updated since. Give it "
                "rows that it was not fitted on, with `elor calibrate MODEL DATA` or "
                "model.calibrate(X, y)."
            )
        try:
            cutoffs = np.array([own.split() for own in record["cutoffs"]], int)
            shapes = [(n_classes, len(COVERAGES)) for n_classes in (1, len(model.levels))]
            if record["version"] == _VERSION and cutoffs.shape in shapes:
                return cls(cutoffs, np.reshape(record["n_rows"], len(cutoffs)), n_trained)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise ElorError(
            "The model's calibration is damaged, or was written by a later release. Upgrade "
            "elor-dask, or calibrate the model again."
        )


@dataclass(frozen=True, eq=False)
class Ranges:
    """A calibration at the coverage that has this `place` in `COVERAGES`."""

    calibration: Calibration
    place: int

    @classmethod
    def of(cls, model: Predictor, record: dict[str, Any] | None, coverage: float) -> Self:
        """Checks the request, before any row is read. `record` is the stored calibration."""
        most = COVERAGES[-1]
        wanted = f"a share above 0 and at most {most}, such as 0.9"
        check_number("coverage", coverage, wanted, lambda share: 0 < share <= most)
        calibration = Calibration.from_json(record, model)
        place = int(np.searchsorted(COVERAGES, coverage * (1 - 1e-12)))
        too_few = calibration.cutoffs[:, place] == _TOO_FEW
        needed = int(np.ceil(round(COVERAGES[place] / (1 - COVERAGES[place]), 3)))
        need = (
            f"A coverage of {coverage:g} needs {needed:,} calibration rows"
            f"{' of each level' * calibration.by_level}, or more if their weights are unequal"
        )
        if too_few.all():
            raise ElorError(
                f"{need}, and there were {listing(calibration.n_rows.tolist())}. Calibrate on more "
                "rows, or ask for a lower coverage."
            )
        if too_few.any():
            warn(
                f"{need}. There were too few of {listing(model.levels[too_few].tolist())}, which "
                "every range therefore holds. Calibrate on more rows, or not by level."
            )
        return cls(calibration, place)

    def ranks(self, proba: np.ndarray) -> np.ndarray:
        """(rows, 2): the lowest and the highest rank of each row's range."""
        cutoffs, found = self.calibration.cutoffs, conformity(proba, self.calibration.by_level)
        inside = found >= cutoffs[:, self.place]
        if (empty := ~inside.any(axis=1)).any():
            # Only by level. Such a row gets its range at the lowest coverage that gives it one.
            each = zip(cutoffs, found[empty].T, strict=True)
            entries = np.array([np.searchsorted(-own, -values) for own, values in each])
            inside[empty] = (entries == entries.min(axis=0)).T
        highest = inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)
        return np.column_stack([inside.argmax(axis=1), highest])

    def labels(self, model: Predictor, X: np.ndarray) -> np.ndarray:
        """(rows, 2): the same as labels, from the model's features."""
        ranks = np.empty((len(X), 2), np.intp)
        for rows in batches(len(X), len(model.levels)):
            ranks[rows] = self.ranks(model.level_proba(X[rows]))
        return model.levels[ranks]

"""What each term adds to a row's score, or to its expected level.

Each part is measured from the term's training average, and a last one, the baseline, completes the
sum. Without a formula, a term is one of the user's columns, with all its features.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError, listing
from elor_dask.design.bags import SparseSlopes
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.varying import LOG_SCALE, Scale, Varying
from elor_dask.inference.expected_level import ExpectedLevel
from elor_dask.inference.kinds import has_formula, why_no_coefficients
from elor_dask.model.model import Model, Predictor
from elor_dask.model.varying import VaryingModel
from elor_dask.store.model import Provenance
from elor_dask.tables.encoding import Encoding

BASELINE = "(baseline)"


class _Scores(NamedTuple):
    """The (scores, columns) coefficients of one part of a mixture, and what its scores lead to."""

    share: float
    coef: np.ndarray
    level: ExpectedLevel | None = None


@dataclass(frozen=True, eq=False)
class Reasons:
    """All that is needed to explain one model's rows.

    terms, spans: each term's name, and its columns of the design.
    center: the training means of the dense columns, where the design does not centre them.
    constants: what is added to each term's part in every row, and then the baseline.
    """

    terms: tuple[str, ...]
    spans: tuple[slice, ...]
    center: np.ndarray | float
    scores: tuple[_Scores, ...]
    constants: np.ndarray

    @classmethod
    def of(cls, model: Predictor, provenance: Provenance, member: Any = None) -> Self:
        """Checks the request, before any row is read. `member` is a level of an ensemble."""
        model = _require_terms(model)
        terms, spans, variances = (
            _of_formula(model) if has_formula(model) else _of_columns(model, provenance.encoding)
        )
        if member is not None or (model.settings.single and not model.settings.varying):
            coef = model.coef[[_member_index(model, member)]]
            constants = np.append(np.zeros(len(terms)), coef @ model.design.origin)
            return cls(terms, spans, 0.0, (_Scores(1.0, coef),), constants)
        center: Any = 0.0
        if isinstance(model, VaryingModel):
            center, scores, variances = _from_average_row(model, variances)
        else:
            scores = tuple(
                _Scores(share, part.trained.coef, ExpectedLevel(part, part.trained.thresholds))
                for share, part in model.mixture
            )
        start = sum(s * level(np.zeros((len(coef), 1)))[0] for s, coef, level in scores if level)
        if provenance.moved_means(model.features) is not None:
            # The average row is that of the first rows. The average level has followed the drift
            # since, which must not be shared with terms that had no part in it.
            return cls(terms, spans, center, scores, np.append(np.zeros(len(terms)), start))
        # The average row's expected level is not quite the average level. To second order, Shapley
        # values share that gap among independent terms in proportion to their variances.
        average = np.average(np.arange(len(model.levels)), weights=model.level_weights)
        variances = variances if variances.sum() > 0 else np.ones(len(terms))
        constants = np.append((start - average) * variances / variances.sum(), average)
        return cls(terms, spans, center, scores, constants)

    @property
    def of_expected_level(self) -> bool:
        return self.scores[0].level is not None

    @property
    def columns(self) -> list[str]:
        baseline = BASELINE
        while baseline in self.terms:
            baseline += "_"
        return [*self.terms, baseline]

    def parts(self, model: Model, X: np.ndarray) -> np.ndarray:
        """(rows, columns), from the model's features."""
        parts, design = np.tile(self.constants, (len(X), 1)), model.design
        for rows in batches(len(X), design.width):
            matrix = design.matrix(X[rows])
            matrix = replace(matrix, columns=matrix.columns - self.center)
            for share, coef, level in self.scores:
                scores = matrix.scores(coef)
                slopes = level.mean_slopes(scores) if level else np.ones(scores.shape)
                parts[rows, :-1] += self._by_term(matrix, coef, share * slopes)
        return parts

    def _by_term(self, matrix: DesignMatrix, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(rows, terms): what each term adds to each score, times that score's slope, summed."""
        width, blocks = matrix.columns.shape[1], getattr(matrix, "blocks", ())
        n_dense = len(self.spans) - len(blocks)
        dense = matrix.columns * (slopes.T @ coef[:, :width])
        starts = np.array([span.start for span in self.spans[:n_dense]], np.intp)
        each = zip(blocks, self.spans[n_dense:], strict=True)
        smooth = [(block.scores(coef[:, span]) * slopes).sum(axis=0) for block, span in each]
        return np.column_stack([np.add.reduceat(dense, starts, axis=1), *smooth])

    def table(self, parts: np.ndarray, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(parts, rows, self.columns, copy=False)


def strongest(parts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indexes and the parts of each row's `count` largest terms, from the largest down."""
    order = np.argsort(-np.abs(parts[:, :-1]), axis=1, kind="stable")[:, :count]
    return order.astype(np.int32), np.take_along_axis(parts, order, axis=1)


def _require_terms(model: Predictor) -> Model:
    if not isinstance(model, Model) or model.design.kernel:
        raise ElorError(
            f"This model's score is not a sum of terms. {why_no_coefficients(model)} For reasons, "
            "fit OrdinalLogistic(formula='auto'), or pass --formula auto."
        )
    if isinstance(model.terms[0], SparseSlopes):
        raise ElorError(
            "A model of a wide sparse X has too many columns for a table of reasons. "
            "X.multiply(coef) has what each adds to the score, for one member's coef_."
        )
    return model


def _member_index(model: Model, member: Any) -> int:
    if member is None:
        return 0
    if model.settings.single:
        raise ElorError("A single model has no members. Leave out member, or fit an ensemble.")
    for known, asked in ((model.member_names, str(member)), (model.levels.tolist(), member)):
        if np.ndim(asked) == 0 and asked in known:
            return known.index(asked)
    raise ElorError(f"member must be one of {listing(model.levels.tolist(), 20)}, not {member!r}.")


# Each term's name, its columns, and the training variance of what it adds, summed over members.
_Terms = tuple[tuple[str, ...], tuple[slice, ...], np.ndarray]


def _of_formula(model: Model) -> _Terms:
    assert model.term_fits
    variances = np.square(model.term_fits.importance[model.trained_members]).sum(axis=0)
    return tuple(model.term_labels), tuple(model.design.spans), variances


def _of_columns(model: Model, record: dict[str, Any] | None) -> _Terms:
    encoding = Encoding.from_json(record) if record else Encoding.of_numbers(model.feature_names)
    coef, features, found = model.trained.coef, model.features, []
    for column, span in zip(encoding.inputs, encoding.spans, strict=True):
        if not column.width:
            continue
        own, shares = coef[:, span], features.center[span]
        if column.continuous:  # a missing number is at its mean, so its flag is uncorrelated
            variance = np.square(own * features.scale[span]).sum()
        else:  # dummies exclude each other
            variance = (np.square(own) @ shares - np.square(own @ shares)).sum()
        found.append((column.name, span, max(variance, 0)))
    names, spans, variances = zip(*found, strict=True)
    return names, spans, np.array(variances)


def _from_average_row(
    model: VaryingModel, variances: np.ndarray
) -> tuple[np.ndarray, tuple[_Scores, ...], np.ndarray]:
    """Centre the nominal and scale columns, and measure all else in the average row's scale."""

    def means(term: Any) -> np.ndarray:
        own = reduce(np.kron, [margin.fill for margin in reversed(term.margins)])
        return own if isinstance(term, Varying) else np.zeros(len(term.origin))

    center, coef = np.concatenate(list(map(means, model.terms))), model.feeds * model.coef
    average = coef @ center
    per_unit = np.exp(-average[LOG_SCALE])
    coef[:LOG_SCALE] *= per_unit
    level = ExpectedLevel(model, (model.trained.thresholds + average[1:-1]) * per_unit)
    units = np.where([isinstance(term, Scale) for term in model.terms], 1, per_unit)
    return center, (_Scores(1.0, coef, level),), variances * units**2

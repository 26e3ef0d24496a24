"""The rows on which a model is explained, after one pass that samples them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.sampling import Sample
from elor_dask.core.selection import ZERO_WEIGHT
from elor_dask.core.stats import DataStats
from elor_dask.design.bags import SparseSlopes
from elor_dask.design.datafit import Weighting
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.folds import fair_sample
from elor_dask.fitting.selection import level_factors, weighting_of


@dataclass(frozen=True, eq=False)
class Observed:
    """A model with some rows. Unless `labelled`, their labels are placeholders."""

    model: Any
    rows: Rows
    labelled: bool
    stats: DataStats

    @classmethod
    def of(cls, model: Any, rows: Rows, labelled: bool = True) -> "Observed":
        if any(isinstance(term, SparseSlopes) for term in getattr(model, "terms", ())):
            raise ElorError(
                "Marginal effects, effect curves, projections and the test of parallel slopes "
                "need dense rows, and this model is of a sparse X. Read coef_ instead."
            )
        stats = TrainingData.read(rows, model.levels, model.settings.seed).stats
        if not stats.n_rows:
            raise ElorError(
                "There is nothing to explain: no row has a label and a weight above 0. "
                "Check the target and the weights."
            )
        return cls(model, rows, labelled, stats)

    def data(self) -> TrainingData:
        """For more passes, which are counted from the first."""
        return TrainingData(self.rows, self.model.levels, self.stats)

    @property
    def weighting(self) -> Weighting:
        """How the model's settings weigh these rows."""
        return weighting_of(self.model.settings, self.model.levels, self.stats)

    @property
    def has_training_labels(self) -> bool:
        return self.labelled and np.array_equal(self.stats.counts, self.model.level_counts)

    @property
    def is_training(self) -> bool:
        """Whether each level has the rows and the weight that it had in training."""
        if not self.has_training_labels:
            return False
        weights = self.stats.totals * self.weighting.factors
        return np.allclose(weights, self.model.level_weights, rtol=1e-6, atol=0)

    @property
    def lacks_weights(self) -> bool:
        """Whether the fit had weights, and these are as many rows as it had but have none."""
        model, counts = self.model, self.model.level_counts
        n_rows, left_out = int(counts.sum()), model.record.left_out
        has_all = self.rows.n_rows == n_rows + sum(left_out.values())
        if self.rows.weighted or not (has_all or self.stats.n_rows == n_rows):
            return False
        unweighted = counts * level_factors(model.settings, model.levels, counts, n_rows)
        has_unused = ZERO_WEIGHT in left_out and self.stats.n_rows > n_rows
        return has_unused or not np.allclose(model.level_weights, unweighted, rtol=1e-9, atol=0)

    @property
    def lacks_design(self) -> bool:
        """Whether the model's errors follow groups, strata or an fpc that these rows lack."""
        record = self.model.record
        if record.survey:
            return record.survey.parts != self.rows.survey_parts
        is_grouped = self.stats.n_groups > 0
        return record.cov_type == "cluster" and not is_grouped

    def sample(self, size: float) -> Sample:
        """About `size` rows, with rare levels represented, and weighted to their true shares."""
        return fair_sample(self.stats, int(min(size, self.stats.n_rows)))

    def whole_sample(self, size: float = np.inf) -> tuple[Sample, np.ndarray]:
        """Sampled rows with their own weights, and how many rows each stands for.

        Where they are cut to about `size`, rare levels, rare categories and heavy rows stay.
        """
        plan, counts = self.stats.plan, self.stats.counts
        if len(self.stats.sample) > size:
            rate, by_weight = min(plan.rate, size / counts.sum()), min(plan.by_weight, size // 2)
            per_level = min(plan.per_level, size // (4 * len(counts)))
            plan = replace(plan, rate=rate, per_level=int(per_level), by_weight=int(by_weight))
        inclusion = self.stats.sample.inclusion(plan, self.stats.moments.bounds)
        kept = self.stats.sample.draw <= inclusion
        sample, copies = self.stats.sample[kept], 1 / inclusion[kept]
        totals = np.bincount(sample.ranks, copies, len(counts))
        return sample, copies * counts[sample.ranks] / totals[sample.ranks]


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, shares: Any) -> np.ndarray:
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")

"""The rows on which a model is explained, after one pass that samples them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.features import Features
from elor_dask.core.sampling import Sample, SamplePlan
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import Survey, plan_for, take_survey
from elor_dask.fitting.folds import fair_sample
from elor_dask.fitting.selection import level_factors


@dataclass(frozen=True, eq=False)
class Observed:
    """A model with some rows. Unless `labelled`, their labels are placeholders."""

    model: Any
    rows: Rows
    labelled: bool
    plan: SamplePlan
    survey: Survey

    @classmethod
    def of(cls, model: Any, rows: Rows, labelled: bool = True) -> "Observed":
        plan = plan_for(rows, rows.n_rows, len(model.levels))
        survey = take_survey(rows, model.levels, plan, model.settings.seed)
        if not survey.n_rows:
            raise ElorError(
                "There is nothing to explain: no row has a label and a weight above 0. "
                "Check the target and the weights."
            )
        return cls(model, rows, labelled, plan, survey)

    @cached_property
    def columns(self) -> Features:
        """Each feature's mean and standard deviation in training."""
        return replace(self.model.features, kernel=None)

    @property
    def has_training_labels(self) -> bool:
        return self.labelled and np.array_equal(self.survey.counts, self.model.level_counts)

    @property
    def is_training(self) -> bool:
        """Whether each level has the rows and the weight that it had in training."""
        if not self.has_training_labels:
            return False
        weights = self.survey.totals * self.factors
        return np.allclose(weights, self.model.level_weights, rtol=1e-6, atol=0)

    @property
    def factors(self) -> np.ndarray:
        """What multiplies each level's row weights in the model's objective."""
        model, survey = self.model, self.survey
        return level_factors(model.settings, model.levels, survey.totals, survey.n_rows)

    def sample(self, size: float) -> Sample:
        """About `size` rows, with rare levels represented, and weighted to their true shares."""
        return fair_sample(self.survey, int(min(size, self.survey.n_rows)))

    def whole_sample(self) -> tuple[Sample, np.ndarray]:
        """All sampled rows with their own weights, and how many rows each stands for."""
        sample = self.survey.sample.thinned(self.plan)
        copies = 1 / sample.inclusion(self.plan)
        totals = np.bincount(sample.ranks, copies, len(self.survey.counts))
        return sample, copies * self.survey.counts[sample.ranks] / totals[sample.ranks]


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, shares: Any) -> np.ndarray:
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")

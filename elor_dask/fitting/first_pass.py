"""The first pass: validate, count the levels, summarise the columns and draw the sample."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.features import Features
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Sample, SamplePlan, sample_size
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import Selection, select_rows
from elor_dask.model.settings import Settings

_LARGEST = 1e100  # squares of larger values, times a weight and a row count, may overflow
_SKETCH = 1024


@dataclass(frozen=True)
class Survey:
    """`counts`, `totals` and `squares` are the rows, weight and squared weight of each level.

    `groups` are the lowest group hashes.
    """

    counts: np.ndarray
    totals: np.ndarray
    squares: np.ndarray
    left_out: Counter[str]
    moments: Moments
    sample: Sample
    plan: SamplePlan
    groups: np.ndarray

    @classmethod
    def of(
        cls,
        chosen: Selection,
        layout: Layout,
        n_levels: int,
        plan: SamplePlan,
        sample: Sample,
        compiled: bool = False,
    ) -> "Survey":
        if compiled:
            from elor_dask.design.compiled.columns import column_sums
        else:
            from elor_dask.core.moments import column_sums
        moments = Moments.of(chosen.X, chosen.weights, column_sums)
        if moments.holes or not np.isfinite(moments.bounds).all():
            check_finite(chosen.X, chosen.numbers, layout)
        if (huge := np.maximum(-moments.low, moments.high) > _LARGEST).any():
            raise ElorError(
                f"Column {layout.feature_names[huge.argmax()]!r} has values beyond {_LARGEST:.0e}. "
                "If they stand for missing values, mark them so; otherwise rescale the column."
            )
        return cls(
            np.bincount(chosen.ranks, minlength=n_levels),
            np.bincount(chosen.ranks, chosen.weights, n_levels),
            np.bincount(chosen.ranks, np.square(chosen.weights), n_levels),
            chosen.left_out,
            moments,
            sample.thinned(plan, moments.bounds),
            plan,
            np.unique(sample.group[: 0 if chosen.group is None else None])[:_SKETCH],
        )

    def merged(self, other: "Survey", plan: SamplePlan) -> "Survey":
        moments = self.moments + other.moments
        return Survey(
            self.counts + other.counts,
            self.totals + other.totals,
            self.squares + other.squares,
            self.left_out + other.left_out,
            moments,
            (self.sample + other.sample).thinned(plan, moments.bounds),
            plan,
            np.union1d(self.groups, other.groups)[:_SKETCH],
        )

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def rate(self) -> float:
        """The share of all rows that the sample holds, not counting its strata."""
        return self.plan.rate

    @property
    def present(self) -> np.ndarray:
        return self.counts > 0

    def effective_counts(self, weight_type: str) -> np.ndarray:
        """How many equally weighted rows would tell as much of each level (Kish), or its count."""
        kish = np.divide(self.totals**2, self.squares, out=0 * self.totals, where=self.squares > 0)
        return np.maximum(kish, self.totals) if weight_type == "frequency" else kish

    def effective_rows(self, factors: np.ndarray) -> float:
        """Kish's number of all the rows, once each level's weights are multiplied by a factor."""
        return float((self.totals @ factors) ** 2 / (self.squares @ factors**2))

    @property
    def is_whole(self) -> bool:
        """Whether the sample holds every training row."""
        return len(self.sample) == self.n_rows

    @property
    def n_groups(self) -> int:
        """The number of clusters: exact if there are few, and otherwise to a few per cent."""
        if len(self.groups) < _SKETCH:
            return len(self.groups)
        return int(_SKETCH * 2.0**64 / self.groups[-1])

    def features(self) -> Features:
        moments, dtype = self.moments, self.sample.X.dtype
        # In the rows' own type, so that centring them is the same in float32 and in float64.
        center = np.where(moments.low == moments.high, moments.low, moments.mean).astype(dtype)
        return Features(center.astype(np.float64), moments.scale(self.totals.sum()))

    def check_trainable(self, levels: np.ndarray) -> None:
        if self.present.sum() >= 2:
            return
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in self.left_out.items())
        found = f"only one class ({listing(levels[self.present].tolist())})"
        raise ElorError(
            f"The training rows have {found if self.n_rows else 'no level at all'}, and a model "
            "needs at least two levels. Check the target"
            + (f", and the rows left out ({reasons})." if reasons else ".")
        )


def plan_for(rows: Rows, n_rows: int, n_levels: int, fewest: int = 0) -> SamplePlan:
    size = max(sample_size(rows.n_features), fewest)
    return SamplePlan.of(size, n_rows, n_levels, rows.n_features, rows.weighted)


def take_survey(rows: Rows, levels: np.ndarray, plan: SamplePlan, seed: int) -> Survey:
    compiled = worth_compiling(rows.n_rows, rows.n_features)
    summarise = partial(_survey_block, rows.layout, levels, plan, seed, compiled)
    return rows.reduce("pass 1", summarise, partial(Survey.merged, plan=plan), few_tasks=compiled)


def training_survey(
    rows: Rows, levels: np.ndarray, settings: Settings
) -> tuple[Survey, SamplePlan]:
    """The survey that a fit starts from, once it shows that there is something to learn."""
    plan = plan_for(rows, rows.n_rows, len(levels), settings.fewest_rows)
    survey = take_survey(rows, levels, plan, settings.seed)
    survey.check_trainable(levels)
    return survey, plan


def _survey_block(
    layout: Layout, levels: np.ndarray, plan: SamplePlan, seed: int, compiled: bool, block: Block
) -> Survey:
    chosen = select_rows(block, layout, levels)
    return Survey.of(chosen, layout, len(levels), plan, chosen.sample(seed), compiled)

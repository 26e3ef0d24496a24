"""What the first pass finds out about the training rows. Those of two blocks merge exactly."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from elor_dask.core.features import Features
from elor_dask.core.fingerprint import Fingerprint
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Sample, SamplePlan
from elor_dask.core.sparse_rows import BagSums

GROUP_SKETCH = 1024  # so many of the lowest group hashes tell the number of groups


@dataclass(frozen=True)
class DataStats:
    """`counts`, `totals` and `squares` are the rows, weight and squared weight of each level.

    bags: the sums of the sparse columns, by feature. A pass of their own finds them.
    """

    counts: np.ndarray
    totals: np.ndarray
    squares: np.ndarray
    left_out: Counter[str]
    moments: Moments
    sample: Sample
    plan: SamplePlan
    lowest_groups: np.ndarray
    bags: Mapping[int, BagSums] = field(default_factory=dict)
    fingerprint: Fingerprint | None = field(default=None, kw_only=True)

    def __add__(self, other: "DataStats") -> "DataStats":
        """The sample is thinned by the plan of `other`, which in a stream is the later one."""
        moments = self.moments + other.moments
        own, theirs = self.fingerprint, other.fingerprint
        return DataStats(
            self.counts + other.counts,
            self.totals + other.totals,
            self.squares + other.squares,
            self.left_out + other.left_out,
            moments,
            (self.sample + other.sample).thinned(other.plan, moments.bounds),
            other.plan,
            np.union1d(self.lowest_groups, other.lowest_groups)[:GROUP_SKETCH],
            fingerprint=own + theirs if own and theirs else None,
        )

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def present(self) -> np.ndarray:
        """Whether each level has rows."""
        return self.counts > 0

    @property
    def is_whole(self) -> bool:
        """Whether the sample holds every training row."""
        return len(self.sample) == self.n_rows

    @property
    def n_groups(self) -> int:
        """Exact if there are few, and otherwise right to a few per cent."""
        if len(self.lowest_groups) < GROUP_SKETCH:
            return len(self.lowest_groups)
        return int(GROUP_SKETCH * 2.0**64 / self.lowest_groups[-1])

    @property
    def features(self) -> Features:
        moments, dtype = self.moments, self.sample.X.dtype
        # In the rows' own type, so that centring them is the same in float32 and in float64.
        center = np.where(moments.low == moments.high, moments.low, moments.mean).astype(dtype)
        return Features(center.astype(np.float64), moments.scale(self.totals.sum()))

    def weighted_sample(self, plan: SamplePlan | None = None) -> Sample:
        """The sample, or a smaller one, with weights that make it stand for all the rows."""
        return self.sample.standing_for(self.totals, plan or self.plan, self.moments.bounds)

    @cached_property
    def even_sample(self) -> tuple[Sample, np.ndarray]:
        """Sampled rows with their own weights, and how many rows each stands for.

        It lacks the rows that were kept for their columns' values, and so is the same under any
        chunking.
        """
        plan = replace(self.plan, per_cell=0)
        sample = self.sample.thinned(plan)
        copies = 1 / sample.inclusion(plan)
        totals = np.bincount(sample.ranks, copies, len(self.counts))
        return sample, copies * self.counts[sample.ranks] / totals[sample.ranks]

    def effective_counts(self, sampling_weights: bool) -> np.ndarray:
        """How many equally weighted rows would tell as much of each level (Kish's formula).

        Frequencies count in full.
        """
        kish = np.divide(self.totals**2, self.squares, out=0 * self.totals, where=self.squares > 0)
        return kish if sampling_weights else np.maximum(kish, self.totals)

    def effective_rows(self, factors: np.ndarray) -> float:
        """Kish's number of all the rows, once each level's weights are multiplied by a factor."""
        return float((self.totals @ factors) ** 2 / (self.squares @ factors**2))

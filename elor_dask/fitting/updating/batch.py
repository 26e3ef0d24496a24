"""The new rows, beside what is known of all the rows."""

from collections import Counter
from dataclasses import dataclass, replace

from elor_dask.core.moments import Moments
from elor_dask.core.stats import DataStats
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.model.model import Model
from elor_dask.model.past import PastRows


@dataclass(frozen=True)
class NewRows:
    """`stats` has the counts and moments of the earlier rows too, but a sample of only the new."""

    data: TrainingData
    stats: DataStats

    @classmethod
    def after(cls, model: Model, past: PastRows, data: TrainingData, moments: Moments) -> "NewRows":
        """`moments` are the earlier rows', of the features or columns that `data` holds."""
        new = data.stats
        stats = replace(
            new,
            counts=model.level_counts + new.counts,
            totals=past.totals + new.totals,
            squares=past.squares + new.squares,
            left_out=Counter(model.record.left_out) + new.left_out,
            moments=moments + new.moments,
            fingerprint=None,
        )
        return cls(data, stats)

    @property
    def with_earlier(self) -> TrainingData:
        """For assembling a model. It has no sample, as none would stand for all the rows."""
        stats = replace(self.stats, sample=self.stats.sample[:0])
        return TrainingData(self.data.rows, self.data.levels, stats, self.data.n_passes)

"""The whole curvature of a smooth model's loss, as its sample shows it, in products with vectors.

Many rows tell of more modes than the block of an `Information` holds. Its diagonal then misses how
the others overlap. These products miss nothing of that, and need no square matrix.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from elor_dask.core.losses import Curvature
from elor_dask.design.smooth_objective import SmoothObjective, curvature, form_times
from elor_dask.design.sparse import in_lanes, zero_lanes

_WELL_SAMPLED = 1.5  # a column's true curvature may be so many times the sample's by mere chance


def lacking(exact: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """(members, columns): what to add to a sample's diagonal, so that no step is far too long."""
    return (exact - _WELL_SAMPLED * sampled).clip(0)


@dataclass(frozen=True, eq=False)
class SampledCurvature:
    """`forms` has those of the objective's held batches, in the same shares.

    added: (members, columns) to the diagonal, for rare values that the sample lacks.
    """

    objective: SmoothObjective
    forms: list[list[Curvature]]
    added: np.ndarray

    @classmethod
    def at(cls, objective: SmoothObjective, params: np.ndarray, exact: np.ndarray) -> Self:
        """`exact` is the diagonal over all the rows, along the columns."""
        of_batch = partial(curvature, objective.datafit, objective.on_columns(params))
        forms = [list(objective.map(of_batch, share)) for share in objective.shares]
        sampled = sum(
            batch.matrix.squared().gradient(form.scores)
            for share in zip(objective.shares, forms, strict=True)
            for batch, form in zip(*share, strict=True)
        )
        return cls(objective, forms, lacking(exact, np.asarray(sampled)))

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Each member's curvature times its own vector of modes."""
        objective, priors = self.objective, self.objective.priors
        along, along_cuts = np.hsplit(objective.on_columns(vectors), [self.added.shape[1]])
        lanes, n_members = in_lanes(along), len(vectors)

        def of_share(number: int) -> np.ndarray:
            total, on_cuts = zero_lanes(*lanes.shape), np.zeros_like(along_cuts)
            for (matrix, _), form in zip(objective.shares[number], self.forms[number], strict=True):
                on_scores, own = form_times(form, matrix.scores(lanes.T)[:n_members], along_cuts)
                matrix.add_gradient(on_scores, total)
                on_cuts += own
            return np.hstack([total.T[:n_members], on_cuts])

        on_columns = np.sum(list(objective.map(of_share, range(len(self.forms)))), axis=0)
        on_columns[:, : along.shape[1]] += self.added * along
        product = objective.per_weight * priors.to_modes(on_columns)
        if objective.past:
            product += priors.times(objective.past.information, vectors)
        return product * priors.free

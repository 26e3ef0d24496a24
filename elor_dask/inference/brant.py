"""Brant's test of parallel slopes (Biometrics 46, 1990).

One cumulative link model claims that the K - 1 binary splits of the scale share their slopes. The
splits are fitted freely, in shared passes, and a Wald test compares them. ELOR's own members will
not do: neighbours share a cut, so their differences have a nearly singular covariance.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from elor_dask.core.errors import ElorError
from elor_dask.core.relabelling import Relabelling
from elor_dask.design.penalty import Quadratic
from elor_dask.execution.cluster import memory_per_task
from elor_dask.execution.on_demand import format_bytes
from elor_dask.execution.tasks import FAN_IN
from elor_dask.fitting.covariance import check_groups, cluster_meat, covariance
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members, fit_members
from elor_dask.fitting.notes import Names
from elor_dask.fitting.parametric import ColumnData, as_linear, with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.inference.kinds import has_formula, require_parametric
from elor_dask.inference.observed import Observed
from elor_dask.inference.splits import joined, pair_sums
from elor_dask.inference.suggestion import suggested_nominal
from elor_dask.inference.wald import all_zero
from elor_dask.model.schemes import cut_names
from elor_dask.model.settings import Settings

OVERALL = "(overall)"


def parallel_slopes(observed: Observed, encoding: dict[str, Any] | None = None) -> pd.DataFrame:
    """A row for all features together, and then one for each. `attrs` has the implied nominal=."""
    _check(observed)
    model, rows, stats, data = observed.model, observed.rows, observed.stats, observed.data()
    cuts, shared = cut_names(model.levels[stats.present]), model.settings
    # Each stratum past the first costs a degree of freedom, as one cluster fewer would.
    n_groups = data.survey.record.df_of_differences + 1 if data.survey else stats.n_groups
    # A penalty would bias the comparison.
    settings = Settings(C=np.inf, link=shared.link, weight_type=shared.weight_type)
    parts = replace(Parts.of(settings), relabelling=Relabelling.binary)
    objective = parts.objective(stats, model.levels, model.design if has_formula(model) else None)
    named_columns = model.design.names(model.feature_names)
    names = with_offsets(Names(named_columns, cuts), model.design)
    if has_formula(model):
        data = ColumnData.of(data, model.design, shared.seed)
        objective, stats = as_linear(objective, data.stats, True), data.stats
    splits = fit_members(objective, data, names, "classical", shared.tol, shared.max_passes)
    if not splits.converged:
        raise ElorError(
            "The binary fits behind the test did not converge, so it would mean nothing. "
            "Raise max_passes, or pool rare categories and levels."
        )
    named = {name for note in splits.notes if note.kind == "separated" for name in note.columns}
    fitted, separated = splits.objective.fitted, np.array([name in named for name in names.columns])
    tested, p = fitted & ~separated, model.design.width
    slopes = np.where(fitted, splits.params[:, :p], np.nan)
    steps = np.diff(slopes, axis=0)
    joint = _covariance(splits, shared.link, data)[:, :p, :, :p]
    joint = np.diff(np.diff(joint, axis=0), axis=2)  # now the covariance of `steps`

    def wald(features: np.ndarray) -> tuple[float, int, float]:
        step = steps[:, features].ravel()
        own = joint[:, features[:, None], :, features].transpose(2, 0, 3, 1)
        return all_zero(step, own.reshape(len(step), len(step)), n_groups)

    chosen = [np.flatnonzero(tested), *(np.array([j])[: int(tested[j])] for j in range(p))]
    table = pd.DataFrame(map(wald, chosen), columns=["statistic", "df", "p_value"])
    table.insert(0, "feature", [OVERALL, *names.columns])
    spread = np.ptp(slopes, axis=0)
    standardised = spread * stats.features.scale
    table["spread"] = np.append(np.nan, spread)
    table["spread_std"] = np.append(
        standardised[tested].max() if tested.any() else np.nan, standardised
    )
    for cut, slope in zip(cuts, slopes, strict=True):
        table[f"coef_{cut}"] = np.append(np.nan, slope)
    notes = np.append("", np.select([~fitted, separated], ["redundant", "separated"], ""))
    untestable = (table["df"] > 0) & table["p_value"].isna()
    table["note"] = np.where(
        untestable, "too few groups" if rows.grouped else "too few rows", notes
    )
    table.attrs["nominal"] = suggested_nominal(
        model, encoding, lambda own: wald(own[tested[own]])[2]
    )
    return table.iloc[: 1 + len(named_columns)]  # an offset has no slope to test


def _check(observed: Observed) -> None:
    model, stats = require_parametric(observed.model), observed.stats
    if (n_splits := int(stats.present.sum()) - 1) < 2:
        raise ElorError(
            "Slopes can differ only between cuts, and fewer than three levels have rows. "
            "There is nothing to test."
        )
    if observed.lacks_design and model.record.survey:
        raise ElorError(
            f"The model's errors are {model.record.survey}, and the test must follow that "
            "design. Give the rows' groups, strata and fpc as in the fit."
        )
    if observed.lacks_design:
        raise ElorError(
            "The model was fitted on clustered rows, and a test that ignored that would reject "
            "too often. Give the rows' groups."
        )
    if observed.has_training_labels and not observed.is_training and not observed.rows.weighted:
        raise ElorError("The model was fitted with weights on these rows. Give the weights too.")
    if observed.rows.grouped:
        check_groups(stats)
    needed = (FAN_IN + 2) * 4 * n_splits * (n_splits + 1) * (model.design.width + 1) ** 2
    if needed > (available := memory_per_task()):
        raise ElorError(
            f"The test needs about {format_bytes(needed)} for the splits' joint covariance, but a "
            f"task has {format_bytes(available)}. Give the workers more memory (--memory-limit)."
        )


def _covariance(splits: Members, link: str, data: TrainingData) -> np.ndarray:
    """(split, parameter, split, parameter). The splits share rows, so it is far from diagonal."""
    assert isinstance(splits.summary, Quadratic)
    datafit, params, hessians = splits.objective.datafit, splits.params, splits.summary.matrix
    sampled = data.rows.weighted and datafit.weighting.sampling
    if data.rows.grouped:
        gradients = partial(datafit.row_gradients, params)
        meat = cluster_meat(gradients, datafit.weighting, (1, params.size), data)[0]
    else:
        pairs = data.summed(partial(pair_sums, datafit, link, params, sampled))
        meat = joined(pairs, len(params))
        if not sampled:
            hessians = pairs[np.equal(*np.triu_indices(len(params)))]
    bread = linalg.block_diag(*np.nan_to_num(covariance(hessians, None, splits.objective.free)))
    return (bread @ meat @ bread).reshape(params.shape * 2)

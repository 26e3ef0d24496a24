"""Turn fitted members into a Model on the whole scale, in the user's units."""

from dataclasses import replace

import numpy as np

from elor_dask.core.links import LINKS
from elor_dask.design.design import Design
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import Names, empty_level_note
from elor_dask.fitting.term_fits import term_fits
from elor_dask.model.model import Model
from elor_dask.model.record import FitRecord
from elor_dask.model.schemes import Estimates
from elor_dask.model.settings import Settings
from elor_dask.model.varying import kind_of_model


def names_of(settings: Settings, design: Design, data: TrainingData) -> Names:
    members = settings.scheme.labels(data.levels[data.stats.present])
    return Names(design.names(data.rows.layout.feature_names), list(map(str, members.tolist())))


def assemble(
    settings: Settings, members: Members, data: TrainingData, cov_type: str | None
) -> Model:
    """Without a fusion."""
    datafit, stats = members.objective.datafit, data.stats
    design, weights = datafit.design, stats.totals * datafit.weighting.factors
    coef, centred = np.hsplit(members.objective.on_columns(members.params), [design.width])
    thresholds = datafit.loss.relabelling.edges(centred)[:, 1:-1] + (coef @ design.origin)[:, None]
    with np.errstate(divide="ignore"):
        cuts = LINKS[settings.link].quantile(np.cumsum(weights) / np.cumsum(weights)[-1])
    trained = Estimates(coef, thresholds, members.covariance)
    notes = empty_level_note(data.levels, stats.present) + members.notes
    left_out = dict(stats.left_out)
    record = FitRecord(data.n_passes, members.converged, cov_type, members.history, notes, left_out)
    record = replace(record, total_weight=float(stats.totals.sum()))
    if cov_type == "cluster":
        survey = data.survey.record if data.survey else None
        record = replace(record, survey=survey, n_groups=data.n_clusters)
    return kind_of_model(settings)(
        settings,
        data.levels,
        stats.counts,
        weights,
        data.rows.layout.feature_names,
        design.features,
        None,
        record,
        design.terms,
        *settings.scheme.on_whole_scale(trained, stats.present, cuts),
        term_fits=None if settings.formula is None else term_fits(members, stats, settings.scheme),
    )

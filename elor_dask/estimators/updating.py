"""Carry a fitted model on with new rows: what `partial_fit` and `elor update` share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, warn
from elor_dask.design.growth import Growth
from elor_dask.estimators.findings import warn_of_findings
from elor_dask.estimators.inputs import encoded, is_frame, native
from elor_dask.estimators.pairing import check_pairing
from elor_dask.estimators.rows import as_in_training, vectors
from elor_dask.estimators.tallies import tally, with_tally
from elor_dask.execution.keeping import kept_if_remote
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.selection import label_digest
from elor_dask.fitting.updating.driver import update_model
from elor_dask.fitting.updating.limits import refuse_kind, tokens_refusal
from elor_dask.model.model import Model, Predictor
from elor_dask.model.past import PastRows
from elor_dask.store.model import Provenance
from elor_dask.store.past import MOST_NUMBERS
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.new_ids import Ids, ids_in_frame, open_columns, with_ids
from elor_dask.tables.unseen import noticing_unseen

_RECOGNISED = 1000  # of the latest updates, whose digests a model keeps
_TELLING_ROWS = 50  # with fewer outside the commonest level, other rows may have the same labels


@dataclass(frozen=True)
class Update:
    """A model that is ready for new rows. Its `provenance` has an encoding with their ids.

    verb: what the user asked for.
    """

    earlier: Model
    provenance: Provenance
    past: PastRows
    growth: Growth
    verb: str

    @classmethod
    def of(
        cls,
        model: Predictor,
        provenance: Provenance,
        verb: str,
        find_ids: Callable[[list[Column]], Ids],
    ) -> "Update":
        """A model that cannot be updated is refused before any row is read."""
        refuse_kind(model.settings, verb)
        assert isinstance(model, Model)
        if provenance.sparse_columns:
            raise ElorError(f"{verb} cannot carry on from a wide sparse X. Call fit on all rows.")
        encoding = Encoding.from_json(provenance.encoding) if provenance.encoding else None
        if encoding and encoding.bags:
            raise tokens_refusal(verb)
        if (past := provenance.past_rows) is None:
            raise ElorError(
                f"This model lacks the curvature that {verb} starts from. Release 0.2.0 stored "
                f"none. Nor is one stored past {MOST_NUMBERS:,} numbers, or after a wide fit "
                "without standard errors. Fit the model again with this release, on all the rows: "
                "if it is wide, with standard errors or with fewer columns."
            )
        growth = Growth({})
        if encoding and encoding.is_coded:
            columns = open_columns(encoding, model.terms)
            encoding, growth = with_ids(encoding, find_ids(columns) if columns else {})
            provenance = replace(provenance, encoding=encoding.to_json())
        return cls(model, provenance, past, growth, verb)

    def on(self, rows: Rows, recorded: bool) -> tuple[Model, Provenance] | None:
        """None if no row counts. Rows that are `recorded` are known again by their labels."""
        earlier, provenance = self.earlier, self.provenance
        rows = as_in_training(rows, provenance)
        with rows.job.named("update") as job, kept_if_remote(rows.with_job(job)) as rows:
            digest = label_digest(rows, earlier.levels) if recorded else None
            data = TrainingData.read(rows, earlier.levels, earlier.settings.seed)
            if not data.stats.n_rows:
                warn_of_findings(data.stats.left_out, rows.n_rows, [])
                return None
            model, past = update_model(earlier, self.past, data, self.growth, self.verb)
        known = {(note.kind, note.columns, note.members) for note in earlier.record.notes}
        fresh = [
            note
            for note in model.record.notes
            if note.kind in ("not converged", "long step")
            or (note.kind, note.columns, note.members) not in known
        ]
        warn_of_findings(data.stats.left_out, rows.n_rows, fresh)
        if not rows.weighted and not np.array_equal(self.past.totals, earlier.level_counts):
            warn(
                "The new rows have no weights, so each has a weight of 1. The earlier rows' mean "
                f"was {self.past.totals.sum() / earlier.level_counts.sum():.4g}."
            )
        if digest:
            provenance = _with_rows(provenance, digest, data.stats.counts)
        if not provenance.tallies:
            provenance = with_tally(provenance, _tally(earlier, self.past))
        provenance = with_tally(provenance, _tally(model, past))
        return model, replace(uncalibrated(provenance), past=past)


def update_on_arrays(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, owner: str
) -> tuple[Predictor, Provenance]:
    """For `partial_fit`. A batch in which no row counts changes nothing."""
    X = native(X)
    check_pairing(X=X, y=y, sample_weight=weight)
    update = Update.of(
        model, provenance, "partial_fit", lambda own: ids_in_frame(X, own) if is_frame(X) else {}
    )
    matrix, layout = encoded(X, model.feature_names, update.provenance, owner, y)
    layout = noticing_unseen(layout, update.earlier.terms, provenance.missing == "error")
    rows = rows_from_arrays(matrix, layout, **vectors(y, weight))
    return update.on(rows, recorded=bool(provenance.training)) or (model, provenance)


def uncalibrated(provenance: Provenance) -> Provenance:
    if provenance.calibration:
        warn(
            "The calibration was dropped, since it held only for the model as it was. For ranges, "
            "calibrate again (elor calibrate), on rows that the model has not learned from."
        )
    return replace(provenance, calibration=None)


def _tally(model: Model, past: PastRows) -> list[float]:
    return tally(model.level_counts, model.record.left_out, past.features)


def _with_rows(provenance: Provenance, digest: str, counts: np.ndarray) -> Provenance:
    """Nothing tells whether the new rows include held-out ones, so none counts as held out now."""
    fit = provenance.training or {"labels": digest, "seed": 0}
    if provenance.was_trained_on(digest) and counts.sum() - counts.max() >= _TELLING_ROWS:
        warn(
            "The new rows have the very labels, in order, of data that the model was given before. "
            "If they are the same rows, they now count twice: go back to the earlier model."
        )
    if fit.get("holdout") or fit.get("holdout_column"):
        warn(
            "The updated model has no held-out rows, since the new data may include them. "
            "Evaluate it on other data."
        )
    updates = [*fit.get("updates", ()), digest][-_RECOGNISED:]
    training = {"holdout": 0.0, "seed": fit["seed"], "labels": fit["labels"], "updates": updates}
    if arrays := fit.get("arrays") or (not provenance.encoding and {"x": "X", "y": "y"}):
        training["arrays"] = arrays
    return replace(provenance, training=training)

"""The body of the estimators' `calibrate`."""

from typing import Any

from elor_dask.core.errors import ElorError
from elor_dask.estimators.formulas import target_in
from elor_dask.estimators.rows import rows_for
from elor_dask.estimators.tallies import check_not_learned
from elor_dask.fitting.selection import label_digest
from elor_dask.inference.calibrating import TRAINING_ROWS, calibrate_rows, check_not_training
from elor_dask.inference.ranges import Calibration
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance


def calibration_on(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, by_level: bool
) -> Calibration:
    y = target_in(X, model.settings.formula) if y is None else y
    if y is None:
        raise ElorError("Calibration needs the labels. Pass y.")
    rows = rows_for(model, provenance, X, y, weight)
    if provenance.training and provenance.was_trained_on(label_digest(rows, model.levels)):
        raise ElorError(
            f"{TRAINING_ROWS} If this fit held rows out, elor_dask.calibrate(model, data) finds "
            "them in its table or store."
        )
    calibration = calibrate_rows(model, rows, by_level)
    check_not_learned(model, provenance, rows, calibration.n_rows.sum())
    check_not_training(model, provenance, rows, calibration.n_rows.sum())
    return calibration

"""Calibrate conformal ranges in one pass, on rows that the model was not fitted on."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.selection import HELD_OUT, MISSING_FEATURE
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.selection import select_rows
from elor_dask.inference.observed import Observed
from elor_dask.inference.ranges import Calibration, ConformityTally
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance

TRAINING_ROWS = (
    "These are the rows that the model was fitted on, and ranges calibrated on them would be too "
    "narrow. Calibrate on other rows, or fit with some held out (--holdout)."
)


def calibrate_rows(model: Predictor, rows: Rows, by_level: bool) -> Calibration:
    if not isinstance(by_level, bool | np.bool_):
        raise ElorError(f"by_level must be True or False, not {by_level!r}.")
    tally = partial(_on_block, model.compiled_if(rows.worth_compiling), rows.layout, bool(by_level))
    found = rows.reduce("calibrate", tally, operator.add)
    if not found.n_rows.any():
        raise ElorError(
            "There is nothing to calibrate on: no row has a label and a weight above 0. "
            "Check the target, or hold out more rows."
        )
    return found.calibration(model)


def _on_block(model: Predictor, layout: Layout, by_level: bool, block: Block) -> ConformityTally:
    rows = select_rows(block, layout, model.levels)
    check_finite(rows.X, rows.numbers, layout)
    return ConformityTally.of(model, rows.X, rows.ranks, rows.weights, by_level)


def check_not_training(model: Predictor, provenance: Provenance, rows: Rows, n_rows: int) -> None:
    """Know the training rows, in any order, by their levels' counts and their features' means.

    `n_rows` of the `rows` count. Only if training had just as many does this take a pass.
    """
    left_out = model.record.left_out
    n_trained = model.level_counts.sum() + left_out.get(MISSING_FEATURE, 0)
    if n_rows == n_trained:
        rows = rows.with_layout(drop_missing=MISSING_FEATURE in left_out)
        stats = TrainingData.read(rows, model.levels, model.settings.seed).stats
        observed = Observed(model, rows, True, stats)
        if not observed.has_training_labels:
            return
        has_means = not stats.moments.constant.all()  # text and sparse columns have none
        moved = provenance.moved_means(model.features)
        then = model.features if moved is None else replace(model.features, center=moved)
        if has_means and then.has_center(stats.features.center):
            raise ElorError(TRAINING_ROWS)
        # Other means do not always show other rows: an update's new ids change the code of a
        # missing one, and release 0.2.0's incremental fits have only their first block's means.
        is_telling = has_means and moved is None and model.settings.solver != "incremental"
        if is_telling and observed.is_training:
            return
    elif n_rows != n_trained + left_out.get(HELD_OUT, 0):
        return
    warn(
        "These rows are exactly as many as those of the data that the model was fitted on. If "
        "they are that data, the ranges will be too narrow: calibrate on held-out rows instead."
    )

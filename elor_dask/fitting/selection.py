"""From stored blocks to checked training rows: which count, their ranks and their weights."""

import operator
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.hashing import Purpose, scramble, uniform
from elor_dask.core.levels import (
    UNLABELLED,
    as_levels,
    check_inferred_levels,
    distinct_labels,
    infer_levels,
    to_ranks,
)
from elor_dask.core.sampling import Labelled, Sample
from elor_dask.core.selection import rows_that_count
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
from elor_dask.model.settings import Settings

_NO_GROUP = "has no group. Give every row one: a row that stands alone needs a group of its own."


@dataclass(frozen=True)
class Selection(Labelled):
    """The rows of a block that count, and how many were left out for each reason."""

    numbers: np.ndarray
    group_labels: np.ndarray | None
    left_out: Counter[str]
    group2: np.ndarray | None = None
    strata: np.ndarray | None = None

    def sample(self, seed: int, first_row: int = 0) -> Sample:
        draw = uniform(self.numbers + first_row, seed, Purpose.SAMPLE)
        return Sample(self.X, self.ranks, self.weights, draw, self.group, self.second)

    @cached_property
    def group(self) -> np.ndarray:
        """As in a `Sample`."""
        if self.group_labels is None:
            return np.zeros(len(self), np.uint64)
        group = self._hashes(self.group_labels, _NO_GROUP)
        # Clusters may be numbered anew within each stratum.
        return group if self.strata is None else paired(group, self.second)

    @cached_property
    def second(self) -> Any:
        """As in a `Sample`."""
        if self.strata is not None:
            return self._hashes(self.strata, "has no stratum. Give every row one.")
        return None if self.group2 is None else self._hashes(self.group2, _NO_GROUP)

    def _hashes(self, labels: np.ndarray, if_missing: str) -> np.ndarray:
        if (missing := pd.isna(labels)).any():
            raise ElorError(f"Row {self.numbers[missing.argmax()]:,} {if_missing}")
        return hashed(labels)


def hashed(labels: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(labels.astype(object) if labels.dtype.kind in "SUT" else labels)


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A hash of each combination of two hashes."""
    return scramble(scramble(first) + second)


def select_rows(block: Block, layout: Layout, levels: np.ndarray) -> Selection:
    ranks, weights = block_ranks(block, layout, levels), checked_weights(block)
    numbers = np.arange(block.start, block.start + len(ranks))
    held_out = None if layout.split is None else ~layout.split.mask(numbers)
    incomplete = None
    if layout.drop_missing and layout.nullable is not None and block.X.shape[1]:
        incomplete = np.isnan(block.X[:, layout.nullable]).any(axis=1)
    keep, left_out = rows_that_count(ranks == UNLABELLED, weights, held_out, incomplete)
    rows = slice(None) if keep.all() else keep
    design = block.group, block.group2, block.strata
    group, *rest = (None if labels is None else labels[rows] for labels in design)
    X = block.X[rows]
    return Selection(X, ranks[rows], weights[rows], numbers[rows], group, left_out, *rest)


def block_ranks(block: Block, layout: Layout, levels: np.ndarray) -> np.ndarray:
    y, coded = block.y, layout.coded_levels
    assert y is not None
    if coded is None:
        return to_ranks(y, levels, block.start)
    if y.dtype.kind == "f":
        y = np.where(np.isnan(y), UNLABELLED, y)
    bad = np.ones(len(y), bool)
    if y.dtype.kind in "iufb":
        bad = (y < UNLABELLED) | (y >= len(coded)) | (y.dtype.kind == "f" and y != np.floor(y))
    if bad.any():
        raise ElorError(
            f"y is {y[bad.argmax()]} at row {block.start + bad.argmax():,}. In a store with a "
            f"'level' array, y must index it: 0 to {len(coded) - 1}, or -1 for no label."
        )
    codes = y.astype(np.intp)
    if coded.tolist() == levels.tolist():
        return codes
    return to_ranks(np.append(coded.astype(object), [None])[codes], levels, block.start)


def checked_weights(block: Block) -> np.ndarray:
    if block.weight is None:
        return np.ones(len(block.X))
    try:
        weights = np.asarray(block.weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ElorError(f"Weights must be numbers, with none missing: {error}.") from error
    if (bad := ~((weights >= 0) & (weights < np.inf))).any():
        raise ElorError(
            f"The weight of row {block.start + bad.argmax():,} is {weights[bad.argmax()]}. Weights "
            "must be finite and not negative; give a row weight 0 to leave it out."
        )
    return weights


def find_levels(rows: Rows, stated: Any | None) -> np.ndarray:
    """The scale: as stated, as the store has it, or from a look at the labels alone."""
    if stated is not None:
        return as_levels(stated)
    if rows.layout.coded_levels is not None:
        return rows.layout.coded_levels
    labels = rows.reduce_labels("levels", partial(_labels, rows.n_rows), operator.or_)
    return infer_levels(labels, rows.n_rows)


def _labels(n_rows: int, block: Block) -> set[Any]:
    assert block.y is not None
    counts = rows_that_count(pd.isna(block.y), checked_weights(block))[0]
    labels = distinct_labels(block.y[counts])
    check_inferred_levels(labels, n_rows)  # refuses at the first block, before any set grows large
    return set(labels)


def level_tally(layout: Layout, levels: np.ndarray, block: Block) -> np.ndarray:
    """(2, levels): the rows and the weight of each level."""
    rows = select_rows(block, layout, levels)
    return np.array([np.bincount(rows.ranks, w, len(levels)) for w in (None, rows.weights)])


def level_factors(
    settings: Settings, levels: np.ndarray, totals: np.ndarray, n_rows: int
) -> np.ndarray:
    """What multiplies each level's row weights: class weights, and a mean of 1 if sampled."""
    factors = np.ones(len(levels))
    if isinstance(settings.class_weight, str):
        present = totals > 0
        factors[present] = totals.sum() / (present.sum() * totals[present])
    elif settings.class_weight is not None:
        if unknown := [key for key in settings.class_weight if key not in levels.tolist()]:
            raise ElorError(
                f"class_weight has {listing(unknown)}, but the levels are "
                f"{listing(levels.tolist())}. Use those as its keys."
            )
        factors = np.array([settings.class_weight.get(label, 1.0) for label in levels.tolist()])
    return factors * (n_rows / totals.sum() if settings.weight_type == "sampling" else 1.0)


def for_survey(settings: Settings, rows: Rows) -> Settings:
    """The weights of a design with strata or an fpc are sampling weights, whatever was set."""
    if rows.survey_parts and settings.cov_type in ("classical", "sandwich"):
        raise ElorError(
            f"cov_type={settings.cov_type!r} (--cov) would ignore the strata, fpc or two-way "
            "clusters. Leave out either it or them."
        )
    is_survey = "strata" in rows.survey_parts or "fpc" in rows.survey_parts
    return replace(settings, weight_type="sampling") if is_survey else settings


def weighting_of(settings: Settings, levels: np.ndarray, stats: DataStats) -> Weighting:
    factors = level_factors(settings, levels, stats.totals, stats.n_rows)
    return Weighting(stats.present, factors, settings.weight_type == "sampling")


def label_digest(rows: Rows, levels: np.ndarray) -> str:
    """Identifies a data set by its labels in order, however it is stored, copied or chunked."""
    total = rows.reduce_labels("labels", partial(_digest, rows.layout, levels), operator.add)
    return f"{rows.n_rows}-{total % 2**64:016x}"


def _digest(layout: Layout, levels: np.ndarray, block: Block) -> int:
    ranks = block_ranks(block, layout, levels)
    numbers = np.arange(block.start, block.start + len(ranks))
    return int(scramble((numbers * 256 + ranks + 1).astype(np.uint64)).sum(dtype=np.uint64))

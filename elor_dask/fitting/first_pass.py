"""The first pass: check the values, count the levels, summarise the columns and draw a sample."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.fingerprint import Fingerprint
from elor_dask.core.moments import Moments, column_sums
from elor_dask.core.sampling import Labelled, SamplePlan
from elor_dask.core.sparse_rows import BagSums, bags_of, dense_part
from elor_dask.core.stats import GROUP_SKETCH, DataStats
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.keeping import bytes_of, kept_if_small
from elor_dask.execution.on_demand import setting
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import Selection, select_rows
from elor_dask.fitting.survey import Survey, read_survey
from elor_dask.fitting.width import WIDEST_CHECKED, stratified_columns

T = TypeVar("T")
SAMPLE_ROWS_SETTING = "elor.sample-rows"  # in Dask's configuration; tests make it small
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 10_000_000
_WIDE_CELLS = 50_000_000  # of very wide rows that are in this process already, and are held whole
_LARGEST = 1e100  # squares of larger values, times a weight and a row count, may overflow


def sample_size(n_features: int, cells: int = _SAMPLE_CELLS) -> int:
    """Data of up to this many rows are held whole."""
    return min(setting(SAMPLE_ROWS_SETTING, _SAMPLE_ROWS), cells // n_features)


def sample_plan(rows: Rows, n_rows: int, n_levels: int, fewest: int = 0) -> SamplePlan:
    size = max(sample_size(rows.n_features), fewest)
    is_very_wide = rows.n_features > WIDEST_CHECKED  # its fit may take hundreds of steps
    if is_very_wide and rows.in_process and n_rows <= sample_size(rows.n_features, _WIDE_CELLS):
        size = max(size, n_rows)
    stratified = stratified_columns(rows.n_features, n_levels)
    return SamplePlan.of(size, n_rows, n_levels, stratified, rows.weighted)


def _plan_with_bags(rows: Rows, n_levels: int, bags: dict[int, BagSums]) -> SamplePlan:
    """Sparse rows that are in memory are held whole, and others as far as their entries allow."""
    size = setting(SAMPLE_ROWS_SETTING, rows.n_rows)
    if not rows.in_process:
        entries = sum(sums.n_entries for sums in bags.values())
        size = max(1, sample_size(rows.n_features + entries // rows.n_rows))
    return SamplePlan.of(size, rows.n_rows, n_levels, rows.n_features, rows.weighted)


def _bag_sums(layout: Layout, rows: Selection) -> dict[int, BagSums]:
    check_finite(rows.X, rows.numbers, layout)
    for bag in bags_of(rows.X).values():
        if float(max(-bag.data.min(initial=0), bag.data.max(initial=0))) > _LARGEST:
            raise _too_large(f"x{bag.indices[np.abs(bag.data).argmax()]}")
    return {at: BagSums.of(bag, rows.weights) for at, bag in bags_of(rows.X).items()}


def _added(one: dict[int, BagSums], other: dict[int, BagSums]) -> dict[int, BagSums]:
    return {at: sums.plus(other[at]) for at, sums in one.items()}


def _too_large(column: str) -> ElorError:
    return ElorError(
        f"Column {column!r} has values beyond {_LARGEST:.0e}. "
        "If they stand for missing values, mark them so; otherwise rescale the column."
    )


@dataclass
class TrainingData:
    """Rows after their first pass. It counts the passes that are made through it."""

    rows: Rows
    levels: np.ndarray
    stats: DataStats
    n_passes: int = 1

    @classmethod
    def read(cls, rows: Rows, levels: np.ndarray, seed: int, fewest: int = 0) -> "TrainingData":
        """Make the first pass. The sample gets `fewest` rows at the least."""
        plan, compile = sample_plan(rows, rows.n_rows, len(levels), fewest), rows.worth_compiling
        bags: dict[int, BagSums] = {}
        if rows.layout.has_bags:
            count = partial(on_selection, partial(_bag_sums, rows.layout), rows.layout, levels)
            bags = rows.reduce("count sparse columns", count, _added)
            plan = _plan_with_bags(rows, len(levels), bags)
        describe = partial(block_stats, rows.layout, len(levels), plan, seed, 0, compile)
        summarise = partial(on_selection, describe, rows.layout, levels)
        stats = rows.reduce("pass 1", summarise, operator.add, few_tasks=compile)
        return cls(rows, levels, replace(stats, bags=bags), 1 + bool(bags))

    @cached_property
    def survey(self) -> Survey | None:
        return read_survey(self.rows, self.levels) if self.rows.survey_parts else None

    @property
    def n_clusters(self) -> int:
        return self.survey.record.n_clusters if self.survey else self.stats.n_groups

    def one_pass(
        self,
        summarise: Callable[[Labelled], T],
        merge: Callable[[T, T], T] = operator.add,
        few_tasks: bool = False,
    ) -> T:
        """Summarise the rows that count in each block, and merge the summaries."""
        self.n_passes += 1
        layout = replace(self.rows.layout, variables=None)  # no task needs a million ids' labels
        on_block = partial(on_selection, summarise, layout, self.levels)
        return self.rows.reduce(f"pass {self.n_passes}", on_block, merge, few_tasks)

    @contextmanager
    def keeping_rows(self) -> Iterator[None]:
        """For many passes: the workers keep the rows meanwhile, if they fit."""
        rows, sample = self.rows, self.stats.sample
        with kept_if_small(rows, bytes_of(rows, sample.X.nbytes / len(sample))) as kept:
            self.rows = kept
            try:
                yield
            finally:
                self.rows = rows

    def summed(self, summarise: Callable[[Any], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """The same, without a pass if the sample holds every row."""
        return (
            summarise(self.stats.sample) if self.stats.is_whole else self.one_pass(summarise, merge)
        )


def on_selection(
    summarise: Callable[[Selection], T], layout: Layout, levels: np.ndarray, block: Block
) -> T:
    return summarise(select_rows(block, layout, levels))


def block_stats(
    layout: Layout,
    n_levels: int,
    plan: SamplePlan,
    seed: int,
    first_row: int,
    compile: bool,
    rows: Selection,
) -> DataStats:
    """`first_row` is how many rows of a stream came before this data set."""
    if compile:
        from elor_dask.design.compiled import columns
    sums = columns.column_sums if compile else column_sums
    moments = Moments.of(dense_part(rows.X), rows.weights, sums)
    if moments.has_missing or not np.isfinite(moments.bounds).all():
        check_finite(rows.X, rows.numbers, layout)
    if (huge := np.maximum(-moments.low, moments.high) > _LARGEST).any():
        raise _too_large(layout.feature_names[huge.argmax()])
    sample = rows.sample(seed, first_row)
    return DataStats(
        np.bincount(rows.ranks, minlength=n_levels),
        np.bincount(rows.ranks, rows.weights, n_levels),
        np.bincount(rows.ranks, np.square(rows.weights), n_levels),
        rows.left_out,
        moments,
        sample.thinned(plan, moments.bounds),
        plan,
        np.unique(sample.group[: 0 if rows.group_labels is None else None])[:GROUP_SKETCH],
        fingerprint=Fingerprint.of(dense_part(rows.X), rows.numbers, rows.ranks, rows.weights),
    )


def check_trainable(stats: DataStats, levels: np.ndarray) -> None:
    if stats.present.sum() >= 2:
        return
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in stats.left_out.items())
    found = f"only one class ({listing(levels[stats.present].tolist())})"
    raise ElorError(
        f"The training rows have {found if stats.n_rows else 'no level at all'}, and a model "
        "needs at least two levels. Check the target"
        + (f", and the rows left out ({reasons})." if reasons else ".")
    )

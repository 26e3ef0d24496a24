"""Which rows are held out: chosen and recorded by a fit, and found again on the same data."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, check_number, listing, warn
from elor_dask.core.hashing import Holdout, scramble
from elor_dask.core.selection import HELD_OUT
from elor_dask.core.sides import HELD_OUT_SIDE, TRAINING_SIDE, ColumnSplit, ReadRows, Split
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.jobs import Job
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import label_digest, select_rows
from elor_dask.model.model import Model
from elor_dask.store.dataset import Dataset
from elor_dask.store.model import Provenance
from elor_dask.store.moving import remove
from elor_dask.store.sides import StoredSides, write_sides
from elor_dask.store.writing import staged
from elor_dask.tables.holdout import After, ColumnHoldout, Groups, recorded, requested
from elor_dask.tables.parsing.profile import CATEGORY
from elor_dask.tables.stored_column import lacks_column, stored_column

Asked = float | ColumnHoldout | None  # a share of the rows, a rule, or whatever the store has


def asked_for(holdout: float | None, after: Any, groups: Any) -> Asked:
    if holdout is not None:
        check_number("holdout", holdout, "a share from 0 to below 1", lambda share: 0 <= share < 1)
    return requested(holdout, after, groups) or holdout


def training_split(
    job: Job, dataset: Dataset, asked: Asked, seed: int | None, default_seed: int, scratch: str
) -> tuple[Split | None, dict[str, Any]]:
    """The training rows of a dataset as it was opened, and what a model records of the choice.

    `seed` is the user's, if one was given. A store at `scratch` may be written for the fit to read.
    """
    ingested = recorded(dataset.header)
    rule = ingested if asked is None else asked
    if not isinstance(rule, ColumnHoldout):
        share, seed = _share(dataset, rule, seed, default_seed)
        if share and ingested:
            _warn_of_encoding(dataset, f"--holdout {share}")
        return Holdout.training(share, seed) if share else None, {"holdout": share, "seed": seed}
    if seed is None:
        seed = ingested.seed if isinstance(ingested, Groups) else default_seed
    if isinstance(rule, Groups):
        rule = replace(rule, seed=seed)
    if ingested and rule.is_like(ingested):
        rule, sides = ingested, StoredSides.at(dataset.path)
    else:
        rule, sides = _from_column(job, dataset, rule, scratch)
    record = {"holdout": 0.0, "seed": seed, "holdout_column": rule.to_json()}
    return ColumnSplit(sides, outside=True), record


def identified(rows: Rows, levels: np.ndarray, record: dict[str, Any]) -> dict[str, Any]:
    """The record, with digests by which the data is known again. An empty side is refused."""
    record = record | {"labels": label_digest(rows, levels)}
    if not isinstance(split := rows.layout.split, ColumnSplit):
        return record
    tally, rule = _tally(rows, levels, split.sides), recorded(record)
    for counts, side in zip(tally.counts, ("left to train on", "held out"), strict=True):
        if not counts.any():
            raise ElorError(
                f"With {rule} held out, no row that is {side} has a label and a weight above 0. "
                f"{_other_rows(rule)}, or check the target."
            )
    if (only_held_out := (tally.counts[0] == 0) & (tally.counts[1] > 0)).any():
        names, count = listing(levels[only_held_out].tolist()), tally.counts[1, only_held_out].sum()
        warn(
            f"With {rule} held out, no row of the level(s) {names} is left to train on, though "
            f"{count:,} will be scored. {_other_rows(rule)}, or merge it with a neighbour."
        )
    return record | {"sides": tally.digest}


def choose_split(
    rows: Rows, model: Model, provenance: Provenance, which: str | None
) -> tuple[Rows, str, bool]:
    """The rows to score, their name, and whether this is the data that the model was fitted on.

    `rows` come from `dataset_for`, which finds any column that the model held rows out by.
    """
    training = provenance.training or {}
    is_training = bool(training) and provenance.was_trained_on(label_digest(rows, model.levels))
    rule = recorded(training)
    holds_out = is_training and bool(rule or training["holdout"])
    which = which or ("holdout" if holds_out else "all")
    if which == "all":
        return rows, which, is_training
    if training.get("updates") and (which == "holdout" or model.record.left_out.get(HELD_OUT)):
        raise ElorError(
            f"--rows {which} cannot apply to an updated model. Rows that its first fit held out "
            "no longer count as such, since an update may have included them. Evaluate it on "
            "other data, or use --rows all."
        )
    if not is_training:
        raise ElorError(
            f"--rows {which} needs the data that the model was fitted on, with its rows in the "
            "same order, and this is other data. Use --rows all."
        )
    if which == "holdout" and not holds_out:
        raise ElorError("This model held no rows out. Fit it with --holdout, or use --rows all.")
    split: Split = Holdout.held_out(training["holdout"], training["seed"])
    if rule:
        split = ColumnSplit(_same_sides(rows, model, rule, training["sides"]))
    return rows.with_layout(split=replace(split, outside=which == "train")), which, is_training


def _same_sides(rows: Rows, model: Model, rule: ColumnHoldout, digest: str) -> ReadRows:
    sides = rows.layout.sides
    if sides is not None and _tally(rows, model.levels, sides).digest == digest:
        return sides
    fault = "lacks that column" if sides is None else "has other values in that column"
    raise ElorError(
        f"The model held out {rule}. This data has the labels that it was fitted on, but {fault}. "
        "Give the data as it was then, with the same reading options, or score every row with "
        "`elor evaluate --rows all`."
    )


def _share(
    dataset: Dataset, holdout: float | None, seed: int | None, default_seed: int
) -> tuple[float, int]:
    ingested = dataset.header.get("holdout", 0.0), dataset.header.get("seed", 0)
    if not ingested[0]:
        return holdout or 0.0, default_seed
    chosen = ingested[0] if holdout is None else holdout, ingested[1] if seed is None else seed
    if chosen[0] > ingested[0] or (chosen[0] and chosen[1] != ingested[1]):
        warn(
            f"The data was ingested with holdout {ingested[0]} and seed {ingested[1]}, so its "
            "categories and bins were learned from some of the rows now held out."
        )
    return chosen


def _from_column(
    job: Job, dataset: Dataset, rule: ColumnHoldout, scratch: str
) -> tuple[ColumnHoldout, StoredSides]:
    target = (dataset.encoding or {}).get("target")
    rule.refuse_target(target["column"] if target else dataset.names.get("y"))
    column = stored_column(dataset, rule.column, exact=True)
    option = rule.option + (f" and --seed {rule.seed}" if isinstance(rule, Groups) else "")
    if column is None or (column.is_hashed and isinstance(rule, After)):
        cure = f"Fit on the table itself, or ingest it again with this {option}."
        raise lacks_column(dataset, rule.column, rule.option, cure)
    if isinstance(rule, Groups):
        rule = replace(rule, match_case=column.is_hashed)
    rule = rule.settled(column, job)
    _warn_of_encoding(dataset, option)
    remove(scratch)
    with staged(scratch, "dataset", False) as draft:
        write_sides(job, draft, rule.sides(column), column.n_rows, column.step)
    return rule, StoredSides.at(scratch)


def _warn_of_encoding(dataset: Dataset, option: str) -> None:
    if not (encoding := dataset.header.get("encoding")):
        return
    has_categories = dataset.coded_columns or CATEGORY in [c["kind"] for c in encoding["columns"]]
    if has_categories or (encoding["target"] or {}).get("cuts"):
        warn(
            "The store learned its categories, and any --bins, from rows that may now be held "
            f"out. To learn nothing from them, ingest it with {option}, or fit on the table itself."
        )


def _other_rows(rule: ColumnHoldout | None) -> str:
    return "Choose another " + ("--seed or share" if isinstance(rule, Groups) else "boundary")


@dataclass(frozen=True)
class _SideTally:
    """`counts` is (2, levels): the training rows that count, and the held-out ones."""

    counts: np.ndarray
    hashes: int

    def __add__(self, other: "_SideTally") -> "_SideTally":
        return _SideTally(self.counts + other.counts, self.hashes + other.hashes)

    @property
    def digest(self) -> str:
        """Of every row's side, however the rows are chunked."""
        return f"{self.hashes % 2**64:016x}"


def _tally(rows: Rows, levels: np.ndarray, sides: ReadRows) -> _SideTally:
    layout = replace(rows.layout, split=None, variables=None)
    count = partial(_tally_block, layout, levels, sides)
    return rows.reduce_labels("held-out rows", count, operator.add)


def _tally_block(layout: Layout, levels: np.ndarray, read: ReadRows, block: Block) -> _SideTally:
    stop, rows = block.start + len(block.X), select_rows(block, layout, levels)
    sides = read(block.start, stop)
    own = sides[rows.numbers - block.start]
    both = TRAINING_SIDE, HELD_OUT_SIDE
    counts = [np.bincount(rows.ranks[own == side], minlength=len(levels)) for side in both]
    hashes = scramble((np.arange(block.start, stop) * 4 + sides + 2).astype(np.uint64))
    return _SideTally(np.array(counts), int(hashes.sum(dtype=np.uint64)))

"""From the cells' results to the tables of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from elor_dask.core.measures import LOWER_IS_BETTER
from elor_dask.experiments.paper.published import PAPER_MEASURES, PAPER_RANKS, PAPER_SETS
from elor_dask.experiments.paper.ranks import critical_difference, friedman, holm, rank_rows
from elor_dask.experiments.paper.running import Cell
from elor_dask.experiments.records import Record

MEASURES = (*PAPER_MEASURES, "rps")
ALL = "All methods"
_NUMBERS = [*MEASURES, "mae_of_median"]
_OF_CELL = ("trials", "failed_trials", "first_failure", "cpu_seconds")
_ASSOCIATIONS = ("kendall_tau_b", "weighted_kappa")


def scores_table(results: Mapping[Cell, Record], methods: Sequence[str]) -> pd.DataFrame:
    """A row for each set, split and method. Trials and seconds are those of its whole family."""
    rows = [
        cell.key
        | {"method": method}
        | {name: found.get(name) for name in _NUMBERS}
        # These are undefined if one level is predicted for every row, which counts as 0.
        | {name: found[name] or 0.0 for name in _ASSOCIATIONS if name in found}
        | {
            "chosen": " ".join(f"{k}={v:g}" for k, v in found.get("chosen", {}).items()),
            "error": found.get("error"),
            "note": " ".join(found.get("notes", ())) or None,
        }
        | {name: result[name] for name in _OF_CELL}
        for method in methods
        for cell, result in results.items()
        if (found := result["methods"].get(method))
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(_NUMBERS, float))


def means_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Means by set and method. A method that failed on a split gets none: it would be biased."""
    groups = scores.groupby(["set", "method"], sort=False)
    failed = groups["error"].count()
    spread = groups[list(MEASURES)].std().add_suffix("_sd")
    measures = groups[_NUMBERS].mean().join(spread).mask(failed > 0, axis=0)
    return pd.DataFrame({"splits": groups.size(), "failed_splits": failed}).join(measures)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some methods, ranked among themselves on each set."""

    title: str
    methods: Sequence[str]
    means: pd.DataFrame
    control: str

    @cached_property
    def sets(self) -> list[str]:
        return list(self.means.index.unique("set"))

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Mean ranks, by method and measure. The paper's own tables have no column for RPS."""
        columns = {}
        for measure in MEASURES if self.title == ALL else PAPER_MEASURES:
            values = self.means[measure].unstack("method")[list(self.methods)]
            values = values.dropna(axis=1, how="all") if measure == "rps" else values
            if values.shape[1] > 1:
                losses = values.to_numpy() * (1 if measure in LOWER_IS_BETTER else -1)
                columns[measure] = pd.Series(rank_rows(losses).mean(axis=0), values.columns)
        return pd.DataFrame(columns).reindex(list(self.methods)).rename_axis(index="method")

    @cached_property
    def rank_table(self) -> pd.DataFrame:
        """The ranks and their average, beside the paper's if it made the same comparison."""
        table = self.ranks.assign(average=self.ranks[list(PAPER_MEASURES)].mean(axis=1))
        if self.title in PAPER_RANKS and set(self.sets) == set(PAPER_SETS):
            paper = pd.DataFrame(PAPER_RANKS[self.title], PAPER_MEASURES).T
            table = table.join(paper.assign(average=paper.mean(axis=1)).add_prefix("paper_"))
        return table.sort_values("average", kind="stable")

    @cached_property
    def friedman_table(self) -> pd.DataFrame:
        n_sets, rows = len(self.sets), {}
        for measure, column in self.ranks.items():
            ranks = column.dropna().to_numpy()
            difference = critical_difference(len(ranks), n_sets)
            rows[measure] = friedman(ranks, n_sets) | {"critical_difference": difference}
        return pd.DataFrame.from_dict(rows, "index").rename_axis(index="measure")

    @cached_property
    def holm_table(self) -> pd.DataFrame | None:
        """None if the control is absent. Using the best method instead would make p too small."""
        if self.control not in self.methods:
            return None
        parts = {
            measure: holm(ranks.dropna(), self.control, len(self.sets))
            for measure, ranks in self.ranks.items()
            if pd.notna(ranks[self.control])
        }
        return pd.concat(parts, names=["measure"]).assign(control=self.control)


def comparisons(means: pd.DataFrame, methods: Sequence[str], control: str) -> list[Comparison]:
    """One for each of the paper's tables whose methods were all run, and one of all methods."""
    if len(methods) < 2 or len(means.index.unique("set")) < 2:
        return []
    tables = {title: list(ranks) for title, ranks in PAPER_RANKS.items()} | {ALL: list(methods)}
    return [
        Comparison(title, among, means, control)
        for title, among in tables.items()
        if set(among) <= set(methods)
    ]

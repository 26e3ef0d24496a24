"""Find and read data sets that come with their partitions, in either of two layouts.

NAME.csv, NAME.splits.json      a header, the label last; {"test": [[row, ...], ...]}, from 0
train_NAME.0, test_NAME.0, ...  the authors' own: numbers between blanks, the label last
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.levels import infer_levels
from elor_dask.experiments.paper.published import PAPER_SETS
from elor_dask.experiments.paper.splits import Split, checked_split

SPLITS_SUFFIX = ".splits.json"
_PART = re.compile(r"(?:train|test)_(.+)\.(\d+)")
_AUTHORS_FORM = "matlab"  # where a set has folders for several programs, the one to read

Reader = Callable[[int | None], list[Split]]  # reads that many splits, or all for None


def find_sets(folder: Path) -> dict[str, Reader]:
    """Every set at any depth in the folder, by its name."""
    found: list[tuple[str, Path, Reader]] = []
    parts: dict[tuple[Path, str], set[int]] = defaultdict(set)
    for path in sorted(folder.rglob("*")):
        if path.name.endswith(SPLITS_SUFFIX) and not path.name.startswith("."):
            name = path.name.removesuffix(SPLITS_SUFFIX)
            found.append((name, path, partial(read_indexed, path.with_name(f"{name}.csv"))))
        elif match := _PART.fullmatch(path.name):
            parts[path.parent, match[1]].add(int(match[2]))
    for place, name in list(parts):
        if place.name != _AUTHORS_FORM and (place.parent / _AUTHORS_FORM, name) in parts:
            del parts[place, name]
    for (place, name), numbers in parts.items():
        reader = partial(_read_pairs, place, name, sorted(numbers))
        versions = {other: sorted(parts[other, name]) for other, same in parts if same == name}
        found.append((name + _levels_suffix(place, name, versions), place, reader))
    readers: dict[str, Reader] = {}
    for name, _, read in found:
        places = [place for other, place, _ in found if other == name]
        readers[name] = read if len(places) == 1 else partial(_refuse_duplicate, name, places)
    return readers


def _levels_suffix(place: Path, name: str, versions: dict[Path, list[int]]) -> str:
    """Return "5" or "10" for a binned regression set, whose two versions share a file name."""
    if f"{name}5" not in PAPER_SETS and len(versions) == 1:
        return ""
    counts = {}
    for other, numbers in versions.items():
        with suppress(ElorError):  # a damaged set is reported only if it is asked for
            counts[other] = _read_pairs(other, name, numbers, 1)[0].n_levels
    binned = f"{name}5" in PAPER_SETS or len(set(counts.values())) > 1
    return str(counts.get(place, "")) if binned else ""


def _refuse_duplicate(name: str, places: list[Path], most: int | None) -> list[Split]:
    raise ElorError(
        f"The set {name!r} is both in {places[0]} and in {places[1]}. Give --data a folder that "
        "holds only one of them."
    )


def read_indexed(table: Path, most: int | None) -> list[Split]:
    values, index = _numbers(table, ",", header=True), table.with_suffix(SPLITS_SUFFIX)
    ranks, n_levels = _ranks(values, table)
    try:
        tests = json.loads(index.read_bytes())["test"]
    except (ValueError, KeyError, TypeError):
        tests = None
    if not tests or not isinstance(tests, list) or not all(_are_rows(t, len(ranks)) for t in tests):
        raise ElorError(
            f'{index} must hold {{"test": [[row, ...], ...]}}, with a list of distinct rows from 0 '
            f"to {len(ranks) - 1:,} for each split. Check that it belongs to {table.name}."
        )
    masks = (np.isin(np.arange(len(ranks)), test) for test in tests[:most])
    return [
        checked_split(str(table), number, values[:, :-1], ranks, test, n_levels)
        for number, test in enumerate(masks)
    ]


def _are_rows(test: Any, n_rows: int) -> bool:
    return (
        isinstance(test, list)
        and all(type(row) is int and 0 <= row < n_rows for row in test)
        and len(set(test)) == len(test)
    )


def _read_pairs(place: Path, name: str, numbers: list[int], most: int | None) -> list[Split]:
    splits = []
    for number in numbers[:most]:
        paths = [place / f"{part}_{name}.{number}" for part in ("train", "test")]
        train, test = (_numbers(path, None, header=False) for path in paths)
        if train.shape[1] != test.shape[1]:
            raise ElorError(
                f"{paths[0]} has {train.shape[1]} columns, and {paths[1].name} has "
                f"{test.shape[1]}. They must have the same."
            )
        values = np.vstack([train, test])
        ranks, n_levels = _ranks(values, paths[0])
        is_test = np.arange(len(values)) >= len(train)
        splits.append(checked_split(name, number, values[:, :-1], ranks, is_test, n_levels))
    return splits


def _numbers(path: Path, separator: str | None, header: bool) -> np.ndarray:
    if not path.is_file():
        raise ElorError(f"{path} is missing, though its partner is there. Copy the set again.")
    try:
        lines = path.read_text("utf-8-sig").strip().splitlines()[header:]
        values = np.loadtxt(lines, delimiter=separator, ndmin=2) if lines else np.empty((0, 0))
        if values.shape[1] < 2 or not np.isfinite(values).all():
            raise ValueError("it lacks a feature, a label or a finite value")
    except ValueError as error:
        raise ElorError(
            f"{path} must hold only numbers, with the label last, but: {str(error).rstrip('.')}. "
            "For any other table, give the file itself as --data, with --target."
        ) from error
    return values


def _ranks(values: np.ndarray, path: Path) -> tuple[np.ndarray, int]:
    try:
        levels = infer_levels(set(values[:, -1].tolist()), len(values))
    except ElorError as error:
        raise ElorError(f"The last column of {path} must be the label. {error}") from error
    return np.searchsorted(levels, values[:, -1]), len(levels)

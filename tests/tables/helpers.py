"""Small tables, and a plain view of the store that ingesting them gives."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import zarr

from elor_dask.tables.ingestion.summary import IngestSummary
from elor_dask.workflows.ingest import ingest

LEVELS = ["None", "low", "medium", "high"]
RATING = {"target": "rating", "levels": LEVELS}


@dataclass
class Stored:
    summary: IngestSummary
    header: dict
    arrays: dict

    @property
    def X(self):
        return pd.DataFrame(self.arrays["X"], columns=self.arrays["feature"].tolist())

    @property
    def labels(self):
        levels = self.arrays["level"].tolist()
        return [None if rank < 0 else levels[rank] for rank in self.arrays["y"]]


def stored(files, **options):
    first = Path(files[0] if isinstance(files, list) else files)
    path = first.parent / f"{uuid4().hex}.zarr"
    summary = ingest(files, path, **options)
    group = zarr.open_group(path, mode="r")
    return Stored(summary, group.attrs["elor"], {name: a[:] for name, a in group.arrays()})


def survey(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n_rows),
            "income": rng.uniform(-5000, 2e6, n_rows).round(2),
            "region": rng.choice(["North, far", "South", "Zürich", 'The "West"'], n_rows),
            "member": rng.random(n_rows) < 0.5,
            "joined": pd.Timestamp("2019-01-01")
            + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "score": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows).round(2)),
        }
    )
    latent = frame["age"] / 20 + frame["member"] + rng.logistic(size=n_rows)
    frame["rating"] = np.array(LEVELS)[np.digitize(latent, [2, 3, 4.5])]
    return frame


def design(frame):
    """The matrix that `survey` must become, by pandas alone."""
    dummies = pd.get_dummies(frame["region"], prefix="region", prefix_sep="=", drop_first=True)
    days = (frame["joined"] - pd.Timestamp("1970-01-01")).dt.days
    flag = frame["score"].isna().rename("score=(missing)")
    parts = [frame[["age", "income"]], dummies, frame["member"], days, frame["score"], flag]
    return pd.concat(parts, axis=1).astype(float).reset_index(drop=True)


def assert_is_survey(result, frame):
    expected = design(frame)
    assert [name.lower() for name in result.X] == [name.lower() for name in expected]
    np.testing.assert_array_equal(result.X, expected)
    assert result.labels == frame["rating"].tolist()


def cells_of(frame):
    return list(csv.reader(io.StringIO(frame.to_csv(index=False))))


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write(folder, text, name="table.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def one_column(folder, cells, separator=",", **options):
    """Ingest a column x beside a target that alternates."""
    rows = [["x", "y"], *([cell, i % 2] for i, cell in enumerate(cells))]
    return stored(write(folder, as_text(rows, delimiter=separator)), target="y", **options)

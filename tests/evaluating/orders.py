"""A small table with dates and groups, and quick fits on it."""

from uuid import uuid4

import numpy as np
import pandas as pd

from elor_dask import OrdinalLogistic, fit, load, metrics

JUNE = {"date": "2024-06-30"}
FEATURES = ["price", "region"]


def orders(n=240, seed=0):
    random = np.random.default_rng(seed)
    price = random.normal(size=n).round(2)
    return pd.DataFrame(
        {
            "date": pd.Timestamp("2024-06-21")
            + pd.to_timedelta(random.integers(0, 60, n) * 6, "h"),
            "week": random.integers(1, 13, n),
            "shop": random.choice([f"shop {letter}" for letter in "ABCDEFGHIJ"], n),
            "region": random.choice(["north", "south", "west"], n),
            "price": price,
            "stars": 1 + np.digitize(2 * price + random.logistic(size=n), [-1, 1.5]),
        }
    )


def saved(folder, frame, ending="csv"):
    path = folder / f"{uuid4().hex}.{ending}"
    frame.to_csv(path, index=False) if ending == "csv" else frame.to_parquet(path)
    return path


def fitted(data, estimator=None, **options):
    """The path of one model, beside the data."""
    if data.suffix in (".csv", ".parquet"):
        options = {"target": "stars", "features": FEATURES} | options
    fit(data, path := data.parent / uuid4().hex, estimator or OrdinalLogistic(), **options)
    return path


def rps_of(model, frame, weights=None):
    proba = load(model).predict_level_proba(frame[list(load(model).feature_names_in_)])
    return metrics.rps(frame["stars"], proba, levels=[1, 2, 3], sample_weight=weights)

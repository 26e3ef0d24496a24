"""A table with every kind of column, and new rows that have all that training lacked."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

from elor_dask import ELOR, OrdinalLogistic

LEVELS = ["low", "medium", "high", "top"]  # not in sorted order
TOWNS = ["Lyon", "São Paulo", "Gießen", "New York", "N'Djamena", "東京", "7", "St. Ives (a|b)"]


def table(n=500, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.normal(40, 10, n),
            "town": random.choice(TOWNS, n),
            "income": random.lognormal(size=n),
            "kids": random.integers(0, 4, n),
            "plan": pd.Categorical(random.choice(["basic", "plus", "None"], n)),
            "member": pd.array(random.random(n) < 0.4, "boolean"),
            "when": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(0, 300 * 24, n), "h"),
            "judge": [f"j{number}" for number in random.integers(0, 25, n)],
        }
    )
    latent = np.sin(X["age"] / 6) + np.log(X["income"]) + X["kids"] * (X["plan"] == "plus")
    latent += X["judge"].str[1:].astype(int) % 3 + (X["town"] == "Lyon") + random.logistic(size=n)
    for name in ("age", "plan", "member"):
        X.loc[random.random(n) < 0.1, name] = None
    return X, np.array(LEVELS)[np.searchsorted(np.quantile(latent, [0.25, 0.5, 0.75]), latent)]


def new_rows(n=200):
    X, random = table(n, seed=1)[0].astype({"plan": object}), np.random.default_rng(2)
    X["kids"] = X["kids"].astype(float)
    X["when"] += pd.to_timedelta(random.integers(-40_000, 40_000, n) * (np.arange(n) % 2), "D")
    unseen = {"age": 140, "town": "Oslo", "income": 900, "kids": 6, "plan": "gold", "judge": "j99"}
    for name in X:
        X.loc[random.random(n) < 0.1, name] = None
        if name in unseen:
            X.loc[random.random(n) < 0.1, name] = unseen[name]
    return X


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return function(*arguments)


def fitted(estimator):
    return quietly(estimator.set_params(levels=LEVELS).fit, *table())


ADDITIVE = (
    "s(age) + s(log(income)) + te(age, income, k=4) + te(kids, plan) + s(town) + member"
    " + s(weekday(when)) + re(judge)"
)


@cache
def ensemble(formula=None, missing="impute"):
    estimator = ELOR(OrdinalLogistic(formula=formula, missing=missing), "product", levels=LEVELS)
    X, y = table()
    kept = X.notna().all(axis=1) | (missing != "error")
    return quietly(estimator.fit, X[kept], y[kept])


def from_file(folder):
    """Only a file can give a model spellings of "missing", and a unit."""
    import elor_dask

    X, y = table()
    X["income"] = X["income"].map("{:.1f}%".format)
    X.assign(y=y).to_csv(folder / "rows.csv", index=False)
    na = ["-99", "Don't know", "1900-01-01"]
    estimator = OrdinalLogistic(formula="age + town + income + plan + member + when + re(judge)")
    return quietly(
        lambda: elor_dask.fit(
            folder / "rows.csv", folder / "m.zarr", estimator, target="y", levels=LEVELS, na=na
        )
    )


SPELLINGS = [
    *TOWNS,
    *(
        "",
        "NA",
        "nA",
        " null ",
        "N/A",
        "None",
        "none.",
        "?",
        "#DIV/0!",
        "#d\u0130v/0!",
        "\uff2e\uff21",
    ),
    *("lyon", "LYON", "lYon", " Lyon", "Lyon\t", "Lyon.", "Lyon\u200b", "Ly\0on", "\uff2cyon"),
    *("Sa\u0303o Paulo", "S\u00c3O\u00a0PAULO", "GIESSEN", "gieSsen", "GIE\u1e9eEN", "New  York"),
    *("N\u2019Djamena", "7.0", "7.00", "07", "\uff17", " 東京", "st. ives (A|B)", "New Yor\u212a"),
    *(
        "j3",
        " j3",
        "J3",
        "j3\0",
        "j99",
        "plus",
        "Plus",
        "true",
        "Y",
        "no",
        "Oslo",
        "Zürich",
        "大阪",
    ),
    *(
        "-99",
        "-99.0",
        "\u221299",
        "(99)",
        "-9.9E1",
        "99",
        "don't  know",
        "Don\u2019t know",
        "1900-01-01",
    ),
]

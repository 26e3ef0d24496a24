"""The time to score one row of the diamonds, as a ratio to LightGBM's on a one-row frame.

Every model learns the cut from the same sample, and runs on one thread. LightGBM has its defaults.
Each form of input is made beforehand, and each call scores another held-out row.
"""

import click
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import polars
from threadpoolctl import threadpool_limits

from benchmarks.harness import alternate, scratch
from benchmarks.real_tables import DIAMONDS
from elor_dask import ELOR, OrdinalLogistic

CALLS = 100  # in one timing, each on another row
PEER = "LightGBM", "pandas"
TARGETS = {"onnxruntime": 0.1, "dict": 1.0}


def on_each(function, rows):
    return lambda: [function(row) for row in rows]


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with scratch() as folder:
        model.export(folder / "model.onnx")
        return onnxruntime.InferenceSession(folder / "model.onnx", options)


def feed_of(session, row):
    types = {"tensor(string)": object, "tensor(double)": float}
    return {i.name: np.array([[row[i.name]]], types[i.type]) for i in session.get_inputs()}


def ways(model, new, forms):
    """The calls to time, once onnxruntime has been seen to agree."""
    session = session_of(model)
    feeds = [feed_of(session, row) for row in forms["dict"]]
    calls = {"onnxruntime": on_each(lambda feed: session.run(None, feed)[0], feeds)}
    gap = np.abs(np.vstack(calls["onnxruntime"]()) - model.predict_level_proba(new)).max()
    print(f"onnxruntime is within {gap:.0e} of Python: {getattr(model, 'formula_', 'linear')}")
    return calls | {form: on_each(model.predict_proba, rows) for form, rows in forms.items()}


@click.command(help=__doc__)
@click.option("--rows", default=10_000, help="To fit on.")
@click.option("--repeats", default=15)
def main(rows, repeats):
    X, y = DIAMONDS["cut"]()
    order = np.random.default_rng(0).permutation(len(y))
    new, X, y = X.iloc[order[-CALLS:]], X.iloc[order[:rows]], y[order[:rows]]
    records = new.to_dict("records")
    forms = {
        "dict": records,
        "pandas": [new[row : row + 1] for row in range(CALLS)],
        "two rows, pandas": [new.iloc[[row, row]] for row in range(CALLS)],  # no fast path
        "polars": [polars.DataFrame([record]) for record in records],
    }
    booster = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
    calls = {PEER: on_each(booster.predict_proba, forms["pandas"])}
    for name, formula in {"linear ELOR": None, "additive ELOR": "auto"}.items():
        model = ELOR(OrdinalLogistic(formula=formula)).fit(X, y)
        calls |= {(name, form): call for form, call in ways(model, new, forms).items()}
    with threadpool_limits(1):
        seconds = pd.Series(alternate(calls, repeats)) / CALLS
    table = pd.DataFrame(
        {"microseconds": (1e6 * seconds).round(), "ratio": seconds / seconds[PEER]}
    )
    table["target"] = [TARGETS.get(form) for _, form in table.index]
    print(table.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()

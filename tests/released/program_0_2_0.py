"""A program written against release 0.2.0, which uses all its public names, commands and flags.

Each part works in an empty current folder and returns its results. `write_0_2_0.py` recorded them.
Results are exact where `C` is stated and the fusion is one of the paper's. A default `C` and a
learned fusion are left room to improve. No wording is recorded.
"""

import io
import json
import re
import warnings
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import LocalCluster
from matplotlib import pyplot
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB

import elor_dask
from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    evaluate,
    fit,
    ingest,
    load,
    load_experiment,
    metrics,
    plot_scaling,
    plots,
    predict,
    synth,
    tune,
    write_report,
)
from tests.released.recording import about, elor

LEVELS = ["low", "medium", "high"]
COSTS = [[0, 1, 4], [1, 0, 1], [4, 1, 0]]
EXACT = {"C": 1, "tol": 1e-6}


def survey(n=400):
    random = np.random.RandomState(0)
    table = pd.DataFrame(
        {
            "age": random.normal(50, 10, n).round(),
            "income": random.normal(size=n).round(2),
            "region": random.choice(list("NSWXY"), n, p=[0.35, 0.3, 0.25, 0.06, 0.04]),
            "floor": random.randint(1, 4, n),
            "owner": random.rand(n) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.randint(0, 900, n), "D"),
            "weight": random.uniform(0.5, 2, n).round(2),
            "count": random.randint(1, 4, n),
            "school": random.randint(0, 40, n),
        }
    )
    latent = (table.age - 50) / 10 - table.income / 2 + (table.region == "W")
    table["score"] = (latent + random.logistic(size=n)).round(3)
    table["rating"] = np.array(LEVELS)[np.searchsorted([-0.5, 1], table.score)]
    table.loc[random.rand(n) < 0.1, "age"] = np.nan
    return table


def arrays(n=300, seed=1):
    random = np.random.RandomState(seed)
    X = random.normal(size=(n, 2))
    return X, 10 * np.searchsorted([-0.7, 0.7], X @ [1, -0.5] + random.logistic(size=n))


def write_files():
    """The survey as a plain file, as a workbook, and as a file that needs every reading option."""
    table = survey()
    table.to_csv("survey.csv", index=False)
    with pd.ExcelWriter("survey.xlsx") as book:
        table[:60].to_excel(book, sheet_name="first", index=False)
        table[60:140].to_excel(book, sheet_name="second", index=False)
    table["region"] = table.region.replace({"N": "север", "S": "NA", "W": "a|b", "X": "Север"})
    form = {"sep": "|", "decimal": ",", "quotechar": "'", "date_format": "%d/%m/%Y"}
    header, *rows = table.fillna(-99).to_csv(index=False, **form).splitlines()
    lines = ["A title", header, "years" + "|" * 10, *rows, "too|short"]
    Path("awkward.csv").write_text("\n".join(lines) + "\n", encoding="cp1251")


READING = {
    "separator": "|",
    "encoding": "cp1251",
    "quote": "'",
    "decimal": ",",
    "date_order": "dmy",
    "header_line": 2,
    "skip_lines": [3],
    "ragged": "skip",
    "na": ["age=-99"],
    "not_na": ["NA"],
}
READING_FLAGS = (
    "--separator | --encoding cp1251 --quote ' --decimal , --date-order dmy --header-line 2 "
    "--skip-lines 3 --ragged skip --na age=-99 --not-na NA"
)
TABLE = {
    "target": "rating",
    "levels": LEVELS,
    "drop": ["score", "count"],
    "categorical": ["floor"],
    "reference": {"floor": "2"},
    "max_categories": 4,
    "match_case": True,
    "missing": "impute",
    "weight": "weight",
    "weight_type": "sampling",
    "group": "school",
}
TABLE_FLAGS = (
    "--target rating --levels low,medium,high --drop score,count --categorical floor "
    "--reference floor=2 --max-categories 4 --match-case --missing impute --weight weight "
    "--weight-type sampling --group school"
)


def attributes(model):
    names = (
        "levels_ classes_ coef_ coef_se_ thresholds_ thresholds_se_ encoded_features_ converged_ "
        "feature_names_in_ n_features_in_ landmarks_ landmark_coef_ gamma_ effective_rank_"
    )
    return {name: getattr(model, name) for name in names.split() if hasattr(model, name)}


def answers(model, X):
    methods = ["predict", "predict_proba", "predict_level_proba", "member_proba"]
    found = {name: np.asarray(getattr(model, name)(X)) for name in methods if hasattr(model, name)}
    return attributes(model) | {name: values[:5] for name, values in found.items()}


def contents(path):
    """Each array of a store, as xarray reads it: its dimensions and its first rows."""
    store = xr.open_zarr(path, consolidated=False)
    head = store.isel(row=slice(8), missing_dims="ignore")
    return {name: [store[name].dims, store[name].shape, head[name]] for name in store.variables}


def mentions(page, model):
    """Whether a report has charts, and names every feature."""
    text = Path(page).read_text(encoding="utf-8")
    return "<svg" in text and all(name in text for name in load(model).encoded_features_)


def estimators():
    X, y = arrays()
    counts = np.arange(len(y)) % 3 + 1
    kernel = {"kernel": "rbf", "gamma": 0.3, "n_components": 6, "landmark_method": "uniform"}
    shared = {
        "standardize": False,
        "weight_type": "sampling",
        "class_weight": {0: 2, 10: 1, 20: 1},
        "decision": "median",
        "levels": [0, 10, 20],
        "tol": 1e-6,
        "max_passes": 90,
        "missing": "error",
        "max_categories": None,
        "reference": None,
        "categorical": None,
        "random_state": 3,
    }
    models = {
        link: OrdinalLogistic(np.inf, link, "newton", "classical", tol=1e-6)
        for link in ("logit", "probit", "cloglog", "loglog", "cauchit")
    }
    models |= {
        "ridge": OrdinalLogistic(0.01, cov_type="sandwich", class_weight="balanced", tol=1e-6),
        "kernel": OrdinalLogistic(1, cov_type=None, **kernel, **shared),
        "svm": OrdinalSVM(0.5, **kernel, **shared | {"tol": 1e-3}),
        "discriminant": OrdinalDiscriminant(2, 0.01, **kernel, **shared),
        "product": ELOR(OrdinalLogistic(**EXACT), "product", "inverse", COSTS, 2, [20, 10, 0], 1),
        "mean": ELOR(OrdinalDiscriminant(), fusion="mean", distribution="frequency"),
        "simple": ELOR(OrdinalSVM(C=1, tol=1e-3), fusion="simple", min_gap="auto", random_state=0),
        "foreign": ELOR(GaussianNB(), "product", "equal", "mode"),
    }
    found = {name: answers(model.fit(X, y, counts), X) for name, model in models.items()}
    found["estimators_"] = [type(member).__name__ for member in models["foreign"].estimators_]
    found["score"] = models["logit"].score(X, y, counts)
    models["product"].save("saved.zarr")
    models["product"].save(path="saved.zarr", overwrite=True)
    found["loaded"] = answers(load(path="saved.zarr"), X)
    found["params"] = load("saved.zarr").get_params() | {"estimator": None}

    model = ELOR(fusion="product").set_params(estimator__C=1, estimator__tol=1e-6)
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]).assign(y=y), npartitions=2)
    for name, (features, labels) in {
        "dask": (da.from_array(X, (150, 2)), da.from_array(y, 150)),
        "zarr": (zarr.array(X), zarr.array(y)),
        "dask frame": (frame[["a", "b"]], frame["y"]),
    }.items():
        found[name] = answers(model.fit(X=features, y=labels), features)
        found[name]["lazy"] = isinstance(model.predict(features), da.Array)
    found["history_"] = dict.fromkeys(pd.DataFrame(model.history_).columns, True)
    found["n_passes_"] = isinstance(model.n_passes_, int) and model.n_passes_ > 0

    with pytest.raises(ElorError):
        ELOR().fit(X, np.array(LEVELS)[y // 10])
    with pytest.warns(ElorWarning):
        OrdinalLogistic(levels=[0, 10, 20, 30]).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        OrdinalLogistic(1, tol=1e-300, max_passes=2).fit(X, y)
    found["kinds"] = [issubclass(ElorError, ValueError), issubclass(ElorWarning, UserWarning)]
    return found


def defaults():
    """Coefficients within half a standard error, and held-out RPS within 3%."""
    (X, y), (new_X, new_y) = arrays(1500), arrays(2000, seed=2)
    streamed = OrdinalLogistic(1, solver="incremental")
    streamed.partial_fit(X[:700], y[:700], [0, 10, 20], np.ones(700))
    streamed.partial_fit(X=X[700:], y=y[700:], classes=None, sample_weight=None)
    models = {
        "ensemble": ELOR(),
        "single": OrdinalLogistic(),
        "incremental": ELOR(OrdinalLogistic(solver="incremental"), fusion="learned"),
        "svm": OrdinalSVM(),
        "kmeans": OrdinalDiscriminant(kernel="rbf", n_components=8, landmark_method="kmeans"),
    }
    found = {}
    for name, model in ({k: m.fit(X, y) for k, m in models.items()} | {"stream": streamed}).items():
        rps = metrics.rps(new_y, model.predict_level_proba(new_X))
        found[name] = {"rps": about(rps, 0.03 * rps)}
        if name not in ("svm", "kmeans"):
            found[name]["coef_"] = about(model.coef_, model.coef_se_ / 2)
            found[name]["coef_se_"] = about(model.coef_se_, model.coef_se_ / 20)
    return found


def interpretation():
    table = survey()
    X, y = table[["age", "region", "floor"]], table.rating
    data = X, y, table.weight, table.school
    columns = {"max_categories": 3, "reference": {"region": "S"}, "categorical": ["floor"]}
    base = OrdinalLogistic(np.inf, weight_type="sampling", missing="drop", tol=1e-6, **columns)
    model = ELOR(base, "simple", levels=LEVELS).fit(*data)
    effects = model.marginal_effects(*data, confidence=0.9)
    curves = model.effect_curves(*data, columns=["floor"], confidence=0.9)
    found = answers(model, X[X.columns[::-1]]) | {
        "summary": model.summary(confidence=0.9),
        "marginal_effects": effects,
        "effect_curves": curves,
        "parallel_slopes": model.parallel_slopes(
            X=X, y=y, sample_weight=table.weight, groups=table.school
        ),
    }
    for name, draw in {
        "coefficients": lambda ax: plots.coefficients(model, ["age"], ax=ax),
        "heatmap": lambda ax: plots.heatmap(model, 2, ax=ax),
        "heatmap of effects": lambda ax: plots.heatmap(source=effects, features=2, ax=ax),
        "effect_curve": lambda ax: plots.effect_curve(curves, "floor", ax=ax),
        "projection": lambda ax: plots.projection(model, *data[:3], member="medium", ax=ax),
        "reliability": lambda ax: plots.reliability(model, *data[:3], ax=ax),
        "confusion": lambda ax: plots.confusion(model, *data[:3], ax=ax),
        "convergence": lambda ax: plots.convergence(model, ax=ax),
    }.items():
        figure, ax = pyplot.subplots()
        found[f"plot {name}"] = draw(ax) is ax and ax.has_data()
        pyplot.close(figure)
    return found


def measures():
    X, y = arrays()
    model, weights = OrdinalLogistic(**EXACT).fit(X, y), np.arange(len(y)) % 3 + 0.5
    found = {}
    for name in ["accuracy", "kendall_tau_b", "weighted_kappa", "quadratic_kappa"] + [
        f"neg_{loss}" for loss in ("mae", "amae", "mmae", "rps", "log_loss")
    ]:
        measure = getattr(metrics, name.removeprefix("neg_"))
        output = (model.predict_level_proba if name.endswith(("rps", "loss")) else model.predict)(X)
        found[name] = [
            measure(y, output),
            measure(da.from_array(y, 200), output, levels=model.levels_, sample_weight=weights),
            metrics.get_scorer(name)(model, X, y),
            metrics.get_scorer(name=name, levels=[0, 10, 20])(model, X, y, sample_weight=weights),
            metrics.get_scorer(name)(model, X, y, weights),
        ]
    return found


def functions():
    write_files()
    assert re.match(r"\d+\.\d+", elor_dask.__version__)
    synth("synth.zarr", rows=50, features=3, levels=4, nonlinear=True, seed=2, overwrite=True)
    summary = ingest(
        ["awkward.csv"], "data.zarr", holdout=0.25, seed=4, overwrite=True, **TABLE, **READING
    )
    kept = "data n_rows n_features n_held_out level_counts cuts"
    found = {"synth": contents("synth.zarr"), "data": contents("data.zarr")}
    found["ingest"] = {name: getattr(summary, name) for name in kept.split()} | {
        "files": [Path(file).name for file in summary.files],
        "counts": [sum(summary.skipped.values()), sum(summary.left_out.values())],
        "columns": [[c.name, c.kind, c.n_features, c.n_missing] for c in summary.columns],
        "texts": all(isinstance(t, str) for t in (*summary.notes, summary.columns[0].treatment)),
    }
    one = {"target": "score", "features": ["income"]}
    found["cuts"] = ingest("survey.csv", "cuts.zarr", cuts=[0, 1], **one).level_counts
    found["bins"] = ingest(
        files="survey.xlsx", data="bins.zarr", bins=3, sheet="second", **one
    ).cuts

    estimator = ELOR(OrdinalLogistic(**EXACT), "product")
    model = fit("data.zarr", "model.zarr", estimator, holdout=0.25, seed=4, overwrite=True)
    found["fit"] = attributes(model)
    again = fit("data.zarr", "model.zarr", estimator, holdout=0.25, seed=4, resume=True)
    found["resumed"] = again.coef_
    found["predict"] = predict(model, "data.zarr", "out.zarr", members=True, resume=True)
    found["predictions"] = contents("out.zarr")
    predict("model.zarr", "awkward.csv", "out.csv", keep=["count"], overwrite=True, **READING)
    found["table of predictions"] = pd.read_csv("out.csv")[:5]
    found["evaluate"] = evaluate("model.zarr", "data.zarr")
    found["evaluate a table"] = evaluate(model=model, data="awkward.csv", rows="train", **READING)
    search = {"grid": {"C": [1e-4, 1]}, "scoring": "mae", "folds": 2, "holdout": 0.2, "seed": 1}
    single = OrdinalLogistic(tol=1e-6)
    tuned = tune(
        "survey.csv", "tuned.zarr", single, overwrite=True, resume=False, bins=3, **search, **one
    )
    found["tune"] = [tuned.C, tuned.coef_, tuned.candidates_]
    write_report("tuned.zarr", "report.html", "survey.csv", overwrite=True, separator=",")
    found["report"] = mentions("report.html", "tuned.zarr")
    with pytest.raises(ElorError):
        synth(data="synth.zarr")
    return found


def shown(model):
    """What `elor show --json` prints, less its sentences and its count of passes."""
    document = json.loads(elor(f"show {model} --json"))
    return document | {
        "conventions": bool(document["conventions"]),
        "n_passes": document["n_passes"] > 0,
        "notes": {note["kind"]: note["columns"] for note in document["notes"]},
        "left_out": sum(document["left_out"].values()),
    }


def commands():
    write_files()
    assert elor_dask.__version__ in elor("--version")
    assert elor("-h") == elor("--help")
    elor("synth s.zarr --rows 200 --features 2 --levels 3 --nonlinear --seed 2 --overwrite")
    elor(f"ingest awkward.csv d.zarr {TABLE_FLAGS} {READING_FLAGS} --holdout 0.25 --seed 4")
    one = "--target score --features income"
    elor(f"ingest survey.xlsx b.zarr {one} --bins 3 --sheet second --overwrite")
    found = {name: contents(f"{name}.zarr") for name in "sdb"}
    for name, options in {
        "logistic": "d.zarr --base logistic -C 1 --link probit --solver newton --cov sandwich "
        "--class-weight balanced --max-passes 40 --fusion mean --distribution inverse --min-gap 1 "
        "--decision 0,1,4;1,0,1;4,1,0 --standardize --holdout 0.25 --seed 4 --resume",
        "kernel": "s.zarr --base discriminant --single -u 0.1 --kernel rbf --gamma 0.5 "
        "--n-components 5 --landmark-method uniform --no-standardize --decision median",
        "table": f"survey.csv {one} --cuts 0,1 --single -C inf --overwrite",
    }.items():
        elor(f"fit {options} --tol 1e-6 {name}.zarr")
        found[name] = shown(f"{name}.zarr")
    assert "income" in elor("show table.zarr")
    found["show"] = pd.read_csv(
        io.StringIO(elor("show table.zarr --csv")), converters={"note": str}
    )
    search = "--grid C=0.0001,1 --scoring rps --folds 2 --fusion product --tol 1e-6"
    elor(f"tune d.zarr tuned.zarr {search} --holdout 0.25 --seed 4 --resume --overwrite")
    found["tune"] = [load("tuned.zarr").coef_, load("tuned.zarr").candidates_]
    elor("predict logistic.zarr d.zarr out.zarr --members --resume")
    found["predict"] = contents("out.zarr")
    elor(f"predict logistic.zarr awkward.csv out.parquet --keep count --overwrite {READING_FLAGS}")
    found["predict a table"] = pd.read_parquet("out.parquet")[:5]
    scored = f"evaluate logistic.zarr awkward.csv --rows all --target rating {READING_FLAGS}"
    found["evaluate"] = json.loads(elor(f"{scored} --json"))
    assert "rps" in elor("evaluate kernel.zarr s.zarr")
    elor("report table.zarr report.html --data survey.xlsx --sheet first --overwrite")
    found["report"] = mentions("report.html", "table.zarr")

    return found


def paper():
    write_files()
    own = "--data survey.csv --target score --features income --bins 3 --preset quick --seed 1"
    elor(f"experiment paper own {own} --dry-run")
    elor(f"experiment paper own {own} --methods POM,KDO --control POM --splits 1 --overwrite")
    Path("sets").mkdir()
    X, y = arrays(80)
    pd.DataFrame(X).assign(label=y // 10 + 1).to_csv("sets/toy.csv", index=False)
    Path("sets/toy.splits.json").write_text(json.dumps({"test": [list(range(20))]}))
    elor("experiment paper given --data sets --sets toy --methods POM --resume")
    return {name: cells(name, ["set", "split"]) for name in ("own", "given")}


def cells(folder, keys):
    table = load_experiment(path=folder)
    return {
        "kind": table.attrs["kind"],
        "columns": dict.fromkeys(table.columns, True),
        "cells": table[keys].sort_values(keys),
    }


def scheduler():
    """The flags that join a running cluster, and the experiment that needs one."""
    address = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **address) as cluster:
        join = f"--scheduler {cluster.scheduler_address} --wait 60"
        elor(f"synth s.zarr --rows 2000 --features 2 --levels 3 {join}")
        elor(f"fit s.zarr m.zarr --single -C 1 --tol 1e-6 {join}")
        scaling = f"experiment scaling run --preset quick --sweep rows=1k --methods elor {join}"
        elor(f"{scaling} --data s.zarr --dry-run --resume")
        elor(f"{scaling} --at features=2 --repeats 1 --scratch scratch --overwrite")
    figure = plot_scaling(run="run")
    pyplot.close(figure)
    return attributes(load("m.zarr")) | {
        "scaling": cells("run", ["sweep", "method", "rows", "features"]),
        "drawn": any(ax.has_data() for ax in figure.axes),
    }


def demo():
    """The flags of a local cluster, on the command that always starts one."""
    elor("demo flights --overwrite --workers 1 --memory-limit 2GB --dashboard 127.0.0.1:0")
    result = evaluate("flights/model.zarr", "flights/data.zarr")
    return {
        "files": dict.fromkeys((path.name for path in Path("flights").iterdir()), True),
        "rows": [result["rows"], result["n_rows"], result["levels"]],
        "rps": about(result["rps"], 0.03 * result["rps"]),
    }


def run(part):
    with warnings.catch_warnings(action="ignore", category=ElorWarning):
        return part()


PARTS = [
    estimators,
    defaults,
    interpretation,
    measures,
    functions,
    commands,
    paper,
    scheduler,
    demo,
]

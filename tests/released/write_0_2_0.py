"""Record release 0.2.0: stores of every kind, their answers, its interface, a program's results.

Run it once, with that release's package on the path: python -m tests.released.write_0_2_0
"""

import contextlib
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import elor_dask
from elor_dask import (
    ELOR,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    evaluate,
    fit,
    ingest,
    load,
    load_experiment,
    predict,
    synth,
    tune,
)
from tests.released import program_0_2_0 as program
from tests.released.recording import elor, plain

ARCHIVE = Path(__file__).with_name("release-0.2.0.tar.xz")
METHODS = (
    "fit partial_fit predict score predict_level_proba predict_proba member_proba summary "
    "marginal_effects effect_curves parallel_slopes save"
)


def write_stores():
    """Returns each model's name with that of the table that it scores."""
    table, levels = program.survey(200), program.LEVELS
    table["double"] = 2 * table.income
    table["prize"] = ((table.rating == "high") & (table.floor == 1)).astype(int)
    table["happy"], table["half"] = table.score > 0, (table.score // 2).clip(-1, 1) / 2
    table.to_csv("survey.csv", index=False)
    X, y = program.arrays()
    pd.DataFrame(X, columns=["x0", "x1"]).to_csv("arrays.csv", index=False)

    rating = {"target": "rating", "levels": levels}
    roles = program.TABLE | {"drop": ["score", "count", "double", "prize", "happy", "half"]}
    ingest("survey.csv", "survey.zarr", holdout=0.2, seed=3, na=["income=0.5"], **roles)
    few = {"features": ["age", "income"]}
    ingest("survey.csv", "counts.zarr", weight="count", missing="drop", **rating, **few)
    ingest("survey.csv", "bins.zarr", target="score", bins=4, **few)
    synth("synth.zarr", rows=100, features=2, levels=3)

    fit("survey.zarr", "default.zarr")
    fit("survey.zarr", "unpenalised.zarr", ELOR(OrdinalLogistic(np.inf), "simple"))
    fit("counts.zarr", "svm.zarr", ELOR(OrdinalSVM(0.5), decision=program.COSTS))
    fit("bins.zarr", "incremental.zarr", ELOR(OrdinalLogistic(solver="incremental")))
    awkward = {"features": ["income", "double", "prize"], **rating}
    fit("survey.csv", "separated.zarr", **awkward)
    fit("survey.csv", "separated-single.zarr", OrdinalLogistic(), **awkward)
    fit("survey.csv", "aliased.zarr", OrdinalLogistic(np.inf), **awkward)
    fit("survey.csv", "booleans.zarr", target="happy", **few)
    fit("survey.csv", "fractions.zarr", OrdinalSVM(), target="half", **few)
    fit("survey.csv", "cuts.zarr", OrdinalDiscriminant(), target="score", cuts=[0, 1], **few)
    grid = {"C": [1, np.inf], "fusion": None}
    tune("counts.zarr", "tuned.zarr", grid=grid, folds=2, holdout=0.2)
    columns = {"max_categories": 3, "reference": {"region": "S"}, "categorical": ["floor"]}
    frame = table[["age", "region", "floor", "owner", "joined"]]
    base = OrdinalLogistic(0.1, class_weight={"low": 2, "medium": 1, "high": 1}, **columns)
    ordered = pd.Series(pd.Categorical(table.rating, levels, ordered=True))
    ELOR(base, "mean", "frequency", min_gap=2).fit(frame, ordered).save("frame.zarr")
    on_survey = (
        "default unpenalised svm incremental separated separated-single aliased booleans "
        "fractions cuts tuned frame"
    )

    kernel = {"kernel": "rbf", "n_components": 5}
    on_arrays = {
        "arrays": ELOR(),
        "empty-level": ELOR(levels=[0, 5, 10, 20]),
        "probit": ELOR(OrdinalLogistic(link="probit", cov_type="classical"), "product"),
        "cloglog": OrdinalLogistic(link="cloglog", class_weight="balanced"),
        "loglog": OrdinalLogistic(link="loglog", cov_type=None, standardize=False),
        "cauchit": OrdinalLogistic(link="cauchit", max_passes=2, tol=1e-300),
        "kernel": ELOR(OrdinalLogistic(landmark_method="kmeans", **kernel)),
        "kernel-discriminant": OrdinalDiscriminant(2, standardize=False, gamma=0.2, **kernel),
    }
    for name, estimator in on_arrays.items():
        estimator.fit(X, y).save(f"{name}.zarr")
    ELOR().partial_fit(X[:150], y[:150], [0, 10, 20]).partial_fit(X[150:], y[150:]).save(
        "stream.zarr"
    )

    predict("default.zarr", "survey.zarr", "members.zarr", members=True)
    predict("fractions.zarr", "survey.csv", "predictions.zarr")
    predict("default.zarr", "survey.csv", "predictions.csv", keep=["school"])
    elor_dask.write_report("cuts.zarr", "report.html")
    return dict.fromkeys(on_survey.split(), "survey") | dict.fromkeys(
        [*on_arrays, "stream"], "arrays"
    )


def model_answers(name, table):
    """All that a stored model says, by itself and about the table's rows."""
    path = f"{name}.zarr"
    model, X = load(path), pd.read_csv(f"{table}.csv")
    if table == "survey":
        X["joined"] = pd.to_datetime(X["joined"])
    found = program.answers(model, X) | {
        "class": type(model).__name__,
        "params": {k: v for k, v in model.get_params().items() if k != "estimator"},
        "n_passes_": model.n_passes_,
        "history_": model.history_,
        "candidates_": getattr(model, "candidates_", None),
        "summary": model.summary(),
        "show": program.shown(path),
        "effects": model.marginal_effects(X)[["feature", "level", "effect"]],
    }
    if table == "survey" and name != "frame":
        found["evaluate"] = evaluate(path, "survey.csv")
    return found


def dataset_answers(name):
    """A dataset's rows, weights, groups and held-out share all bear on these."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.zarr"
        model = fit(f"{name}.zarr", path, OrdinalLogistic(**program.EXACT))
        return program.attributes(model) | {"evaluate": evaluate(path, f"{name}.zarr")}


def experiment_answers(kind):
    table = load_experiment(kind)
    return {"cells": table, **table.attrs}


def signatures():
    """Each public callable's parameters, as their name, kind and default."""
    found = {name: getattr(elor_dask, name) for name in elor_dask.__all__}
    for module in ("metrics", "plots"):
        found |= {f"{module}.{n}": getattr(found[module], n) for n in found[module].__all__}
    for name in ("ELOR", "OrdinalLogistic", "OrdinalSVM", "OrdinalDiscriminant"):
        found |= {f"{name}.{n}": getattr(found[name], n, None) for n in METHODS.split()}
    return {
        name: [
            [p.name, p.kind.name, repr(p.default)]
            for p in inspect.signature(value).parameters.values()
        ]
        for name, value in found.items()
        if callable(value) and name not in ("ElorError", "ElorWarning")
    }


def flags(command=""):
    """Each command's flags as its help lists them, with the choices of those that have some."""
    options, _, commands = elor(f"{command} --help").split("\nOptions:")[1].partition("\nCommands:")
    own = {
        flag: dict.fromkeys(re.findall(r"[\w-]+(?=[|\]])", line) if "|" in line else (), True)
        for line in re.findall(r"^  (-\S+(?: \S+)*)", options, re.MULTILINE)
        for flag in re.findall(r"(?<!\S)-[\w-]+", line)
    }
    names = re.findall(r"^  (\w+)", commands, re.MULTILINE)
    return own | {name: flags(f"{command} {name}") for name in names}


def write():
    from tests.released import write_experiments

    models = write_stores()
    write_experiments.write(Path.cwd())
    record = {
        "tables": models,
        "models": {name: model_answers(name, table) for name, table in models.items()},
        "datasets": {name: dataset_answers(name) for name in ("survey", "counts", "bins", "synth")},
        "experiments": {kind: experiment_answers(kind) for kind in ("paper", "scaling")},
        "signatures": signatures(),
        "flags": flags(),
        "program": {},
    }
    for part in program.PARTS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            record["program"][part.__name__] = plain(program.run(part))
    Path("record.json").write_text(json.dumps(plain(record), indent=1))


if __name__ == "__main__":
    if ARCHIVE.exists():
        raise SystemExit(f"{ARCHIVE.name} records what was released, and must stay as it is.")
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            write()
        shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", folder)

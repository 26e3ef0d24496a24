"""Record release 0.3.0: each kind of store that it added, their answers, and its interface.

Run it once, with that release's package on the path: python -m tests.released.write_0_3_0
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from elor_dask import ELOR, OrdinalLogistic, calibrate, evaluate, fit, ingest, load, predict, update
from tests.released import program_0_2_0 as program
from tests.released import write_0_2_0 as earlier
from tests.released.recording import plain

ARCHIVE = Path(__file__).with_name("release-0.3.0.tar.xz")
NEW_METHODS = (
    "calibrate predict_interval explain export level_proba_interval surrogate_residuals "
    "term_effects thresholds_cross vcov wald_test"
)
RATING = {"target": "rating", "levels": program.LEVELS}
FEW = {"features": ["age", "income", "region"], **RATING}

# Each model, with the dataset that it is scored on, and what is asked of it beside the usual.
MODELS = {
    "mixed": ("later", "vcov level_proba_interval marginal_effects"),
    "smooth": ("coded", "explain"),
    "many-ids": (None, ""),
    "parametric": (None, "vcov explain"),
    "varying": (None, "vcov thresholds_cross"),
    "text": ("coded", "explain"),
    "wide": (None, ""),
    "lasso": ("schools", ""),
    "survey": ("strata", "vcov"),
    "two-way": ("crossed", "vcov"),
    "calibrated": ("schools", "predict_interval"),
    "updated": (None, ""),
}
PREDICTIONS = {
    "ranges.zarr": ("calibrated.zarr", "schools.zarr", {"coverage": 0.8}),
    "reasons.zarr": ("smooth.zarr", "coded.zarr", {"explain": 2, "members": True}),
}
FOLDER = "mixed.zarr", "new.csv", "folder"


def table():
    rows, random = program.survey(360), np.random.RandomState(1)
    moods = {"low": "dull bad fine", "medium": "bad fine good", "high": "fine good great"}
    return rows.assign(
        review=[" ".join(random.choice(moods[level].split(), 3)) for level in rows.rating],
        genres=random.choice(["drama", "drama|war", "comedy", "comedy|drama"], len(rows)),
        user=[f"u{number}" for number in random.randint(0, 5100, len(rows))],
        stratum=rows.school % 4,
        population=50,
        month=rows.joined.dt.month,
    )


def wide_rows():
    random = np.random.RandomState(2)
    X = sparse.csr_array((random.rand(200, 450) < 0.02).astype(float))
    return X, np.digitize(X @ random.normal(size=450) + random.logistic(size=200), [-1, 1])


def write_datasets():
    rows = table()
    rows[:300].to_csv("table.csv", index=False)
    rows[300:].to_csv("new.csv", index=False)
    columns = ["age", "income", "region", "school", "review", "genres"]
    coded = {"categorical": ["school"], "text": ["review"], "tags": {"genres": "|"}}
    ingest("table.csv", "coded.zarr", features=columns, max_categories=10, **coded, **RATING)
    ingest("table.csv", "later.zarr", holdout_after={"joined": "2021-12-31"}, **FEW)
    ingest("table.csv", "schools.zarr", holdout_groups={"school": 0.3}, **FEW)
    design = {"weight": "weight", "group": "school", "strata": "stratum", "fpc": "population"}
    ingest("table.csv", "strata.zarr", **design, **FEW)
    ingest("table.csv", "crossed.zarr", group="school", group2="month", **FEW)


def write_models():
    fit("later.zarr", "mixed.zarr")
    smooth = "s(age, k=6) + te(age, income, k=3) + te(income, region, k=3) + re(school)"
    fit("coded.zarr", "smooth.zarr", ELOR(OrdinalLogistic(formula=smooth)))
    fit("coded.zarr", "text.zarr", OrdinalLogistic(formula='text(review) + tags(genres, "|")'))
    parametric = (
        "ns(age, 2) + poly(income, 2) + C(floor):owner + log(weight + 1) + weekday(joined) "
        "+ offset(count / 10)"
    )
    fit("table.csv", "parametric.zarr", OrdinalLogistic(formula=parametric), **RATING)
    varying = OrdinalLogistic(formula="age + region", nominal="owner", scale="income")
    fit("table.csv", "varying.zarr", varying, **RATING)
    fit("schools.zarr", "lasso.zarr", ELOR(OrdinalLogistic(0.1, l1_ratio=1.0)))
    fit("strata.zarr", "survey.zarr", OrdinalLogistic())
    fit("crossed.zarr", "two-way.zarr", OrdinalLogistic())
    exact = OrdinalLogistic(**program.EXACT)
    fit("schools.zarr", "calibrated.zarr", exact)
    calibrate("calibrated.zarr", "schools.zarr", by_level=True)
    update("calibrated.zarr", "new.csv", "updated.zarr")
    OrdinalLogistic().fit(*wide_rows()).save("wide.zarr")

    number = np.arange(5100).repeat(2)  # more ids than a header holds
    users = pd.DataFrame({"user": [f"u{n}" for n in number]})
    ranks = np.minimum(number % 3 + np.arange(len(number)) % 2, 2)
    OrdinalLogistic(formula="(1|user)").fit(users, ranks).save("many-ids.zarr")


def some(values):
    """Up to 12 rows, from the first to the last."""
    rows = np.unique(np.linspace(0, len(values) - 1, 12).astype(int))
    return values.take(rows, axis=0)


def model_answers(name):
    """All that a stored model says, by itself and about new rows."""
    model, (dataset, methods) = load(f"{name}.zarr"), MODELS[name]
    X = wide_rows()[0] if name == "wide" else pd.read_csv("new.csv", parse_dates=["joined"])
    found = {
        "class": type(model).__name__,
        "params": {k: v for k, v in model.get_params().items() if k != "estimator"},
        "proba": some(model.predict_level_proba(X)),
        "summary": some(model.summary()),
    }
    for attribute in ("formula_", "terms_", "loglik_", "aic_", "design_df_", "n_passes_"):
        if hasattr(model, attribute):
            found[attribute] = getattr(model, attribute)
    for term in found["terms_"]["term"].unique() if "terms_" in found else ():
        if not term.startswith(("offset(", "nominal(", "scale(")):
            found[term] = some(model.term_effects(term))
    for method in methods.split():
        found[method] = some(model.vcov() if method == "vcov" else getattr(model, method)(X))
    if dataset:
        found["evaluate"] = evaluate(model, f"{dataset}.zarr")
    return found


def later_fits():
    """What is learned from a stored design, a stored holdout and a stored curvature."""
    found = {name: earlier.dataset_answers(name) for name in ("later", "strata", "crossed")}
    new = pd.read_csv("table.csv")[:100]
    return found | {"update": program.attributes(load("updated.zarr").partial_fit(new, new.rating))}


def interface():
    """The flags, and each public parameter's default, with its place if it is positional."""
    with patch.object(earlier, "METHODS", f"{earlier.METHODS} {NEW_METHODS}"):
        signatures = {
            name: {
                parameter: [place if kind == "POSITIONAL_OR_KEYWORD" else kind, default]
                for place, (parameter, kind, default) in enumerate(parameters)
                if not parameter.startswith("_")
            }
            for name, parameters in earlier.signatures().items()
        }
    return {"signatures": signatures, "flags": earlier.flags()}


def write():
    write_datasets()
    write_models()
    for out, (model, data, options) in PREDICTIONS.items():
        predict(model, data, out, **options)
    predict(*FOLDER, partition_by=["owner"])
    for name, array in {"mixed": "single_coef", "many-ids": "long_list", "text": "term"}.items():
        assert array in zarr.open_group(f"{name}.zarr", mode="r"), f"{name} is not of its kind"
    models = {name: model_answers(name) for name in MODELS}
    record = {"models": models, "later_fits": later_fits(), "interface": interface()}
    Path("record.json").write_text(json.dumps(plain(record), indent=1))


if __name__ == "__main__":
    if ARCHIVE.exists():
        raise SystemExit(f"{ARCHIVE.name} records what was released, and must stay as it is.")
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            write()
        shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", folder)

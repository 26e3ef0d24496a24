"""Write the archive of small stores for the current format version: run once for each version.

python -m tests.released.write_stores
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from elor_dask import (
    ELOR,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    evaluate,
    fit,
    ingest,
    predict,
    tune,
)
from elor_dask.store.schema import FORMAT_VERSION

MODELS = {
    "ensemble": ELOR(),
    "single": OrdinalLogistic(C=np.inf, link="cloglog", decision="median"),
    "kernel": ELOR(OrdinalSVM(kernel="rbf", n_components=8), fusion="product"),
    "discriminant": ELOR(OrdinalDiscriminant(), fusion="mean", distribution="inverse"),
}


def table():
    random = np.random.default_rng(0)
    age, region = random.normal(50, 10, 150).round(), random.choice(["north", "south", "west"], 150)
    latent = (age - 50) / 10 + (region == "west") + random.logistic(size=150)
    return pd.DataFrame(
        {
            "age": np.where(random.random(150) < 0.1, np.nan, age),
            "region": region,
            "rating": np.array(["low", "medium", "high"])[np.searchsorted([-0.5, 1], latent)],
            "weight": random.uniform(0.5, 2, 150).round(2),
            "school": random.integers(0, 15, 150),
        }
    )


def write(folder):
    table().to_csv(folder / "table.csv", index=False)
    data = folder / "data.zarr"
    roles = {"target": "rating", "weight": "weight", "weight_type": "sampling", "group": "school"}
    ingest(folder / "table.csv", data, levels=["low", "medium", "high"], holdout=0.2, **roles)
    for name, estimator in MODELS.items():
        fit(data, folder / f"{name}.model.zarr", estimator)
    tune(data, folder / "tuned.model.zarr", grid={"C": [0.1, 1]}, folds=2)
    for name in [*MODELS, "tuned"]:
        model = folder / f"{name}.model.zarr"
        predict(model, data, folder / f"{name}.predictions.zarr", members=name != "single")
        (folder / f"{name}.json").write_text(json.dumps(evaluate(model, data)))


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz")
    if archive.exists():
        raise SystemExit(
            f"{archive.name} is a record of what was released, and must stay as it is."
        )
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", scratch)

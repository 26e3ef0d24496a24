"""A small job loads no Dask, and gives what it would with Dask."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from elor_dask import ELOR, OrdinalLogistic, fit, predict
from elor_dask.execution import machine
from elor_dask.store.digests import value_digest
from elor_dask.store.model import read_model
from tests.helpers import ordinal_data

PROGRAM = """
import json, sys
from elor_dask.cli.main import main
loaded = {}
for command in sys.argv[1:]:
    main(command.split(), standalone_mode=False)
    loaded[command] = sorted({"dask", "distributed", "numba", "matplotlib"} & sys.modules.keys())
print(json.dumps(loaded))
"""


def table(n):
    X, y = ordinal_data(n)
    return pd.DataFrame(X, columns=list("abc")).assign(g=np.resize(list("xyz"), n), rating=y)


def test_commands_on_a_small_table_load_nothing_heavy_and_give_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(2000).to_csv("t.csv", index=False)
    commands = [
        "fit t.csv model.zarr --target rating --holdout 0.2",
        "show model.zarr",
        "evaluate model.zarr t.csv",
        "predict model.zarr t.csv out.csv",
        "predict model.zarr t.csv out.zarr",
    ]
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *commands], text=True)
    assert json.loads(printed.splitlines()[-1]) == {command: [] for command in commands}

    fit("t.csv", "with-dask.zarr", target="rating", holdout=0.2)
    predict("with-dask.zarr", "t.csv", "with-dask.csv")
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "with-dask.csv").read_text()
    predict("model.zarr", "t.csv", "out.zarr", resume=True)  # known as the same run, or refused


def test_the_machine_is_as_large_as_dask_finds_it():
    assert (machine.cpu_count(), machine.memory_limit()) == (CPU_COUNT, MEMORY_LIMIT)


def test_a_container_bounds_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_GROUP", tmp_path)
    for name, text in {"max": "300000000\n", "high": "max\n", "low": "0\n"}.items():
        (tmp_path / f"memory.{name}").write_text(text)
    assert machine.memory_limit.__wrapped__() == 300_000_000


def test_a_digest_follows_the_value_and_not_how_it_is_held():
    matrix, word = np.arange(4000.0).reshape(2, -1), "low"
    assert value_digest({"a": matrix, 1: {word, "b"}, "c": [word, word]}) == value_digest(
        {"c": ("low", "LOW".lower()), 1: {"b", word}, "a": np.asfortranarray(matrix)}
    )
    nearly = matrix.copy()
    nearly[1, 7] = np.nextafter(nearly[1, 7], 0)
    different = [matrix, nearly, matrix.ravel(), None, 1, "1", [1, 2], {2: 0, 1: 0}.keys()]
    different += [lambda: 0] * 2  # cannot be compared, so it is never taken for the same
    assert len(set(map(value_digest, different))) == len(different)


@pytest.mark.parametrize(
    "base", [OrdinalLogistic(kernel="rbf"), OrdinalLogistic(formula="s(a) + ns(b, df=4) + (1|g)")]
)
def test_a_model_keeps_its_digest_once_it_has_predicted(tmp_path, base):
    X = table(200)
    ELOR(base, fusion="product").fit(X.drop(columns="rating"), X["rating"]).save(tmp_path / "m")
    used, fresh = read_model(tmp_path / "m"), read_model(tmp_path / "m")
    used[0].level_proba(np.zeros((1, len(used[0].feature_names))))
    assert value_digest(used) == value_digest(fresh)

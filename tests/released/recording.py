"""What the records of a release are made with, and how today's results are held against them."""

import contextlib
import io
import runpy
import sys
from collections.abc import Mapping
from unittest.mock import patch

import numpy as np
import pandas as pd

# A row of a table may lose these, if its note says why.
INFERENCE = {"z", "p_value", "ci_low", "ci_high", "odds_ratio_low", "odds_ratio_high"}


def elor(line):
    """Run `python -m elor_dask` in this process, expecting success. Returns its stdout."""
    with (
        patch.object(sys, "argv", ["elor", *line.split()]),
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        try:
            runpy.run_module("elor_dask", run_name="__main__")
        except SystemExit as end:
            assert not end.code, line
    return out.getvalue()


def plain(value):
    """The value as JSON holds it, with floats cut to nine digits."""
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if hasattr(value, "__array__"):
        return plain(np.asarray(value).tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return float(f"{value:.9g}") if isinstance(value, float) else value


def about(value, within):
    """A result that a later release may move by up to `within`."""
    return {"about": value, "within": within}


def differences(now, then, tolerance, where=""):
    """Where `now` departs from the record. Dicts may gain keys, and notes may be reworded."""
    if isinstance(then, dict) and "about" in then:
        if not (np.abs(np.subtract(now["about"], then["about"])) <= then["within"]).all():
            yield f"{where}: {now['about']} is not within {then['within']} of {then['about']}"
    elif isinstance(then, dict) and isinstance(now, dict):
        for key, old in then.items():
            if key not in now:
                yield f"{where}/{key} is gone"
            elif key == "note":
                if old and not now[key]:
                    yield f"{where} has lost its note"
            elif not (key in INFERENCE and now.get("note") and pd.isna(now[key])):
                yield from differences(now[key], old, tolerance, f"{where}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, tolerance, f"{where}/{index}")
    elif isinstance(then, float) and isinstance(now, float | int):
        if not np.isclose(now, then, tolerance, tolerance / 10, equal_nan=True):
            yield f"{where}: {now} was {then}"
    elif now != then or isinstance(now, bool) != isinstance(then, bool):
        yield f"{where}: {now!r} was {then!r}"

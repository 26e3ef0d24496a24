import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from elor_dask import ELOR, OrdinalLogistic

REFERENCE = Path(__file__).parents[1] / "reference"
CLM = json.loads((REFERENCE / "clm.json").read_text())
DATA = pd.read_csv(REFERENCE / "clm.csv")


def assert_matches(expected, coef, coef_se, thresholds, thresholds_se):
    closed = np.isfinite(thresholds)
    for name, value, error in [
        ("coef", coef, coef_se),
        ("thresholds", thresholds[closed], thresholds_se[closed]),
    ]:
        scale = np.array(expected[f"{name}_se"])
        assert np.abs((value - expected[name]) / scale).max() < 0.01
        assert np.abs(error / scale - 1).max() < 0.01


@pytest.mark.parametrize("way", ["in memory", "in passes", "compiled", "as if wide"])
@pytest.mark.parametrize("case", ["logit", "probit", "cloglog", "loglog", "cauchit", "weighted"])
def test_the_base_model_and_every_member_match_clm(case, way, monkeypatch, sample_rows, request):
    if way == "compiled":
        request.getfixturevalue("compiled")
    if way == "as if wide":
        monkeypatch.setattr("elor_dask.design.datafit._WIDE", 1)
    if in_passes := way != "in memory":
        sample_rows(100)
    link, weight = ("logit", DATA["weight"]) if case == "weighted" else (case, None)
    X, y = DATA[["age", "income", "member", "noise"]], DATA["y"]
    single = OrdinalLogistic(C=np.inf, link=link, cov_type="classical").fit(X, y, weight)
    ensemble = ELOR(single, fusion="product").fit(X, y, weight)
    assert (ensemble.n_passes_ > 1) == in_passes
    names = ("coef_", "coef_se_", "thresholds_", "thresholds_se_")
    assert_matches(CLM[case]["single"], *(getattr(single, name) for name in names))
    for member, expected in enumerate(CLM[case]["members"]):
        assert_matches(expected, *(getattr(ensemble, name)[member] for name in names))
    assert ensemble.thresholds_[0, 0] == -np.inf
    assert ensemble.thresholds_[-1, 1] == np.inf

"""The page for R's users runs as it is written, and gives what its R calls print."""

import re

import pytest

from tests.cluster.support import ROOT, slow


@slow
def test_its_python_runs():
    text, names = (ROOT / "docs/from-r.md").read_text("utf-8"), {}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(code, names)
    for cell in re.findall(r"^\| `[^|]*\|(.*)\|$", text, re.MULTILINE):
        for call in re.findall(r"`(.*?)`", cell):
            eval(call, names)
    logliks = {"m1": -5192.526, "m2": -5020.123, "scaled": -2687.745, "mixed": -81.565}
    for name, value in logliks.items():
        assert names[name].loglik_ == pytest.approx(value, abs=0.001)
    slopes = names["counted"].summary().set_index("term")["coef"]
    assert slopes[["Infl=High", "Type=Apartment", "Cont=High"]].tolist() == pytest.approx(
        [0.7829, -0.3475, 0.2224], abs=0.0001
    )
    row = names["compare"](names["m0"], names["m2"]).iloc[1]
    assert (round(row["statistic"], 2), row["df"], row["note"]) == (362.35, 3, "")
    assert "nominal(country=USA)" in names["regression_table"](names["m0"], names["m2"])

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, load
from tests.helpers import elor, ordinal_data, refusal

COLUMNS = ["hours", "noise", "area"]
REFERENCE = {"area": "a"}


@pytest.mark.parametrize("in_passes", [False, True])
@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("kind", ["classical", "sandwich", "cluster", "sampling"])
def test_standard_errors_match_r(kind, link, in_passes, pupils, from_r, treat_as_large):
    if in_passes:
        treat_as_large(200, 250)
    options = {"weight_type": kind} if kind == "sampling" else {"cov_type": kind}
    extra = {"sampling": {"sample_weight": pupils.weight}, "cluster": {"groups": pupils.school}}
    base = OrdinalLogistic(C=np.inf, link=link, reference=REFERENCE, **options)
    for name, model in {"single": base, "members": ELOR(base, fusion="simple")}.items():
        model.fit(pupils[COLUMNS], pupils.y, **extra.get(kind, {}))
        assert (model.n_passes_ > 1) == in_passes
        expected = np.concatenate([member[kind] for member in from_r["errors"][link][name]])
        np.testing.assert_allclose(model.summary().se, expected, rtol=0.01 if in_passes else 1e-3)


def test_every_column_matches_r(pupils, from_r):
    model = OrdinalLogistic(C=np.inf, reference=REFERENCE).fit(pupils[COLUMNS], pupils.y)
    table = model.summary(confidence=0.9)
    slopes, cuts = table[table.kind == "coefficient"], table[table.kind == "threshold"]
    assert slopes.term.tolist() == ["hours", "noise", "area=b", "area=c"]
    for name, expected in from_r["summary"].items():
        np.testing.assert_allclose(slopes[name], expected, rtol=1e-3, err_msg=name)
    assert dict(zip(cuts.term, cuts.coef, strict=True)) == pytest.approx(from_r["thresholds"])
    assert cuts[["z", "p_value", "coef_std", "odds_ratio"]].isna().all(axis=None)


def test_members_name_their_real_thresholds_and_only_logits_have_odds_ratios():
    X, y = ordinal_data(levels=3)
    levels = ["low", "mid", "unused", "high"]
    with pytest.warns(ElorWarning, match="unused"):
        model = ELOR(OrdinalLogistic(link="probit"), levels=levels)
        table = model.fit(X, np.array(["low", "mid", "high"])[y]).summary()
    cuts = table[table.kind == "threshold"]
    assert list(zip(cuts.member, cuts.term, strict=True)) == [
        ("low", "low|mid"),
        ("mid", "low|mid"),
        ("mid", "mid|unused"),
        ("high", "unused|high"),
    ]
    assert "unused" not in set(table.member)
    assert table.filter(like="odds_ratio").isna().all(axis=None)


def test_notes_name_the_columns_and_members_concerned():
    X, y = ordinal_data()
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        copy=X[:, 0], top=(y == 3) * X[:, 1] > 0
    )
    with pytest.warns(ElorWarning):
        table = ELOR(OrdinalLogistic(C=np.inf), fusion="simple").fit(frame, y).summary()
    noted = table[table.note != ""]
    assert set(zip(noted.term, noted.note, strict=True)) == {
        ("copy", "redundant"),
        ("top", "separated"),
    }
    assert table[table.term == "copy"].p_value.isna().all()


def test_a_member_that_did_not_converge_is_marked(treat_as_large):
    treat_as_large(100, 600)
    with pytest.warns(ConvergenceWarning):
        model = ELOR(OrdinalLogistic(max_passes=2), fusion="simple").fit(*ordinal_data())
    assert set(model.summary().note) == {"not converged"}


def test_refusals():
    with pytest.raises(NotFittedError):
        ELOR().summary()
    with pytest.raises(ElorError, match=r"between 0 and 1, such as 0\.95"):
        OrdinalLogistic().fit(*ordinal_data()).summary(confidence=95)
    assert "one of" in refusal("show", "model.zarr", "--json", "--csv")


def test_show_states_the_conventions_and_agrees_with_summary(pupils, tmp_path):
    path = tmp_path / "model.zarr"
    ELOR(OrdinalLogistic(C=2, reference=REFERENCE)).fit(pupils[COLUMNS], pupils.y).save(path)
    table, text = load(path).summary(), elor("show", path).stdout
    for phrase in [
        "favours higher levels",
        "not mean more of level k",
        "C=2",
        "sandwich",
        "area=a",
    ]:
        assert phrase in text
    first = next(line for line in text.splitlines() if line.startswith("hours")).split()
    assert float(first[1]) == pytest.approx(table.coef[0], rel=1e-3)
    assert float(first[-1]) == pytest.approx(table.odds_ratio[0], rel=1e-3)
    document = json.loads(elor("show", path, "--json").stdout, parse_constant=pytest.fail)
    from_csv = pd.read_csv(io.StringIO(elor("show", path, "--csv").stdout))
    for found in (pd.DataFrame(document["parameters"]), from_csv):
        assert list(found) == list(table)
        numbers = table.select_dtypes("number")
        np.testing.assert_allclose(found[list(numbers)], numbers)


def test_csv_keeps_names_as_text(tmp_path):
    X, y = ordinal_data(levels=3)
    levels, names = ["@low", "-1", "+high"], ["=1+1", 'a,"b"\rc', "-x"]
    model = ELOR(levels=levels, fusion="simple")
    model.fit(pd.DataFrame(X, columns=names), np.array(levels)[y]).save(tmp_path / "m")
    text = elor("show", tmp_path / "m", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert {row["member"] for row in rows} == {"'@low", "-1", "'+high"}
    assert [row["term"] for row in rows[:4]] == ["'=1+1", names[1], "'-x", "'@low|-1"]
    assert float(rows[2]["coef"]) < 0

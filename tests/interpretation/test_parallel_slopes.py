import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic
from tests.helpers import chunked, ordinal_data

COLUMNS = ["hours", "noise", "area"]


@pytest.mark.parametrize("in_passes", [False, True])
@pytest.mark.parametrize("kind", ["classical", "cluster", "sampling"])
def test_statistics_match_r(kind, in_passes, pupils, from_r, treat_as_large):
    if in_passes:
        treat_as_large(200, 250)
    extra = {"sampling": {"sample_weight": pupils.weight}, "cluster": {"groups": pupils.school}}
    data = {"X": pupils[COLUMNS], "y": pupils.y, **extra.get(kind, {})}
    # The model's own penalty must play no part in the test.
    base = OrdinalLogistic(C=0.01, weight_type="sampling", reference={"area": "a"})
    table = ELOR(base, fusion="simple").fit(**data).parallel_slopes(**data)
    expected = np.array(from_r["brant"][kind])
    assert table.feature.tolist() == ["(overall)", "hours", "noise", "area=b", "area=c"]
    assert table.df.tolist() == [8, 2, 2, 2, 2]
    np.testing.assert_allclose(table.statistic, expected, rtol=0.01 if in_passes else 1e-3)
    tail = stats.chi2.sf(table.statistic, table.df)
    if kind == "cluster":
        tail = stats.f.sf(
            table.statistic * (60 - table.df) / (59 * table.df), table.df, 60 - table.df
        )
    np.testing.assert_allclose(table.p_value, tail)


def test_slopes_and_their_spread_match_r(pupils, from_r):
    X, y = pupils[COLUMNS], pupils.y
    table = OrdinalLogistic(reference={"area": "a"}).fit(X, y).parallel_slopes(X, y)
    slopes = np.array(from_r["brant"]["slopes"])
    np.testing.assert_allclose(table[["coef_1|2", "coef_2|3", "coef_3|4"]][1:], slopes, rtol=1e-6)
    np.testing.assert_allclose(table.spread[1:], np.ptp(slopes, axis=1), rtol=1e-5)
    assert table.spread_std[1] == pytest.approx(np.ptp(slopes[0]) * pupils.hours.std(ddof=0), 1e-5)
    assert table.spread_std[0] == table.spread_std[1:].max()


def test_other_links_are_those_of_the_model():
    X, y = ordinal_data()
    table = OrdinalLogistic(link="cloglog").fit(X, y).parallel_slopes(X, y)
    family = sm.families.Binomial(sm.families.links.CLogLog())
    below = sm.GLM(y <= 1, sm.add_constant(X), family).fit(tol=1e-12)
    np.testing.assert_allclose(table["coef_1|2"][1:], -below.params[1:], rtol=1e-5)


def test_counts_equal_repeated_rows(pupils):
    repeated = pupils.loc[pupils.index.repeat(pupils.weight)]
    model = OrdinalLogistic().fit(pupils[COLUMNS], pupils.y, pupils.weight)
    pd.testing.assert_frame_equal(
        model.parallel_slopes(pupils[COLUMNS], pupils.y, pupils.weight),
        model.parallel_slopes(repeated[COLUMNS], repeated.y),
    )


def test_sorted_float32_blocks_on_a_cluster_agree_with_memory(client, treat_as_large):
    X, y = ordinal_data(6_000)
    X, y = X[np.argsort(y)].astype(np.float32), np.sort(y)
    model = OrdinalLogistic().fit(X, y)
    expected = model.parallel_slopes(X, y)
    treat_as_large(1_000, 6_000)
    found = model.parallel_slopes(*chunked(X, y, 1_500))
    np.testing.assert_allclose(found.p_value, expected.p_value, atol=0.005)


def test_redundant_and_separated_features_are_named_and_left_out():
    X, y = ordinal_data()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame = frame.assign(copy=frame.a, never_low=(y > 0) & (np.arange(len(y)) % 10 == 0))
    with pytest.warns(ElorWarning):
        model = OrdinalLogistic().fit(frame, y)
    table = model.parallel_slopes(frame, y).set_index("feature")
    assert table.note.tolist() == ["", "", "", "", "redundant", "separated"]
    assert table.df.tolist() == [6, 2, 2, 2, 0, 0]
    assert table.p_value.notna().tolist() == [True] * 4 + [False] * 2


def test_too_few_groups_give_no_overall_test():
    X, y = ordinal_data()
    groups = np.arange(len(y)) % 5
    table = OrdinalLogistic().fit(X, y).parallel_slopes(X, y, groups=groups)
    assert table.note.tolist() == ["too few groups", "", "", ""]
    assert table.p_value.isna().tolist() == [True, False, False, False]


def test_refusals():
    X, y = ordinal_data()
    with pytest.raises(ElorError, match="fewer than three levels"):
        OrdinalLogistic().fit(X, y > 1).parallel_slopes(X, y > 1)
    with pytest.raises(ElorError, match="Give the rows' groups"):
        OrdinalLogistic().fit(X, y, groups=np.arange(len(y)) % 50).parallel_slopes(X, y)
    with pytest.raises(ElorError, match="Give the weights"):
        OrdinalLogistic().fit(X, y, 1 + np.arange(len(y)) % 3).parallel_slopes(X, y)
    with pytest.raises(ElorError, match="needs the labels"):
        OrdinalLogistic().fit(X, y).parallel_slopes(X, None)

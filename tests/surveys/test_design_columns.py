"""A design's columns as users hold them: ids of any type, shares, and columns of X itself."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, regression_table
from elor_dask.core.hashing import Holdout
from elor_dask.estimators.lazy import as_vector
from elor_dask.fitting.selection import hashed
from tests.surveys.samples import FEATURES, households

ROWS = households().assign(place=lambda rows: rows.region.map(ord) * 10 + rows.village)
FORMULA = "y ~ age + treated"


def hashes(ids):
    """Of the ids that are not missing, a block at a time."""
    vector = as_vector(ids, "group")
    blocks = [vector] if isinstance(vector, np.ndarray) else [b.compute() for b in vector.blocks]
    return np.concatenate([hashed(block[~pd.isna(block)]) for block in blocks])


@pytest.mark.parametrize("dtype", ["Int64", "int32[pyarrow]", "category", "boolean"])
def test_a_missing_id_does_not_split_the_clusters_of_its_partition(dtype):
    ids = pd.Series([0, 1, None, 1, 0, 1, 0, 1, 0], dtype="Int64").astype(dtype)
    found = hashes(dd.from_pandas(ids, npartitions=3))
    assert len(set(found)) == 2
    np.testing.assert_array_equal(found, hashes(ids))


def test_large_ids_stay_apart_beside_a_missing_one():
    ids = pd.Series([5, None, 5, 2**60, 2**60 + 1, 5], dtype="Int64")
    for given in (ids, dd.from_pandas(ids, npartitions=2)):
        assert list(pd.factorize(hashes(given))[0]) == [0, 0, 1, 2, 0]


@pytest.mark.parametrize("dtype", ["int64", "Int64", "float64", "category", "str"])
def test_other_ids_hash_as_in_release_0_2_0_and_so_keep_their_folds(dtype):
    ids = pd.Series([-3, 5, 5, 7]).astype(dtype)
    for given in (ids, dd.from_pandas(ids, npartitions=2)):
        np.testing.assert_array_equal(hashes(given), pd.util.hash_array(np.asarray(ids)))


def test_a_parquet_file_with_a_missing_id_gives_the_same_design(tmp_path):
    """Dask takes the column for int64, and only one file's partition is float."""
    rows = ROWS.astype({"place": "Int64"}).assign(stratum=lambda rows: rows.place // 10)
    rows.loc[700, ["place", "stratum", "w"]] = None, None, 0
    for start in (0, 400):
        table = pa.Table.from_pandas(rows[start : start + 400], preserve_index=False)
        pq.write_table(table.replace_schema_metadata(), tmp_path / f"{start}.parquet")
    whole, lazy = (
        OrdinalLogistic(formula=FORMULA).fit(own, None, own.w, own.place, strata=own.stratum)
        for own in (rows, dd.read_parquet(tmp_path))
    )
    assert whole.design_df_ == lazy.design_df_ == 33
    np.testing.assert_allclose(lazy.coef_se_, whole.coef_se_)


@pytest.mark.filterwarnings("ignore:By fpc, the strata were sampled at different rates")
def test_a_share_and_a_size_give_the_same_errors_with_a_holdout(tmp_path):
    sampled = ROWS.groupby("region")["y"].transform("size")
    ROWS.assign(size=2 * sampled, share=0.5).to_csv(tmp_path / "rows.csv", index=False)
    size, share = (
        elor_dask.fit(
            tmp_path / "rows.csv",
            tmp_path / f"{fpc}.zarr",
            OrdinalLogistic(formula=FORMULA),
            holdout=0.4,
            strata="region",
            fpc=fpc,
        )
        for fpc in ("size", "share")
    )
    np.testing.assert_allclose(share.coef_se_, size.coef_se_)
    training = ROWS[Holdout.training(0.4, 0).mask(ROWS.index.to_numpy())]
    alone = OrdinalLogistic(formula=FORMULA)
    alone.fit(training, strata=training.region, fpc=2 * sampled[training.index])
    np.testing.assert_allclose(share.coef_se_, alone.coef_se_, rtol=1e-5)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dot_leaves_out_the_columns_of_the_design(lazy):
    rows = ROWS[["y", "w", *FEATURES, "region", "village", "villages"]]
    rows = dd.from_pandas(rows, npartitions=2) if lazy else rows
    model = OrdinalLogistic(formula="y ~ .")
    model.fit(rows, None, rows.w, rows.village, strata=rows.region, fpc=rows.villages)
    assert list(model.encoded_features_) == FEATURES
    assert len(model.predict(ROWS[FEATURES])) == len(ROWS)


def test_but_not_one_that_is_named_or_that_only_lends_its_name():
    rows = ROWS[["y", "age", "village", "place"]]
    with pytest.warns(ElorWarning, match="only 9 groups"):
        named = OrdinalLogistic(formula="y ~ . + village").fit(
            rows, groups=rows[["village", "place"]]
        )
    assert list(named.encoded_features_) == ["age", "village"]
    with pytest.warns(ElorWarning, match="makes a predictor of 'age'"):
        older = OrdinalLogistic(formula="y ~ .").fit(rows, sample_weight=1.0 * (rows.age > 0))
    assert "age" in older.encoded_features_


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups", "strata", "fpc"])
def test_a_name_in_place_of_a_column_gets_the_cure(argument):
    with pytest.raises(ElorError, match=rf"^{argument} takes a value.*frame\['w'\]"):
        OrdinalLogistic(formula=FORMULA).fit(ROWS, **{argument: "w"})


def test_the_heading_has_the_populations_total(tmp_path):
    model = OrdinalLogistic(formula=FORMULA).fit(ROWS, None, ROWS.w, strata=ROWS.region)
    model.save(tmp_path / "m.zarr")
    table = regression_table(tmp_path / "m.zarr")
    assert f"{ROWS.w.sum():,.2f}" in table and "rescaled" not in table


def test_two_way_tests_of_differences_count_the_noise_of_both_ways():
    X, y = ROWS[FEATURES], ROWS.y
    groups = np.column_stack([ROWS.index % 31, ROWS.index // 2 % 61])  # 1 / (1/30 + 1/60) is 20
    model = OrdinalLogistic().fit(X, y, groups=groups)
    nominal = OrdinalLogistic(nominal="age").fit(X, y, groups=groups)
    for table, d in [
        (model.wald_test(FEATURES[1:]), 30),
        (model.parallel_slopes(X, y, groups=groups), 20),
        (nominal.wald_test(hypothesis="equal"), 20),
        (ELOR(fusion="simple").fit(X, y, groups=groups).wald_test("age"), 20),
    ]:
        statistic, df, p_value = table[["statistic", "df", "p_value"]].iloc[0]
        rest = d - df + 1
        assert p_value == pytest.approx(stats.f.sf(statistic * rest / (d * df), df, rest))

"""pandas and Dask frames are encoded as files are."""

import json
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from elor_dask import OrdinalLogistic
from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.estimators.lazy import encoded_frame
from elor_dask.tables.encoding import EncodingOptions
from elor_dask.tables.frame_training import learn_and_encode
from elor_dask.tables.frames import encode_frame
from tests.tables.helpers import RATING, design, stored, survey, write

FRAME = survey().drop(columns="rating")
DEFAULTS = EncodingOptions()


def learn_encoding(frame, options, training=None):
    return learn_and_encode(frame, options, training)[1]


def encoded(frame, options=DEFAULTS, training=None):
    encoding = learn_encoding(frame, options, training)
    return pd.DataFrame(np.asarray(encode_frame(frame, encoding)), columns=encoding.feature_names)


def test_a_frame_and_its_file_have_one_encoding(tmp_path):
    pd.testing.assert_frame_equal(encoded(FRAME), design(FRAME))
    of_file = stored(write(tmp_path, survey().to_csv(index=False)), **RATING).header["encoding"]
    assert learn_encoding(FRAME, DEFAULTS).to_json() == {**of_file, "target": None}


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype(str),
        lambda frame: frame.astype({"region": "category", "score": "Sparse[float]"}),
        lambda frame: frame.assign(score=frame["score"].astype(object).fillna("n/a")),
    ],
)
def test_the_dtypes_do_not_matter(convert):
    pd.testing.assert_frame_equal(encoded(convert(FRAME)), design(FRAME))


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_a_filtered_dask_frame_with_an_empty_partition():
    frame = FRAME.assign(keep=(FRAME.index < 20) | (FRAME.index >= 45))
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy, frame = lazy[lazy["keep"]].drop(columns="keep"), FRAME[frame["keep"]]
    expected = learn_encoding(frame, DEFAULTS, (frame["region"] != "South").to_numpy())
    assert "region=South" not in expected.feature_names
    unknown_lengths = (lazy["region"] != "South").to_dask_array()
    other_chunks = da.from_array((frame["region"] != "South").to_numpy(), chunks=8)
    for training in (unknown_lengths, other_chunks, other_chunks.compute()):
        assert learn_encoding(lazy, DEFAULTS, training) == expected
    encoding = learn_encoding(lazy, DEFAULTS)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too soon")):
        X = encoded_frame(lazy, encoding, counted=False)
    assert X.numblocks == (3, 1)
    np.testing.assert_array_equal(X.compute(), design(frame))


def test_a_warning_on_a_worker_reaches_the_user(client):
    frame = pd.DataFrame({"c": list("abab")})
    encoding = learn_encoding(dd.from_pandas(frame, npartitions=2), DEFAULTS)
    X = encoded_frame(dd.from_pandas(frame.replace("a", "z"), npartitions=1), encoding, False)
    with pytest.warns(ElorWarning, match="not seen in training in 2 row"):
        np.testing.assert_array_equal(X.compute(), [[np.nan], [1], [np.nan], [1]])


def test_columns_and_categories_are_matched_by_name():
    encoding = learn_encoding(FRAME, DEFAULTS)
    order = sorted(set(FRAME["region"]), reverse=True)
    new = FRAME.assign(region=pd.Categorical(FRAME["region"], order), extra=1).iloc[:, ::-1]
    np.testing.assert_array_equal(
        encode_frame(new.rename(columns=str.upper), encoding), design(FRAME)
    )
    with pytest.raises(ElorError, match="no column 'age', which the model needs"):
        encode_frame(FRAME.drop(columns="age"), encoding)


def test_a_categorical_keeps_its_order_and_its_case():
    frame = pd.DataFrame({"g": pd.Categorical(["AA", "Aa", "aa"], ["unused", "aa", "Aa", "AA"])})
    assert encoded(frame).to_dict("list") == {"g=Aa": [0, 1, 0], "g=AA": [1, 0, 0]}
    assert list(encoded(pd.DataFrame({"k": pd.cut([1, 2], [0, 1, 2])}))) == ["k=(1, 2]"]
    numbers = pd.DataFrame({"k": [3.0, 1.0, 2.5]})
    assert list(encoded(numbers, EncodingOptions(reference={"k": 3}))) == ["k=1", "k=2.5"]


def test_unseen_categories():
    frame, new = pd.DataFrame({"c": list("aabbcd")}), pd.DataFrame({"c": list("bzz")})
    with pytest.warns(ElorWarning, match="in 2 row.*'z'.*average"):
        X = encode_frame(new, learn_encoding(frame, DEFAULTS))
    np.testing.assert_array_equal(X, [[1, 0, 0], [np.nan] * 3, [np.nan] * 3])
    with pytest.warns(ElorWarning, match=r"in 2 row.*count as \(other\)"):
        X = encode_frame(new, learn_encoding(frame, EncodingOptions(max_categories=3)))
    assert X.tolist() == [[1, 0], [0, 1], [0, 1]]
    with pytest.raises(ElorError, match="index 1, column 'c': 'z' was not seen"):
        encode_frame(new, learn_encoding(frame, EncodingOptions(missing="error")))


def test_an_id_is_named_and_left_out():
    with pytest.warns(ElorWarning, match="'who'.*like an id"):
        assert list(encoded(FRAME.assign(who=[f"P{i}" for i in range(60)]))) == list(design(FRAME))


def test_an_id_that_repeats_is_left_out_too():
    frame = pd.DataFrame({"x": 1, "customer": [f"C{i % 3000}" for i in range(9000)]})
    with pytest.warns(ElorWarning, match="'customer'.*like an id"):
        assert learn_encoding(frame, DEFAULTS).columns == ["x"]


either_frame = pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=2)], ids=["pd", "dd"]
)


@either_frame
def test_an_id_among_plain_numbers_is_pointed_out(convert):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 0.1], "userId": [7, 3, 9, 7]})
    with pytest.warns(ElorWarning, match="'userId' looks like an id"):
        assert learn_encoding(convert(frame), DEFAULTS).columns == ["x", "userId"]


@either_frame
@pytest.mark.filterwarnings("error:.*not seen in training")
@pytest.mark.parametrize("missing", ["impute", "drop", "error"])
def test_a_fit_does_not_mind_what_its_unused_rows_hold(convert, missing):
    used = survey()[["age", "region"]].assign(y=np.arange(60) % 3.0, w=1.0)
    unused = pd.DataFrame({"age": [np.nan, 3], "region": "Mars", "y": [np.nan, 1], "w": [1, 0]})

    def slopes(frame):
        model = OrdinalLogistic(missing=missing)
        return model.fit(frame[["age", "region"]], frame["y"], sample_weight=frame["w"]).coef_

    both = pd.concat([used, unused], ignore_index=True)
    np.testing.assert_allclose(slopes(convert(both)), slopes(used), atol=1e-8)


@pytest.mark.parametrize("pattern", ["{} kg", "{}cm", "{} m2"])
def test_numbers_with_a_unit_are_not_called_ids(pattern):
    frame = FRAME.assign(size=[pattern.format(70 + i / 10) for i in range(60)])
    with pytest.warns(ElorWarning, match=r"'size', whose numbers .* unit, as in '70\.0") as caught:
        assert list(encoded(frame)) == list(design(FRAME))
    assert len(caught) == 1


def test_a_known_encoding_needs_no_dask():
    record = learn_encoding(pd.DataFrame({"c": list("abab")}), DEFAULTS).to_json()
    program = """
import json, sys, pandas, elor_dask.tables.arrays
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.frames import encode_frame
X = encode_frame(pandas.DataFrame({"c": ["b", "a"]}), Encoding.from_json(json.loads(sys.argv[1])))
heavy = {"dask", "distributed", "numba", "matplotlib", "elor_dask.execution"}
print(X.tolist(), sorted(heavy & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", program, json.dumps(record)], text=True)
    assert output.strip() == "[[1.0], [0.0]] []"


def test_plain_numbers_are_not_copied():
    values = np.ones((5, 3), np.float32)
    frame = pd.DataFrame(values, copy=False)
    assert np.shares_memory(encode_frame(frame, learn_encoding(frame, DEFAULTS)), values)


def test_feature_names_are_distinct():
    frame = pd.DataFrame({"a": ["u", "v"], "a=v": [1, 2]})
    assert list(encoded(frame)) == ["a=v", "a=v (2)"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.0, 2.0, np.inf], "Row 2, column 'x': 'inf' is infinity"),
        ([1, 2, "many"], "Row 2, column 'x': 'many' is not a number"),
        (["1", "2", "1,234"], "with a comma"),
        (["01/02/2024"] * 3, "pandas.to_datetime"),
        ([1j, 2j, 3j], "Complex"),
        ([[1], [2], [3]], "holds list"),
    ],
)
def test_columns_that_cannot_be_used(cells, message):
    with pytest.raises(ElorError, match=message):
        encoded(pd.DataFrame({"x": cells}))

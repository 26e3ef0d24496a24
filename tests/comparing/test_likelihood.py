"""The likelihood on every path of a fit, against the model's own probabilities."""

import dask.array as da
import numpy as np
import pytest
import zarr

from elor_dask import ELOR, ElorError, OrdinalLogistic, OrdinalSVM, compare, load
from tests.formulas.survey import survey
from tests.helpers import chunked, ordinal_data

ROWS = survey(900)


def literal(model, X, y, weights=1):
    return (weights * np.log(model.predict_level_proba(X)[np.arange(len(y)), y])).sum()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"link": "cloglog", "cov_type": None},
        {"C": 0.01},
        {"C": 0.02, "l1_ratio": 0.7},
        {"formula": "a * g + offset(b)"},
        {"formula": "s(a) + g"},
    ],
    ids=str,
)
def test_it_is_that_of_the_predictions(arguments, either_path):
    X = ROWS[["a", "b", "g"]]
    model = OrdinalLogistic(**arguments).fit(X, ROWS.y, ROWS.k)
    within = 0.001
    if "s(" in str(model.formula) and model.n_passes_ > 1:
        # The last step, of up to 0.1 standard errors for each parameter, is never evaluated.
        within = 0.1**2 / 2 * (model.aic_ / 2 + model.loglik_)
    assert model.loglik_ == pytest.approx(literal(model, X, ROWS.y, ROWS.k), abs=within)


def test_penalised_terms_count_their_effective_size():
    def size(model):
        return model.aic_ / 2 + model.loglik_ - 3

    smooth = OrdinalLogistic(formula="y ~ s(a) + g").fit(ROWS)
    assert size(smooth) == pytest.approx(smooth.terms_["edf"].sum(), abs=0.01)
    X, y = ordinal_data(d=5)
    lasso = OrdinalLogistic(C=0.02, l1_ratio=1).fit(X, y)
    assert 0 < np.count_nonzero(lasso.coef_) == round(size(lasso)) < 5
    ridge = OrdinalLogistic(C=0.02, standardize=False).fit(X, y)
    assert size(ridge) == pytest.approx(5 - (ridge.coef_se_**2).sum() / 0.02)


def test_chunks_and_stores_change_nothing(tmp_path, sample_rows):
    X, y = ordinal_data(6000)
    small, large = OrdinalLogistic().fit(X[:, ::2], y), OrdinalLogistic().fit(X, y)
    sample_rows(500)
    lazy = OrdinalLogistic().fit(*chunked(X.astype(np.float32), y, 1100))
    lazy.save(tmp_path / "large.zarr")
    loaded = load(tmp_path / "large.zarr")
    assert (loaded.loglik_, loaded.bic_) == (lazy.loglik_, lazy.bic_)
    assert loaded.vcov().equals(lazy.vcov())
    found, expected = compare(small, tmp_path / "large.zarr"), compare(small, large)
    assert list(found["note"]) == ["", ""]
    np.testing.assert_allclose(found["loglik"], expected["loglik"], rtol=0, atol=0.001)


@pytest.mark.filterwarnings("ignore:The penalty moves")
def test_models_without_one_say_why(tmp_path, sample_rows):
    X, y = ordinal_data(200)
    plain = OrdinalLogistic().fit(X, y)
    plain.save(tmp_path / "old.zarr")
    group = zarr.open_group(tmp_path / "old.zarr")
    header = dict(group.attrs["elor"])
    del header["loglik"], header["likelihood"]
    group.attrs["elor"] = header
    without = {
        "earlier release": load(tmp_path / "old.zarr"),
        "partial_fit": OrdinalLogistic().fit(X, y).partial_fit(X, y),
        "Only OrdinalLogistic": OrdinalSVM().fit(X, y),
    }
    # Rows that the sample holds whole get the exact fit, so only more of them make a stream.
    assert OrdinalLogistic(solver="incremental").fit(X, y).loglik_ == pytest.approx(plain.loglik_)
    sample_rows(50)
    without["solver='newton'"] = OrdinalLogistic(solver="incremental").fit(da.from_array(X), y)
    for reason, model in without.items():
        assert not hasattr(model, "loglik_")
        with pytest.raises(ElorError, match=reason):
            _ = model.aic_
        with pytest.raises(ElorError, match=f"'model 2'.*{reason}"):
            compare(plain, model)
    with pytest.raises(ElorError, match="An ensemble has no likelihood"):
        compare(plain, ELOR(fusion="product").fit(X, y))

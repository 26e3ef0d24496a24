"""Models without standard errors or coefficients explain what they can, and say why not more."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import elor_dask
from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    plots,
)
from tests.helpers import elor, ordinal_data, plain_store

X, y = ordinal_data(300, d=2, levels=3)
BASES = {
    "svm": OrdinalSVM(),
    "discriminant": OrdinalDiscriminant(),
    "no errors": OrdinalLogistic(cov_type=None),
    "kernel": OrdinalLogistic(kernel="rbf", n_components=20),
    "kernel discriminant": OrdinalDiscriminant(kernel="rbf", n_components=20),
}


def mean_change(model, step):
    return (model.predict_level_proba(X + step) - model.predict_level_proba(X - step)).mean(axis=0)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("kind", BASES)
def test_effects_and_show(kind, single, tmp_path):
    model = (BASES[kind] if single else ELOR(BASES[kind], fusion="product")).fit(X, y)
    effects = model.marginal_effects(X)
    np.testing.assert_allclose(
        effects.effect[:3], mean_change(model, np.array([1e-4, 0])) / 2e-4, atol=1e-6
    )
    assert effects.se.isna().all()
    model.save(tmp_path / "model.zarr")
    text = elor("show", tmp_path / "model.zarr").stdout
    listed = json.loads(elor("show", tmp_path / "model.zarr", "--json").stdout)["parameters"]
    assert ("x0" in text) == any(row["term"] == "x0" for row in listed) == ("kernel" not in kind)
    assert ("no coefficient" if "kernel" in kind else "standard errors") in text
    assert ("odds ratio" in text) == (kind == "no errors")


def test_a_kernel_model_has_a_projection_and_a_report_but_no_coefficients(tmp_path):
    model = OrdinalSVM(kernel="rbf", n_components=20, decision="median").fit(X, y)
    with pytest.warns(ElorWarning, match="thresholds only"):
        assert set(model.summary().kind) == {"threshold"}
    for call in (plots.coefficients, plots.heatmap, lambda model: model.parallel_slopes(X, y)):
        with pytest.raises(ElorError, match="kernel model has no coefficient"):
            call(model)
    # Projected by what is predicted, each level lies between its own thresholds.
    ax = plots.projection(model, X, model.predict(X), ax=Figure().add_subplot())
    assert np.searchsorted(model.thresholds_, [box.get_x() for box in ax.patches]).tolist() == [
        0,
        1,
        2,
    ]
    elor_dask.write_report(model, tmp_path / "r.html", plain_store(tmp_path / "d", X=X, y=y))
    page = (tmp_path / "r.html").read_text()
    assert "There is no test. A kernel model" in page
    assert "Effect curves" in page


def test_another_librarys_members(tmp_path):
    model = ELOR(LogisticRegression(), fusion="mean").fit(X, y)
    effects, spread = model.marginal_effects(X), X[:, 0].std()
    assert set(effects.change) == {"secant"}
    np.testing.assert_allclose(
        effects.effect_std[:3], mean_change(model, np.array([spread / 2, 0]))
    )
    for call in (ELOR.summary, plots.coefficients, lambda model: plots.projection(model, X, y)):
        with pytest.raises(ElorError, match="another library"):
            call(model)
    with pytest.raises(ElorError, match="Newton steps"):
        plots.convergence(model)
    elor_dask.write_report(model, tmp_path / "r.html", plain_store(tmp_path / "d", X=X, y=y))
    assert "another library" in (tmp_path / "r.html").read_text()


def test_incremental_members_have_effects_close_to_the_exact_ones(small_sample):
    X, y = ordinal_data(3_000)
    exact, online = (
        ELOR(OrdinalLogistic(solver=solver), fusion="simple").fit(X, y).marginal_effects(X, y)
        for solver in ("newton", "incremental")
    )
    np.testing.assert_allclose(online.se, exact.se, rtol=0.1)


def test_a_tuned_model_shows_its_candidates(tmp_path):
    data, model = plain_store(tmp_path / "d", X=X, y=y), tmp_path / "m"
    elor_dask.tune(data, model, OrdinalLogistic(), grid={"C": [0.125, 64.0]})
    elor("report", model, tmp_path / "r.html")
    for text in (elor("show", model).stdout, (tmp_path / "r.html").read_text()):
        tail = text[text.lower().rindex("candidates") :]
        assert "0.125" in tail
        assert "64" in tail
    assert len(json.loads(elor("show", model, "--json").stdout)["candidates"]) == 2

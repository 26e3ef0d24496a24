"""Survey designs against R's svyolr, and two-way clusters against a literal version."""

from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import linalg, special, stats

import elor_dask
from elor_dask import ELOR, OrdinalLogistic
from elor_dask.core.errors import ElorError, ElorWarning
from tests.cluster.support import slow
from tests.helpers import assert_same_members, elor, plain_store, refusal
from tests.surveys.samples import FEATURES, households

R = pd.read_csv(Path(__file__).with_name("svyolr.csv"))
DATA = households()
X, Y = DATA[FEATURES], DATA["y"]
pytestmark = pytest.mark.filterwarnings("ignore:The cluster-robust errors rest on only")


def design(name, data=DATA):
    clusters = {"sample_weight": data["w"], "groups": data["village"], "strata": data["region"]}
    full = clusters | {"fpc": data["villages"]}
    return {
        "clusters": clusters,
        "fpc": full,
        "rows": clusters | {"groups": None, "fpc": data["people"]},
        "unstratified": {"sample_weight": data["w"], "fpc": 0.25},
        "domain": full | {"sample_weight": data["w"] * data["domain"]},
    }[name]


def assert_as_in_r(model, name):
    found, expected = model.summary(), R[R["design"] == name].reset_index()
    assert ((found["coef"] - expected["estimate"]).abs() < 0.01 * expected["se"]).all()
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.01)
    df = expected["df"][0]
    assert model.design_df_ == df
    np.testing.assert_allclose(found["p_value"][:3], 2 * stats.t.sf(found["z"][:3].abs(), df))
    assert_t_intervals(found, "coef", df)


def assert_t_intervals(table, estimate, df):
    assert table["se"].gt(0).all()
    margin = stats.t.ppf(0.975, df) * table["se"]
    np.testing.assert_allclose(table["ci_high"] - table[estimate], margin)


@pytest.mark.parametrize("name", R["design"].unique())
def test_estimates_errors_and_degrees_of_freedom_are_svyolrs(name, either_path):
    assert_as_in_r(OrdinalLogistic().fit(X, Y, **design(name)), name)


def test_a_formula_on_a_dask_frame_with_unlabelled_rows_is_a_domain(sample_rows):
    sample_rows(200)
    frame = dd.from_pandas(DATA.assign(y=Y.where(DATA["domain"])), npartitions=3)
    with pytest.warns(ElorWarning, match="no label"):
        model = OrdinalLogistic(formula="y ~ age + treated + income").fit(
            frame, **design("fpc", frame)
        )
    assert_as_in_r(model, "domain")
    assert_t_intervals(model.term_effects("age"), "effect", model.design_df_)


def test_rows_dropped_for_a_missing_feature_are_a_domain():
    gaps = X.assign(age=X["age"].where(DATA["domain"]))
    with pytest.warns(ElorWarning, match="missing feature"):
        assert_as_in_r(OrdinalLogistic(missing="drop").fit(gaps, Y, **design("fpc")), "domain")


def test_fpc_may_be_the_sampling_fraction():
    share = DATA.groupby("region")["village"].transform("nunique") / DATA["villages"]
    assert_as_in_r(OrdinalLogistic().fit(X, Y, **design("fpc") | {"fpc": share}), "fpc")


def test_a_table_and_its_store_on_the_command_line(tmp_path):
    table, store = tmp_path / "t.csv", tmp_path / "d.zarr"
    outside = DATA[:3].assign(y=np.nan, village=np.nan)  # these are not three more clusters
    pd.concat([DATA, outside]).drop(columns=["people", "domain"]).to_csv(table, index=False)
    options = ["--target=y", "--weight=w", "--group=village", "--strata=region", "--fpc=villages"]
    elor("ingest", table, store, *options)
    elor("fit", table, tmp_path / "a", "--single", *options)
    elor("fit", store, tmp_path / "b", "--single")
    for name in "ab":
        assert_as_in_r(elor_dask.load(tmp_path / name), "fpc")
    shown = " ".join(elor("show", tmp_path / "b").stdout.split())
    assert "39 clusters in 6 strata" in shown
    assert "33 degrees of freedom" in shown
    # Release 0.2.0 must refuse these, and not pass over the design.
    for path in (store, tmp_path / "b"):
        assert zarr.open_group(path, mode="r").attrs["elor"]["format_version"] == 2
    DATA[["y", "w", *FEATURES]].to_csv(tmp_path / "bare.csv", index=False)
    elor("evaluate", tmp_path / "a", tmp_path / "bare.csv")

    DATA.assign(region=DATA["region"].mask(DATA.index == 4)).to_csv(table, index=False)
    assert "the stratum is missing" in refusal("fit", table, tmp_path / "c", *options)
    DATA.assign(region=DATA["region"].mask(DATA.index == 4, "Z")).to_csv(table, index=False)
    message = refusal("fit", table, tmp_path / "c", *options[:-1], "--features", "age")
    assert "only one cluster in the stratum of row 4" in message


def test_another_store_has_a_design_only_if_it_is_named(tmp_path):
    arrays = {"weight": DATA["w"], "strata": DATA["region"], "fpc": DATA["people"]}
    store = plain_store(tmp_path / "d", X=X, y=Y, **arrays)
    single = OrdinalLogistic(weight_type="sampling")
    assert not hasattr(elor_dask.fit(store, tmp_path / "a", single), "design_df_")
    assert_as_in_r(elor_dask.fit(store, tmp_path / "b", single, strata="strata", fpc="fpc"), "rows")


@slow
def test_on_a_cluster(client, sample_rows):
    sample_rows(200)
    frame = dd.from_pandas(DATA, npartitions=3)
    model = OrdinalLogistic().fit(frame[FEATURES], frame["y"], **design("domain", frame))
    assert_as_in_r(model, "domain")


def test_groups_alone_keep_normal_tests_and_their_stores(tmp_path):
    model = OrdinalLogistic().fit(X, Y, groups=DATA["region"] + DATA["village"].astype(str))
    assert_t_intervals(model.summary(), "coef", np.inf)
    model.save(tmp_path / "m")
    assert "survey" not in zarr.open_group(tmp_path / "m", mode="r").attrs["elor"]["fit"]


def literal_two_way(model, first, second):
    """Each way's covariance and their combinations', by pairs of rows and finite differences."""
    point, rows = np.append(model.coef_, model.thresholds_), X.to_numpy()

    def loglik(params):
        cuts, score = np.r_[-np.inf, params[3:], np.inf], rows @ params[:3]
        return np.log(special.expit(cuts[Y + 1] - score) - special.expit(cuts[Y] - score))

    def slopes(function, at):
        return np.array([function(at + h) - function(at - h) for h in np.eye(6) * 1e-4]) / 2e-4

    bread = np.linalg.inv(slopes(lambda at: slopes(loglik, at).sum(axis=1), point))
    influence = bread @ slopes(loglik, point)
    return [
        influence @ (ids[:, None] == ids) @ influence.T * len({*ids}) / (len({*ids}) - 1)
        for ids in (first, second, first * 1000 + second)
    ]


def crossed(n_first, n_second):
    first = pd.factorize(DATA["region"])[0] * 9 + DATA["village"].to_numpy()
    return first % n_first, np.argsort(np.argsort(DATA["income"].to_numpy())) * n_second // len(Y)


def test_two_way_clusters_are_the_literal_sum(either_path, tmp_path):
    first, second = crossed(100, 35)
    model = OrdinalLogistic().fit(X, Y, groups=np.column_stack([first, second]))
    one, other, both = literal_two_way(model, first, second)
    np.testing.assert_allclose(model.summary()["se"], np.diag(one + other - both) ** 0.5, rtol=2e-3)
    assert model.design_df_ == 34
    frame = DATA.assign(a=first, b=second)[["y", *FEATURES, "a", "b"]]
    lazy = dd.from_pandas(frame, npartitions=2)
    assert_same_members(OrdinalLogistic().fit(X, Y, groups=lazy[["a", "b"]]), model)
    frame.to_csv(tmp_path / "t.csv", index=False)
    options = ["--single", "--target", "y", "--group", "a", "--group2", "b"]
    elor("fit", tmp_path / "t.csv", tmp_path / "m", *options)
    assert_same_members(elor_dask.load(tmp_path / "m"), model)


def test_two_way_variances_are_never_negative():
    first, second = crossed(4, 4)
    model = OrdinalLogistic().fit(X, Y, groups=pd.DataFrame({"a": first, "b": second}))
    one, other, both = literal_two_way(model, first, second)
    shares, vectors = linalg.eigh(one + other - both, one + other)
    assert shares.min() < 0
    back = np.linalg.inv(vectors)
    mended = back.T * np.where(shares < 0, 1, shares) @ back
    np.testing.assert_allclose(model.summary()["se"], np.diag(mended) ** 0.5, rtol=0.01)


@pytest.mark.parametrize("name", ["clusters", "rows"])
def test_effects_and_brants_test_follow_the_design(name):
    given = design(name) | {"fpc": None}
    ensemble = ELOR(fusion="product")
    effects = ensemble.fit(X, Y, **given).marginal_effects(X, Y, **given)
    assert_t_intervals(effects, "effect", df := ensemble.design_df_)
    test = ensemble.parallel_slopes(X, Y, **given).iloc[0]
    rest = df - test["df"] + 1
    expected = stats.f.sf(test["statistic"] * rest / (df * test["df"]), test["df"], rest)
    assert test["p_value"] == pytest.approx(expected)

    # Sampling three quarters of every stratum halves every error.
    given["fpc"] = 0.75
    halved = ensemble.fit(X, Y, **given).marginal_effects(X, Y, **given)
    np.testing.assert_allclose(halved["se"], effects["se"] / 2, rtol=1e-4)
    statistic = ensemble.parallel_slopes(X, Y, **given)["statistic"][0]
    assert statistic == pytest.approx(4 * test["statistic"])

    given["fpc"] = None
    with pytest.raises(ElorError, match="must follow that design"):
        ensemble.parallel_slopes(X, Y, **given)
    pd.testing.assert_frame_equal(ensemble.marginal_effects(X, Y, **given), halved)
    ensemble._fitted = replace(ensemble._fitted, joint_covariance=None)  # as if it were too large
    with pytest.warns(ElorWarning, match="groups, strata and fpc"):
        assert ensemble.marginal_effects(X, Y, **given)["se"].isna().all()


@slow
def test_the_default_ensemble_and_smooth_terms_follow_the_design():
    def errors(estimator, fpc):
        return estimator.fit(X, Y, **design("clusters"), fpc=fpc).coef_se_

    np.testing.assert_allclose(errors(ELOR(), 0.75), errors(ELOR(), 0) / 2)
    smooth = OrdinalLogistic(formula="s(age) + treated")
    np.testing.assert_allclose(errors(smooth, 0.75), errors(smooth, 0) / 2, rtol=0.05)
    assert_t_intervals(smooth.term_effects("s(age)"), "effect", 33)


def test_wald_tests_and_nominal_terms_follow_the_design():
    model = OrdinalLogistic(formula="age + income", nominal="treated")
    whole = model.fit(X, Y, **design("clusters")).summary()
    table = model.fit(X, Y, **design("clusters"), fpc=0.75).summary()
    np.testing.assert_allclose(table["se"], whole["se"] / 2)
    assert_t_intervals(table, "coef", 33)
    slopes, covariance = table["coef"][:2], model.vcov().to_numpy()[:2, :2]
    statistic = slopes @ np.linalg.solve(covariance, slopes)
    found = model.wald_test(["age", "income"])["p_value"][0]
    assert found == pytest.approx(stats.f.sf(statistic * 32 / (33 * 2), 2, 32), rel=1e-6, abs=0)


def test_partial_fit_says_that_it_drops_the_errors():
    model = OrdinalLogistic().fit(X, Y, **design("fpc"))
    with pytest.warns(ElorWarning, match="cannot update design-based errors"):
        model.partial_fit(X, Y)
    assert np.isnan(model.coef_se_).all()
    assert not hasattr(model, "design_df_")


IN_A = DATA["region"] == "A"
LONELY = DATA["village"].mask(IN_A, 0)


def test_a_lone_cluster_that_was_certain_adds_no_variance():
    given = design("fpc") | {"groups": LONELY, "fpc": DATA["villages"].mask(IN_A, 1)}
    # All of region A's villages were sampled, so it adds none in the reference either.
    found = OrdinalLogistic().fit(X, Y, **given).summary()["se"]
    np.testing.assert_allclose(found, R.loc[R["design"] == "fpc", "se"], rtol=0.01)


def test_unequal_sampling_fractions_without_weights_draw_a_warning():
    with pytest.warns(ElorWarning, match="sampled at different rates"):
        OrdinalLogistic().fit(X, Y, **design("fpc") | {"sample_weight": None})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": LONELY}, "only one cluster in stratum 'A'"),
        ({"strata": DATA["region"].mask(DATA.index == 5)}, "Row 5 has no stratum"),
        ({"strata": DATA["region"][:9]}, "strata must have one value for each"),
        ({"fpc": DATA["villages"].mask(DATA.index == 5)}, "Row 5 has no fpc"),
        ({"fpc": DATA["villages"].mask(IN_A, 3)}, "fpc is 3 in stratum 'A', from which 4 clusters"),
        ({"fpc": DATA["villages"].mask(IN_A, 0.5)}, "fpc is 0.5 in stratum 'A'"),
        ({"fpc": DATA["w"]}, "fpc varies within stratum"),
        ({"fpc": DATA["region"]}, "fpc must hold population sizes"),
        ({"fpc": -1}, "fpc is negative"),
        ({"fpc": 1}, "all errors would be 0"),
        ({"sample_weight": 1.0 * (DATA["village"] == 0)}, "no degrees of freedom"),
        ({"groups": DATA[["village", "treated"]]}, "cannot have strata"),
        ({"groups": X}, "groups has 3 columns"),
        (
            {"groups": np.column_stack([Y.index, 0 * Y]), "strata": None, "fpc": None},
            "at least two groups each way",
        ),
    ],
)
def test_a_bad_design_is_refused(change, message):
    with pytest.raises(ElorError, match=message):
        OrdinalLogistic().fit(X, Y, **design("fpc") | change)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cov_type": "sandwich"}, "would ignore the strata"),
        ({"solver": "incremental"}, "incremental"),
        ({"formula": "age + re(village)"}, "cannot follow strata"),
    ],
)
def test_errors_that_cannot_follow_the_design_are_refused(settings, message):
    with pytest.raises(ElorError, match=message):
        OrdinalLogistic(**settings).fit(DATA[["age", "village"]], Y, **design("fpc"))

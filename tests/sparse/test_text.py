"""text() and tags() in formulas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from click.testing import CliRunner
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, metrics
from elor_dask.cli.main import main
from elor_dask.tables.tokens import tokens_of

FORMULA = 'y ~ text(review) + tags(genres, "|") + .'
GENRES = {"Drama": 1.0, "Sci-Fi": 0.0, "Film noir": 0.5, "<b>Horror": -1.0}
PATTERN = {"token_pattern": r"\w+|[!?]", "ngram_range": (1, 2), "binary": True}


@pytest.fixture(scope="module")
def films():
    random, n = np.random.default_rng(0), 1200
    words = ["Superb", "awful", *(f"word{number}" for number in range(30))]
    chosen, has = random.integers(0, len(words), (n, 6)), random.random((n, len(GENRES))) < 0.4
    frame = pd.DataFrame(
        {
            "place": random.choice(["north", "south", "west"], n),
            "review": [", ".join(np.take(words, row)) + "." for row in chosen],
            "genres": [" | ".join(np.array(list(GENRES))[row]) or None for row in has],
            "age": random.normal(size=n).round(2),
        }
    )
    score = 3 * (chosen == 0).any(axis=1) - 3 * (chosen == 1).any(axis=1) + frame["age"]
    score += has @ list(GENRES.values()) + random.logistic(size=n)
    return frame.assign(y=np.digitize(score, [-1, 1]))


@pytest.fixture(scope="module")
def model(films):
    return ELOR(OrdinalLogistic(formula=FORMULA)).fit(films)


@pytest.fixture(scope="module")
def table(films, tmp_path_factory):
    films.to_csv(path := tmp_path_factory.mktemp("films") / "films.csv", index=False)
    return path


def test_the_strongest_tokens_are_named(model):
    words = model.term_effects("review").query("member == '1'").set_index("review")["effect"]
    assert set(words.index[:2]) == {"superb", "awful"} and words["superb"] > 0 > words["awful"]
    tags = model.term_effects('tags(genres, "|")').query("member == '1'").set_index("genres")
    np.testing.assert_allclose(tags["effect"][list(GENRES)], list(GENRES.values()), atol=0.3)
    assert list(model.encoded_features_) == ["place=south", "place=west", "age"]


def test_scores_are_those_of_scikit_learns_features(films):
    single = OrdinalLogistic(formula='y ~ text(review) + tags(genres, "|")').fit(films)
    tfidf = TfidfVectorizer(min_df=2, smooth_idf=False, **PATTERN).fit(films["review"])
    words = single.term_effects("review").set_index("review")["effect"]
    tags = single.term_effects("genres").set_index("genres")["effect"]
    cells = [cell.split(" | ") if cell else [] for cell in films["genres"].fillna("")]
    score = MultiLabelBinarizer(classes=list(tags.index)).fit_transform(cells) @ tags.to_numpy()
    score += tfidf.transform(films["review"]) @ words[tfidf.get_feature_names_out()].to_numpy()
    below = single.predict_proba(films)[:, 0]
    np.testing.assert_allclose(
        np.log(below / (1 - below)), single.thresholds_[0] - score, atol=1e-8
    )


def test_new_rows_may_have_anything(model, films):
    new = films[:4].assign(review=["never seen", None, "", "..."], genres=["Opera", None, "", "|"])
    proba = model.predict_proba(new.assign(age=0.0, place="north"))
    np.testing.assert_allclose(proba, proba[[0] * 4])
    shouted = films.assign(review=films["review"].str.upper(), genres=films["genres"].str.lower())
    np.testing.assert_array_equal(model.predict_proba(shouted), model.predict_proba(films))
    assert model.predict_proba(films[:0]).shape == (0, 3)


def test_a_dask_frame_gives_the_same_model(model, films):
    lazy = dd.from_pandas(films, npartitions=3)
    found = ELOR(OrdinalLogistic(formula=FORMULA)).fit(lazy).predict_proba(lazy).compute()
    np.testing.assert_allclose(found, model.predict_proba(films), atol=1e-6)


def test_a_table_file_gives_the_same_model(model, films, table, tmp_path):
    elor_dask.fit(table, tmp_path / "model.zarr", ELOR(OrdinalLogistic(formula=FORMULA)))
    loaded, expected = elor_dask.load(tmp_path / "model.zarr"), model.predict_proba(films)
    np.testing.assert_allclose(loaded.predict_proba(films), expected, atol=1e-5)
    assert list(loaded.term_effects("review")["review"][:2]) == list(
        model.term_effects("review")["review"][:2]
    )
    found = elor_dask.evaluate(tmp_path / "model.zarr", table)["rps"]
    assert found == pytest.approx(metrics.rps(films["y"], expected), abs=1e-5)


def test_a_store_holds_tokens_beside_x(model, films, table, tmp_path, sample_rows):
    data = tmp_path / "data.zarr"
    command = ["ingest", table, data, "--target", "y", "--text", "review", "--tags", "genres=|"]
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    store = xarray.open_zarr(data, consolidated=False)
    assert list(store["feature"].values) == ["place=south", "place=west", "age"]
    hashes = HashingVectorizer(alternate_sign=False, **PATTERN).transform(films["review"][:1])
    cell = store["token"].sel(token_column="review").values[0]
    assert cell == "".join(f"{column:05x}" for column in hashes.indices)

    elor_dask.predict(model, data, tmp_path / "out.zarr")
    found = xarray.open_zarr(tmp_path / "out.zarr", consolidated=False)["proba"]
    np.testing.assert_allclose(found, model.predict_proba(films), atol=1e-5)
    sample_rows(400)
    fitted = elor_dask.fit(data, tmp_path / "model.zarr", ELOR(OrdinalLogistic(formula=FORMULA)))
    assert fitted.n_passes_ > 3 and fitted.converged_
    # The fusion had only the sample to learn from, but the members had all the rows.
    assert np.abs(fitted.member_proba(films) - model.member_proba(films)).mean() < 0.01
    plain = elor_dask.fit(data, tmp_path / "plain.zarr", OrdinalLogistic(formula="."))
    assert set(plain.terms_["term"]) == {"place", "age"}
    for formula in 'tags(genres, ",")', "text(place)", "review":
        with pytest.raises(ElorError, match="in the way that the formula needs"):
            elor_dask.fit(data, tmp_path / "other.zarr", OrdinalLogistic(formula=formula))


def test_the_report_of_tags_alone_keeps_them_as_text(films, table, tmp_path):
    fitted = OrdinalLogistic(formula='y ~ tags(genres, "|")').fit(films)
    elor_dask.write_report(fitted, tmp_path / "report.html", table, target="y")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;Horror" in page and "<b>Horror" not in page
    assert 'id="predictions"' in page and 'id="effects"' not in page


def test_other_variables_keep_their_effects(model, films):
    with pytest.warns(ElorWarning, match="no standard errors"):
        effects = model.marginal_effects(films).query("feature == 'age'")["effect"]
    low, high = (model.predict_proba(films.assign(age=films["age"] + h)) for h in (-1e-4, 1e-4))
    np.testing.assert_allclose(effects, (high - low).mean(axis=0) / 2e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("written", "separator"),
    [("'^'", "^"), ('sep="#"', "#"), ('" and "', " and "), (r'"\t"', "\t"), ("','", ",")],
)
def test_separators_stay_as_they_are_written(films, written, separator):
    frame = films[:200].assign(genres=films["genres"].str.replace("|", separator))
    fitted = OrdinalLogistic(formula=f"y ~ tags(genres, {written})").fit(frame)
    assert set(fitted.term_effects("genres")["genres"]) == set(GENRES)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("text(age)", "needs a column of text"),
        ("text(review) + review", "cannot be in another term"),
        ("text(review):age", "cannot be in an interaction"),
        ('text(review) + tags(review, ",")', "split in two ways"),
        ('text("review")', "backticks"),
        ('tags(genres, "")', "separator in quotes"),
        ("text(unique)", "no token that is in 2 or more"),
    ],
)
def test_refusals(films, formula, message):
    frame = films.assign(unique=[f"id{row}" for row in films.index])
    with pytest.raises(ElorError, match=message):
        OrdinalLogistic(formula=f"y ~ {formula}").fit(frame)


def test_streams_and_matrices_are_refused(model, films):
    with pytest.raises(ElorError, match="partial_fit cannot take text"):
        OrdinalLogistic(formula=FORMULA, levels=[0, 1, 2]).partial_fit(films)
    with pytest.raises(ElorError, match="Pass a DataFrame"):
        model.predict(np.zeros((2, 4)))


def test_combining_marks_stay_in_their_words():
    for word in ["दिल", "अच्छा", "நல்ல", "ดี", "می\u200cشود"]:
        assert tokens_of(f"{word}, a!", "") == [word, "a", "!", f"{word} a", "a !"]
    assert tokens_of("Tre\u0300s", "") == tokens_of("tre\u0300s", "|") == ["tr\u00e8s"]
    assert tokens_of("\u2764\ufe0f", "") == []


def test_a_lone_na_is_missing_and_with_a_separator_is_a_tag():
    y = np.tile([0, 1, 2, 2, 1, 2, 0, 0], 20)
    frame = pd.DataFrame({"y": y, "t": np.tile(["EU", "EU|NA", "NA|", "NA|"] + ["AS"] * 4, 20)})
    model = OrdinalLogistic(formula='y ~ tags(t, "|")').fit(frame)
    top = model.predict_level_proba(pd.DataFrame({"t": ["NA", None, "NA|"]}))[:, -1]
    assert top[0] == top[1] < top[2]

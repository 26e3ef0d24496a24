import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic
from tests.helpers import elor, ordinal_data, plain_store, refusal

NAMES = [
    "<script>document.title = 'run'</script>",
    "</svg><img src=x>",
    r"$\cost{$ & {{ 7 * 7 }}",
    "年齢",
    "area",
]
LEVELS = ["<b>low</b>", "_mid", "$5 to $9"]


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if found is None:
        pytest.skip("there is no chromium on PATH to open the report in")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@contextmanager
def opened(browser, path, width=1100):
    """The page, offline. It must ask for nothing else and log no error."""
    page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(path.as_uri())
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (requests, errors) == ([path.as_uri()], [])
    page.close()


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A folder with a table of awkward names, a clustered model with a holdout, and its report."""
    folder = tmp_path_factory.mktemp("survey")
    X, y = ordinal_data(800, d=5, levels=3)
    frame = pd.DataFrame(X, columns=NAMES).assign(area=np.where(X[:, 4] > 0, "<i>", "a&b"))
    frame.assign(answer=np.array(LEVELS)[y], town=np.arange(len(y)) // 8).to_parquet(
        folder / "t.parquet"
    )
    estimator = ELOR(OrdinalLogistic(reference={"area": "a&b"}), levels=LEVELS)
    elor_dask.fit(
        folder / "t.parquet", folder / "m", estimator, target="answer", group="town", holdout=0.25
    )
    elor("report", folder / "m", folder / "r.html", "--data", folder / "t.parquet")
    return folder


def cells(page, section, name):
    row = page.locator(f"#{section} tbody tr").filter(has_text=name).first
    return row.locator("td").all_text_contents()


def test_names_stay_text_in_tables_and_charts(browser, survey):
    with opened(browser, survey / "r.html", width=400) as page:
        assert page.title() == "m: model report"
        assert page.locator("img, main script, bdi *, th *, .levels b").count() == 0
        features = {*NAMES[:4], "area=<i>"}
        for section in ("effects", "coefficients", "slopes"):
            assert features <= set(page.locator(f"#{section} tbody th").all_text_contents())
        drawn = set(page.locator("svg text").all_text_contents())
        assert {*NAMES[1:], *LEVELS, "a&b", "<i>"} <= drawn
        for chart in page.locator("svg").all():
            assert chart.bounding_box()["height"] > 80


def test_the_numbers_are_those_of_the_other_interfaces(browser, survey):
    model, frame = elor_dask.load(survey / "m"), pd.read_parquet(survey / "t.parquet")
    data = frame[NAMES], frame.answer, None, frame.town
    effects, slopes = model.marginal_effects(*data), model.parallel_slopes(*data)
    scored = elor_dask.evaluate(survey / "m", survey / "t.parquet")
    with opened(browser, survey / "r.html") as page:
        own = effects[effects.feature == "年齢"]
        expected = [f"{100 * row.effect:.3g} ({100 * row.se:.2g})" for row in own.itertuples()]
        assert cells(page, "effects", "年齢") == ["slope", *expected]
        assert float(cells(page, "coefficients", "年齢")[0]) == pytest.approx(
            model.coef_[0, 3], 1e-3
        )
        assert f"is {slopes.statistic[0]:.1f} on 5 degrees" in page.inner_text("#slopes")
        assert "from an F test" in page.inner_text("#slopes")
        assert "several times too large" not in page.inner_text("#effects")
        assert cells(page, "predictions", "rps")[0] == f"{scored['rps']:.4f}"
        assert f"{scored['n_rows']} rows that were held out" in page.inner_text("#predictions")


@pytest.mark.parametrize("smooth", [True, False])
def test_a_formula_has_a_section_of_terms_whose_names_stay_text(browser, survey, tmp_path, smooth):
    a, b, c = (f"`{name}`" for name in NAMES[:3])
    formula = f"s({a}) + s(area) + te({b}, area) + {c}" if smooth else f"{a} + area * {b} + {c}"
    estimator = ELOR(OrdinalLogistic(formula=formula), levels=LEVELS)
    model = elor_dask.fit(survey / "t.parquet", tmp_path / "m", estimator, target="answer")
    elor("report", tmp_path / "m", tmp_path / "r.html", "--data", survey / "t.parquet")
    with opened(browser, tmp_path / "r.html", width=400) as page:
        assert page.title() == "m: model report"
        assert page.locator("img, main script, bdi *, th *, code *, .levels b").count() == 0
        assert page.locator("#terms code").text_content() == formula
        assert page.locator("#terms tbody th").all_text_contents() == list(model.terms_.term)
        first = model.terms_.iloc[0]
        assert cells(page, "terms", first.term) == [f"{first.edf:.1f}", f"{first.importance:.3g}"]
        assert page.locator("#terms svg").count() == 1 + len(model.terms_)
        assert {"a&b", "<i>"} <= set(page.locator("#terms svg text").all_text_contents())
        assert ("There is no test" in page.inner_text("#slopes")) == smooth
        assert ("are compared with" in page.inner_text("#coefficients")) != smooth
        assert page.locator("#effects svg").count() == 5  # a heat map, and four variables' curves


def test_500_features_make_a_short_page_that_can_be_searched(browser, tmp_path):
    X, y = ordinal_data(700, d=500, levels=3)
    X[:, 499] = X[:, 0]
    with pytest.warns(elor_dask.ElorWarning, match="x499"):
        model = ELOR(OrdinalLogistic(C=0.01), fusion="simple").fit(X, y)
    elor_dask.write_report(model, tmp_path / "r.html")
    with opened(browser, tmp_path / "r.html") as page:
        assert page.evaluate("document.body.scrollHeight") < 4_000
        assert "'x499'" in page.inner_text("#diagnostics")
        assert "made without data" in page.inner_text("header")
        page.get_by_label("Find a feature").fill("X499")
        assert page.locator("tbody tr:visible > th").all_text_contents() == ["x499"] * 3


def test_other_data_is_described_as_such(tmp_path):
    X, y = ordinal_data(d=1, levels=2)
    model = ELOR(fusion="mean").fit(X[:300], y[:300])
    elor_dask.write_report(model, tmp_path / "r.html", plain_store(tmp_path / "d", X=X, y=y))
    page = (tmp_path / "r.html").read_text()
    for phrase in ("Scored 600 rows.", "errors are in brackets", "fewer than three levels"):
        assert phrase in page
    assert "several times too large" in page


def test_only_a_report_is_replaced_and_only_when_asked(survey, tmp_path):
    model, out = survey / "m", tmp_path / "r.html"
    out.write_text("<p>mine</p>")
    assert "never replaced" in refusal("report", model, out, "--overwrite")
    assert out.read_text() == "<p>mine</p>"
    shutil.copy(survey / "r.html", out)
    assert "--overwrite" in refusal("report", model, out)
    assert "must end in .html" in refusal("report", model, survey / "t.parquet", "--overwrite")
    assert "does not exist" in refusal(
        "report", model, out, "--overwrite", "--data", tmp_path / "d"
    )
    elor("report", model, out, "--overwrite")
    assert "made without data" in out.read_text()
    assert list(tmp_path.iterdir()) == [out]
    with pytest.raises(ElorError, match="only to a table"):
        elor_dask.write_report(model, tmp_path / "new.html", sheet="a")

"""Output for a paper. Markdown and HTML are read back by other libraries' parsers."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalLogistic,
    plots,
    print_summary,
    regression_table,
)
from tests.formulas.survey import survey
from tests.helpers import elor

ODD = r"[<b>x_1</b>] | 5% & $y$ *z* \input{a}"
ROWS = survey(400).rename(columns={"a": ODD}).assign(income=lambda rows: rows.b * 1e5)
SMALL, LARGE = (OrdinalLogistic().fit(ROWS[own], ROWS.y) for own in ([ODD], [ODD, "g", "income"]))


class Cells(HTMLParser):
    """The text of a table's cells, by the first in each row."""

    def __init__(self, page):
        super().__init__()
        self.rows, self.tags = [], set()
        self.feed(page[page.index("<table") :])
        self.by_name = {row[0].strip(): [cell.strip() for cell in row[1:]] for row in self.rows}

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        if self.rows and self.rows[-1]:
            self.rows[-1][-1] += data


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_numbers_and_names_survive_the_markup(format):
    text = regression_table(SMALL, LARGE, names=["<i>one</i>", "two\n|"], format=format)
    page = Cells(text if format == "html" else MarkdownIt().enable("table").render(text))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    cells = page.by_name
    assert cells[""] == ["<i>one</i>", r"two\n|"]
    assert cells[ODD] == [f"{m.coef_[0]:.3f} ({m.coef_se_[0]:.3f})" for m in (SMALL, LARGE)]
    assert cells["Log-likelihood"] == [f"{m.loglik_:.3f}" for m in (SMALL, LARGE)]
    assert list(cells).index("income") < list(cells).index("threshold 0|1")
    absent, income = cells["income"]
    assert not absent
    assert float(income.split()[1].strip("()")) == pytest.approx(LARGE.coef_se_[-1], rel=0.5)


def test_latex_has_no_commands_but_its_own():
    text = regression_table(SMALL, LARGE, names=["a_b", "c"], format="latex", odds_ratios=True)
    row = LARGE.summary().iloc[0]
    assert f"{row.odds_ratio:.3f} {{[}}{row.odds_ratio_low:.3f}, " in text
    assert r"\input" not in text and "threshold" not in text
    assert not re.search(r"(?<!\\)[_%$<>|]|^[\[*]", text, re.MULTILINE)
    assert {line.count(" & ") for line in text.splitlines() if line.endswith(r"\\")} == {2}


def test_members_group_effects_and_weights():
    ensemble = ELOR(fusion="product").fit(ROWS[["b"]], ROWS.y)
    weighted = OrdinalLogistic(weight_type="sampling").fit(ROWS[["b"]], ROWS.y, ROWS.k)
    mixed = OrdinalLogistic(formula="y ~ b + re(g)").fit(ROWS)
    cells = Cells(regression_table(ensemble, weighted, mixed, format="html")).by_name
    assert cells[""][3:] == ["model 1: 3", "model 2", "model 3"]
    assert cells["re(g)"][-1] == f"sd {mixed.terms_['sd'].max():.3f}"
    assert cells["Log pseudo-likelihood"][-2:] == [f"{weighted.loglik_:.3f}", ""]
    assert cells["AIC"][-2:] == ["", f"{mixed.aic_:,.2f}"]
    assert cells["Standard errors"][-2:] == ["sandwich", "classical"]


def test_what_would_mislead():
    probit = OrdinalLogistic(link="probit", reference={"g": "q"}).fit(ROWS[["g"]], ROWS.y)
    other = OrdinalLogistic(reference={"g": "r"}).fit(ROWS[["g"]], ROWS.y)
    with pytest.warns(ElorWarning, match="different reference categories for 'g'"):
        regression_table(probit, other)
    with pytest.raises(ElorError, match="no odds ratios"):
        regression_table(probit, odds_ratios=True)
    with pytest.raises(ElorError, match="no odds ratios"):
        plots.odds_ratios(probit)
    with pytest.raises(ElorError, match="one name each"):
        regression_table(probit, other, names=["one"])


def test_the_commands_print_what_the_functions_do(tmp_path, capsys):
    LARGE.save(store := tmp_path / "model.zarr")
    found = elor("table", store, "--name", "m", "--format", "latex").stdout
    assert found == regression_table(LARGE, names=["m"], format="latex")
    print_summary(LARGE)
    printed = capsys.readouterr().out
    assert printed == elor("show", store).stdout
    heading = " ".join(printed.split("\n\n")[1].split())
    assert heading == (
        f"Rows 400 Total weight 400 Link logit Log-likelihood {LARGE.loglik_:.3f} "
        f"AIC {LARGE.aic_:,.2f} BIC {LARGE.bic_:,.2f} Standard errors classical"
    )


def test_the_forest_plot_has_the_summarys_intervals():
    ax, rows = plots.odds_ratios(LARGE, ax=Figure().subplots()), LARGE.summary()[:4]
    ax.figure.draw_without_rendering()
    assert ax.get_xscale() == "log"
    assert [label.get_text() for label in ax.get_yticklabels()][1:] == list(rows["term"][1:])
    np.testing.assert_allclose(ax.lines[0].get_xdata(), rows["odds_ratio"])
    spans = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(spans, rows[["odds_ratio_low", "odds_ratio_high"]])

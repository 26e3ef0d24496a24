"""Whatever Python's csv module writes is read back, wherever the file is cut into pieces."""

import csv
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from elor_dask.core.errors import ElorError
from elor_dask.tables.ingestion import scratch
from elor_dask.tables.ingestion.bins import equal_frequency_cuts
from elor_dask.tables.parsing.dates import Dates
from elor_dask.tables.parsing.numbers import Numbers
from elor_dask.tables.parsing.profile import CATEGORY, ParseRules
from elor_dask.tables.readers import delimited
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.table import Table
from tests.tables.helpers import as_text, write

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
NAMES = ["first", "second", "third"]
cell = st.text('ab ,;\t"\n\u00e9\u4e2d', max_size=6)
tables = st.lists(st.tuples(cell, cell, cell.map("x{}".format)), min_size=1, max_size=12)


def read(path, **options):
    """The rows, and the place that messages would give for each."""
    table = Table(path, ReadingOptions.of(**options), NAMES)
    found = scratch.parse_table(
        table, dict.fromkeys(NAMES, ParseRules(CATEGORY)), f"{path}.scratch"
    )
    rows = [row for part in found.files for row in pa.table(part.read(NAMES)).to_pylist()]
    return [list(row.values()) for row in rows], list(map(found.place, range(len(rows))))


@seeded
@given(
    rows=tables,
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    sizes=st.tuples(st.integers(15, 120), st.integers(1, 20)),
)
def test_cells_and_lines_survive(
    tmp_path, monkeypatch, rows, separator, quoting, line_end, encoding, sizes
):
    monkeypatch.setattr(delimited, "PIECE_BYTES", sizes[0])
    monkeypatch.setattr(scratch, "BATCH_CELLS", sizes[1])
    texts = [as_text([row], delimiter=separator, quoting=quoting) for row in [NAMES, *rows]]
    path = write(tmp_path, "".join(texts).replace("\n", line_end).encode(encoding))
    found, places = read(path, quote='"')
    assert found == [[cell.strip() or None for cell in row] for row in rows]
    lines = 1 + np.cumsum([text.count("\n") for text in texts[:-1]])
    assert places == [f"{path}, line {line}" for line in lines]


@seeded
@given(
    n_rows=st.integers(3, 25),
    quotes=st.lists(st.tuples(st.integers(0, 24), st.integers(0, 2), st.booleans()), max_size=3),
    size=st.integers(30, 200),
)
def test_stray_quotes_never_lose_a_row(tmp_path, monkeypatch, n_rows, quotes, size):
    monkeypatch.setattr(delimited, "PIECE_BYTES", size)
    rows = [[f"{name}{i}" for name in "abc"] for i in range(n_rows)]
    for row, column, before in quotes:
        text = rows[row % n_rows][column]
        rows[row % n_rows][column] = f'"{text}' if before else f'{text}"'
    path = write(tmp_path, "".join(",".join(row) + "\n" for row in [NAMES, *rows]))
    try:
        found, _ = read(path)
    except ElorError as error:
        assert any(f"line {row % n_rows + 2}" in str(error) for row, _, _ in quotes)
        assert read(path, quote="none")[0] == rows
    else:
        plain = [[[cell.strip('"') for cell in row] for row in table] for table in (found, rows)]
        assert plain[0] == plain[1]


@seeded
@given(
    values=st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ".,", " ,", " .", "'."]),
)
def test_grouped_numbers(values, marks):
    texts = [f"{value:,}".translate(str.maketrans(",.", marks)) for value in values]
    numbers = Numbers.read(pa.array(texts), None)
    assert numbers.values(marks[1]).tolist() == [float(value) for value in values]
    assert np.isnan(numbers.values("." if marks[1] == "," else ",")).all()


@seeded
@given(
    moment=st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)),
    minutes=st.integers(-720, 720),
    form=st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%S.%f%z", "mdy"),
            ("%d/%m/%Y %H:%M:%S.%f %z", "dmy"),
            ("%m-%d-%Y %I:%M:%S.%f %p %z", "mdy"),
            ("%d %b %Y, %H:%M:%S.%f%z", "mdy"),
        ]
    ),
)
def test_dates(moment, minutes, form):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    found = Dates.read(pa.array([moment.strftime(form[0])]), None).instants[form[1]]
    assert found[0] == (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


@pytest.mark.parametrize("text", ["2023-02-29", "31/04/2024", "2024-01-01 25:00", "1.2.3", "May"])
def test_what_is_not_a_date(text):
    assert not Dates.read(pa.array([text]), None).mask.any()


@settings(seeded, max_examples=25)
@given(
    pairs=st.lists(
        st.tuples(st.floats(-1e9, 1e9) | st.integers(-2, 2).map(float), st.integers(1, 3)),
        min_size=1,
        max_size=30,
    ),
    bins=st.integers(2, 7),
    cut=st.integers(0, 30),
)
def test_bin_edges_are_order_statistics(pairs, bins, cut):
    values, copies = np.array(pairs).T
    blocks = [lambda: (values[:cut], copies[:cut]), lambda: (values[cut:], copies[cut:])]
    rows = np.sort(np.repeat(values, copies.astype(int)))
    edges = {rows[-(-len(rows) * j // bins) - 1] for j in range(1, bins)} - {rows[-1]}
    assert equal_frequency_cuts(blocks, bins) == tuple(sorted(edges))

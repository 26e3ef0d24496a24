import numpy as np

from benchmarks.quality import diamonds, held_out_rps, multinomial, paper_table
from elor_dask import ELOR
from tests.helpers import PAPER_DATA, needs_paper_data


def test_elor_beats_multinomial_regression_on_diamonds():
    split = diamonds()
    assert held_out_rps(ELOR(), *split) < held_out_rps(multinomial(), *split)


@needs_paper_data
def test_elor_beats_a_single_model_on_the_papers_data_sets():
    table = paper_table(PAPER_DATA, most_splits=3)  # the benchmark runs all 20 or 30
    assert len(table) == 15
    assert np.exp(np.log(table["ratio"]).mean()) <= 0.95

"""ELOR on sparse text, against scikit-learn's multinomial LogisticRegression, on 2 cores."""

from functools import partial

import click
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from benchmarks.contest import say
from benchmarks.harness import timed
from elor_dask import ELOR, OrdinalLogistic, metrics

_HELD_OUT_ROWS = 20_000


def documents(n_rows, n_words, seed=0):
    """TF-IDF rows of about 80 words with Zipf's frequencies. A tenth of words move the 5 levels."""
    random = np.random.default_rng(seed)
    shares = 1 / (np.arange(n_words) + 10.0)
    lengths = 1 + random.poisson(random.gamma(4, 20, n_rows))
    ranks = np.searchsorted(np.cumsum(shares / shares.sum())[:-1], random.random(lengths.sum()))
    words = random.permutation(n_words).astype(np.int32)[ranks]
    starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
    counts = sparse.csr_array((np.ones(len(words)), words, starts), (n_rows, n_words))
    counts.sum_duplicates()
    X = TfidfTransformer().fit_transform(counts)
    score = X @ (random.normal(size=n_words) * (random.random(n_words) < 0.1))
    latent = 2 * (score - score.mean()) / score.std() + random.logistic(size=n_rows)
    return X, np.searchsorted([-2.5, -0.8, 0.8, 2.5], latent)


def report(name, seconds, y, proba):
    say(f"{name:44} {seconds:7.1f} s   RPS {metrics.rps(y, proba):.4f}")


def synthetic(size):
    X, y = documents(size + _HELD_OUT_ROWS, size)
    say(f"{size:,} x {size:,}, with {X[:size].nnz:,} entries")
    ELOR().fit(X[:500], y[:500])  # the first fit on a machine compiles
    for model in (ELOR(), OrdinalLogistic(), LogisticRegression(max_iter=1000)):
        seconds, _ = timed(partial(model.fit, X[:size], y[:size]))
        report(repr(model), seconds, y[size:], model.predict_proba(X[size:]))


@click.command(help=__doc__)
@click.option("--size", default=200_000, show_default=True, help="Rows, and columns.")
def main(size):
    synthetic(size)


if __name__ == "__main__":
    main()

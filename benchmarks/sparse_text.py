"""ELOR on sparse text, against scikit-learn's multinomial LogisticRegression, on 2 cores.

\b
synthetic  a square TF-IDF matrix in memory, with both at their defaults
sentences  text() from a CSV file of SST-5, against TF-IDF that is tuned on the training rows
"""

from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import elor_dask
from benchmarks.contest import say
from benchmarks.harness import scratch, timed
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


def sentences(path):
    if path is None:
        return say("Skipped the sentences: they need --sst.")
    table = pd.read_csv(path)
    train, test = (table[table["split"] == split] for split in ("train", "test"))
    with scratch() as folder:
        train.to_csv(csv := Path(folder, "train.csv"), index=False)
        ours = ELOR(OrdinalLogistic(formula="sentiment ~ text(sentence)"))
        seconds, model = timed(partial(elor_dask.fit, csv, Path(folder, "model.zarr"), ours))
    report("ELOR with text(), from the file", seconds, test["sentiment"], model.predict_proba(test))
    grid = {
        "tfidfvectorizer__ngram_range": [(1, 1), (1, 2)],
        "tfidfvectorizer__min_df": [1, 2],
        "logisticregression__C": [2, 4, 8, 16, 32],
    }
    search = GridSearchCV(
        make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(solver="newton-cg")),
        grid,
        scoring=lambda model, X, y: -metrics.rps(y, model.predict_proba(X)),
        cv=KFold(5, shuffle=True, random_state=0),
    )
    seconds, _ = timed(partial(search.fit, train["sentence"], train["sentiment"]))
    report("Tuned TF-IDF", seconds, test["sentiment"], search.predict_proba(test["sentence"]))
    say(f"Its settings: {search.best_params_}")


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(["synthetic", "sentences"]))
@click.option("--sst", type=click.Path(exists=True), help="A CSV of split, sentiment and sentence.")
@click.option("--size", default=200_000, show_default=True, help="Rows, and columns.")
def main(cases, sst, size):
    if "synthetic" in cases or not cases:
        synthetic(size)
    if "sentences" in cases or not cases:
        sentences(sst)


if __name__ == "__main__":
    main()

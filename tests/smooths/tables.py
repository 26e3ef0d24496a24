"""Small tables whose truth is known."""

import numpy as np
import pandas as pd

EVERY_KIND = "z + s(a) + s(b) + s(g) + te(a, b) + te(c, g) + te(c, g, k=200)"


def draw(n_rows, pair=0.0, seed=0):
    """`a`, `b`, `z` and `g` matter, and `a` with `c` as a pair. Some of `b` is missing."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (n_rows, 4)), columns=list("abcz"))
    codes = random.integers(0, 5, n_rows)
    X["g"] = pd.Categorical.from_codes(codes, list("pqrst"))
    score = np.sin(2 * X.a) + X.b**2 / 2 + X.z / 2 + codes / 4 + pair * X.a * X.c
    X.loc[random.random(n_rows) < 0.05, "b"] = np.nan
    return X, np.searchsorted([0, 1.2, 2.4], score + random.logistic(size=n_rows))

"""Made-up ratings, by raters of items that come in classes. R reads them too."""

import numpy as np
import pandas as pd

SDS = {"rater": 0.8, "item": 0.5}


def ratings(n_rows=1500, n_raters=80, n_items=30, seed=0):
    """`age` is a property of the rater, and `x` of the row."""
    random = np.random.default_rng(seed)
    rater, item = random.integers(0, n_raters, n_rows), random.integers(0, n_items, n_rows)
    age, x = random.normal(size=n_raters).round(3)[rater], random.normal(size=n_rows).round(3)
    score = 0.6 * x + 0.4 * age + random.normal(0, SDS["rater"], n_raters)[rater]
    score += random.normal(0, SDS["item"], n_items)[item]
    y = np.searchsorted([-1.2, 0, 1.5], score + random.logistic(size=n_rows))
    columns = {"x": x, "age": age, "rater": rater, "item": item, "kind": item % 3}
    return pd.DataFrame(columns | {"count": random.integers(1, 4, n_rows), "y": y})

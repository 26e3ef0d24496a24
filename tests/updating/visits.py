"""Ratings by customers who go on arriving, so that later rows have ids that earlier ones lack."""

import numpy as np
import pandas as pd

LEVELS = ["low", "medium", "high"]


def visits(n_rows=3000, n_customers=120, seed=0):
    random = np.random.default_rng(seed)
    arrived = np.linspace(n_customers / 3, n_customers, n_rows).astype(int)
    customer, shop = random.integers(0, arrived), random.integers(0, 3, n_rows)
    x = random.normal(size=n_rows)
    score = np.sin(2 * x) + random.normal(size=n_customers)[customer] + shop / 2
    rank = np.searchsorted([-0.5, 1.5], score + random.logistic(size=n_rows))
    return pd.DataFrame(
        {
            "x": x,
            "shop": np.array(["north", "south", "west"])[shop],
            "customer": [f"c{number}" for number in customer],
            "number": 1000 - customer,
            "rating": pd.Categorical.from_codes(rank, LEVELS, ordered=True),
        }
    )


def effects(model, term="re(customer)"):
    table = model.term_effects(term)
    keys = [name for name in table if name not in ("effect", "se", "ci_low", "ci_high")]
    return table.set_index(keys).sort_index()

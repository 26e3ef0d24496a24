"""A made-up survey with a column of every kind."""

import numpy as np
import pandas as pd


def survey(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    minutes = pd.to_timedelta(rng.integers(0, 120 * 1440, n), "min")
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=n).round(3),
            "b": rng.uniform(0.5, 4, n).round(3),
            "k": rng.integers(1, 5, n),
            "g": rng.choice(["p", "q", "r"], n),
            "h": rng.choice(["u", "v"], n),
            "odd name": rng.normal(size=n).round(3),
            "t": pd.Timestamp("2024-01-01") + minutes,
        }
    )
    score = np.sin(2 * frame.a) + 0.5 * frame.b * (frame.g == "q") + 0.4 * (frame.h == "v")
    return frame.assign(y=np.digitize(score + rng.logistic(size=n), [-1, 0.5, 2]))


def with_holes(frame, seed=0):
    """With a column of true and false, and with a tenth missing of some columns of each kind."""
    rng = np.random.default_rng(seed)
    frame = frame.assign(flag=pd.array(rng.random(len(frame)) < 0.3 + 0.1 * frame.y, "boolean"))
    holes = {
        name: frame[name].mask(rng.random(len(frame)) < 0.1) for name in ("a", "g", "t", "flag")
    }
    return frame.assign(**holes)

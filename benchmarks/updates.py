"""Ten updates against one fit to all the rows: python -m benchmarks.updates

Each update goes from store to store, and is given one batch as a Parquet file. The held-out 30% of
the rows are in no batch. The sizes and the formulas were fixed before any model was scored.
"""

import warnings

import numpy as np

import elor_dask
from benchmarks import harness, real_tables
from elor_dask import ELOR, OrdinalLogistic, metrics

N_UPDATES, FIRST_DAYS, NEXT_DAYS = 10, 20, 7
SLOPES = np.array([1.0, -0.5])
ADDITIVE = (
    "s(sched_dep_time) + s(distance) + s(carrier) + s(origin) + s(dest) "
    "+ te(sched_dep_time, origin)"
)


def flights():
    """January's first 20 days, and then a day at a time. The week after those is scored too."""
    features = "sched_dep_time distance carrier origin dest tailnum month day"
    X, y = real_tables.table("nycflights13/flights", "arr_delay", features, cuts=real_tables.DELAYS)
    day = (X.day + 31 * (X.month - 1)).to_numpy()
    kept = day <= FIRST_DAYS + N_UPDATES + NEXT_DAYS
    frame = X.drop(columns="month").assign(day=day, y=y)[kept]
    texts = dict.fromkeys(["carrier", "origin", "dest", "tailnum"], str)
    return frame.astype(texts), (day[kept] - FIRST_DAYS).clip(0)


def lectures():
    """Half of InstEval, and then twentieths. It is sorted by student, so all of those are new."""
    X, y = real_tables.WITH_IDS["InstEval"]()
    return X.assign(y=y), (np.arange(len(y)) * 2 * N_UPDATES // len(y) - N_UPDATES + 1).clip(0)


CASES = {
    "flights, linear": (flights, None, ["dest", "tailnum", "day"]),
    "flights, additive": (flights, ADDITIVE, []),
    "flights, with ids": (flights, f"{ADDITIVE} + re(day) + re(tailnum) + re(day, origin)", []),
    "InstEval, with ids": (lectures, "s(studage) + s(lectage) + s(dept) + re(s) + re(d)", []),
}


def megabytes(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) / 1e6


def run(name, folder):
    source, formula, unused = CASES[name]
    frame, batch = source()
    frame, held_out = frame.drop(columns=unused), real_tables.held_out(len(frame))

    def table(rows):
        frame[rows & ~held_out].to_parquet(folder / "rows.parquet", index=False)
        return folder / "rows.parquet"

    estimator = ELOR(OrdinalLogistic(formula=formula))
    first = elor_dask.fit(table(batch == 0), folder / "0.zarr", estimator, target="y")
    for n in range(1, N_UPDATES + 1):
        last = elor_dask.update(folder / f"{n - 1}.zarr", table(batch == n), folder / f"{n}.zarr")
    refit = elor_dask.fit(table(batch <= N_UPDATES), folder / "all.zarr", estimator, target="y")
    counts = [int(model._model.level_counts.sum()) for model in (first, last, refit)]
    store = folder / "all.zarr"
    sizes = f"store {megabytes(store):.2f} MB, of which past {megabytes(store / 'past'):.2f}"
    print(f"{name}: rows {counts}; {sizes}")
    scored = {"held out": held_out & (batch <= N_UPDATES), "next week": batch > N_UPDATES}
    for title, rows in scored.items():
        if rows.any():
            stale, updated, whole = (
                metrics.rps(frame.y[rows], model.predict_level_proba(frame[rows]))
                for model in (first, last, refit)
            )
            print(
                f"  {title} ({rows.sum():,} rows): refit's RPS {whole:.4f}, "
                f"updated {updated / whole - 1:+.2%}, not updated {stale / whole - 1:+.2%}",
                flush=True,
            )


def coverage(formula, n_samples):
    """Of 95% sandwich intervals, after a fit to 500 rows and three updates of 500.

    Rows have one of 60 groups, the last half of which come only after the first fit.
    """
    covered = {"updated": [], "refit": []}
    for seed in range(n_samples):
        random = np.random.default_rng(seed)
        group = random.integers(0, np.where(np.arange(2000) < 500, 30, 60))
        effects = random.normal(size=60) * (formula is not None)
        x = random.normal(size=(2000, 2))
        y = np.searchsorted([-1, 0, 1], x @ SLOPES + effects[group] + random.logistic(size=2000))
        X = np.column_stack([x, group]) if formula else x
        updated, refit = (OrdinalLogistic(formula=formula, cov_type="sandwich") for _ in covered)
        updated.fit(X[:500], y[:500])
        for rows in np.split(np.arange(500, 2000), 3):
            updated.partial_fit(X[rows], y[rows])
        for found, model in zip(covered.values(), (updated, refit.fit(X, y)), strict=True):
            found.append([np.mean(np.abs(model.coef_ - SLOPES) < 1.96 * model.coef_se_)])
            if formula:
                table = model.term_effects("re(x2)")
                found[-1].append(np.mean(np.abs(table.effect - effects) < 1.96 * table.se))
    shares = {name: np.mean(found, axis=0).round(3).tolist() for name, found in covered.items()}
    print(f"{formula or 'linear'}, {n_samples} samples: slopes and any group effects {shares}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", elor_dask.ElorWarning)
    for case in CASES:
        with harness.scratch() as scratch:
            run(case, scratch)
    coverage(None, 1000)
    coverage("x0 + x1 + re(x2)", 200)

"""Time to count and encode a column of a million ids, against pandas' own `factorize`.

Run: python -m benchmarks.ids [ROWS [IDS]]
"""

import sys
import tempfile
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd

from elor_dask import ingest
from elor_dask.tables.frame_training import learn_and_encode
from elor_dask.tables.options import EncodingOptions


def main(n_rows: int = 10_000_000, n_ids: int = 1_000_000) -> None:
    numbers = pd.Series(np.random.default_rng(0).integers(n_ids, size=n_rows))
    options = EncodingOptions(coded=True, shrunken=["g"], ids=["g"])
    for kind, ids in {"integers": numbers, "text": "user-" + numbers.astype(str)}.items():
        start = time.perf_counter()
        pd.factorize(ids, sort=True)
        print(f"{kind}, pandas.factorize: {time.perf_counter() - start:.2f} s")
        frame = ids.to_frame("g")
        for name, data in {"pandas": frame, "Dask": dd.from_pandas(frame, 10)}.items():
            start = time.perf_counter()
            np.asarray(learn_and_encode(data, options)[0])
            print(f"{kind}, {name} frame: {time.perf_counter() - start:.2f} s")
        with tempfile.TemporaryDirectory() as folder:
            frame.assign(y=numbers % 5).to_parquet(table := f"{folder}/t.parquet", index=False)
            start = time.perf_counter()
            ingest(table, f"{folder}/d.zarr", target="y", categorical=["g"])
            print(f"{kind}, Parquet to a store: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Write the archive of small experiments for the current format version: run once for each.

python -m tests.released.write_experiments
"""

import shutil
import tempfile
from pathlib import Path

from elor_dask.experiments.records import FORMAT_VERSION
from tests.helpers import elor
from tests.released.write_stores import table


def write(folder):
    table()[["age", "region", "rating"]].to_csv(folder / "table.csv", index=False)
    own = "--target rating --levels low,medium,high --methods POM,KDO --splits 2"
    elor("experiment", "paper", folder / "paper", "--data", folder / "table.csv", *own.split())
    sweeps = (
        "--sweep rows=1k,2k --sweep weak=1,2 --at rows=1k --at features=2 --methods elor,dask-ml"
    )
    cluster = "--workers 2 --memory-limit 1GB --dashboard 0"
    elor("experiment", "scaling", folder / "scaling", *sweeps.split(), *cluster.split())
    for image in list(folder.rglob("*.png")):
        image.unlink()  # large, and never read


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"experiments-{FORMAT_VERSION}.tar.xz")
    if archive.exists():
        raise SystemExit(f"{archive.name} records what was released, and must stay as it is.")
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", scratch)

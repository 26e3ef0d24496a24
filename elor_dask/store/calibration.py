"""Put a calibration into a model store. Only the header changes, and it does so in one step."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from elor_dask.core.errors import ElorError
from elor_dask.execution.progress import Listener
from elor_dask.store.locks import locked
from elor_dask.store.moving import write_file
from elor_dask.store.reading import (
    Location,
    absolute,
    check_whole,
    is_web,
    locate,
    open_group,
    reaching,
)
from elor_dask.store.schema import ATTRIBUTE


@contextmanager
def calibrating(path: Location, listener: Listener) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that saves a calibration. Meanwhile no other run can replace the model."""
    check_whole(path, open_group(path), "model")
    cure = "Calibrate a copy of the store in another place."
    if is_web(path):
        raise ElorError(f"Cannot write to {path}, which is on a web server. {cure}")
    url = absolute(path)
    with ExitStack() as stack:
        try:
            check_lock = stack.enter_context(locked(url, str(path), listener))
        except OSError as error:
            raise ElorError(f"Cannot write to {path}: {error.strerror or error}. {cure}") from error

        def save(calibration: dict[str, Any]) -> None:
            fs, inner = locate(url)
            with reaching(path):
                metadata = json.loads(fs.cat_file(f"{inner}/zarr.json"))
                metadata["attributes"][ATTRIBUTE]["calibration"] = calibration
                check_lock()
                write_file(f"{url}/zarr.json", json.dumps(metadata, indent=2).encode())

        yield save

"""Write the ONNX file, whole or not at all. Only this module works without the extra."""

import os
from importlib.util import find_spec

from elor_dask.core.errors import ElorError
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance
from elor_dask.store.moving import write_file
from elor_dask.store.reading import Location, absolute, locate
from elor_dask.store.writing import already_exists

_PRODUCER = "elor-dask"
_PRODUCER_WITHIN = 32  # bytes; only the version of the format comes before it


def write_onnx(model: Predictor, provenance: Provenance, out: Location, overwrite: bool) -> None:
    _check_target(out, overwrite)
    if find_spec("onnx") is None:
        raise ElorError("Exporting a model needs the onnx extra: pip install onnx")
    from elor_dask.onnx_export.conversion import to_onnx

    content = to_onnx(model, provenance, _PRODUCER).SerializeToString()
    _check_target(out, overwrite)  # it may have appeared in the meantime
    try:
        write_file(absolute(out), content)
    except OSError as error:
        raise ElorError(f"Cannot write {out}: {error}. Choose another place.") from error


def _check_target(out: Location, overwrite: bool) -> None:
    """Refuse a path that holds anything but an exported model which may be replaced."""
    fs, inner = locate(absolute(out))
    if not os.fspath(out).lower().endswith(".onnx"):
        raise ElorError(f"An exported model's name must end in .onnx, and {out} does not.")
    if not fs.exists(inner):
        return
    if not fs.isfile(inner) or _PRODUCER.encode() not in fs.head(inner, _PRODUCER_WITHIN):
        raise ElorError(
            f"{out} exists and is not a model that elor exported, so it is never replaced. Choose "
            "another path."
        )
    if not overwrite:
        raise already_exists(out)

"""Write the ONNX file, whole or not at all. Only this module works without the extra."""

from importlib.util import find_spec

from elor_dask.core.errors import ElorError
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance
from elor_dask.store.reading import Location
from elor_dask.store.single_files import FileKind

_PRODUCER = "elor-dask"  # in the file, only the version of the format comes before it
_ONNX_FILE = FileKind("a model that elor exported", (".onnx",), _PRODUCER.encode(), 32)


def write_onnx(model: Predictor, provenance: Provenance, out: Location, overwrite: bool) -> None:
    _ONNX_FILE.check_target(out, overwrite)
    if find_spec("onnx") is None:
        raise ElorError("Exporting a model needs the onnx extra: pip install onnx")
    from elor_dask.onnx_export.conversion import to_onnx

    _ONNX_FILE.write(out, to_onnx(model, provenance, _PRODUCER).SerializeToString(), overwrite)

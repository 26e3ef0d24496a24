"""A model as an ONNX model, or a refusal that names what stands in the way."""

import json

import onnx

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, listing
from elor_dask.model.model import Model, Predictor
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.expressions import place_among, value_of
from elor_dask.onnx_export.graph import Graph
from elor_dask.onnx_export.probabilities import level_proba
from elor_dask.store.model import Provenance, strict_json
from elor_dask.tables.encoding import encoding_of
from elor_dask.tables.unseen import derived_factors

OUTPUT = "proba"
_IN_PYTHON = "Predict with it in Python, or fit a model without"
_MEANING = (
    "Each level's probability, from the lowest level to the highest, as in the metadata 'levels'. "
    "A row that cannot be scored has NaN."
)


def to_onnx(model: Predictor, provenance: Provenance, producer: str) -> onnx.ModelProto:
    if not isinstance(model, Model):
        raise ElorError(
            f"Another library's classifier cannot be exported. {_IN_PYTHON} it, on one of this "
            "package's base models."
        )
    if provenance.sparse_columns:
        raise ElorError(
            f"A model of a wide sparse matrix cannot be exported, as its "
            f"{provenance.sparse_columns:,} columns would each be an input. Predict with it in "
            "Python."
        )
    encoding = encoding_of(provenance.encoding, model.feature_names)
    if bags := [f"{column.kind}({column.name})" for column in encoding.bags.values()]:
        raise ElorError(
            f"{listing(bags)} cannot be exported, as ONNX has no standard operator that hashes "
            f"words. {_IN_PYTHON} text() and tags()."
        )
    if clashes := [name for name in encoding.columns if name in ("", OUTPUT)]:
        raise ElorError(
            f"A column named {listing(clashes)} cannot be exported: each input needs a name, and "
            f"the output has {OUTPUT!r}. Rename the column, and fit again."
        )
    graph = Graph([*encoding.columns, OUTPUT])
    columns = Columns(graph, encoding)
    proba = level_proba(model, columns)
    for margin in derived_factors(model.terms).values() if provenance.missing == "error" else ():
        is_new = place_among(margin.values, margin.expression, columns).equals(len(margin.values))
        graph.refuse(is_new & ~value_of(margin.expression, columns).is_nan())
    result = graph.finish(OUTPUT, proba, len(model.levels), _MEANING)
    result.producer_name, result.producer_version = producer, __version__
    facts = {"levels": model.levels, "decision": model.settings.decision}
    onnx.helper.set_model_props(result, {k: json.dumps(strict_json(v)) for k, v in facts.items()})
    return result

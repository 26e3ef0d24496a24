"""Notice a store of ours that xarray has written again with its axes cut or reordered.

xarray keeps the header, which then describes the arrays as they once were.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution.decoding import dimensions_of
from elor_dask.store.reading import Location, open_array
from elor_dask.store.schema import SCHEMAS


def _moved(found: Sequence[Any], recorded: Sequence[Any]) -> bool:
    """Whether labels were left out, added or reordered. Renaming them moves nothing."""
    known = set(recorded)
    return len(found) != len(recorded) or any(
        now != then and now in known for now, then in zip(found, recorded, strict=True)
    )


def _encoded_axes(header: dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 recorded no axes, but its encoding gives the features and levels."""
    encoding = header.get("encoding") or {}
    axes: dict[str, Any] = {"level": encoding["target"]["levels"]} if encoding.get("target") else {}
    for column in encoding.get("columns", ()):
        labels = [*column.get("dummies", ()), *["(other)"] * bool(column.get("pooled"))]
        labels += ["(missing)"] * column["missing_indicator"]
        names = [column["name"]] * (column["kind"] != "category")
        axes.setdefault("feature", []).extend(names + [f"{column['name']}={x}" for x in labels])
    return axes


def dataset_header(
    path: Location, header: dict[str, Any], features: Sequence[str], levels: np.ndarray | None
) -> dict[str, Any]:
    """The header, less what no longer holds for the dataset's features."""
    if not header:
        return header
    recorded = header.get("axes") or _encoded_axes(header)
    # What release 0.2.0 wrote without an encoding is synthetic, and has the levels 1, 2 and so on.
    if levels is not None and _moved(
        levels.tolist(), recorded.get("level", range(1, len(levels) + 1))
    ):
        raise ElorError(
            f"The levels of {path} were cut or reordered after it was written, and are now "
            f"{listing(levels)}, but y still indexes the old ones. Use the original store, or "
            "ingest the table again with other --levels."
        )
    if not header.get("encoding") or not _moved(features, recorded["feature"]):
        return header
    warn(
        f"The features of {path} were changed after it was written. They go by their names, as "
        "plain numbers, since its record of the table's columns no longer fits them."
    )
    nullable = list(range(len(features))) if header.get("nullable") else []
    return header | {"encoding": None, "nullable": nullable, "codes": {}}


def axes_of(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """For a model's header: its coordinates, and the shape of every array."""
    shapes = {name: values.shape for name, values in arrays.items() if values is not None}
    return {name: arrays[name] for name in ("feature", "level", "member")} | {"shapes": shapes}


def check_model_axes(
    path: Location, group: zarr.Group, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """A model's covariance, fusion and encoding do not follow its coordinates, so none may move."""
    if not (recorded := header.get("axes")):  # release 0.2.0 recorded none
        return
    found = {name: arrays[name].tolist() for name in ("feature", "level", "member")}
    changed = [name for name in found if _moved(found[name], recorded[name])]
    for name, values in arrays.items():
        shape = tuple(recorded["shapes"].get(name, values.shape))
        known = SCHEMAS["model"].get(name)
        turned = known and dimensions_of(open_array(path, group, name)) != known.dimensions
        changed += [name] if turned or values.shape != shape else []
    if changed:
        raise ElorError(
            f"{path} was cut, reordered or transposed after it was written, in "
            f"{listing(dict.fromkeys(changed), 3)}, so its parts no longer fit together. Use the "
            "original store, or fit the model again."
        )

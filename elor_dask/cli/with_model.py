"""Running a command that uses a stored model on data."""

from collections.abc import Callable
from typing import Any

from elor_dask.cli.data import run_on_data


def run_with_model(
    workflow: Callable[..., Any], model: str, reading: dict[str, Any], **options: Any
) -> Any:
    """Run a workflow with a model, whose path is checked before a cluster starts."""
    from elor_dask.store.reading import check_whole, open_group

    training = check_whole(model, open_group(model), "model").get("training") or {}
    usual = training.get("arrays", {})
    return run_on_data(workflow, model=model, usual=usual, **options, **reading)

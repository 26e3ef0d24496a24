"""Ordinal regression on data larger than memory.

The names listed here, in `metrics` and in `plots` are the public interface. Everything else is
internal and may change. They are imported on first use, which keeps the command line quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elor_dask._version import __version__

if TYPE_CHECKING:
    from elor_dask import metrics, plots
    from elor_dask.core.errors import ElorError, ElorWarning
    from elor_dask.estimators.elor import ELOR
    from elor_dask.estimators.loading import load
    from elor_dask.estimators.threshold import OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM
    from elor_dask.experiments.records import load_experiment
    from elor_dask.experiments.scaling.charts import plot_scaling
    from elor_dask.report.document import write_report
    from elor_dask.workflows.evaluate import evaluate
    from elor_dask.workflows.fit import fit
    from elor_dask.workflows.ingest import ingest
    from elor_dask.workflows.predict import predict
    from elor_dask.workflows.synth import synth
    from elor_dask.workflows.tune import tune

_HOMES = {
    "ELOR": "estimators.elor",
    "ElorError": "core.errors",
    "ElorWarning": "core.errors",
    "OrdinalDiscriminant": "estimators.threshold",
    "OrdinalLogistic": "estimators.threshold",
    "OrdinalSVM": "estimators.threshold",
    "evaluate": "workflows.evaluate",
    "fit": "workflows.fit",
    "ingest": "workflows.ingest",
    "load": "estimators.loading",
    "load_experiment": "experiments.records",
    "plot_scaling": "experiments.scaling.charts",
    "predict": "workflows.predict",
    "synth": "workflows.synth",
    "tune": "workflows.tune",
    "write_report": "report.document",
}
_MODULES = ("metrics", "plots")

__all__ = [
    "ELOR",
    "ElorError",
    "ElorWarning",
    "OrdinalDiscriminant",
    "OrdinalLogistic",
    "OrdinalSVM",
    "__version__",
    "evaluate",
    "fit",
    "ingest",
    "load",
    "load_experiment",
    "metrics",
    "plot_scaling",
    "plots",
    "predict",
    "synth",
    "tune",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

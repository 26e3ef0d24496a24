"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
import os
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, listing, printable
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.report import sections
from elor_dask.store.model import Provenance
from elor_dask.store.reading import Location, check_apart
from elor_dask.store.single_files import FileKind
from elor_dask.workflows.datasets import model_from
from elor_dask.workflows.report import Findings, investigate

_MARK = b'<meta name="generator" content="elor-dask'
REPORT_FILE = FileKind("an elor report", (".html", ".htm"), _MARK, 512)


def write_report(
    model: Any,
    out: Location,
    data: Any = None,
    *,
    overwrite: bool = False,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> None:
    """Explain a model store or fitted estimator in the HTML file `out`, which opens offline.

    The model alone gives terms, coefficients, diagnostics and convergence. `data`, a dataset store
    or a table with labels, adds marginal effects, effect curves, the test of parallel slopes,
    projections and the quality of the predictions. If it is what the model was fitted on, the
    held-out rows are scored and the training rows explained.
    """
    fitted, provenance = model_from(model)
    REPORT_FILE.check_target(out, overwrite)
    check_apart(out, model, data)
    if data is None and reading_options:
        raise ElorError(
            f"{listing(reading_options)} can apply only to a table or a store. Give --data too."
        )
    findings = (
        None if data is None else investigate(_job, fitted, provenance, data, out, reading_options)
    )
    is_path = isinstance(model, str | os.PathLike)
    name = os.path.basename(os.fspath(model).rstrip("/")) if is_path else type(model).__name__
    page = printable(_page(name, fitted, provenance, findings)).encode()
    REPORT_FILE.write(out, page, overwrite)


def _asset(name: str) -> str:
    return (files("elor_dask.report") / "page" / name).read_text(encoding="utf-8")


def _page(name: str, model: Any, provenance: Provenance, findings: Findings | None) -> str:
    content: dict[str, Any] = {
        "overview": sections.overview(model, provenance),
        "terms": sections.terms(model, provenance),
        "coefficients": sections.coefficients(model, provenance),
    }
    if findings is not None:
        content |= {
            "effects": sections.effects(model, provenance, findings),
            "slopes": sections.slopes(findings.slopes),
            "projections": sections.projections(model, findings),
            "predictions": sections.predictions(model, findings),
        }
    script = _asset("filter.js")
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(_asset("report.html")).render(
        name=name,
        version=__version__,
        settings=model.settings,
        findings=findings,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **content,
    )

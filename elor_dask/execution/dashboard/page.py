"""Serve the page."""

from importlib.resources import files
from math import ceil, floor, log10
from typing import Any

from distributed import Scheduler
from tornado import template, web

from elor_dask.execution.dashboard.status import JobLog, JobStatus

PAGE = "elor"
_NEAREST = 1e-8  # anything closer to the optimum is drawn here


def install(dask_scheduler: Scheduler) -> None:
    """Add the page to a running scheduler, however that was started."""
    if JobLog.name in dask_scheduler.plugins:
        return
    log = JobLog()
    dask_scheduler.add_plugin(log, name=JobLog.name)
    layout = template.Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    parts = {"scheduler": dask_scheduler, "log": log, "layout": layout}
    server = dask_scheduler.http_application
    server.add_handlers(r".*", [(rf"(?:/.*)?/{PAGE}", _Page, parts)])  # under any URL prefix
    for application in server.applications:
        _add_to_menu(application)


def listens_on(dask_scheduler: Scheduler) -> tuple[str, int]:
    """The dashboard's own address. Dask's link to it has the scheduler's host instead."""
    server: Any = dask_scheduler.http_server
    return server.address, server.port


def _add_to_menu(application: Any) -> None:
    """Dask has no hook for this, so leave the menu alone if it is not where it used to be."""
    for context in getattr(application, "_applications", {}).values():
        for handler in context.application.handlers:
            found = getattr(getattr(handler, "_func", None), "args", ())
            pages = next((item.get("pages") for item in found if isinstance(item, dict)), None)
            if pages is not None and PAGE not in pages:
                pages.insert(0, PAGE)


class _Axis:
    """The logarithmic axis of a job's chart, which spans whole powers of ten."""

    def __init__(self, job: JobStatus) -> None:
        every = [max(x, _NEAREST) for found in job.distances.values() for x in found.values()]
        self.low, self.high = floor(log10(min(0.01, *every))), ceil(log10(max(10, *every)))

    def place(self, distance: float) -> str:
        """How far down the chart a distance is."""
        return f"{(self.high - log10(max(distance, _NEAREST))) / (self.high - self.low):.1%}"


class _Page(web.RequestHandler):
    def initialize(self, scheduler: Scheduler, log: JobLog, layout: template.Template) -> None:
        self._scheduler, self._jobs, self._layout = scheduler, log, layout

    def get(self) -> None:
        self.write(
            self._layout.generate(
                jobs=list(self._jobs.by_job.values())[::-1],
                n_workers=len(self._scheduler.workers),
                axis_of=_Axis,
                count=lambda number: "" if number is None else f"{number:,.0f}",
            )
        )

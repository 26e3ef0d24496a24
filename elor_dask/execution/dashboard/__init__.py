"""Our page of the Dask dashboard. It runs on the scheduler, and reads what jobs have logged."""

from elor_dask.execution.dashboard.page import PAGE, install, listens_on
from elor_dask.execution.dashboard.status import TOPIC

__all__ = ["PAGE", "TOPIC", "install", "listens_on"]

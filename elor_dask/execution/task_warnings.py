"""A warning on a worker would end in its log, so a task sends it to the user."""

import sys
import warnings

from elor_dask.core.errors import ElorWarning, warn


def warn_client(message: str) -> None:
    """Anywhere but on a worker this is a plain warning, for which Dask is not imported."""
    if distributed := sys.modules.get("distributed"):
        try:
            distributed.get_worker()
        except ValueError:
            pass
        else:
            # A local worker shares the user's terminal, and would print it a second time.
            warnings.filterwarnings("ignore", category=ElorWarning, module=__name__)
            distributed.warn(message, ElorWarning)
            return
    warn(message)

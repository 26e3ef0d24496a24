"""The `elor` command. Heavy imports wait inside each command, so that help is instant."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Any

import click

from elor_dask._version import __version__
from elor_dask.cli.calibrate import calibrate_command
from elor_dask.cli.compare import compare_command, table_command
from elor_dask.cli.data import check_store_name
from elor_dask.cli.demo import demo_command
from elor_dask.cli.evaluate import evaluate_command
from elor_dask.cli.experiment_paper import paper_command
from elor_dask.cli.experiment_scaling import scaling_command
from elor_dask.cli.export import export_command
from elor_dask.cli.fit import fit_command, tune_command
from elor_dask.cli.ingest import ingest_command
from elor_dask.cli.predict import predict_command
from elor_dask.cli.repeats import ignore_duplicates, refuse_repeats
from elor_dask.cli.report import report_command
from elor_dask.cli.show import show_command
from elor_dask.cli.streams import printable_streams
from elor_dask.cli.synth import synth_command
from elor_dask.cli.update import update_command
from elor_dask.core.errors import ElorError, printable

_COMMANDS = (
    demo_command,
    synth_command,
    ingest_command,
    fit_command,
    tune_command,
    update_command,
    calibrate_command,
    predict_command,
    evaluate_command,
    show_command,
    compare_command,
    table_command,
    report_command,
    export_command,
    click.Group(
        "experiment",
        [paper_command, scaling_command],
        help="Reproduce the paper, or measure how fitting scales.",
    ),
)


class _Commands(click.Group):
    """Lists commands in the order of their use, and turns failures into one message."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Python would end by searching all the libraries' objects for cycles, several times. That
        # takes as long as a small fit, and frees only memory that the system takes back anyway.
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing:
            refuse_repeats(self, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be beyond the locale's alphabet
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings(), printable_streams():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except click.ClickException as error:  # shown after the streams are put back
                vars(error)["message"] = printable(error.message)
                raise
            except Exception as error:
                message = None if os.environ.get("ELOR_TRACEBACK") else _explain(error)
                if message is None:
                    raise
                notes = getattr(error, "__notes__", ())
                raise click.ClickException(printable(" ".join([message, *notes]))) from error


def _explain(error: Exception) -> str | None:
    """The message for a failure that the user can mend, and None for any other."""
    if isinstance(error, ElorError):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return f"{str(error).rstrip('.')}. Check the path, its permissions and the free space."
    if isinstance(error, MemoryError) or type(error).__name__ == "KilledWorker":
        return (
            "The work ran out of memory, or a worker kept dying. Give each worker more "
            "(--memory-limit, or fewer --workers), or store the data in smaller chunks."
        )
    return None


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", file=sys.stderr)


@click.group(
    "elor",
    cls=_Commands,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="elor-dask")
def main() -> None:
    """Ordinal regression on data larger than memory. Start with `elor demo`."""


ignore_duplicates(main)
ingest_command.params[1].callback = check_store_name  # its argument DATA

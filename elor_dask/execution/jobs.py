"""The options of a run, which are passed down to every stage of it."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from elor_dask.execution.cluster import active_client
from elor_dask.execution.on_demand import is_loaded
from elor_dask.execution.passes import Stage
from elor_dask.execution.progress import Listener
from elor_dask.execution.reporter import Reporter
from elor_dask.execution.requirements import Requirement, WritableFolder, requirements_of

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


class Checkpoints(Protocol):
    def cached(self, name: str, inputs: Any, compute: Callable[[], T]) -> T:
        """The result that an earlier run saved for the same inputs, or else a new one."""


@dataclass(frozen=True, repr=False)
class Job:
    """Runs stages on the active Dask scheduler. The default reports nothing and saves nothing."""

    listener: Listener = field(default_factory=Listener)
    journal: Checkpoints | None = None  # only for stages whose tasks have no side effects
    outputs: tuple[WritableFolder, ...] = ()  # the folders that the tasks write to

    def writing_to(self, folder: WritableFolder) -> "Job":
        return replace(self, outputs=(*self.outputs, folder))

    @contextmanager
    def named(self, title: str) -> Iterator["Job"]:
        """Show the stages inside as one job on the dashboard. A job keeps its first name."""
        with Reporter.around(self.listener, title) as reporter:
            yield replace(self, listener=reporter)

    def run_tasks(self, name: str, calls: Sequence[Callable[[], T]]) -> list[T]:
        """Run the calls in parallel, and return their results in order."""
        return self.run_stage(name, operator.call, calls, None) if calls else []

    def reduce_tasks(
        self, name: str, calls: Sequence[Callable[[], T]], merge: Callable[[T, T], T]
    ) -> T:
        """Run the calls in parallel, and merge neighbouring results until one is left."""
        return self.run_stage(name, operator.call, calls, merge)

    def run_stage(
        self,
        name: str,
        function: Callable[[Any], Any],
        inputs: Sequence[Any],
        merge: Callable[[Any, Any], Any] | None,
        *,
        in_process: bool = False,
        n_rows: int | None = None,
        few_tasks: bool = False,
        reads_ahead: bool = False,
    ) -> Any:
        """Apply `function` to each input, which may be a Delayed, and merge the results in order.

        `merge` must leave its arguments as they are, since a worker may need them again. With none,
        the results come back as a list. `in_process` keeps inputs that are already in this
        process's memory off the cluster. `n_rows` is how many rows the inputs hold, for the
        progress reports. `few_tasks` suits work that is slight, or whose results are large.
        `reads_ahead` is for inputs that are calls, which wait for a network: a task on a cluster
        makes the next while it works on one. No result depends on either.
        """
        if merge is None:
            function, merge = partial(_in_list, function), operator.add
        if in_process and len(inputs) == 1:
            return function(inputs[0])
        stage = Stage(name, function, inputs, merge, n_rows, bool(self.outputs), reads_ahead)
        if len(inputs) == 1 and not is_loaded():  # too little work to load Dask for, or to save
            return stage.run_alone(self.listener)
        if in_process:
            return stage.run_here(self.listener, "threads")
        compute = partial(self._compute, stage, few_tasks)
        return self.checkpointed(name, function, inputs, merge, compute)

    def checkpointed(
        self, name: str, function: Any, inputs: Any, merge: Any, compute: Callable[[], T]
    ) -> T:
        """The stage's result from the journal, or else from `compute`."""
        if self.journal is None:
            return compute()
        return self.journal.cached(name, (function, inputs, merge), compute)

    def _compute(self, stage: Stage, few_tasks: bool) -> Any:
        if (client := active_client()) is None:
            return stage.run_here(self.listener)
        with self.checked(client, stage) as (listener, requirements):
            return stage.run_on(client, listener, requirements, few_tasks)

    @contextmanager
    def checked(
        self, client: "Client", stage: Stage
    ) -> Iterator[tuple[Listener, Sequence[Requirement]]]:
        """Check the cluster. Yields who follows the stage, and what its tasks must check again."""
        requirements = (*requirements_of(stage.inputs), *self.outputs)
        with (
            Reporter.around(self.listener, stage.name) as reporter,
            reporter.stage_on(client, stage.name, requirements),
        ):
            yield reporter, requirements


DEFAULT_JOB = Job()


def _in_list(function: Callable[[Any], T], item: Any) -> list[T]:
    return [function(item)]

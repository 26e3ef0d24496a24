"""A stage runs a function on each input as a Dask task, and merges the results in a tree."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from elor_dask.execution import tasks
from elor_dask.execution.cluster import threads_of
from elor_dask.execution.on_demand import dask, is_delayed
from elor_dask.execution.progress import Listener
from elor_dask.execution.requirements import Requirement
from elor_dask.execution.tasks import FAN_IN
from elor_dask.execution.threads import one_blas_thread
from elor_dask.execution.waiting import Watchdog, attempt

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

# A task costs the scheduler milliseconds, so it takes several blocks where that still leaves
# enough tasks that no thread waits long for the last.
_TASKS_A_THREAD, _FEW_TASKS_A_THREAD = 16, 3
_PLENTY_OF_TASKS = 500  # on a large cluster, more would keep the threads waiting for the scheduler
_MOST_BLOCKS_A_TASK = FAN_IN**2
_HALT_SECONDS = 10


@dataclass(frozen=True)
class Stage:
    """One function, applied to each of the inputs. See `Job.run_stage`."""

    name: str
    function: Callable[[Any], Any]
    inputs: Sequence[Any]
    merge: Callable[[Any, Any], Any]
    n_rows: int | None
    writes: bool  # whether its tasks write files
    # Keys are unique because Dask answers a key that it knows with the earlier result. The token
    # starts with a digit so that the dashboard leaves it out of the label.
    token: str = field(default_factory=lambda: f"0{uuid4().hex}")

    def run_alone(self, listener: Listener) -> Any:
        """A stage of one input, in this thread and without Dask."""
        with self._running(listener, None), one_blas_thread():
            result = self.function(*self.inputs)
            listener.advanced()
            return result

    def run_here(self, listener: Listener, scheduler: str | None = None) -> Any:
        """On one of Dask's schedulers for a single machine."""
        from dask.callbacks import Callback

        root, leaves = self._graph([[item] for item in self.inputs], ())
        keys = {leaf.key for leaf in leaves}

        def count(key: Any, *_: Any) -> None:
            if key in keys:
                listener.advanced()

        # Passed in, because a callback entered as a context would be shared with other threads.
        callbacks = [*Callback.active, Callback(posttask=count)._callback]
        with self._running(listener, None), one_blas_thread():
            return root.compute(scheduler=scheduler, callbacks=callbacks)

    def run_on(
        self,
        client: Client,
        listener: Listener,
        requirements: Sequence[Requirement],
        few_tasks: bool,
    ) -> Any:
        size = _batch_size(client, self.inputs, few_tasks)
        batches = [self.inputs[first : first + size] for first in range(0, len(self.inputs), size)]
        root, leaves = self._graph(batches, requirements)
        # A future for each leaf would pin its result in memory, so follow an empty task behind it.
        ticks = [
            dask.delayed(tasks.tick)(leaf, dask_key_name=(f"progress-{self.token}", index))
            for index, leaf in enumerate(leaves)
        ]
        with self._running(listener, client):
            result, *futures = client.compute([root, *ticks])
            pending = dict(zip(futures, map(len, batches), strict=True))
            return _wait_for(client, result, pending, listener)

    def _graph(
        self, batches: Sequence[Sequence[Any]], requirements: Sequence[Requirement]
    ) -> tuple[Delayed, list[Delayed]]:
        """The root of the tree of merges, and its leaves, which are one task for each batch."""
        label = self.name.replace(" ", "_")
        spec = tasks.TaskSpec(self.function, self.token, requirements, self.merge)
        leaves = [
            _leaf(spec, batch, (f"{label}-{self.token}", index))
            for index, batch in enumerate(batches)
        ]
        return _tree(leaves, self.merge, f"{label}_merge-{self.token}"), leaves

    @contextmanager
    def _running(self, listener: Listener, client: Client | None) -> Iterator[None]:
        listener.started(self.name, len(self.inputs), self.n_rows)
        try:
            yield
        except BaseException:
            if self.writes:
                _halt(client, self.token)
            raise
        finally:
            listener.finished()


def blocks_a_task(n_blocks: int, threads: int, few_tasks: bool = False) -> int:
    """How many blocks a task takes: a power of FAN_IN, so that it merges as the tree would."""
    size = _MOST_BLOCKS_A_TASK if threads else 1
    wanted = threads * (_FEW_TASKS_A_THREAD if few_tasks else _TASKS_A_THREAD)
    fewest = max(threads, min(wanted, _PLENTY_OF_TASKS))
    while size > 1 and n_blocks < size * fewest:
        size //= FAN_IN
    return size


def _batch_size(client: Client, inputs: Sequence[Any], few_tasks: bool) -> int:
    if len(inputs) <= FAN_IN or any(is_delayed(item) for item in inputs):
        return 1  # a task would hold all of its lazy inputs at once
    return blocks_a_task(len(inputs), threads_of(client), few_tasks)


def _tree(nodes: list[Delayed], merge: Callable[[Any, Any], Any], name: str) -> Delayed:
    fold, depth = dask.delayed(partial(tasks.fold, merge), name=name), 0
    while len(nodes) > 1:
        nodes = [
            fold(*nodes[first : first + FAN_IN], dask_key_name=(name, depth, first))
            for first in range(0, len(nodes), FAN_IN)
        ]
        depth += 1
    return nodes[0]


def _wait_for(client: Client, result: Future, ticks: dict[Future, int], listener: Listener) -> Any:
    """Report progress until the result is there. `ticks` has the inputs that each stands for."""

    def advance(everything: bool = False) -> None:
        for tick in [tick for tick in ticks if everything or tick.status == "finished"]:
            tick.release()  # or its leaf would be computed again if its worker died
            for _ in range(ticks.pop(tick)):
                listener.advanced()

    try:
        answer = Watchdog(client).until(result.result, advance)
        advance(everything=True)
        return answer
    finally:
        for future in (result, *ticks):
            future.release()


def _halt(client: Client | None, token: str) -> None:
    """Wait for the tasks that have begun, so that none writes after its folder is removed."""
    if client is None:
        tasks.halt(token, _HALT_SECONDS)
        return
    deadline = time.monotonic() + _HALT_SECONDS

    def halt_all() -> None:
        while client.status == "running" and time.monotonic() < deadline:
            if all(client.run(tasks.halt, token, 0.05, on_error="ignore").values()):
                return

    attempt(halt_all, _HALT_SECONDS)  # the cluster may be what failed


def _leaf(spec: tasks.TaskSpec, batch: Sequence[Any], key: tuple[str, int]) -> Delayed:
    # Inside a partial, Dask neither searches a value for collections nor rebuilds it.
    plain, lazy = ((), batch) if is_delayed(batch[0]) else (batch, ())
    call = dask.delayed(partial(tasks.apply, spec, *plain), name=key[0])
    return call(*lazy, dask_key_name=key)

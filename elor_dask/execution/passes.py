"""A stage runs a function on each input as a Dask task, and merges the results in a tree."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from elor_dask.execution import tasks
from elor_dask.execution.batching import even_sizes, task_plan
from elor_dask.execution.cluster import threads_of
from elor_dask.execution.on_demand import dask, distributed, is_delayed
from elor_dask.execution.progress import Listener
from elor_dask.execution.requirements import Requirement
from elor_dask.execution.tasks import FAN_IN
from elor_dask.execution.threads import one_blas_thread
from elor_dask.execution.waiting import Watchdog, attempt

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

_MOST_TICKS = 128  # steps of a stage's progress, each of which costs a task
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
    reads_ahead: bool = False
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

        tiers = self._tiers({1: [1] * len(self.inputs)}, ())
        (root,), keys = tiers[max(tiers)], {leaf.key for leaf in tiers[1]}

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
        n_inputs = len(self.inputs)
        if n_inputs <= FAN_IN or any(map(is_delayed, self.inputs)):
            plan = {1: [1] * n_inputs}  # a task would hold all of its lazy inputs at once
        else:
            are_alike = self.n_rows is not None
            plan = task_plan(n_inputs, threads_of(client), few_tasks, are_alike, self.reads_ahead)
        tiers = self._tiers(plan, requirements)
        step = min(size for size, nodes in tiers.items() if len(nodes) <= _MOST_TICKS)
        # A future for each node would pin its result in memory, so follow an empty task behind it.
        tick = dask.delayed(tasks.tick)
        ticks = [
            tick(node, dask_key_name=(f"progress-{self.token}", index))
            for index, node in enumerate(tiers[step])
        ]
        with self._running(listener, client):
            result, *futures = client.compute([*tiers[max(tiers)], *ticks])
            pending = dict(zip(futures, even_sizes(n_inputs, step), strict=True))
            return _wait_for(client, result, pending, listener)

    def keep_on(
        self, client: Client, requirements: Sequence[Requirement], size: int
    ) -> list[Delayed]:
        """Start a task for each `size` inputs, and leave its result on the worker."""
        return client.persist(self._leaves(even_sizes(len(self.inputs), size), requirements))

    @property
    def _label(self) -> str:
        return self.name.replace(" ", "_")

    def _leaves(
        self, sizes: Sequence[int], requirements: Sequence[Requirement], first: int = 0
    ) -> list[Delayed]:
        """A task for each of the `sizes`, which takes that many inputs, from number `first` on."""
        spec = tasks.TaskSpec(self.function, self.token, requirements, self.merge, self.reads_ahead)
        return [
            _leaf(spec, self.inputs[start:stop], (f"{self._label}-{self.token}", start))
            for start, stop in pairwise(accumulate(sizes, initial=first))
        ]

    def _tiers(
        self, plan: Mapping[int, Sequence[int]], requirements: Sequence[Requirement]
    ) -> dict[int, list[Delayed]]:
        """The tiers of the tree of merges up to its root, by the inputs under each full node.

        Only tiers that cover all inputs are given. `plan` is from `task_plan`.
        """
        name = f"{self._label}_merge-{self.token}"
        fold = dask.delayed(partial(tasks.fold, self.merge), name=name)
        tiers, nodes, first, size = {}, list[Any](), len(self.inputs), 1
        while first or len(nodes) > 1:
            parts = enumerate(_cut(nodes, FAN_IN))
            nodes = [fold(*part, dask_key_name=(name, size, index)) for index, part in parts]
            if own := plan.get(size):
                first -= sum(own)
                # The smaller a task, the later it runs.
                with dask.annotate(priority=size - max(plan)) if first else nullcontext():
                    nodes = self._leaves(own, requirements, first) + nodes
            if not first:
                tiers[size] = nodes
            size *= FAN_IN
        return tiers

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


def _cut(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _wait_for(client: Client, result: Future, ticks: dict[Future, int], listener: Listener) -> Any:
    """Report progress until the result is there. `ticks` has the inputs that each stands for."""

    def advance(everything: bool = False) -> None:
        for tick in [tick for tick in ticks if everything or tick.status == "finished"]:
            tick.release()  # or its leaf would be computed again if its worker died
            for _ in range(ticks.pop(tick)):
                listener.advanced()

    # Only workers on this machine are sure to be in reach. A large result then takes one hop.
    direct = isinstance(client.cluster, distributed.LocalCluster) or None
    try:
        answer = Watchdog(client).until(partial(client.gather, result, direct=direct), advance)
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

"""Run a function on each block, on the active Dask scheduler, and merge the results in a tree."""

import operator
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar
from uuid import uuid4

import dask
from dask.callbacks import Callback
from dask.delayed import Delayed
from distributed import Client, Future

from elor_dask.execution import tasks
from elor_dask.execution.cluster import active_client, threads_of
from elor_dask.execution.jobs import job
from elor_dask.execution.needs import needs_of, tasks_write
from elor_dask.execution.progress import current_listener
from elor_dask.execution.tasks import FAN_IN
from elor_dask.execution.threads import one_blas_thread
from elor_dask.execution.waiting import POLL_SECONDS, Watch, attempt

T = TypeVar("T")
# A task costs the scheduler milliseconds, so it takes several blocks where that still leaves
# enough tasks that no thread waits long for the last.
_TASKS_A_THREAD, _FEW_TASKS_A_THREAD = 16, 3
_PLENTY_OF_TASKS = 500  # on a large cluster, more would keep the threads waiting for the scheduler
_MOST_BLOCKS_A_TASK = FAN_IN**2
_HALT_SECONDS = 10


class Memory(Protocol):
    def recall(self, name: str, question: Any, compute: Callable[[], T]) -> T:
        """The answer that an earlier run got to this very question, or else a new one."""


_memory: ContextVar[Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(memory: Memory) -> Iterator[None]:
    """Keep the results of the stages inside. Their tasks must have no other effect."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def run_tasks(name: str, calls: Sequence[Callable[[], T]]) -> list[T]:
    """Run the calls in parallel, and return their results in order."""
    return run_stage(name, operator.call, calls, None) if calls else []


def reduce_tasks(name: str, calls: Sequence[Callable[[], T]], merge: Callable[[T, T], T]) -> T:
    """Run the calls in parallel, and merge neighbouring results until one is left."""
    return run_stage(name, operator.call, calls, merge)


def run_stage(
    name: str,
    work: Callable[[Any], Any],
    inputs: Sequence[Any],
    merge: Callable[[Any, Any], Any] | None,
    *,
    in_process: bool = False,
    n_rows: int | None = None,
    few_tasks: bool = False,
) -> Any:
    """Apply `work` to each input, which may be a Delayed, and merge the results in a fixed order.

    `merge` must leave its arguments as they are, since a worker may need them again. With none, the
    results come back as a list. `in_process` keeps inputs that are already in this process's memory
    off the cluster. `n_rows` is how many rows the inputs hold, for the progress reports.
    `few_tasks` suits work that is slight, or whose results are large. No result depends on it.
    """
    if merge is None:
        work, merge = partial(_in_list, work), operator.add
    if in_process and len(inputs) == 1:
        return work(inputs[0])
    compute = partial(_compute, name, work, inputs, merge, in_process, n_rows, few_tasks)
    if in_process or (memory := _memory.get()) is None or tasks_write():
        return compute()
    return memory.recall(name, (work, inputs, merge), compute)


def _compute(
    name: str,
    function: Any,
    inputs: Sequence[Any],
    merge: Any,
    in_process: bool,
    n_rows: int | None,
    few_tasks: bool,
) -> Any:
    client = None if in_process else active_client()
    # Keys are unique because Dask answers a key that it knows with the earlier result. The token
    # starts with a digit so that the dashboard leaves it out of the label.
    label, token = name.replace(" ", "_"), f"0{uuid4().hex}"
    work = tasks.Work(function, token, needs_of(inputs) if client else (), merge)
    with ExitStack() as stack:
        if client is not None:
            stack.enter_context(stack.enter_context(job(name)).stage_on(client, name, work.needs))
        size = _batch_size(client, inputs, few_tasks) if client else 1
        batches = [inputs[first : first + size] for first in range(0, len(inputs), size)]
        apply = dask.delayed(tasks.apply)
        leaves = [
            apply(work, *map(_opaque, batch), dask_key_name=(f"{label}-{token}", index))
            for index, batch in enumerate(batches)
        ]
        root = _tree(leaves, merge, f"{label}_merge-{token}")
        current_listener().started(name, len(inputs), n_rows)
        stack.callback(current_listener().finished)
        try:
            if client is None:
                return _compute_here(root, leaves, "threads" if in_process else None)
            return _compute_on(client, root, leaves, list(map(len, batches)), token)
        except BaseException:
            if tasks_write():
                _halt(client, token)
            raise


def blocks_a_task(n_blocks: int, threads: int, few_tasks: bool = False) -> int:
    """A power of the fan-in, so that a task merges its results just as the tree would."""
    size = _MOST_BLOCKS_A_TASK if threads else 1
    wanted = threads * (_FEW_TASKS_A_THREAD if few_tasks else _TASKS_A_THREAD)
    fewest = max(threads, min(wanted, _PLENTY_OF_TASKS))
    while size > 1 and n_blocks < size * fewest:
        size //= FAN_IN
    return size


def _batch_size(client: Client, inputs: Sequence[Any], few_tasks: bool) -> int:
    if len(inputs) <= FAN_IN or any(isinstance(item, Delayed) for item in inputs):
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


def _compute_here(root: Delayed, leaves: list[Delayed], scheduler: str | None) -> Any:
    keys, listener = {leaf.key for leaf in leaves}, current_listener()

    def count(key: Any, *_: Any) -> None:
        if key in keys:
            listener.advanced()

    # Passed in, because a callback entered as a context would be shared with other threads.
    callbacks = [*Callback.active, Callback(posttask=count)._callback]
    with one_blas_thread():
        return root.compute(scheduler=scheduler, callbacks=callbacks)


def _compute_on(
    client: Client, root: Delayed, leaves: list[Delayed], sizes: list[int], token: str
) -> Any:
    # A future for each leaf would pin its result in memory, so watch an empty task behind it.
    ticks = [
        dask.delayed(tasks.tick)(leaf, dask_key_name=(f"progress-{token}", index))
        for index, leaf in enumerate(leaves)
    ]
    result, *futures = client.compute([root, *ticks])
    pending, watch = list(zip(futures, sizes, strict=True)), Watch(client)
    try:
        while not _is_done(result):
            pending = _still_pending(pending)
            watch.look()
        answer = watch.until(result.result)
        _advance(sum(size for _, size in pending))
        return answer
    finally:
        for future in (result, *(tick for tick, _ in pending)):
            future.release()


def _is_done(future: Future) -> bool:
    with suppress(TimeoutError):
        future.exception(timeout=POLL_SECONDS)  # waits, and fetches no result
    return future.done()


def _advance(n_inputs: int) -> None:
    for _ in range(n_inputs):
        current_listener().advanced()


def _still_pending(ticks: list[tuple[Future, int]]) -> list[tuple[Future, int]]:
    pending = []
    for tick, size in ticks:
        if tick.status == "finished":
            tick.release()  # or its leaf would be computed again if its worker died
            _advance(size)
        else:
            pending.append((tick, size))
    return pending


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


def _opaque(item: Any) -> Any:
    return item if isinstance(item, Delayed) else tasks.Opaque(item)


def _in_list(work: Callable[[Any], T], item: Any) -> list[T]:
    return [work(item)]

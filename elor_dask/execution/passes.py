"""Run one task for each block on the active Dask scheduler, and merge the results in a tree."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any, TypeVar
from uuid import uuid4

import dask
from dask.callbacks import Callback
from dask.delayed import Delayed
from distributed import Client, as_completed, span

from elor_dask.execution.cluster import active_client
from elor_dask.execution.progress import Listener, current_listener
from elor_dask.execution.threads import one_blas_thread

T = TypeVar("T")
FAN_IN = 4


def run_tasks(name: str, calls: Sequence[Callable[[], T]]) -> list[T]:
    """Run the calls in parallel, and return their results in order."""
    return run_stage(name, _call, calls, None) if calls else []


def reduce_tasks(name: str, calls: Sequence[Callable[[], T]], merge: Callable[[T, T], T]) -> T:
    """Run the calls in parallel, and merge neighbouring results until one is left."""
    return run_stage(name, _call, calls, merge)


def run_stage(
    name: str,
    work: Callable[[Any], Any],
    inputs: Sequence[Any],
    merge: Callable[[Any, Any], Any] | None,
    *,
    in_process: bool = False,
) -> Any:
    """Apply `work` to each input, which may be a Delayed, and merge the results in a fixed order.

    `merge` must leave its arguments as they are, since a worker may need them again. With none, the
    results come back as a list. `in_process` keeps inputs that are already in this process's memory
    off the cluster.
    """
    if merge is None:
        work, merge = partial(_in_list, work), operator.add
    if in_process and len(inputs) == 1:
        return work(inputs[0])
    # Keys are unique because Dask answers a key that it knows with the earlier result. The token
    # starts with a digit so that the dashboard leaves it out of the label.
    label, token = name.replace(" ", "_"), f"0{uuid4().hex}"
    shared = _Opaque(work)
    leaves = [
        dask.delayed(_apply)(shared, _opaque(item), dask_key_name=(f"{label}-{token}", index))
        for index, item in enumerate(inputs)
    ]
    root = _tree(leaves, merge, f"{label}_merge-{token}")
    client, listener = None if in_process else active_client(), current_listener()
    if listener:
        listener.started(name, len(leaves))
    try:
        if client is None:
            return _compute_here(root, leaves, listener, "threads" if in_process else None)
        with span(name):
            return _compute_on(client, root, leaves, listener, f"progress-{token}")
    finally:
        if listener:
            listener.finished()


def _tree(nodes: list[Delayed], merge: Callable[[Any, Any], Any], name: str) -> Delayed:
    fold, depth = dask.delayed(partial(_fold, merge), name=name), 0
    while len(nodes) > 1:
        nodes = [
            fold(*nodes[first : first + FAN_IN], dask_key_name=(name, depth, first))
            for first in range(0, len(nodes), FAN_IN)
        ]
        depth += 1
    return nodes[0]


def _compute_here(
    root: Delayed, leaves: list[Delayed], listener: Listener | None, scheduler: str | None
) -> Any:
    keys = {leaf.key for leaf in leaves}

    def count(key: Any, *_: Any) -> None:
        if listener and key in keys:
            listener.advanced()

    with one_blas_thread(), Callback(posttask=count) if listener else nullcontext():
        return root.compute(scheduler=scheduler)


def _compute_on(
    client: Client, root: Delayed, leaves: list[Delayed], listener: Listener | None, name: str
) -> Any:
    if listener is None:
        return client.compute(root).result()
    # A future for each leaf would pin its result in memory, so watch an empty task behind it.
    ticks = [
        dask.delayed(_nothing)(leaf, dask_key_name=(name, index))
        for index, leaf in enumerate(leaves)
    ]
    result, *watched = client.compute([root, *ticks])
    try:
        for tick in as_completed(watched):
            if tick.status == "error":
                tick.result()  # raises now, rather than after the other blocks
            listener.advanced()
        return result.result()
    finally:
        client.cancel([result, *watched])


class _Opaque:
    """Hides a value from Dask, which would otherwise search it for collections and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _opaque(item: Any) -> Any:
    return item if isinstance(item, Delayed) else _Opaque(item)


def _apply(work: _Opaque, item: Any) -> Any:
    return work.value(item.value if isinstance(item, _Opaque) else item)


def _fold(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)


def _call(call: Callable[[], T]) -> T:
    return call()


def _in_list(work: Callable[[Any], T], item: Any) -> list[T]:
    return [work(item)]


def _nothing(_: Any) -> None:
    return None

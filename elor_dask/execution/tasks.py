"""What runs inside each task of a stage."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from threading import Condition
from typing import Any, TypeVar

from elor_dask.execution.allocator import reuse_small_buffers
from elor_dask.execution.faults import Fault, is_out_of_space
from elor_dask.execution.on_demand import distributed
from elor_dask.execution.requirements import Requirement, first_problem
from elor_dask.execution.waiting import worker_title

T = TypeVar("T")
FAN_IN = 4  # results that are merged in one step

# Dask cannot stop a task that has begun, so each process keeps track of its own, by stage.
_changed = Condition()
_running: Counter[str] = Counter()
_halted: deque[str] = deque(maxlen=100)


@dataclass(frozen=True)
class TaskSpec:
    """What the tasks of one stage share. There are `requirements` only on a cluster."""

    function: Callable[[Any], Any]
    token: str
    requirements: Sequence[Requirement]
    merge: Any = None
    reads_ahead: bool = False


def apply(spec: TaskSpec, *items: Any) -> Any:
    with _read_ahead(items) if spec.reads_ahead and items[1:] else nullcontext(items) as inputs:
        return in_tree(partial(_apply_to, spec), spec.merge, inputs)


@contextmanager
def _read_ahead(readers: Sequence[Callable[[], T]]) -> Iterator[Sequence[Callable[[], T]]]:
    """The same calls, to be made in order. Each sets the next one going in another thread."""
    started: deque[Future[T]] = deque()

    def read(index: int) -> T:
        started.extend(map(pool.submit, readers[index + len(started) : index + 2]))
        return started.popleft().result()

    with ThreadPoolExecutor(2) as pool:  # so that one is fetched while the other is decoded
        yield [partial(read, index) for index in range(len(readers))]


def in_tree(function: Callable[[Any], T], merge: Callable[[T, T], T], items: Sequence[Any]) -> T:
    """The items' results, merged in the same tree as if each had a task of its own."""
    if len(items) == 1:
        return function(items[0])
    step = 1
    while step * FAN_IN < len(items):
        step *= FAN_IN
    parts = (items[first : first + step] for first in range(0, len(items), step))
    return reduce(merge, (in_tree(function, merge, part) for part in parts))


def _apply_to(spec: TaskSpec, item: Any) -> Any:
    reuse_small_buffers()
    with _counted(spec.token):
        if problem := first_problem(spec.requirements):
            raise Fault(f"{_this_worker()} {problem}")
        try:
            return spec.function(item)
        except OSError as error:
            if not spec.requirements or is_out_of_space(error):
                raise
            raise Fault(
                f"{_this_worker()} cannot use a file: {error}. Every worker must reach the input "
                "and the output at the same paths as this machine."
            ) from error


def _this_worker() -> str:
    worker = distributed.get_worker()
    return worker_title(worker.address, worker.name)


@contextmanager
def _counted(token: str) -> Iterator[None]:
    with _changed:
        if token in _halted:
            raise Fault("This task's stage was stopped.")
        _running[token] += 1
    try:
        yield
    finally:
        with _changed:
            _running[token] -= 1
            if not _running[token]:
                del _running[token]
            _changed.notify_all()


def halt(token: str, seconds: float) -> bool:
    """Let no more of a stage's tasks begin in this process. Returns whether all have ended."""
    with _changed:
        if token not in _halted:
            _halted.append(token)
        return _changed.wait_for(lambda: token not in _running, seconds)


def fold(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)


def tick(_: Any) -> None:
    """Depends on a task, and so shows that it has ended without holding on to its result."""

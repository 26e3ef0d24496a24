"""How many blocks each task of a stage takes. No result depends on it."""

from elor_dask.execution.tasks import FAN_IN

# A task costs the scheduler milliseconds, so it takes several blocks where that still leaves
# enough tasks that no thread waits long for the last.
_TASKS_A_THREAD, _FEW_TASKS_A_THREAD = 16, 3
_PLENTY_OF_TASKS = 500  # on a large cluster, more would keep the threads waiting for the scheduler
_MOST_BLOCKS_A_TASK = FAN_IN**2
_MOST_THREADS_TAPERED = 16  # with more, the extra tasks cost as much as they save


def blocks_a_task(n_blocks: int, threads: int, few_tasks: bool = False) -> int:
    """How many blocks a task takes: a power of FAN_IN, so that it merges as the tree would."""
    size = _MOST_BLOCKS_A_TASK if threads else 1
    wanted = threads * (_FEW_TASKS_A_THREAD if few_tasks else _TASKS_A_THREAD)
    fewest = max(threads, min(wanted, _PLENTY_OF_TASKS))
    while size > 1 and n_blocks < size * fewest:
        size //= FAN_IN
    return size


def even_sizes(n_blocks: int, size: int) -> list[int]:
    """The blocks of each task, if all but the last take `size`."""
    return [min(size, left) for left in range(n_blocks, 0, -size)]


def task_plan(
    n_blocks: int,
    threads: int,
    few_tasks: bool = False,
    are_alike: bool = True,
    reads_ahead: bool = False,
) -> dict[int, list[int]]:
    """The blocks of each task in order, grouped by the size of a full task, largest first.

    On a small cluster, the tasks taper off, so that all threads finish together. The others can
    then be larger, if the blocks `are_alike` in their work. So they are if a task `reads_ahead`,
    since one block leaves it nothing to read.
    """
    size, is_small = blocks_a_task(n_blocks, threads, few_tasks), threads <= _MOST_THREADS_TAPERED
    if reads_ahead or (is_small and are_alike):
        size = max(size, min(blocks_a_task(n_blocks, threads, few_tasks=True), FAN_IN))
    plan = {}
    while size > 1 and is_small and threads > 1:
        plan[size] = even_sizes(n_blocks, size)[:-threads]
        n_blocks -= sum(plan[size])
        size //= FAN_IN
    return plan | {size: even_sizes(n_blocks, size)}

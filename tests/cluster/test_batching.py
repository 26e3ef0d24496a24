"""However blocks are shared out among tasks, their results are merged in one tree."""

import pytest
from distributed import get_worker

from elor_dask.execution import passes
from elor_dask.execution.batching import task_plan
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.execution.tasks import in_tree


class Counting(Listener):
    done = 0

    def advanced(self):
        self.done += 1


@pytest.mark.parametrize("n_blocks", [1, 5, 25, 97, 112, 130])
def test_the_tree_and_the_progress_are_the_same_for_any_tasks(client, n_blocks, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_TICKS", 6)
    merge, blocks = "({} {})".format, list(range(n_blocks))
    for few_tasks in (False, True):
        job = Job(listener := Counting())
        found = job.run_stage("tree", str, blocks, merge, n_rows=1, few_tasks=few_tasks)
        assert found == in_tree(str, merge, blocks) and listener.done == n_blocks


@pytest.mark.parametrize("threads", [2, 3, 8, 16])
def test_equal_threads_finish_within_a_block_of_each_other(threads):
    for n_blocks in range(1, 1000, 7):
        for few_tasks in (False, True):
            loads = [0] * threads
            for sizes in task_plan(n_blocks, threads, few_tasks).values():
                for size in sizes:
                    loads[loads.index(min(loads))] += size
            assert sum(loads) == n_blocks and max(loads) - min(loads) <= 1


def test_the_smaller_a_task_the_lower_its_priority(client):
    def priority(_):  # local, so that it is sent whole: workers cannot import tests
        worker = get_worker()
        return -worker.state.tasks[worker.get_current_task()].priority[0]

    found = Job().run_stage("rank", priority, range(120), None, n_rows=1, few_tasks=True)
    assert found == [0] * 96 + [-12] * 16 + [-15] * 8

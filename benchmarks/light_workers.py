"""A cluster of many workers on few cores: each sleeps where a real one would read and compute.

They are Dask's own workers, with their connections and heartbeats, and they get the real tasks.
They share one process, and the scheduler has another.
"""

import asyncio
import logging
import time
from contextlib import contextmanager
from multiprocessing import get_context

import dask
from distributed import Client, Scheduler, Worker

from elor_dask.execution import rows

_PLACE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# What each worker does for itself alone, and hundreds in one process have no time for.
_QUIET = {
    "distributed.admin.tick.interval": "1h",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "1h",
    "distributed.worker.profile.enabled": False,
}


def _sleep(summarise, convert, source):
    time.sleep(summarise.seconds)
    return 0


async def _schedule(pipe):
    async with Scheduler(port=0, **_PLACE) as scheduler:
        pipe.send(scheduler.address)
        await scheduler.finished()


async def _work(pipe):
    dask.config.set(_QUIET)
    rows._on_block, workers = _sleep, []
    while True:
        address, count = await asyncio.to_thread(pipe.recv)
        while len(workers) < count:
            workers.append(await Worker(address, nthreads=1, memory_limit="2GB", **_PLACE))
        pipe.send(count)


def _run(serve, pipe):
    logging.disable(logging.WARNING)
    asyncio.run(serve(pipe))


@contextmanager
def _apart(serve):
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=[serve, theirs], daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()


@contextmanager
def light_cluster():
    """Yields a client, and a function that grows the cluster to some number of workers.

    The function that a pass applies to each block is never called. Its `seconds` are slept.
    """
    with _apart(_schedule) as scheduler, _apart(_work) as workers:
        address = scheduler.recv()

        def grow_to(count):
            workers.send((address, count))
            workers.recv()

        with Client(address) as client:
            yield client, grow_to

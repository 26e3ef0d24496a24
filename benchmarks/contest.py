"""Let methods take turns on one problem, and print each time beside the quality of its fit."""

import gc
import statistics
import time
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count

from threadpoolctl import threadpool_limits

from benchmarks.harness import PeakMemory
from elor_dask import ElorError
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener

CORES = 2


@dataclass
class Fit:
    """What a method returns. The distance and the probabilities are worked out off the clock."""

    distance: Callable | None = None
    predict_proba: Callable | None = None
    converged: bool = True
    passes: int | None = None
    iterations: int | None = None
    seconds: float | None = None  # where the method keeps its own time


@dataclass(frozen=True)
class Method:
    """`run` takes a problem. `array` names the problem's array in memory that it works on, which
    is loaded off the clock. Without one, it works from the store, on the cluster."""

    name: str
    run: Callable
    array: str | None = None


@dataclass
class Result:
    times: list = field(default_factory=list)
    stages: list = field(default_factory=list)
    fit: Fit = field(default_factory=Fit)
    megabytes: float = 0.0
    restarts: int = 0
    distance: float = 0.0  # of the last fit from its optimum, once it has been shown
    refusal: str | None = None

    @property
    def seconds(self):
        return float("nan") if self.refusal else statistics.median(self.times)


class Stages(Listener):
    """The seconds of each stage on the workers, and of the client's work between them."""

    def __init__(self):
        self.seconds, self._stage, self._since = [], "client", time.perf_counter()

    def started(self, stage, n_tasks, n_rows):
        self._turn_to(stage)

    def finished(self):
        self._turn_to("client")

    def _turn_to(self, stage):
        now = time.perf_counter()
        self.seconds.append((self._stage, now - self._since))
        self._stage, self._since = stage, now


def compete(methods, problem, client, rounds, allowance=float("inf")):
    """Each method's result. No round starts that would end after `allowance` seconds."""
    results, spent = {method: Result() for method in methods}, 0.0
    for done in count(1):
        began = time.perf_counter()
        for method, result in results.items():
            if not result.refusal:
                try:
                    _run(method, problem, client, result)
                except ElorError as error:
                    result.refusal = str(error)
        spent += time.perf_counter() - began
        if client:
            times = (f"{method.name} {result.times[-1]:.2f} s" for method, result in _ran(results))
            say(f"  round {done}: {', '.join(times)}")
        if done >= rounds or spent / done * (done + 1) > allowance:
            return results


def _ran(results):
    return [(method, result) for method, result in results.items() if not result.refusal]


def _run(method, problem, client, result):
    if method.array:
        getattr(problem, method.array)
    setting = nullcontext(problem) if method.array else _on_workers(problem, client, result)
    with threadpool_limits(CORES), setting as given:
        stages = Stages()
        given = given if method.array else replace(given, job=Job(stages))
        began = time.perf_counter()
        fit = method.run(given)
        seconds = time.perf_counter() - began
        stages.finished()
    result.fit = fit
    result.times.append(seconds if fit.seconds is None else fit.seconds)
    result.stages.append(stages.seconds)


@contextmanager
def _on_workers(problem, client, result):
    gc.collect()
    deadline = time.monotonic() + 10
    while any(client.has_what().values()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"An earlier run left data on the workers: {client.has_what()}")
        time.sleep(0.05)
    with problem.renamed() as renamed, PeakMemory(client) as memory:
        yield renamed
    result.megabytes = max(result.megabytes, memory.worker)
    result.restarts += memory.restarted


def show(results, problem, profile):
    for method, result in results.items():
        if result.refusal:
            say(f"  {method.name:28} refused: {result.refusal}")
            continue
        result.distance = result.fit.distance(problem) if result.fit.distance else 0.0
        facts = [f"median of {len(result.times)}", *_quality(result, problem)]
        if not method.array:
            facts.append(f"worker {result.megabytes:.0f} MB, {result.restarts} restarts")
        say(f"  {method.name:28}{result.seconds:9.3f} s  {'; '.join(facts)}")
        stages = result.stages[result.times.index(statistics.median_low(result.times))]
        if profile and len(stages) > 1:
            for stage, seconds in stages:
                say(f"    {stage:26}{seconds:9.3f} s")


def _quality(result, problem):
    fit = result.fit
    if not fit.converged:
        yield "NOT CONVERGED"
    if fit.distance:
        yield f"{result.distance:.2g} SE from its optimum"
    if fit.predict_proba:
        yield f"held-out RPS {problem.rps(fit.predict_proba):.4f}"
    if fit.passes is not None:
        yield f"{fit.passes} passes"
    if fit.iterations is not None:
        yield f"{fit.iterations} iterations"


def say(line):
    print(line, flush=True)

"""The cases of the main benchmark, and the target that each must meet."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import ours, peers
from benchmarks.contest import CORES, compete, say, show
from benchmarks.harness import cluster
from benchmarks.problems import Problem

_WARMING_ROWS = 1_000_000  # enough that a fit makes every kind of pass, with the compiled kernels
_TOL = 0.01  # standard errors, the default


@dataclass
class Bench:
    folder: Path
    size: float
    repeats: int | None
    profile: bool
    verdicts: list = field(default_factory=list)
    client: object = None

    def problem(self, rows, features=50, levels=5):
        rows = max(round(rows * self.size), min(rows, 20 * features))
        return Problem.kept_in(self.folder, rows, features, levels)

    @contextmanager
    def workers(self, memory_limit, warm=(ours.READ, ours.FIT, ours.PREDICT)):
        say(f"{CORES} workers of {memory_limit}")
        with cluster(memory_limit, CORES) as self.client:
            self._warm(warm, Problem.kept_in(self.folder, _WARMING_ROWS, 50, 5))
            yield
        self.client = None

    def _warm(self, methods, problem):
        for method in methods:
            with problem.renamed() as renamed:
                method.run(renamed)

    def race(self, methods, problem, allowance, rounds=5):
        """Run and show the methods, in as many rounds as fit in `allowance` seconds."""
        say(str(problem))
        self._warm(methods, Problem.kept_in(self.folder, 1000, 2, 3))
        limits = (self.repeats,) if self.repeats else (rounds, allowance)
        results = compete(methods, problem, self.client, *limits)
        show(results, problem, self.profile)
        return list(results.values())

    def judge(self, what, figure, *, most=None, least=None, of):
        """`of` is our result, which must also be at its optimum, without losing a worker."""
        sound = not of.refusal and of.fit.converged and not of.restarts and of.distance <= _TOL
        met = sound and (figure <= most if least is None else figure >= least)
        target = f"at most {most}" if least is None else f"at least {least}"
        self.verdicts.append(f"{what:66}{figure:7.2f}  {target:11} {'met' if met else 'MISSED'}")
        say(f"  {self.verdicts[-1]}")


def main(bench):
    with bench.workers("4GB"):
        methods = [ours.READ, ours.FIT, ours.PREDICT, peers.SKORDINAL]
        read, fit, predict, pom = bench.race(methods, bench.problem(4_000_000), 100)
    bench.judge("4M rows: the fit, in reads", fit.seconds / read.seconds, most=3, of=fit)
    speed = pom.seconds / fit.seconds
    bench.judge("4M rows: times as fast as one skordinal POM", speed, least=3, of=fit)
    bench.judge("4M rows: predicting, in reads", predict.seconds / read.seconds, most=2, of=predict)


def incremental(bench):
    own, problem = [ours.FIT, ours.INCREMENTAL], bench.problem(4_000_000)
    with bench.workers("4GB", own):
        exact, fit, peer = bench.race([*own, peers.INCREMENTAL], problem, 100)
    rps = [problem.rps(result.fit.predict_proba) for result in (fit, exact)]
    judge = partial(bench.judge, of=exact)
    judge("Incremental: times as fast as the exact fit", exact.seconds / fit.seconds, least=2)
    judge("Incremental: times as fast as dask-ml's", peer.seconds / fit.seconds, least=1)
    judge("Incremental: RPS over the exact fit's, in %", 100 * (rps[0] / rps[1] - 1), most=0.5)


def large(bench):
    with bench.workers("1GB"):
        read, fit = bench.race([ours.READ, ours.FIT], bench.problem(40_000_000), 140)
    bench.judge("40M rows: the fit, in reads", fit.seconds / read.seconds, most=7, of=fit)
    bench.judge("40M rows: passes", fit.fit.passes or float("nan"), most=4, of=fit)


def _against_multinomial(bench, title, own, *shape):
    with bench.workers("1GB"):
        _, *fits, peer = bench.race(
            [ours.READ, *own, peers.MULTINOMIAL], bench.problem(*shape), 100
        )
    for method, fit in zip(own, fits, strict=True):
        what = f"{title}, {method.name}: against the multinomial"
        bench.judge(what, peer.seconds / fit.seconds, least=1, of=fit)


def wide(bench):
    # The multinomial gives no standard errors, and here they are most of our work.
    _against_multinomial(bench, "1,000 columns", [ours.FIT, ours.NO_ERRORS], 500_000, 1000)


def levels(bench):
    _against_multinomial(bench, "20 levels", [ours.FIT], 4_000_000, 50, 20)


def small(bench):
    methods = [ours.PAPER, peers.SKORDINAL_MEMBERS, peers.SKORDINAL]
    fit, members, _ = bench.race(methods, Problem.kept_in(bench.folder, 1000, 10, 5), 5, rounds=51)
    speed = members.seconds / fit.seconds
    bench.judge("1,000 rows: times as fast as five skordinal POMs", speed, least=1, of=fit)


def slow_peers(bench):
    say("These peers are slow, so they get fewer than 4M rows. Ours is timed on the same rows.")
    with bench.workers("4GB"):
        others = [peers.SKORDINAL_MEMBERS, peers.MULTINOMIAL, peers.PER_CUT, peers.INCREMENTAL]
        _compare(bench, [ours.FIT], others, 500_000, 50)
    if peers.has_clm():
        _compare(bench, [ours.IN_MEMORY, ours.SINGLE], [peers.CLM], 50_000, 15)
    else:
        say(f"{peers.CLM.name} is skipped: it needs Rscript, with the package ordinal.")
    _compare(bench, [ours.IN_MEMORY, ours.SINGLE], [peers.STATSMODELS], 10_000, 15)


def _compare(bench, own, others, rows, allowance):
    results = bench.race(own + others, bench.problem(rows), allowance)
    for peer, theirs in zip(others, results[len(own) :], strict=True):
        for method, result in zip(own, results, strict=False):
            speed = theirs.seconds / result.seconds
            say(f"  {method.name} is {speed:.2f} times as fast as {peer.name}")


CASES = {
    "main": main,
    "incremental": incremental,
    "large": large,
    "wide": wide,
    "levels": levels,
    "small": small,
    "peers": slow_peers,
}

"""From a preset and the user's changes to the cells that are to be measured."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from elor_dask.core.errors import ElorError, check_choice
from elor_dask.core.levels import MAX_LEVELS
from elor_dask.experiments.scaling.presets import (
    METHODS,
    PRESETS,
    SIZES,
    SWEEPS,
    WITHOUT_KERNEL,
    Sweep,
)

_MINIMUM = {"rows": 1000, "features": 1, "levels": 2, "landmarks": 1, "workers": 1}
_FIXED_BY_STORE = ("features", "levels")


@dataclass(frozen=True, order=True)
class Point:
    """One fit to measure, which several sweeps may share. A linear model has 0 landmarks."""

    rows: int
    features: int
    levels: int
    landmarks: int
    workers: int
    repeat: int
    method: str

    def cell(self, sweep: str) -> dict[str, Any]:
        return {"sweep": sweep, **asdict(self)}

    def __str__(self) -> str:
        kernel = f"{self.landmarks:,} landmarks, " if self.landmarks else ""
        return (
            f"{self.method}, {self.rows:,} x {self.features:,}, {self.levels} levels, {kernel}"
            f"{self.workers:,} worker{'s' * (self.workers > 1)}"
        )


Plan = dict[Point, list[str]]  # each point, and the sweeps that it is part of


@dataclass(frozen=True)
class SweepRequest:
    """What the user asked for. Whatever can be checked without a cluster is checked on creation.

    `sweeps` replace the preset's, `at` replaces its fixed sizes, and `store` has the rows, features
    and levels of the user's own data.
    """

    preset: str = "laptop"
    sweeps: Mapping[str, Sequence[int]] = field(default_factory=dict)
    at: Mapping[str, int] = field(default_factory=dict)
    methods: Sequence[str] = ()
    repeats: int = 1
    store: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        check_choice("--preset", self.preset, PRESETS)
        for method in self.methods:
            check_choice("Each of --methods", method, METHODS)
        for name, values in self.sweeps.items():
            check_choice("The name in --sweep", name, SWEEPS)
            for value in values:
                self._check(SWEEPS[name], value)
        for name, value in self.at.items():
            check_choice("The name in --at", name, SIZES)
            self._check(name, value)
            if self.sweeps and all(SWEEPS[sweep] == name for sweep in self.sweeps):
                raise ElorError(f"{name} is both swept and fixed by --at. Give it one way.")
        kernels_only = "landmarks" in self.at or set(self.sweeps) == {"landmarks"}
        if kernels_only and self.methods and set(self.methods) <= set(WITHOUT_KERNEL):
            raise ElorError(
                f"The method {self.methods[0]} has no kernel, and so no landmarks. Add one that "
                "has to --methods, such as elor."
            )

    def _check(self, size: str, value: int) -> None:
        if self.store and size in _FIXED_BY_STORE:
            raise ElorError(
                f"The {size} of a store cannot be changed. Leave out --data to vary them on "
                "synthetic data."
            )
        if value < _MINIMUM[size]:
            raise ElorError(f"{size} must be {_MINIMUM[size]:,} or more, not {value:,}.")
        if size == "levels" and value > MAX_LEVELS:
            raise ElorError(f"levels must be at most {MAX_LEVELS}, not {value:,}.")
        if self.store and size == "rows" and value > self.store["rows"]:
            raise ElorError(
                f"The sweep needs {value:,} rows, and the store has {self.store['rows']:,}. "
                "Ask for fewer."
            )

    def plan(self, n_workers: int) -> Plan:
        plan: Plan = {}
        for sweep in self._sweeps():
            for point in self._points(sweep, n_workers):
                if point.workers > n_workers:
                    raise ElorError(
                        f"The sweep needs {point.workers:,} workers, and the cluster has "
                        f"{n_workers:,}. Start more (--workers), or ask for fewer."
                    )
                if self.store and point.rows > self.store["rows"]:
                    raise ElorError(
                        f"Weak scaling to {point.workers:,} workers needs {point.rows:,} rows, and "
                        f"the store has {self.store['rows']:,}. Give each fewer (--at rows=N)."
                    )
                plan.setdefault(point, []).append(sweep.name)
        return plan

    def _sweeps(self) -> list[Sweep]:
        own = {sweep.name: sweep for sweep in PRESETS[self.preset].sweeps}
        if self.sweeps:
            return [
                replace(own.get(name, Sweep(name)), values=tuple(values))
                for name, values in self.sweeps.items()
            ]
        if self.store:
            n_rows = self.store["rows"]
            parts = [n_rows // part for part in (8, 4, 2) if n_rows // part >= _MINIMUM["rows"]]
            own["rows"] = replace(own["rows"], values=(*parts, n_rows))
        return [
            sweep for name, sweep in own.items() if not (self.store and name in _FIXED_BY_STORE)
        ]

    def _points(self, sweep: Sweep, n_workers: int) -> Iterator[Point]:
        doubling = [2**power for power in range(n_workers.bit_length())]
        values = sorted(set(sweep.values or [*doubling, n_workers]))
        base = {"landmarks": 0, "workers": n_workers, **PRESETS[self.preset].base, **sweep.at}
        if self.store:
            n_rows = self.store["rows"]
            own = {"weak": max(1, n_rows // values[-1]), "landmarks": min(n_rows, base["rows"])}
            base |= {**self.store, "rows": own.get(sweep.name, n_rows)}
        for value in values:
            sizes = {**base, **self.at, SWEEPS[sweep.name]: value}
            sizes["rows"] *= value if sweep.name == "weak" else 1
            for method in dict.fromkeys(self.methods or sweep.methods):
                if method not in WITHOUT_KERNEL or not sizes["landmarks"]:
                    for repeat in range(self.repeats):
                        yield Point(**sizes, repeat=repeat, method=method)

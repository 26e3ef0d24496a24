"""The sweeps and their presets. `--help` imports this module, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field

KIND = "scaling"
PEER, ADDITIVE = "dask-ml", "additive"
METHODS = {
    "elor": "ELOR",
    "incremental": "ELOR, incremental solver",
    "single": "single model",
    PEER: "dask-ml one-versus-all",
    ADDITIVE: "ELOR, additive members",
}
WITHOUT_KERNEL = (PEER, ADDITIVE)
SIZES = ("rows", "features", "levels", "landmarks", "workers")
# Each sweep and the size that it varies. `weak` keeps the rows of each worker as it adds workers.
SWEEPS = {**{size: size for size in SIZES}, "weak": "workers"}


@dataclass(frozen=True)
class Sweep:
    """`at` overrides the preset's fixed sizes. Empty `values` means 1, 2, 4... workers."""

    name: str
    values: tuple[int, ...] = ()
    methods: tuple[str, ...] = ("elor", "incremental", "single", PEER)  # additive fits are slow
    at: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepPreset:
    base: Mapping[str, int]  # the sizes that stay fixed
    sweeps: tuple[Sweep, ...]


_K, _M = 1000, 1_000_000
_ELOR, _NEWTON = ("elor",), ("elor", "single")

PRESETS = {
    "quick": SweepPreset(
        {"rows": 600 * _K, "features": 10, "levels": 5},
        (Sweep("rows", (300 * _K, 600 * _K)), Sweep("workers", methods=_ELOR)),
    ),
    "laptop": SweepPreset(
        {"rows": _M, "features": 50, "levels": 5},
        (
            Sweep("rows", (_M, 2 * _M, 4 * _M)),
            Sweep("features", (10, 50, 100)),
            Sweep("levels", (3, 5, 10)),
            Sweep("landmarks", (50, 100, 200), _NEWTON, {"rows": 500 * _K, "features": 10}),
            Sweep("workers", methods=_NEWTON, at={"rows": 4 * _M}),
            Sweep("weak", methods=_NEWTON, at={"rows": 2 * _M}),
        ),
    ),
    "large": SweepPreset(
        {"rows": 20 * _M, "features": 50, "levels": 5},
        (
            Sweep("rows", (4 * _M, 10 * _M, 20 * _M, 40 * _M), _ELOR),
            Sweep("workers", methods=_ELOR),
            Sweep("weak", methods=_ELOR),
        ),
    ),
}

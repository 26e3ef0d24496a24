"""The settings of a run, and the presets."""

from dataclasses import asdict, dataclass
from typing import Any

from elor_dask._version import __version__

KIND = "paper"
N_FOLDS = 5
_DECADES = (1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0, 1000.0)


@dataclass(frozen=True)
class Protocol:
    """All that a result depends on, apart from its rows. The defaults are the paper's.

    Each grid runs from the most regularised model to the least, because a tie goes to the first.
    `landmarks` caps every kernel method. With None, each training row is a landmark.
    """

    gamma: tuple[float, ...] = _DECADES
    svm_C: tuple[float, ...] = _DECADES
    u: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4)
    discriminant_C: tuple[float, ...] = (0.1, 1.0, 10.0)
    logistic_C: tuple[float, ...] = (0.01, 0.1, 1.0, 10.0, 100.0)
    leaf_rows: tuple[int, ...] = (20, 10, 5, 2)
    hidden_units: tuple[int, ...] = (5, *range(10, 101, 10))
    rounds: tuple[int, ...] = (25, 50, 100)
    landmarks: int | None = None
    seed: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed."""
        return asdict(self) | {"release": __version__}


@dataclass(frozen=True)
class Preset:
    protocol: Protocol
    splits: int | None  # None is all that a set has


PRESETS = {
    "quick": Preset(
        Protocol(
            gamma=(0.01, 0.1),
            svm_C=(1.0, 100.0),
            u=(1e-1, 1e-3),
            logistic_C=(0.1, 10.0),
            leaf_rows=(10, 2),
            hidden_units=(10, 50),
            rounds=(25,),
            landmarks=100,
        ),
        splits=1,
    ),
    "reduced": Preset(Protocol(gamma=_DECADES[:4], svm_C=_DECADES[2:], landmarks=300), splits=10),
    "full": Preset(Protocol(), splits=None),
}

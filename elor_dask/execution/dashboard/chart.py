"""Lay out the members' convergence on a logarithmic axis, for the page to draw as SVG."""

from colorsys import hls_to_rgb
from dataclasses import dataclass
from math import ceil, floor, log10

from elor_dask.execution.dashboard.status import JobStatus

WIDTH, HEIGHT = 620, 300
LEFT, RIGHT, TOP, BOTTOM = 60, WIDTH - 30, 12, HEIGHT - 30
_NEAREST = 1e-8  # anything closer to the optimum is drawn here
_MOST_TICKS = 8


@dataclass(frozen=True)
class Line:
    member: str
    colour: str
    points: list[tuple[float, float]]
    latest: float


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart_of(job: JobStatus) -> Chart:
    heights = {
        member: {step: log10(max(distance, _NEAREST)) for step, distance in found.items()}
        for member, found in job.distances.items()
    }
    every = [height for found in heights.values() for height in found.values()]
    low, high = floor(min([-2, *every])), ceil(max([1, *every]))

    def x(step: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step + 0.5) / len(job.steps), 1)

    def y(height: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (height - low) / (high - low), 1)

    lines = [
        Line(
            member,
            _colour(index / max(1, len(heights) - 1)),
            [(x(step), y(height)) for step, height in found.items()],
            job.distances[member][max(found)],
        )
        for index, (member, found) in enumerate(heights.items())
    ]
    return Chart(
        lines,
        [(x(step), job.steps[step]) for step in _spaced(range(len(job.steps)))],
        [(y(power), f"{10.0**power:g}") for power in _spaced(range(low, high + 1))],
    )


def _spaced(values: range) -> range:
    return values[:: max(1, ceil(len(values) / _MOST_TICKS))]


def _colour(rank: float) -> str:
    """From blue for the lowest level to red for the highest."""
    return "#" + bytes(round(255 * part) for part in hls_to_rgb(0.64 * (1 - rank), 0.4, 0.7)).hex()

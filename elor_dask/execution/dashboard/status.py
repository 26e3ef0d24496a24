"""What each job has done so far, put together from its events."""

import re
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from distributed import SchedulerPlugin

TOPIC = "elor"
_MOST_JOBS = 20
_PASS = re.compile(r"\b(pass|check columns|evaluate)\b|^predict$")
_ROUND = "rows to "


@dataclass
class StageStatus:
    """Times are the client's, so that the scheduler's clock need not agree with it."""

    name: str
    began: float = 0.0
    n_tasks: int = 0
    n_rows: int | None = None
    done: int = 0
    seconds: float = 0.0
    replayed: bool = False

    @property
    def is_whole(self) -> bool:
        return self.done >= self.n_tasks

    @property
    def rows_per_second(self) -> float | None:
        if not (self.n_rows and self.done and self.seconds > 0):
            return None
        return self.n_rows * self.done / self.n_tasks / self.seconds


@dataclass
class JobStatus:
    """`distances` has each member's distance to its optimum, in standard errors, by step."""

    title: str
    client: str
    outcome: str = "running"
    stages: list[StageStatus] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    distances: dict[str, dict[int, float]] = field(default_factory=dict)

    def update(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "started":
                facts = event["stage"], event["time"], event["n_tasks"], event["n_rows"]
                self.stages.append(StageStatus(*facts))
            case "replayed":
                self.stages.append(StageStatus(event["stage"], replayed=True))
            case "advanced" | "finished" if self.stages:
                stage = self.stages[-1]
                stage.done, stage.seconds = event["done"], event["time"] - stage.began
            case "stepped" if self.stages:
                for member, distance in zip(event["members"], event["decrement"], strict=False):
                    if isfinite(distance):
                        self.distances.setdefault(member, {})[len(self.steps)] = distance
                self.steps.append(self.stages[-1].name)
            case "ended":
                self.outcome = event["outcome"]

    @property
    def n_passes(self) -> int:
        """The finished stages that read all of X. The incremental solver's rounds make one."""
        whole = sum(stage.is_whole and bool(_PASS.search(stage.name)) for stage in self.stages)
        streamed = any(stage.name.startswith(_ROUND) for stage in self.stages)
        return whole + (streamed and self.outcome == "finished")

    @property
    def rows_per_second(self) -> float | None:
        """Of the latest stage that has a rate."""
        return next(filter(None, (stage.rows_per_second for stage in self.stages[::-1])), None)


class JobLog(SchedulerPlugin):
    """Follows the events as they come, because the scheduler's own log keeps only the latest."""

    name = "elor-jobs"

    def __init__(self) -> None:
        self.by_job: dict[str, JobStatus] = {}

    def log_event(self, topic: str, msg: Any) -> None:
        for event in msg if topic == TOPIC else ():
            new = JobStatus(event["title"], event["client"])
            self.by_job.setdefault(event["job"], new).update(event)
        for key in list(self.by_job)[:-_MOST_JOBS]:
            del self.by_job[key]

    def remove_client(self, scheduler: Any, client: str) -> None:
        for job in self.by_job.values():
            if job.client == client and job.outcome == "running":
                job.outcome = "stopped"

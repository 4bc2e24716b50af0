"""The work that `run` or `resubmit` has asked for, which goes on whether or not they stay."""

from dataclasses import dataclass, field

from pilotage.wire.messages import Outlook, PlanEnded


@dataclass(slots=True, eq=False)
class Plan:
    signature: str  # Equal for requests that ask for the same work.
    has_final: bool  # Whether a command is to be run when it ends.
    ending: PlanEnded | None = None
    watchers: list[str] = field(default_factory=list)
    planner: str = ""  # The client's name of its planner, while it has one.
    planner_began: float = 0.0
    crashes: int = 0  # Of its planners, in a row.
    outlook: Outlook | None = None


@dataclass(slots=True, eq=False)
class Plans:
    current: Plan | None = None
    planners: int = 0  # How many this dispatcher has started.
    halted: PlanEnded | None = None  # Why no job can run, as found out in this turn.
    finishing: dict[int, Plan] = field(default_factory=dict)  # Their last command is running.

    @property
    def active(self) -> bool:
        return bool(self.current and self.current.planner)

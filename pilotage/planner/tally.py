"""How the jobs that a command waits for have ended."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pilotage.wire import messages as m


@dataclass
class Tally:
    expected: dict[str, int] = field(default_factory=dict)  # By step, as far as is known.
    running: set[int] = field(default_factory=set)
    ends: Counter[str] = field(default_factory=Counter)
    reused: int = 0
    # The failed jobs, by the summary of their failure.
    failures: dict[str, list[int]] = field(default_factory=dict)
    stranded: dict[str, None] = field(default_factory=dict)
    mistakes: list[str] = field(default_factory=list)
    unfinished_steps: Callable[[], list[str]] = list

    def count(self, job: int, state: str, detail: m.Detail, *, reused: bool = False) -> None:
        self.running.discard(job)
        self.ends[state] += 1
        self.reused += reused
        if state == m.FAILED:
            self.failures.setdefault(detail.get("summary", ""), []).append(job)
        elif state == m.STRANDED:
            self.stranded[detail.get("summary", "")] = None

    @property
    def exit_code(self) -> int:
        if self.mistakes:
            return 65
        if self.stranded:
            return 78
        return 1 if self.ends[m.FAILED] or self.ends[m.CANCELLED] else 0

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
    # The failed jobs, by the summary of their failure.
    failures: dict[str, list[int]] = field(default_factory=dict)
    stranded: dict[str, None] = field(default_factory=dict)
    mistakes: list[str] = field(default_factory=list)
    unfinished_steps: Callable[[], list[str]] = list

    def count(self, job: int, state: str, detail: m.Detail) -> None:
        self.running.discard(job)
        self.ends[state] += 1
        if state == m.FAILED:
            self.failures.setdefault(detail.get("summary", ""), []).append(job)
        elif state == m.STRANDED:
            self.stranded[detail.get("summary", "")] = None

    def outlook(self) -> m.Outlook:
        done, failed, cancelled = (self.ends[end] for end in (m.DONE, m.FAILED, m.CANCELLED))
        return m.Outlook(sum(self.expected.values()), done, len(self.running), failed, cancelled)

    @property
    def exit_code(self) -> int:
        if self.mistakes:
            return 65
        if self.stranded:
            return 78
        return 1 if self.ends[m.FAILED] or self.ends[m.CANCELLED] else 0

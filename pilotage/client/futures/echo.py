"""Shows what jobs print, a line at a time and each under its job's number."""

import contextlib
import sys
import threading

from pilotage.wire.messages import Output

_LONGEST = 2**16  # A longer line is shown in parts.


class Echo:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each job, by attempt and stream: how much has come, and its unfinished last line.
        self._jobs: dict[int, dict[tuple[int, int], tuple[int, bytes]]] = {}

    def add(self, output: Output) -> None:
        with self._lock:
            self._add(output)

    def _add(self, output: Output) -> None:
        streams = self._jobs.setdefault(output.job, {})
        seen, rest = streams.get((output.attempt, output.stream), (0, b""))
        text = rest + output.data[max(0, seen - output.offset) :]  # A worker may send it twice.
        cut = text.rfind(b"\n") + 1 or (len(text) if len(text) > _LONGEST else 0)
        streams[output.attempt, output.stream] = (
            max(seen, output.offset + len(output.data)),
            text[cut:],
        )
        _show(output.job, output.stream, text[:cut])

    def end(self, jobs: list[int]) -> None:
        with self._lock:
            for job in jobs:
                for (_, stream), (_, rest) in self._jobs.pop(job, {}).items():
                    _show(job, stream, rest)


def _show(job: int, stream: int, text: bytes) -> None:
    lines = text.decode(errors="replace").removesuffix("\n").split("\n") if text else []
    with contextlib.suppress(OSError, ValueError, AttributeError):  # There may be no such stream.
        file = sys.stdout if stream == 1 else sys.stderr
        file.write("".join(f"[job {job}] {line}\n" for line in lines))
        file.flush()

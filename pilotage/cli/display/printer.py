"""Copies jobs' output from a run to our own streams."""

import codecs
import sys
from base64 import b64decode

from pilotage.cli.display.terminal import plain
from pilotage.inspection import wording
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Job, Printed


class Printer:
    """A pipe gets the exact bytes. A terminal gets text without control characters."""

    def __init__(self, query: Query, attempt: int | None, *, headings: bool) -> None:
        self.printed = False
        self._query, self._attempt, self._headings = query, attempt, headings
        self._places: dict[tuple[int, int], tuple[int, int]] = {}  # Attempt and offset.
        self._raised: set[int] = set()  # The attempts whose traceback has been printed.
        self._heading = ""
        self._mid_line = False
        self._decoders = {n: codecs.getincrementaldecoder("utf-8")("replace") for n in (1, 2)}

    def catch_up(self, job: Job) -> bool:
        """Print what is new, and say whether more may come."""
        if job["state"] == "done" and not job["printed"]:
            return False  # This spares two queries for most jobs of a large run.
        # Both streams are complete if the job had ended before the first was read.
        states = [self._copy(job, stream) for stream in (1, 2)]
        if states[0] in ("waiting", "running"):
            return True
        if states[0] == "failed" and not self._attempt:
            details = self._query("job", id=job["id"])
            last = [] if details["command"] else details["attempts"][-1:]  # A call's exception.
            for attempt in last:
                if attempt["traceback"] and attempt["id"] not in self._raised:
                    self._raised.add(attempt["id"])
                    self._write(job, 2, attempt["traceback"].encode(errors="backslashreplace"))
        return False

    def _copy(self, job: Job, stream: int) -> str | None:
        attempt, offset = self._places.get((job["id"], stream), (0, 0))
        while True:
            part: Printed = self._query(
                "output", job=job["id"], attempt=self._attempt, stream=stream, offset=offset
            )
            if offset and part["attempt"] != attempt:  # A new attempt has begun.
                offset = 0
                continue
            self._write(job, stream, b64decode(part["data"]))
            attempt, stuck, offset = part["attempt"], part["next"] <= offset, part["next"]
            if stuck or offset >= part["size"]:
                self._places[job["id"], stream] = attempt, offset
                return part["state"]

    def _write(self, job: Job, stream: int, data: bytes) -> None:
        if not data:
            return
        self.printed = True
        if self._headings and (heading := f"==> {wording.label(job)} <==") != self._heading:
            self._heading = heading
            print("\n" * self._mid_line + plain(heading), flush=True)
        target = sys.stdout if stream == 1 else sys.stderr
        if target.isatty():
            text = self._decoders[stream].decode(data)
            target.write(plain(text.replace("\r\n", "\n").replace("\r", "\n")))
        else:
            target.buffer.write(data)
        target.flush()
        self._mid_line = not data.endswith(b"\n")

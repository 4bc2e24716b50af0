"""What one attempt prints on one stream: whole up to a cap, and then only its end. No I/O."""

from pilotage.wire.messages import Output

CAP = 16 * 2**20
TAIL = 2**18
_PIECE = 2**18
_LAST_WORDS = 2**13


class OutputBuffer:
    def __init__(self, job: int, attempt: int, stream: int) -> None:
        self._name = job, attempt, stream
        self._total = 0
        self._sent = 0
        self._unsent = bytearray()
        self._tail = bytearray()
        self.last_words = b""  # The very end, for the report of a crash.

    def add(self, data: bytes) -> None:
        self.last_words = (self.last_words + data[-_LAST_WORDS:])[-_LAST_WORDS:]
        room = max(0, CAP - self._total)
        self._total += len(data)
        self._unsent += data[:room]
        self._tail += data[room:]
        del self._tail[:-TAIL]

    def take(self, last: bool) -> list[Output]:
        if last:
            if missing := max(0, self._total - CAP - TAIL):
                note = f"\n[pilotage: over {CAP >> 20} MiB, so {missing:,} bytes are left out]\n"
                self._unsent += note.encode()
            self._unsent += self._tail
        data, self._unsent = bytes(self._unsent), bytearray()
        offset, self._sent = self._sent, self._sent + len(data)
        cuts = range(0, len(data), _PIECE)
        return [Output(*self._name, offset + cut, data[cut : cut + _PIECE]) for cut in cuts]

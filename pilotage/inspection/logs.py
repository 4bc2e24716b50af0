"""What one job has printed, as text."""

from base64 import b64decode

from pilotage.ledger.pages import Query


def printed(query: Query, job: int) -> str:
    """The stdout and then the stderr of its latest attempt."""
    attempt, streams = None, []
    for stream in (1, 2):
        data, offset = bytearray(), 0
        while True:
            part = query("output", job=job, attempt=attempt, stream=stream, offset=offset)
            data += b64decode(part["data"])
            attempt, before, offset = part["attempt"], offset, part["next"]
            if offset >= part["size"] or offset == before:
                break
        streams.append(data.decode(errors="replace"))
    return "".join(streams)

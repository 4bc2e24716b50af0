"""Messages as bytes, without any I/O and without pickle.

A frame is two 32-bit lengths, a JSON head and a binary tail. The head is the message's name and
its fields; a field that holds bytes stands there as a length, and its content goes in the tail.
"""

import json
import struct
from itertools import accumulate
from typing import Any, Optional, Union, get_args, get_origin

from pilotage.wire.messages import Message

MAX_FRAME = 64 * 2**20
"""Large values travel as blobs, in chunks, so only a mistake comes near this."""

_LENGTHS = struct.Struct("!II")
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Message)}
# In any one message, the fields with these names are equally long.
_COLUMNS = {
    *("jobs", "keys", "fences", "attempts", "specs", "payloads", "extras"),
    *("verdicts", "states", "starts", "durations", "peaks", "results", "details"),
}
_ANY = {dict, list, str, int, float, bool, type(None)}
_from_json = json.JSONDecoder().raw_decode
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class FrameError(Exception):
    """These bytes are not a message, or this message is too large to send."""


def _json_types(annotation: Any) -> set[type]:
    if annotation is Any:
        return _ANY
    origin = get_origin(annotation) or annotation
    if origin is Union:
        return {kind for option in get_args(annotation) for kind in _json_types(option)}
    if origin is float:
        return {float, int}
    if origin is bytes:
        return {int}
    return {dict} if issubclass(origin, dict) else {origin}


class _Layout:
    """Where one kind of message has bytes and columns, and what its fields must hold."""

    def __init__(self, kind: Any) -> None:
        fields = list(kind.__annotations__.items())
        self.defaults = [kind._field_defaults.get(name, ...) for name, _ in fields]
        self.types = [_json_types(held) for _, held in fields]
        self.lists = [
            (i, _json_types(get_args(held)[0]))
            for i, (_, held) in enumerate(fields)
            if get_origin(held) is list
        ]
        self.binary = [i for i, (_, held) in enumerate(fields) if held in (bytes, list[bytes])]
        self.columns = [i for i, (name, _) in enumerate(fields) if name in _COLUMNS]

    def admits(self, fields: Any) -> bool:
        if type(fields) is not list or len(fields) != len(self.types):
            return False
        if not all(map(set.__contains__, self.types, map(type, fields))):
            return False
        for index, items in self.lists:
            if not items.issuperset(map(type, fields[index])):
                return False
        return len(set(map(len, map(fields.__getitem__, self.columns)))) <= 1


_layouts: dict[type, _Layout] = {}


def _layout(kind: type) -> _Layout:
    return _layouts.get(kind) or _layouts.setdefault(kind, _Layout(kind))


def encode(message: Message) -> bytes:
    fields: list[Any] = list(message)
    tail: list[bytes] = []
    for index in _layout(type(message)).binary:
        value = fields[index]
        if isinstance(value, list):
            tail += value
            fields[index] = list(map(len, value))
        else:
            tail.append(value)
            fields[index] = len(value)
    head = _to_json([type(message).__name__, fields]).encode()
    size = sum(map(len, tail))
    if len(head) + size > MAX_FRAME:
        raise FrameError(f"a {type(message).__name__} message is over {MAX_FRAME >> 20} MiB")
    return b"".join([_LENGTHS.pack(len(head), size), head, *tail])


def _decode(head: bytes, tail: bytes) -> Message:
    try:
        text = head.decode()
        (name, fields), end = _from_json(text)
        kind = _KINDS[name]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FrameError("not a Pilotage message") from error
    layout = _layout(kind)
    if type(fields) is list and len(fields) < len(layout.types):
        # A spool or a ledger of an earlier release lacks the fields that were added since.
        fields += [0 if value == b"" else value for value in layout.defaults[len(fields) :]]
    if end != len(text) or not layout.admits(fields):
        raise FrameError(f"a malformed {name} message")
    offset = 0
    for index in layout.binary:
        many = type(fields[index]) is list
        sizes = fields[index] if many else [fields[index]]
        if min(sizes, default=0) < 0:
            raise FrameError(f"a {name} message with a negative length")
        cuts = list(accumulate(sizes, initial=offset))
        parts = [tail[start:stop] for start, stop in zip(cuts, cuts[1:])]
        fields[index], offset = parts if many else parts[0], cuts[-1]
    if offset != len(tail):
        raise FrameError(f"a {name} message whose lengths do not add up")
    message: Message = kind._make(fields)
    return message


class Decoder:
    """Turns a stream of bytes, cut anywhere, back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> Optional[Message]:
        """The next message, or None until all of it has been fed."""
        buffer = self._buffer
        if len(buffer) < _LENGTHS.size:
            return None
        head, tail = _LENGTHS.unpack_from(buffer)
        if head + tail > MAX_FRAME:
            raise FrameError(f"a frame of {head + tail} bytes is over {MAX_FRAME >> 20} MiB")
        middle = _LENGTHS.size + head
        if len(buffer) < middle + tail:
            return None
        with memoryview(buffer) as view:
            parts = bytes(view[_LENGTHS.size : middle]), bytes(view[middle : middle + tail])
        del buffer[: middle + tail]
        return _decode(*parts)

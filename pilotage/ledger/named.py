"""Stores a Context or a Spec by the names of its fields, so that a later release can add some."""

import json
from base64 import b64decode, b64encode
from typing import TypeVar

from pilotage.wire.frames import Decoder
from pilotage.wire.messages import Context, Spec

_Named = TypeVar("_Named", Context, Spec)


def dump(definition: Context | Spec) -> str:
    return json.dumps(definition._asdict(), default=lambda data: b64encode(data).decode())


def load(kind: type[_Named], text: str) -> _Named:
    fields = json.loads(text)
    for name in fields:
        if kind.__annotations__[name] is bytes:
            fields[name] = b64decode(fields[name])
    return kind(**fields)


def fields_of(frame: bytes) -> str:
    """Converts a definition as format 1 stored it."""
    decoder = Decoder()
    decoder.feed(frame)
    definition = decoder.pop()
    assert isinstance(definition, Context | Spec)
    return dump(definition)

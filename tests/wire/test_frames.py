import json
import struct
from typing import Any, Union, get_args, get_origin, is_typeddict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotage.wire import frames
from pilotage.wire.frames import Decoder, FrameError, encode
from pilotage.wire.messages import Chunk, Message

patient = settings(deadline=None, suppress_health_check=list(HealthCheck), max_examples=80)
SCALARS = {
    str: st.text(max_size=8) | st.just("caf\udce9"),
    bytes: st.binary(max_size=40),
    int: st.integers(),
    float: st.floats(allow_nan=False),
    bool: st.booleans(),
    type(None): st.none(),
}
JSON = st.recursive(
    st.one_of([values for kind, values in SCALARS.items() if kind is not bytes]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCALARS[str], inner, max_size=3),
    max_leaves=4,
)


def values(annotation, length):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return st.one_of([values(option, length) for option in arguments])
    if origin is list:
        return st.lists(values(arguments[0], length), min_size=length, max_size=length)
    if origin is dict or is_typeddict(annotation):
        return st.dictionaries(SCALARS[str], SCALARS[str], max_size=2)
    return JSON if annotation is Any else SCALARS[annotation]


@st.composite
def messages(draw):
    kind, length = draw(st.sampled_from(get_args(Message))), draw(st.integers(0, 3))
    return kind(*[draw(values(field, length)) for field in kind.__annotations__.values()])


def frame(head, tail=b""):
    head = head if isinstance(head, bytes) else json.dumps(head).encode()
    return struct.pack("!II", len(head), len(tail)) + head + tail


def decode(*pieces):
    decoder, found = Decoder(), []
    for piece in pieces:
        decoder.feed(piece)
        found += iter(decoder.pop, None)
    return found


def refused_or_well_formed(data):
    try:
        found = decode(data)
    except FrameError:
        return True
    return all(repr(decode(encode(message))) == repr([message]) for message in found)


@patient
@given(st.lists(messages(), max_size=4), st.integers(1, 60))
def test_messages_survive_being_cut_anywhere(sent, size):
    data = b"".join(map(encode, sent))
    found = decode(*[data[start : start + size] for start in range(0, len(data), size)])
    assert [(type(message), message) for message in found] == [(type(m), m) for m in sent]


@patient
@given(messages(), st.data())
def test_a_changed_byte_raises_nothing_but_a_frame_error(message, data):
    damaged = bytearray(encode(message))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    assert refused_or_well_formed(bytes(damaged))


@patient
@given(messages(), JSON, st.data())
def test_a_changed_field_raises_nothing_but_a_frame_error(message, value, data):
    whole = encode(message)
    end = 8 + struct.unpack_from("!I", whole)[0]
    name, fields = json.loads(whole[8:end])
    fields[data.draw(st.integers(0, len(fields) - 1))] = value
    assert refused_or_well_formed(frame([name, fields], whole[end:]))


@patient
@given(st.binary() | st.builds(frame, st.binary() | JSON, st.binary()))
def test_garbage_raises_nothing_but_a_frame_error(data):
    assert refused_or_well_formed(data)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"GET / HTTP/1.1\r\n", id="another protocol"),
        pytest.param(struct.pack("!II", 1, frames.MAX_FRAME), id="too large"),
        pytest.param(frame(b"[" * 200_000), id="too deep"),
        pytest.param(frame(["Kill", [[1, 2], [1]]]), id="uneven columns"),
        pytest.param(frame(["Kill", [["1"], [1]]]), id="wrong type"),
        pytest.param(frame(["Progress", [1, 1, 5]], b"four"), id="short tail"),
        pytest.param(frame(["Needs", [1, 1, [5, -1], []]], b"four"), id="negative length"),
    ],
)
def test_a_bad_frame_is_refused(data):
    with pytest.raises(FrameError):
        decode(data)


def test_a_message_over_the_limit_is_not_sent():
    with pytest.raises(FrameError, match="Chunk message is over 64 MiB"):
        encode(Chunk("digest", 0, 0, bytes(frames.MAX_FRAME)))

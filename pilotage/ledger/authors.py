"""Tells by a file's name which of the jobs that ran side by side wrote it. No I/O.

Jobs that share a folder keep out of each other's way by naming their files for their own values.
"""

import contextlib
import json
import os
import pickletools
import re
from collections.abc import Iterable
from typing import NamedTuple

_WORD = re.compile(r"[^\W_]+")
# "part007B" has the pieces part, 7 and B, so it mentions 7, and does not mention 70 or "art".
_PIECE = re.compile(r"0*([0-9]+)|[A-Z]+|[^\W_0-9A-Z]+")
_CONSTANTS = ("UNICODE", "INT", "LONG1", "FLOAT")  # In the names of pickle's instructions.

Word = tuple[str, ...]


class Author(NamedTuple):
    step: str
    values: tuple[str, ...]  # Its item's, or the texts and numbers among its arguments.
    words: frozenset[Word]  # Those in the values.


def author(step: str, payload: bytes, inputs: Iterable[str]) -> Author:
    if payload[:1] == b"{":
        fields = json.loads(payload)
        values, command = fields["variables"], fields["command"]
        texts = [text for name, text in values.items() if name != "index" or name in command]
        texts = texts or [command]
    else:
        texts = list(inputs)
        with contextlib.suppress(ValueError):  # Large arguments are stored in another form.
            for code, value, _ in pickletools.genops(payload):
                if any(kind in code.name for kind in _CONSTANTS):
                    texts.append(str(value))
    words = {word for text in texts for word in _WORD.findall(text)}
    return Author(step, tuple(texts), frozenset(map(_pieces, words)))


def _pieces(text: str) -> Word:
    return tuple(match[1] or match[0] for match in _PIECE.finditer(text))


def _mentions(path: str, job: Author) -> set[int]:
    """The places of the path's pieces that spell one of the job's words, counted from its end."""
    pieces = _pieces(os.path.splitext(path)[0])
    return {
        len(pieces) - at
        for start in range(len(pieces))
        for end in range(start + 1, len(pieces) + 1)
        if pieces[start:end] in job.words
        for at in range(start, end)
    }


def is_named_for(path: str, job: Author) -> bool:
    return bool(_mentions(os.path.basename(path), job))


def fits_better(path: str, job: Author, other: Author) -> bool:
    """Whether the path mentions all of the job that it does of the other, and more."""
    if job.step != other.step and is_named_for(path, other):
        return False  # Two steps may name their files for the same item.
    return _mentions(path, job) > _mentions(path, other)

"""Python values as bytes: functions, arguments, results and exceptions.

A small value is one pickle. A large one is a series of pickles that share a memo: its large
parts come first, each in a blob, and the value itself comes last and refers back to them. So a
part that many calls have in common is stored once, and objects that are shared between parts are
still shared when they are loaded. Large buffers, such as NumPy's, are blobs of their own.
"""

import contextlib
import functools
import io
import json
import os
import pickle
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Optional, Union

from pilotage.pickling.classes import Classes, Unpickler, restore
from pilotage.rundir.blobs import BlobStore, BlobWriter, digest_of

INLINE = 2**16
"""A pickle larger than this goes in a blob."""

SHARES_KEPT = 2**30
"""A job process keeps shares of this many stored bytes, and always the one that it used last."""

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_CONTAINERS = frozenset({tuple, list, dict})
_OUT_OF_BAND = 2**20  # A smaller buffer is cheaper to copy than to give a file.
_SPILL = 2**25  # A smaller pickle is hashed in memory, so it is not written if it is stored.
_WORTH_A_FILE = 2**10  # An item this large gets a blob if it keeps coming with a large part.
_RECENT_KEPT = 1024
_FEW = 32  # Longer containers are not searched for large parts.
_DEPTH = 5  # Nor are containers that are nested more deeply.
_SERIES = b"S"  # The first byte of a series. That of a single pickle is 0x80.
_APART = b"A"  # The first byte of what `pack_apart` gives: the job's id, a colon and a digest.
_MakePickler = Callable[..., pickle.Pickler]


class _Current(threading.local):
    packer: Optional["Packer"] = None
    source: Optional[tuple[BlobStore, Sequence[bytes]]] = None  # The arguments of `unpack`.


_current = _Current()


class Dependency:
    """Stands in a value for another job's result. The packer lists these, in `needs`."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        if (packer := _current.packer) is None:
            raise TypeError("a future can be pickled only as an argument of a job")
        packer.needs.append(self)
        return _need, (len(packer.needs) - 1,)


class Share:
    """Stands for a value that is stored once, and that each job process loads once."""

    def __init__(self, value: Any, packer: "Packer") -> None:
        data = packer.pack(value)
        if packer.needs:
            raise TypeError("a shared value cannot hold futures: pass them as arguments")
        self.digest = packer.store.put(data)
        self.blobs = [self.digest, *packer.blobs]
        self.folder = packer.store.folder

    def __reduce__(self) -> tuple[Any, ...]:
        packer = _current.packer
        if packer is None or packer.store.folder != self.folder:
            raise TypeError("a shared value can be passed only to jobs of the run that stores it")
        packer.blobs += self.blobs
        return _shared, (self.digest, self.blobs)


def is_plain(items: Iterable[Any], depth: int = 3) -> bool:
    """Whether these are short atoms, or a few levels of short built-in containers of such."""
    for item in items:
        kind = type(item)
        if kind is str or kind is bytes:
            if len(item) > INLINE:
                return False
        elif kind not in ATOMS:
            if kind not in _CONTAINERS or len(item) > _FEW or not depth:
                return False
            if not is_plain((*item, *item.values()) if kind is dict else item, depth - 1):
                return False
    return True


def _contents(value: Any) -> Sequence[Any]:
    """What a short container, a closure or a partial holds."""
    kind = type(value)
    if kind in _CONTAINERS and len(value) <= _FEW:
        return list(value.values() if kind is dict else value)
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is types.FunctionType:
        with contextlib.suppress(ValueError):  # An empty cell.
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return [*held, *(value.__defaults__ or ())]
    return ()


class _Large(Exception):
    """Ends a pickling that has outgrown `INLINE`."""


class _SmallSink(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > INLINE:
            raise _Large
        return super().write(data)


class _BlobSink:
    """Takes pickles one after another, and stores the large ones."""

    def __init__(self, store: BlobStore, recurring: bool) -> None:
        self.writer: Optional[BlobWriter] = None
        self._recurring = recurring
        self._store = store
        self._pieces: list[Any] = []
        self._copied = 0

    def write(self, data: Any) -> None:
        piece = data if type(data) is bytes else pickle.PickleBuffer(data).raw()
        self._pieces.append(piece)
        if len(piece) < _OUT_OF_BAND:  # A larger piece is the user's own object, not a copy.
            self._copied += len(piece)
        if self._copied > _SPILL:
            self._spill()

    def _spill(self) -> BlobWriter:
        self.writer = self.writer or self._store.writer()
        for piece in self._pieces:
            self.writer.write(piece)
        self._pieces, self._copied = [], 0
        return self.writer

    def cut(self, inline: int) -> Union[bytes, str]:
        """What was written since the last cut, or its digest if it is larger than `inline`."""
        if self.writer is not None:
            writer, self.writer = self._spill(), None
            return writer.commit()
        pieces, self._pieces, self._copied = self._pieces, [], 0
        size = sum(map(len, pieces))
        if size <= inline:
            return b"".join(pieces)
        if self._recurring and size <= _SPILL and set(map(type, pieces)) == {bytes}:
            digest = _recent_digest(*pieces)
            if self._store.has(digest):
                return digest
        return self._store.put(*pieces)


@functools.lru_cache(4)
def _recent_digest(*pieces: bytes) -> str:
    """Comparing an argument with the last call's is much quicker than hashing it again."""
    return digest_of(pieces)


_recent_hashes: set[int] = set()


def _recurs(data: bytes) -> bool:
    """Whether this pickle was seen lately. A wrong answer only changes where it is stored."""
    if hash(data) in _recent_hashes:
        return True
    if len(_recent_hashes) >= _RECENT_KEPT:
        _recent_hashes.clear()
    _recent_hashes.add(hash(data))
    return False


class Packer:
    """Packs one value, and lists the blobs and the jobs that it refers to."""

    def __init__(self, store: BlobStore, pickler: Optional[_MakePickler] = None) -> None:
        from pilotage.pickling.pickler import Pickler

        self._pickler = pickler or Pickler
        self.store = store
        self.blobs: list[str] = []
        self.needs: list[Any] = []
        # Each large part, with the digests stored up to its end. Equal digests mean equal parts.
        self.parts: list[tuple[Any, tuple[str, ...]]] = []

    def pack(self, value: Any, *, split: bool = False) -> bytes:
        """With `split`, the large items of a short container are stored apart from the rest."""
        outer, _current.packer = _current.packer, self
        try:
            data = self._small(value)
            if data is None:
                companions: list[Any] = []
                found = self._large_parts(value, _DEPTH, companions) if split else ()
                parts = list({id(part): part for part in found}.values())
                self.blobs, self.needs = [], []
                data = self._series(parts[:_FEW], companions[:_FEW], value)
            self.blobs = list(dict.fromkeys(self.blobs))
            return data
        finally:
            _current.packer = outer

    def culprit(self, named: dict[str, Any]) -> str:
        """After a failure, a sentence that says which part of these values is at fault, or ""."""
        from pilotage.pickling import blame

        outer, _current.packer = _current.packer, self
        try:
            with open(os.devnull, "wb") as nowhere:
                return blame.culprit(named, lambda value: self._pickler(nowhere, 5).dump(value))
        finally:
            _current.packer = outer

    def _small(self, value: Any) -> Optional[bytes]:
        sink = _SmallSink()
        try:
            self._pickler(sink, 5).dump(value)
        except _Large:
            return None
        return sink.getvalue()

    def _large_parts(self, large: Any, depth: int, companions: list[Any]) -> Iterator[Any]:
        """Also adds to `companions` the smaller items beside them that earlier values had too."""
        items = {id(item): item for item in _contents(large)} if depth else {}
        pickled = [(item, self._small(item)) for item in items.values()]
        found = [item for item, data in pickled if data is None]
        for item, data in pickled if found else ():
            if data is None:
                yield from self._large_parts(item, depth - 1, companions)
            elif len(data) >= _WORTH_A_FILE and _recurs(data):
                companions.append(item)
        if not found and depth < _DEPTH:
            yield large

    def _series(self, parts: list[Any], companions: list[Any], value: Any) -> bytes:
        buffers: list[str] = []
        pickles: list[str] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _OUT_OF_BAND:
                return True
            buffers.append(self.store.put(buffer.raw()))
            return False

        sink = _BlobSink(self.store, recurring=bool(parts))
        pickler = self._pickler(sink, 5, buffer_callback=in_band)
        try:
            for part in parts:
                pickler.dump(part)
                pickles.append(str(sink.cut(0)))
                self.parts.append((part, (*pickles, *buffers)))
            for companion in companions:
                pickler.dump(companion)
                pickles.append(str(sink.cut(0)))
            pickler.dump(value)
            last = sink.cut(INLINE)
        finally:
            if sink.writer is not None:
                sink.writer.close()
        if isinstance(last, str):
            pickles, last = [*pickles, last], b""
        self.blobs += pickles + buffers
        return b"".join([_SERIES, json.dumps([pickles, buffers]).encode(), b"\n", last])


def pack(value: Any, store: BlobStore) -> tuple[bytes, list[str]]:
    """The value as bytes, and the digests of the blobs that those refer to."""
    if is_plain((value,)) and len(data := pickle.dumps(value, 5)) <= INLINE:
        return data, []
    packer = Packer(store)
    data = packer.pack(value)
    if packer.needs:
        raise TypeError("a future can be pickled only as an argument of a job")
    return data, packer.blobs


def pack_apart(value: Any, store: BlobStore, job: int) -> tuple[bytes, list[str]]:
    """Like `pack`, but a large value is one blob that no other job has, and so may be removed."""
    if is_plain((value,)) and len(data := pickle.dumps(value, 5)) <= INLINE:
        return data, []
    packer = Packer(store)
    if small := packer._small(value):
        return small, []
    with store.writer() as writer:
        writer.write(b"%b%d\n%b" % (pickle.INT, job, pickle.POP))  # An unpickler skips this.
        packer._pickler(writer, 5).dump(value)
        digest = writer.commit()
    return b"%b%d:%b" % (_APART, job, digest.encode()), [digest]


def blobs_of(data: bytes) -> list[str]:
    """The blobs that hold a packed value's own pickles and buffers."""
    if data[:1] == _APART:
        return [data.partition(b":")[2].decode()]
    pickles, buffers = ([], []) if is_inline(data) else json.loads(data[1:].partition(b"\n")[0])
    return [*pickles, *buffers]


def is_apart(data: bytes, job: int) -> bool:
    """Whether this job packed it with `pack_apart`. A parent's result may be its child's."""
    return data.startswith(b"%b%d:" % (_APART, job))


def pack_around(value: Any, buffers: list[str]) -> bytes:
    """Pack a value whose `PickleBuffer`s stand, in order, for blobs that are stored already."""
    data = pickle.dumps(value, 5, buffer_callback=lambda _: False)
    return b"".join([_SERIES, json.dumps([[], buffers]).encode(), b"\n", data])


def is_inline(data: bytes) -> bool:
    """Whether a packed value holds its own pickle, and so is cheap to load."""
    return data[:1] not in (_SERIES, _APART)


class _SwitchableFile:
    """Lets one unpickler, and so one memo, read several files in turn."""

    file: BinaryIO

    def read(self, size: int) -> bytes:
        return self.file.read(size)

    def readinto(self, buffer: Any) -> int:
        return int(self.file.readinto(buffer))  # type: ignore[attr-defined]

    def readline(self) -> bytes:
        return self.file.readline()


def unpack(
    data: bytes, store: BlobStore, needs: Sequence[bytes] = (), classes: Optional[Classes] = None
) -> Any:
    """A fresh copy of a packed value. `needs` are the packed results of its dependencies.

    A class that this process knows stays as it is, unless `classes` is given: then it becomes what
    it was when the value was packed, and is noted there.
    """
    if not data:
        return None  # The result of a command whose output is not captured.
    outer, _current.source = _current.source, (store, needs)
    try:
        if (kind := data[:1]) == _SERIES:
            return _load_series(data, store, classes)
        with store.open(*blobs_of(data)) if kind == _APART else io.BytesIO(data) as file:
            unpickler = Unpickler(file)
            unpickler.classes = classes
            return unpickler.load()
    finally:
        _current.source = outer


def _load_series(data: bytes, store: BlobStore, classes: Optional[Classes]) -> Any:
    head, _, last = data[1:].partition(b"\n")
    pickles, buffers = json.loads(head)
    reader = _SwitchableFile()
    unpickler = Unpickler(reader, buffers=(_read(store, digest) for digest in buffers))
    unpickler.classes = classes
    for digest in pickles:
        with store.open(digest) as reader.file:
            value = unpickler.load()
    reader.file = io.BytesIO(last)
    return unpickler.load() if last else value


def _read(store: BlobStore, digest: str) -> bytearray:
    with store.open(digest) as file:
        buffer = bytearray(store.size(digest))
        file.readinto(buffer)  # type: ignore[attr-defined]
    return buffer


def _source() -> tuple[BlobStore, Sequence[bytes]]:
    if _current.source is None:
        raise pickle.UnpicklingError("this value can be loaded only by a job of its run")
    return _current.source


# Stored pickles name the functions below, so their names and arguments are part of the format.


def call_each(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*arguments) for arguments in calls]


def _need(index: int) -> Any:
    store, needs = _source()
    return unpack(needs[index], store, (), {})


_shares: "OrderedDict[str, tuple[Any, int, Classes]]" = OrderedDict()


def _shared(digest: str, blobs: list[str]) -> Any:
    if digest in _shares:
        _shares.move_to_end(digest)
        value, _, classes = _shares[digest]
        restore(classes)
        return value
    store, _ = _source()
    size = sum(map(store.size, blobs))
    while _shares and size + sum(held for _, held, _ in _shares.values()) > SHARES_KEPT:
        _shares.popitem(last=False)
    classes = {}
    with store.open(digest) as file:
        value = unpack(file.read(), store, (), classes)
    _shares[digest] = value, size, classes
    return value

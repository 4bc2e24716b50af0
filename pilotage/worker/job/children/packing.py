"""Packs a child's call, and takes the digest by which a repeated parent finds it again."""

import functools
import hashlib
import operator
import pickle
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle

from pilotage.pickling import modules, values
from pilotage.rundir.blobs import BlobStore

_SET_OPCODES = (pickle.EMPTY_SET, pickle.FROZENSET)


class Call(NamedTuple):
    step: str
    function: bytes
    function_blobs: list[str]
    payload: bytes
    blobs: list[str]
    needs: list[Any]  # The futures among its arguments.
    digest: bytes


class _SortedSets(cloudpickle.Pickler):  # type: ignore[misc]
    """The order of a set differs from one process to the next, and must not change a digest."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) not in (set, frozenset):
            return None
        return type(value).__name__, sorted(value, key=repr)


def _pack(value: Any, store: BlobStore) -> tuple[bytes, values.Packer, bytes]:
    packer = values.Packer(store)
    data = steady = packer.pack(value, split=True)
    if not packer.blobs and any(opcode in data for opcode in _SET_OPCODES):
        steady = values.Packer(store, _SortedSets).pack(value)
    return data, packer, hashlib.sha256(steady).digest()


def pack(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    changes: Sequence[Any],
    store: BlobStore,
) -> Call:
    """`changes` are what the script changed in its modules, which the child must see as well."""
    named = function
    while isinstance(named, functools.partial):
        named = named.func
    step = str(getattr(named, "__name__", type(named).__name__))
    if changes:
        function, args = modules.call_with, (changes, function, *args)
    # A job process keeps a function for later jobs, so anything that holds state is an argument.
    elif type(function) is not types.FunctionType or function.__closure__:
        function, args = operator.call, (function, *args)
    packed, first, function_digest = _pack(function, store)
    if first.needs:
        raise TypeError("a future must be an argument of the function, and not a global of it")
    payload, second, call_digest = _pack((args, kwargs), store)
    digest = function_digest + call_digest
    return Call(step, packed, first.blobs, payload, second.blobs, second.needs, digest)

"""The picklers of a script's functions and arguments."""

import functools
import marshal
import pkgutil
import weakref
from types import CodeType
from typing import Any

import cloudpickle

from pilotage.client.identity.code import random_function
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.pickling.classes import set_id
from pilotage.pickling.values import Packer, cached
from pilotage.rundir.blobs import BlobStore

_named: weakref.WeakSet[type] = weakref.WeakSet()
_CACHED = type(functools.cache(abs))


def packer(store: BlobStore, lasting: bool) -> Packer:
    """`lasting` is whether a later run of the script may read the job's result."""
    return Packer(store, _LastingPickler if lasting else _Pickler)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value, 2),)
        if isinstance(value, _CACHED) and _is_local(value):  # It would be sent by its name alone.
            return cached, (value.__wrapped__, value.cache_parameters())
        if name := random_function(value):  # With copies of its generator, all jobs draw alike.
            return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


class _LastingPickler(_Pickler):
    """Makes a result from an earlier run of a script an instance of this run's class.

    A class of `__main__` is pickled under its fingerprint as its id, which the next run knows too.
    """

    def reducer_override(self, value: Any) -> Any:
        scripts = issubclass(type(value), type) and value.__module__ == "__main__"
        # A function may make many classes that look alike, and those must stay apart.
        if scripts and "<locals>" not in value.__qualname__ and value not in _named:
            set_id(value, fingerprint(value).hex()[:32])
            _named.add(value)
        return super().reducer_override(value)


def _is_local(function: Any) -> bool:
    return function.__module__ == "__main__" or "<" in getattr(function, "__qualname__", "<")

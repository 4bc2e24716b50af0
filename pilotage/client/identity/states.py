"""Tells whether a value has changed within this process, much faster than a fingerprint could."""

import functools
import hashlib
import mmap
import os
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CODE = (FunctionType, type, ModuleType, type(functools.cache(abs)))


def global_generator(value: Any) -> str | None:
    """The name of the generator behind `random.random` or `numpy.random.rand`, if this is one."""
    for module, function in (("random", "random"), ("numpy.random", "rand")):
        method = getattr(sys.modules.get(module), function, None)
        if value is getattr(method, "__self__", method) and value is not None:
            return f"{module}:{function}.__self__"
    return None


def unseeded_generator(value: Any) -> str | None:
    """The same, unless the script is known to have seeded it. NumPy keeps no seed sequence then."""
    if (name := global_generator(value)) and name.startswith("numpy"):
        bits = sys.modules["numpy.random"].get_bit_generator()
        return None if bits.seed_seq is None else name
    return name


class State:
    """A value as it is now. `held` are the code and the unpicklable objects in it."""

    __slots__ = ("_digest", "held", "identity", "mutable", "size")

    def __init__(self, value: Any) -> None:
        self._digest: object
        self.held: list[Any] = []  # Keeping these keeps their ids, in the digest, from reuse.
        self.identity = id(value)
        self.size = 0
        # A descriptor, such as a database model's column, is part of its class's code.
        is_code = issubclass(type(value), _CODE) or hasattr(type(value), "__get__")
        self.mutable = type(value) not in _ATOMS and not is_code
        if type(value) in _ATOMS:
            self._digest = type(value), value if value == value else "nan"
            self.size = sys.getsizeof(value)
        elif not self.mutable:
            self._digest, self.held = id(value), [value]
        else:
            self._read(value)

    def _read(self, value: Any) -> None:
        sink = _Sink()
        pickler = _Pickler(sink, 5)
        pickler.held = self.held
        try:
            pickler.dump(value)
            self._digest = sink.hash.digest()
        except Exception:  # It is too deep, or being changed by another thread.
            self._digest, self.mutable = id(value), False
            self.held.append(value)
        self.size = sink.size if self.mutable else sys.maxsize

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._digest == other._digest


class _Sink:
    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)
        self.size = 0

    def write(self, data: Any) -> None:
        piece = pickle.PickleBuffer(data).raw()
        self.size += len(piece)
        self.hash.update(piece)


class _Pickler(pickle.Pickler):
    """Writes the id of whatever it does not look into."""

    held: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        if _is_array(value) and not value.flags.forc and (whole := _owner(value)) is not value:
            # Reducing a view would copy it, and it may be far larger than its memory.
            return int, (whole, value.shape, value.strides, value.__array_interface__["data"][0])
        try:
            if not _is_opaque(value) and not isinstance(reduced := value.__reduce_ex__(5), str):
                return reduced
        except Exception:
            pass
        self.held.append(value)
        return int, (id(value),)


def _is_opaque(value: Any) -> bool:
    kind = type(value)
    # Drawing from one of these is no setting. If jobs got a copy, they would all draw alike.
    generator = kind.__module__.startswith("numpy.random") and kind.__name__ == "Generator"
    if issubclass(kind, _CODE) or value is os.environ or generator or global_generator(value):
        return True
    # A mapped array may be far larger than memory. What is written to it is in its file, for all.
    is_mapped = _is_array(value) and isinstance(_owner(value).base, mmap.mmap)
    return is_mapped and getattr(value, "mode", "") != "c"


def _is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def _owner(array: Any) -> Any:
    """The array whose memory this one shows."""
    base = array
    while (base := getattr(base, "base", None)) is not None:
        array = base if _is_array(base) else array
    return array

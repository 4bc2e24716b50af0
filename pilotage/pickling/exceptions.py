"""Pickles a job's exception so that it arrives as itself, whatever its `__init__` takes."""

import copyreg
import types
from typing import Any


def reduce(error: BaseException) -> Any:
    if not _has_only_own_init(type(error)):
        return NotImplemented
    kind, arguments, *state = tuple(error.__reduce__())
    return (_exception, (kind, arguments), *state)


def _has_only_own_init(kind: type) -> bool:
    """Whether `pickle` would call the class's `__init__` with the arguments of its base's."""
    hooks = "__init__", "__new__", "__reduce__", "__reduce_ex__"
    own = [name for name in hooks if isinstance(getattr(kind, name), types.FunctionType)]
    slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return own == ["__init__"] and not slots and kind not in copyreg.dispatch_table


# Stored pickles name this function, so its name and arguments are part of the format.
def _exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    inits = (vars(base).get("__init__") for base in kind.__mro__)
    next(init for init in inits if isinstance(init, types.WrapperDescriptorType))(error, *arguments)
    return error

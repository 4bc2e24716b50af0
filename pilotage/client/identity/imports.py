"""Records each of the user's modules as the script imports it: its code, and its values.

A job must run the code that the script imported, though the file may be edited later. And only a
comparison with a module's first values tells what the script changed in it from what the module
computes anew on each host, such as the choice of a GPU. So this starts with `import pilotage`,
and loads nothing else until it meets a module of the user's.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TYPE_CHECKING = False  # Importing `typing` for this would take longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

    from pilotage.client.identity.originals import Original

_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def is_users(namespace: dict[str, Any]) -> bool:
    """Whether a module, given by its globals, is the user's own and not an installed library."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if name == "__main__":
        return True
    if isinstance(file, str):
        return is_users_file(file)
    if "__path__" in namespace:
        return any(map(is_users_file, namespace["__path__"]))
    return name not in sys.stdlib_module_names and namespace.get("__spec__") is None


def is_users_file(path: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return not installed and not path.startswith((_STANDARD, _OURS))


class Imports:
    """An import finder, which only watches what the others find."""

    def __init__(self) -> None:
        self.originals: dict[str, Original] = {}
        self.count = 0  # Rises with each module that is recorded.
        self.reloads = 0
        self._checked: list[int] = []

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        self.catch_up()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                return None  # Python 3.11 still knows how to ask such an old one.
            if spec := finder.find_spec(name, path, target):
                if type(spec.loader) is SourceFileLoader and is_users_file(spec.loader.path):
                    spec.loader = _Loader(name, spec.loader.path)
                return spec
        return None

    def catch_up(self) -> None:
        """Record the modules that came before this finder, or that were loaded without it."""
        modules, checked = sys.modules.copy(), self._checked
        self._checked = list(map(id, modules.values()))
        for name, module in modules.items() if self._checked != checked else ():
            # Not `vars`, which would make a lazy module load.
            namespace = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
            known = self.originals.get(name)
            if namespace.get("__name__") != name or name == "__main__":
                continue
            if (known is None or known.namespace is not namespace) and is_users(namespace):
                from pilotage.client.identity import originals

                if originals.is_loading_by_hand(namespace):
                    self._checked = []
                elif original := originals.found_late(module, namespace):
                    self.add(original)

    def add(self, original: Original) -> None:
        self.count += 1
        if replaced := self.originals.pop(original.source.name, None):
            self.reloads += 1
            for other in list(self.originals.values()):
                other.outlive(replaced)
        self.originals[original.source.name] = original

    def of(self, namespace: dict[str, Any]) -> Original | None:
        original = self.originals.get(namespace.get("__name__", ""))
        return original if original and original.namespace is namespace else None


class _Loader(SourceFileLoader):
    _loaded: tuple[bytes, CodeType] | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        text, code = self.get_data(self.path), super().get_code(fullname)
        self._loaded = code and (text, code)
        return code

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self._loaded:
            from pilotage.client.identity import originals

            earlier = list(imports.originals.values())
            imports.add(originals.imported(module, self.name, self.path, *self._loaded, earlier))


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))


imports = Imports()

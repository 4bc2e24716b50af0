"""Lists the Python files in a script's folder."""

import os
from collections import deque
from collections.abc import Iterator

MAX_MODULES = 2000
_MAX_ENTRIES = 50_000  # The script may lie in a home directory, above a million other files.


def module_files(home: str) -> Iterator[str]:
    """The Python files that an import could reach from `home`. Real packages come first."""
    folders = deque([""])
    budget = _MAX_ENTRIES
    while folders and budget > 0:
        folder = folders.popleft()
        try:
            names = sorted(os.listdir(os.path.join(home, folder)))
        except OSError:
            continue
        budget -= len(names)
        if folder and ("pyvenv.cfg" in names or "conda-meta" in names):
            continue
        for name in names:
            path = os.path.join(folder, name)
            full = os.path.join(home, path)
            if name.endswith(".py") and not name.startswith(".") and os.path.isfile(full):
                yield path
            elif name.isidentifier() and name != "__pycache__" and os.path.isdir(full):
                if os.path.isfile(os.path.join(full, "__init__.py")):
                    folders.appendleft(path)
                elif not folder or (path.count("/") < 3 and not os.path.islink(full)):
                    folders.append(path)

"""Builds the zip file that is all a node needs besides Python."""

import contextlib
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Union

from pilotage.base.syncing import sync

_PACKAGES = ("base", "patterns", "rundir", "pickling", "wire", "traces", "worker")
_MAIN = """\
import os
import sys

if sys.version_info < (3, 9):
    sys.exit(
        "pilotage worker: %s is Python %d.%d, and 3.9 or later is needed. "
        "Set worker.python or worker.init in the site file."
        % ((sys.executable,) + tuple(sys.version_info[:2]))
    )
if len(sys.argv) != 2:
    sys.exit("usage: python worker.zip ticket.json")
sys.path[0] = os.path.abspath(sys.path[0])  # Jobs change the directory.

from pilotage.worker import main

os._exit(main(sys.argv[1]))
"""
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)  # Bytecode that is not compared with its source.


def _modules() -> Iterator[tuple[str, str]]:
    """Each module's name in the zip, and its file."""
    worker = os.path.dirname(os.path.abspath(__file__))
    cloudpickle = importlib.util.find_spec("cloudpickle")
    if cloudpickle is None or cloudpickle.origin is None:
        raise ModuleNotFoundError("cloudpickle is not installed")
    yield "pilotage/__init__.py", os.path.join(worker, "zip_init.py")
    folders = [Path(worker).with_name(name) for name in _PACKAGES]
    for folder in (*folders, Path(cloudpickle.origin).parent):
        top = folder.parents[1] if folder in folders else folder.parent
        for file in sorted(folder.rglob("*.py")):
            if file.name not in ("zip_init.py", "bundle.py"):
                yield str(file.relative_to(top)), str(file)


def install(folder: str) -> str:
    """The path of this version's zip in the folder. It is built once, and replaces any other."""
    version = sys.modules["pilotage"].__version__
    digest = hashlib.sha256(importlib.util.MAGIC_NUMBER + version.encode())
    for name, file in _modules():
        digest.update(name.encode() + Path(file).read_bytes())
    path = Path(folder, f"{digest.hexdigest()[:16]}.zip")
    if not zipfile.is_zipfile(path):
        path.parent.mkdir(exist_ok=True)
        for other in path.parent.iterdir():  # Allocations that use one have their own links to it.
            other.unlink(missing_ok=True)
        build(path)
        sync(str(path))
    return str(path)


def build(path: Union[str, "os.PathLike[str]"]) -> None:
    """Write the zip, whole or not at all. A Python that cannot use its bytecode uses its source."""
    version = sys.modules["pilotage"].__version__  # The worker may not import the whole package.
    draft = f"{os.fspath(path)}.{os.urandom(4).hex()}"
    try:
        with zipfile.ZipFile(draft, "x") as bundle:
            bundle.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)
            for name, file in _modules():
                loader = importlib.machinery.SourceFileLoader(name, file)
                source = loader.get_data(file)
                if name == "pilotage/__init__.py":
                    source += f"__version__ = {version!r}\n".encode()
                    code = marshal.dumps(compile(source, name, "exec"))
                else:
                    code = marshal.dumps(loader.get_code(name))  # From the cache, if it is fresh.
                bundle.writestr(zipfile.ZipInfo(name), source)
                header = importlib.util.MAGIC_NUMBER + _UNCHECKED
                bundle.writestr(zipfile.ZipInfo(name + "c"), header + code)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)

"""Runs one command inside the image that its step names.

Only Apptainer and Singularity are used. Their containers are the job's own descendants, so the
guard can end them, which it could not do to those of Docker's daemon.
"""

import os
import re
from collections.abc import Iterable, Mapping

# An image has its own folders of these names, which a bind must not hide.
_SYSTEM = re.compile(r"bin|boot|dev|etc|lib\w*|opt|proc|run|s?bin|sys|usr|var")
_PATH = re.compile(r"(?<![\w$})./:*-])/[\w.+-]+")


class NoEngine(Exception):
    pass


def _image(name: str, directory: str) -> str:
    path = os.path.join(directory, os.path.expanduser(name))
    if name.startswith(("/", ".", "~")) or name.endswith((".sif", ".simg")) or os.path.exists(path):
        return path
    return name if "://" in name else "docker://" + re.sub("^(docker|podman):", "", name)


def _binds(needed: Iterable[str], mentioned: Iterable[str]) -> list[str]:
    """The tops of the trees that hold these paths. Only a needed one may lie in a system folder."""
    tops = set()
    for paths, must in ((needed, True), (mentioned, False)):
        for path in {form for each in set(paths) for form in (each, os.path.realpath(each))}:
            parts = os.path.normpath(path).strip("/").split("/")
            if not _SYSTEM.fullmatch(parts[0]):
                tops.add(f"/{parts[0]}")
            elif must:
                tops.add("/" + "/".join(parts[:2]))
    return sorted(top for top in tops if os.path.isdir(top) and not re.search('[,:"]|^/$', top))


def enter(
    image: str, directory: str, texts: Iterable[str], environment: Mapping[bytes, bytes]
) -> list[str]:
    """The words that go before the command. It sees the trees of the absolute paths in `texts`."""
    folders = filter(os.path.isabs, os.fsdecode(environment.get(b"PATH", b"")).split(":"))
    places = [f"{folder}/{name}" for folder in folders for name in ("apptainer", "singularity")]
    engine = next((place for place in places if os.access(place, os.X_OK)), None)
    if engine is None:
        raise NoEngine(
            "its `container` needs Apptainer, which was not found: load it in worker.init"
        )
    return [engine, *arguments(image, directory, texts, environment)]


def arguments(
    image: str, directory: str, texts: Iterable[str], environment: Mapping[bytes, bytes]
) -> list[str]:
    needed = [directory, os.fsdecode(environment.get(b"TMPDIR", b"/tmp"))]
    mentioned = (path for text in texts for path in _PATH.findall(text))
    words = ["--quiet", "exec", "--pwd", directory]
    for top in _binds(needed, mentioned):
        words += ["--bind", f"{top}:{top}"]
    if environment.get(b"CUDA_VISIBLE_DEVICES"):
        words.append("--rocm" if environment.get(b"ROCR_VISIBLE_DEVICES") else "--nv")
    return [*words, _image(image, directory)]

"""Finds the folders that a command makes itself, and so must not find there already."""

import json
import os
import re
import shlex
from collections.abc import Iterator

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_MAKER = re.compile(r"\b(mkdir|cp|mv|ln)[ \t]([^;&|\n<>()]*)")


def made_by(payload: bytes, outputs: list[str]) -> Iterator[str]:
    """`cp -r a b`, `mv a b` and `ln -s a b` would put `a` inside a folder `b` that exists."""
    fields = json.loads(payload)
    values = fields.get("variables", {})

    def filled(word: str) -> str:
        return _VARIABLE.sub(lambda found: values.get(found[1] or found[2], found[0]), word)

    for program, rest in _MAKER.findall(fields["command"].replace("\\\n", " ")):
        try:
            words = shlex.split(rest, comments=True)
        except ValueError:
            continue
        paths = [filled(word) for word in words if word[:1] != "-"]
        flags = " ".join(word for word in words if word[:1] == "-")
        if program == "mkdir":
            yield from () if "p" in flags else map(os.path.normpath, paths)
        elif len(paths) == 2 and not paths[1].endswith("/") and "*" not in paths[0]:
            inside = os.path.normpath(os.path.join(paths[1], os.path.basename(paths[0])))
            if not any(f"{output}/".startswith(inside + "/") for output in outputs):
                yield os.path.normpath(paths[1])

"""The bash that runs before a step's command, in the same shell: its arrays and its `init`.

It arrives on standard input, since an argument holds only 128 KiB, and a container may not see the
node's temporary files.
"""

import os
import re
from collections.abc import Mapping, Sequence

INIT_FAILED = "pilotage: the step's init failed"

# This shares the command's first line, so that the command's lines keep their numbers.
READER = (
    "IFS= read -rd '' pilotage_prelude || :; exec </dev/null; "
    'eval "$pilotage_prelude"; unset pilotage_prelude; '
)
# Not under `set -eu`: what `module` or `conda activate` do inside themselves is their own business.
_INIT = """\
set +eu +o pipefail
%s
pilotage_check() { (($3)) || { echo "%s with status $1 at: $2" >&2; exit "$1"; }; }
trap 'pilotage_check $? "$BASH_COMMAND" ${#BASH_SOURCE[@]}' ERR
eval %s
trap - ERR
set -euo pipefail
"""
# These commands are functions, which only a login shell or an interactive one defines.
_FUNCTIONS = {
    r"\b(module|ml)\b": "type module >/dev/null 2>&1 || source /etc/profile",
    r"\bconda +(de)?activate": 'eval "$("${CONDA_EXE:-conda}" shell.bash hook 2>/dev/null)"',
    r"micromamba +activate": 'eval "$("${MAMBA_EXE:-micromamba}" shell hook -s bash 2>/dev/null)"',
}
_UNSAFE = re.compile(rb"[^ -&(-\[\]-~]")  # All but printable ASCII, less the quote and backslash.


def _quoted(text: str) -> str:
    """In ASCII, so that any bytes read alike in every locale."""
    escaped = _UNSAFE.sub(lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(text))
    return f"$'{escaped.decode()}'"


def functions_for(init: str) -> list[str]:
    return [line for pattern, line in _FUNCTIONS.items() if re.search(pattern, init)]


def text(arrays: Mapping[str, Sequence[str]], init: str) -> str:
    lines = [f"{name}=({' '.join(map(_quoted, paths))})" for name, paths in arrays.items()]
    if init:
        lines.append(_INIT % ("\n".join(functions_for(init)), INIT_FAILED, _quoted(init)))
    return "\n".join(lines)

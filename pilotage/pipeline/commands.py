"""What a command's text says about files: the scripts that it runs, and the folders that it uses.

This is no parser of bash. A word that is wrongly taken for a script only costs a look at a file.
"""

import os
import re

_WORD = re.compile(r"""[;&|(\n`]|[<>]+|(?:[^\s;&|()<>`])+""")
_SCRIPT = re.compile(
    r"\.(py|sh|bash|zsh|[rR]|[rR]md|qmd|ipynb|pl|awk|sed|jl|rb|m|sql|js|lua|do|jar|groovy|tcl|gp)\Z"
)
_RUNS_A_FILE = re.compile(
    r"(.*/)?(\.|source|(ba|z|da)?sh|python[\d.]*|Rscript|perl|julia|ruby|node|octave|lua)"
)
_STARTS_A_COMMAND = {";", "&", "|", "(", "\n", "`", "then", "do", "else", "if", "time", "exec", "!"}
_STARTS_A_COMMAND |= {"srun", "mpirun", "mpiexec", "$PILOTAGE_LAUNCH", "xargs", "env", "nice"}
_PLAIN = re.compile(r"(?:[\w.,+@%/~-]|\$\w+|\$\{\w+\})+")
_ENDS_IN_VARIABLE = re.compile(r"\$(\w+|\{\w+\})\Z")
_MAKES_FOLDERS = re.compile(r"\bmkdir\b(?![^;&|\n]*\s(-\w*p|--parents))")


def _words(command: str) -> list[str]:
    lines = (line for line in command.split("\n") if not line.lstrip().startswith("#"))
    words = _WORD.findall("\n".join(lines).replace("\\\n", " "))
    return [word.replace('"', "").replace("'", "") for word in words]


def scripts(command: str) -> list[tuple[str, bool]]:
    """Words that may name a program, each with whether that is sure before variables are put in."""
    if "." not in command and "/" not in command and "$" not in command and " " not in command:
        return []
    words = _words(command)
    pairs = list(zip(["\n", *words], words, strict=False))
    written = {word for before, word in pairs if before in (">", ">>", "-o", "tee")}
    folders = [word for before, word in pairs if before == "cd" and _PLAIN.fullmatch(word)]
    found = {}
    for before, word in pairs:
        word = word.rpartition("=")[2] if word.startswith("--") else word
        if word in written or not _PLAIN.fullmatch(word) or word[0] == "-":
            continue
        is_run = (before in _STARTS_A_COMMAND or "=" in before) and "/" in word
        sure = bool(is_run or _SCRIPT.search(word) or _RUNS_A_FILE.fullmatch(before))
        if sure or _ENDS_IN_VARIABLE.search(word):
            for folder in ["", *folders]:
                found[os.path.join(folder, word)] = sure
    return list(found.items())


def is_script(path: str) -> bool:
    return _SCRIPT.search(path) is not None


def are_scripts(paths: list[str]) -> list[bool]:
    """Many paths have few endings, so each ending is judged once."""
    endings = {path[path.rfind(".") :] for path in paths if "." in path}
    return list(map(is_script, paths)) if any(map(is_script, endings)) else [False] * len(paths)


def folders(command: str) -> list[str]:
    """The relative folders of the paths that a command spells out."""
    words = (word.rpartition("=")[2].partition("*")[0] for word in _words(command))
    heads = (word.rpartition("/")[0] for word in words if word[:1] not in ("/", "-"))
    return sorted({head for head in heads if _PLAIN.fullmatch(head) and head != "."})[:32]


def makes_folders(command: str) -> bool:
    """Whether it has a `mkdir` that would fail if its folder were there already."""
    return _MAKES_FOLDERS.search(command) is not None


def takes_for_file(command: str, path: str) -> bool:
    """Whether an output that does not exist yet is meant as a file, and not as a folder."""
    quoted = rf"""["']?(\./)?{re.escape(path)}["']?"""
    if re.search(rf"{quoted}/|\bmkdir\b[^;&|\n]*\s{quoted}(?!\S)", command):
        return False
    return "." in os.path.basename(path)[1:] or bool(re.search(rf">\s*{quoted}(?!\S)", command))

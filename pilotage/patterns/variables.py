"""Which environment variables a piece of shell text uses, and which of those are a job's own."""

import re

NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_EXPANDED = re.compile(rf"\$(?:\{{[#!]?)?({NAME})")
_ARITHMETIC = re.compile(r"\(\(([^\n]{0,200}?)\)\)")
# How awk, Python, Perl and R one-liners, and printenv, read a variable.
_LOOKED_UP = re.compile(rf"(?:ENVIRON|environ(?:\.get)?|getenv|ENV|printenv)[ \[({{\\\"']+({NAME})")
_HOST = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|SHLVL|_|TMPDIR|TMP|TEMP|HOST|HOSTNAME|DISPLAY|TERM"
    r"|MAIL|UID|EUID|PPID|RANDOM|SECONDS|LINENO|COLUMNS|LINES|STY|TMUX.*|MANPATH|PYTHONPATH"
    r"|LD_LIBRARY_PATH|MODULEPATH|LOADEDMODULES|KRB5CCNAME|X509_USER_PROXY|CUDA_VISIBLE_DEVICES"
    r"|(?:SSH|XDG|DBUS|BASH|SLURM|_CONDOR|PILOTAGE|LMOD)_.*|.*_NUM_THREADS"
)


def mentioned(text: str) -> set[str]:
    names = {*_EXPANDED.findall(text), *_LOOKED_UP.findall(text)}
    for expression in _ARITHMETIC.findall(text):
        names.update(re.findall(NAME, expression))
    return names


def describes_host(name: str) -> bool:
    """Whether a variable tells about the machine or the login, and so is no part of a recipe."""
    return _HOST.fullmatch(name) is not None

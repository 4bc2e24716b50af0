"""Finds the line at which a command of several lines failed."""

import fcntl
import os
import re

from pilotage.base import system

_HIGH = 200  # Scripts use low descriptors by number, and bash takes those from 10 and below 64.
_LONGEST_ARGUMENT = 2**17


class FailedLine:
    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(writer, False)
        self._last = b""
        try:
            writer = fcntl.fcntl(writer, fcntl.F_DUPFD, _HIGH)  # The copy is inherited.
        except OSError:  # The limit on open files is lower.
            os.set_inheritable(writer, True)
        # The trap shares the command's first line, so that bash's own messages keep their numbers.
        # Old versions of bash count that line as 0, so its number is sent along.
        # The last argument is there to keep `$_` as it was.
        facts = "$BASH_SUBSHELL $? $- '$LINENO' $LINENO ${BASH_LINENO[*]-}"
        report = f'printf "%s\\n%.0s" "{facts}" "$_" >&{writer}'
        self._trap = f"set -E; trap '{{ {report}; }} 2>/dev/null || :' ERR; "

    def prepare(self, command: str, first: str) -> str:
        """`first` and the command. One line gets no trap, which would cost it a process."""
        self._last = b""
        if "\n" not in command.strip() or re.search(r"\btrap\b.*\bERR\b", command):
            return first + command
        text = first + self._trap + command
        return text if len(os.fsencode(text)) < _LONGEST_ARGUMENT else first + command

    def read(self) -> None:
        self._last = (self._last + system.read_ready(self.reader))[-1024:]

    def describe(self, command: str, code: int) -> str:
        """Such as " at line 3: sort x", or "" if the shell did not end on a failed line."""
        # Inside a function or a sourced file, the last number is the line that called it.
        found = re.search(rb"(?m)^0 (\d+) (\w*) (\d+) (?:\d+ )*?(\d+) ?\n\Z", self._last)
        if not found or int(found[1]) != code or b"e" not in found[2]:
            return ""
        index, lines = int(found[4]) - int(found[3]), command.split("\n")
        return f" at line {index + 1}: {lines[index].strip()}" if 0 <= index < len(lines) else ""

"""Notices when a module is reloaded, since job processes would keep its old code."""

import contextlib
import os
import sys
from typing import Any

from pilotage.client.identity import code


class Reloads:
    """Counts reloads. It is an import finder only so that Python calls it for each one."""

    def __init__(self) -> None:
        self.count = 0
        self._installed = False
        self._times: dict[str, int] = {}

    def install(self) -> None:
        if self._installed:
            return
        self._installed = True
        sys.meta_path.insert(0, self)
        ipython: Any = sys.modules.get("IPython")
        if shell := hasattr(ipython, "get_ipython") and ipython.get_ipython():
            shell.events.register("pre_run_cell", self._compare_files)
            shell.events.register("post_run_cell", self._compare_files)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if target is not None and code.is_users(vars(target)):  # Only `reload` gives a target.
            self.count += 1

    def _compare_files(self, *_: object) -> None:
        """IPython's `%autoreload` patches functions in place, without an import."""
        if "IPython.extensions.autoreload" not in sys.modules:
            return
        for module in list(sys.modules.values()):
            with contextlib.suppress(OSError, KeyError, TypeError):
                if code.is_users(namespace := vars(module)):
                    time = os.stat(file := namespace["__file__"]).st_mtime_ns
                    self.count += self._times.get(file, time) != time
                    self._times[file] = time


reloads = Reloads()

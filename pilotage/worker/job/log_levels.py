"""Gives each call the script's logging levels, and undoes what a call changes in them."""

import sys
from typing import Any, Optional

from pilotage.worker.job import internals

ROOT = ""
DISABLED = "*"  # Among the levels, this name stands for what `logging.disable` was given.
_WARNING = 30


class LogLevels:
    def __init__(self, levels: dict[str, int], formats: dict[str, str]) -> None:
        """Both are by logger. One that has a format had a handler in the script."""
        self._levels = levels
        self._formats = formats
        self._saved: dict[str, tuple[int, list[Any]]] = {}
        self._root_handlers: list[Any] = []
        self._modules = 0  # How many were loaded when the levels were last looked at.
        self._logging: Any = None

    def _changed(self) -> bool:
        if len(sys.modules) != self._modules:
            return True
        if self._logging is None:
            return False
        root = self._logging.root
        return internals.levels_changed(root) or bool(root.handlers != self._root_handlers)

    def _loggers(self) -> dict[str, Any]:
        self._logging = logging = sys.modules.get("logging")
        if logging is None:
            return {}
        known = logging.root.manager.loggerDict.copy()
        named = {name: each for name, each in known.items() if isinstance(each, logging.Logger)}
        return {ROOT: logging.root, **named}

    def apply(self) -> None:
        if not self._levels and not self._formats:
            return
        import logging

        for name, level in self._levels.items():
            if name == DISABLED:
                logging.disable(level)
            elif logging.getLogger(name).level != level:
                logging.getLogger(name).setLevel(level)

    def keep_current(self) -> None:
        """After `setup`, whose choices come before the script's."""
        levels = {name: logger.level for name, logger in self._loggers().items()}
        if self._logging:
            self._levels = {**levels, DISABLED: self._logging.root.manager.disable}

    def before_call(self) -> None:
        """Loading a call may import modules. Their handlers stay, under the script's levels."""
        if not self._changed():
            return
        self.apply()
        for name, form in self._formats.items():
            _add_handler(name, form)
        self._save()

    def after_call(self) -> None:
        if not self._changed():
            return
        # A package sets up its loggers once, when it is imported, and stays imported.
        imported = set(list(sys.modules)[self._modules :])
        for name, logger in self._loggers().items():
            if name in self._saved or name.partition(".")[0] not in imported:
                level, handlers = self._saved.get(name, (_WARNING if name == ROOT else 0, []))
                logger.handlers = handlers.copy()
                if logger.level != level:
                    logger.setLevel(level)
        if self._logging:
            self._logging.disable(self._levels.get(DISABLED, 0))
        self._save()

    def _save(self) -> None:
        loggers = self._loggers()
        self._saved = {name: (each.level, each.handlers.copy()) for name, each in loggers.items()}
        self._modules = len(sys.modules)
        if loggers:
            self._root_handlers = loggers[ROOT].handlers.copy()
            internals.watch_levels(loggers[ROOT])


def _add_handler(name: str, form: Optional[str]) -> None:
    """The lines go to the job's log, wherever the script's own went."""
    import logging

    logger = logging.getLogger(name)
    if all(isinstance(handler, logging.NullHandler) for handler in logger.handlers):
        log = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        handler = logging.StreamHandler(log)
        handler.setFormatter(logging.Formatter(form or logging.BASIC_FORMAT))
        logger.addHandler(handler)

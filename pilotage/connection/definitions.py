"""Contexts and specs: what jobs have in common, named by its digest."""

import hashlib
import logging
import os
import platform
import re
import sys
from typing import Any

from pilotage.wire.frames import encode
from pilotage.wire.messages import Context, Spec


def script_folder() -> str:
    """Where the user's script is, or the current directory in a notebook."""
    script: str | None = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and os.path.isfile(script) and not sys.argv[0].endswith("__main__.py"):
        return os.path.dirname(os.path.realpath(script))
    return os.getcwd()


def make_context(directory: str | None = None) -> Context:
    """This process's directory, environment and import path, as they are now."""
    context = Context(
        id="",
        directory=os.path.abspath(directory or os.getcwd()),
        environment=dict(sorted(os.environ.items())),
        path=[os.path.abspath(entry) for entry in sys.path],
        home=script_folder(),
        python=platform.python_version(),
    )
    if directory is None:  # A script's calls get these. A pipeline has only commands.
        levels, formats = _logging()
        argv = list(map(str, sys.argv))
        context = context._replace(argv=argv, log_levels=levels, log_formats=formats)
    return context._replace(id=_digest(context))


def _logging() -> tuple[dict[str, int], dict[str, str]]:
    """The levels that differ from the defaults, and the formats of loggers that have handlers."""
    root = logging.getLogger()
    known = sorted(root.manager.loggerDict.copy().items())
    loggers = {name: each for name, each in known if isinstance(each, logging.Logger)}
    levels = {name: each.level for name, each in loggers.items() if each.level}
    if root.level != logging.WARNING:
        levels[""] = root.level
    if root.manager.disable:
        levels["*"] = root.manager.disable
    formats = {}
    # In a job every line reaches the root's handler, so beside it no other is needed.
    for name, logger in ({"": root} if root.handlers else loggers).items():
        for handler in logger.handlers:
            if not isinstance(handler, logging.NullHandler):
                formats[name] = _format(handler.formatter)
    return levels, formats


def _format(formatter: logging.Formatter | None) -> str:
    """Its text, or "" if it needs more than a job's plain formatter has."""
    if type(formatter) is not logging.Formatter:
        return ""
    text = vars(formatter).get("_fmt") or ""
    fields = set(re.findall(r"%\((\w+)\)", text))
    standard = {*vars(logging.makeLogRecord({})), "message", "asctime"}
    return text if fields and fields <= standard else ""


def make_spec(context: str, step: str, **fields: Any) -> Spec:
    spec = Spec("", context, step, **fields)
    return spec._replace(id=_digest(spec))


def _digest(definition: Context | Spec) -> str:
    # Short, because every job carries its spec's id over the wire and into the ledger.
    return hashlib.blake2b(encode(definition), digest_size=8).hexdigest()

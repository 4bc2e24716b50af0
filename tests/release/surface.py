"""Lists what users may rely on. `python -m tests.release.surface` prints it."""

import importlib
import inspect

import typer.main

from pilotage import site
from pilotage.cli.app import app
from pilotage.client.submit.options import Options
from pilotage.site.keys import TABLES

MODULES = ("pilotage", "pilotage.providers", "pilotage.providers.conformance", "pilotage.parsl")
# Users get these from public functions, and never import them.
HANDED_OUT = {
    "pilotage.open()": "pilotage.inspection.results:Results",
    "pilotage.open().job()": "pilotage.inspection.results:Job",
    "pilotage.context()": "pilotage.worker.current:JobContext",
}


def _arguments(function):
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in signature.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _members(name, kind):
    for base in kind.__mro__:
        if base.__module__.startswith("pilotage"):
            for member in {*vars(base), *vars(base).get("__annotations__", ())}:
                value = getattr(kind, member, None)
                if not member.startswith("_"):
                    yield f"{name}.{member}{_arguments(value) if callable(value) else ''}"


def _python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value)
            made_by_users = inspect.isfunction(value) or (is_class and name != "Future")
            yield full + (_arguments(value) if made_by_users else "")
            yield from _members(full, value) if is_class else ()
    for name, home in HANDED_OUT.items():
        module, _, kind = home.partition(":")
        yield from _members(name, getattr(importlib.import_module(module), kind))


def surface():
    lines = set(_python())
    lines |= {f"option {name}" for name in Options.__annotations__}
    lines |= {f"site key {table}.{key}" for table, keys in TABLES.items() for key in keys}
    lines |= {f"shipped site {name}" for name in site.shipped()}
    for name, command in typer.main.get_command(app).commands.items():
        lines.add(f"command {name}")
        lines |= {f"command {name} {o}" for p in command.params for o in p.opts if o[0] == "-"}
    return sorted(lines)


if __name__ == "__main__":
    print("\n".join(surface()))

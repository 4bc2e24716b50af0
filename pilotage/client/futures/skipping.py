"""Tells whether a script may leave out a call just because the call's file exists."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pilotage.client.identity.imports import imports

_TESTS = {
    "exists",
    "lexists",
    "isfile",
    "is_file",
    "isdir",
    "is_dir",
    "getsize",
    "getmtime",
    "stat",
}
_LISTINGS = {"listdir", "scandir", "iterdir", "glob", "iglob", "rglob"}
_SUBMITS = {"Executor", "submit", "shell", "options"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def may_skip(script: str) -> bool:
    """Whether it tests for a file, itself or in a function that it calls and does not submit."""
    modules = [each.source.text for each in imports.originals.copy().values()]
    try:
        trees = [ast.parse(text) for text in (Path(script).read_bytes(), *modules)]
    except (OSError, SyntaxError, ValueError):  # It has been edited since it started.
        return False
    calls: dict[str, set[str]] = defaultdict(set)  # The names that each function or class calls.
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, _FUNCTIONS):
            calls[node.name].update(_called(node.body))
        elif isinstance(node, ast.ClassDef):
            calls[node.name].add("__init__")
    pending = [*_called(trees[0].body), *(name for name in calls if calls[name] & _SUBMITS)]
    while pending:
        if (name := pending.pop()) in _TESTS:
            return True
        pending += calls.pop(name, ())
    return False


def _called(body: list[ast.stmt]) -> set[str]:
    """To look a name up in a folder's listing counts as a call of `exists`."""
    nodes = list(_nodes(body))
    called = {name for node in nodes if (name := _callee(node))}
    listings = {
        name
        for node in nodes
        if isinstance(node, ast.Assign) and _lists_files(node.value)
        for name in map(ast.unparse, node.targets)
    }
    for node in nodes:
        match node:
            case ast.Compare(_, [ast.In() | ast.NotIn()], [right]) | ast.BinOp(_, ast.Sub(), right):
                names = {each.id for each in ast.walk(right) if isinstance(each, ast.Name)}
                if names & listings or _lists_files(right):
                    called.add("exists")
    return called


def _makes_folder(node: ast.AST) -> bool:
    """Whether it is an `if` that does nothing else."""
    match node:
        case ast.If(body=[ast.Expr(call)], orelse=[]):
            return _callee(call) in ("mkdir", "makedirs")
    return False


def _nodes(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """To wait for a file, or to assert that it exists, skips nothing."""
    pending: list[ast.AST] = list(body)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.While):
            pending += node.body
        elif not isinstance(node, (*_FUNCTIONS, ast.Assert)) and not _makes_folder(node):
            pending += ast.iter_child_nodes(node)


def _callee(node: ast.AST) -> str:
    match node:
        case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _lists_files(value: ast.AST) -> bool:
    return any(_callee(node) in _LISTINGS for node in ast.walk(value))

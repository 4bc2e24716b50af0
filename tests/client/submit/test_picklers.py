"""What a script's own functions and classes may be made of, on each version of Python."""

import sys

import pytest

DECORATED = """
    import contextlib, dataclasses, functools, pilotage
    @functools.singledispatch
    def describe(value):
        return "anything"
    @describe.register
    def _(value: list):
        return [describe(item) for item in value]
    @describe.register(int)
    def _(value):
        return "a number"
    @contextlib.contextmanager
    def managed():
        yield "inside"
    @functools.total_ordering
    @dataclasses.dataclass(frozen=True)
    class Square:
        side: int
        def __lt__(self, other):
            return self.side < other.side
        @functools.cached_property
        def area(self):
            return self.side**2
        @functools.cache
        def scaled(self, factor):
            return self.side * factor
        doubled = functools.partialmethod(scaled, 2)
        @functools.singledispatchmethod
        def fits(self, other):
            return None
        @fits.register
        def _(self, other: int):
            return other < self.side
    def use(square):
        with managed() as where:
            seen = square.area, square.doubled(), square.fits(1), square >= square, where
        return describe([1, ""]), *seen, Square(4)
    with pilotage.Executor(run="run", max_workers=1) as pool:
        print(*pool.submit(use, Square(3)).result(), pool.submit(describe, 1).result())
"""


def test_the_standard_librarys_decorators_travel_both_ways(local):
    expected = "['a number', 'anything'] 9 6 True True inside Square(side=4) a number\n"
    assert local.python(DECORATED, check=True).stdout == expected
    again = local.python(DECORATED, check=True)
    assert (again.stdout, "reused 2 finished jobs" in again.stderr) == (expected, True)
    assert "'a digit'" in local.python(DECORATED.replace("a number", "a digit")).stdout


def test_an_error_names_the_object_that_cannot_be_pickled(local):
    source = """
        import threading, types, pilotage
        lock = threading.Lock()
        def helper():
            return lock
        class Model:
            guard = threading.Lock()
        with pilotage.Executor(max_workers=1) as pool:
            for call in (
                [lambda: helper()],
                [print, 1, {"model": types.SimpleNamespace(parts=[1, lock])}],
                [print, Model()],
                [lambda: {"rows": (n for n in "ab")}],
            ):
                print(str(pool.submit(*call).exception()).partition("The fault lies with ")[2])
    """
    assert local.python(source, check=True).stdout.splitlines() == [
        "helper's global lock, of type lock.",
        "argument 2['model'].parts[1], of type lock.",
        "Model.guard, of type lock.",
        "result['rows'], of type generator.",
    ]


@pytest.mark.parametrize(
    ("call", "warnings"),
    [("lambda: rng.random()", 1), ("repr, rng", 1), ("repr, random.Random(n)", 0)],
)
def test_copies_of_one_generator_get_one_warning(local, call, warnings):
    source = f"""
        import random, pilotage
        rng = random.Random()
        with pilotage.Executor(max_workers=1) as pool:
            for n in range(4):
                pool.submit({call})
    """
    assert local.python(source, check=True).stderr.count("the same random numbers") == warnings


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_does_not_exist(local):
    source = """
        import dataclasses, typing, pilotage
        if typing.TYPE_CHECKING:
            from pandas import DataFrame
        @dataclasses.dataclass
        class Node:
            size: int
            next: Node | None = None
            table: DataFrame = None
        class Pair(typing.NamedTuple):
            first: Node
        class Plain:
            size: int
        def longer(pair: Pair, table: DataFrame | None = None) -> Pair:
            return Pair(Node(2, pair.first)), typing.get_type_hints(Plain)
        with pilotage.Executor(run="run", max_workers=1) as pool:
            pair, hints = pool.submit(longer, Pair(Node(1))).result()
            print(type(pair) is Pair, pair.first.next == Node(1), hints)
    """
    assert local.python(source, check=True).stdout == "True True {'size': <class 'int'>}\n"
    assert "reused 1 finished job" in local.python("\n\n" + source, check=True).stderr


@pytest.mark.skipif(sys.version_info < (3, 15), reason="there is no `lazy import`")
def test_a_lazy_import_travels_and_counts(local):
    local.write("inner.py", "import os\nPID = os.getpid()\ndef n():\n    return 1\n")
    local.write("model.py", "lazy from inner import n\ndef f():\n    return n()\n")
    source = """
        import pilotage
        lazy import json, model
        with pilotage.Executor(run="run", max_workers=1) as pool:
            print(pool.submit(lambda: json.dumps(model.f())).result())
    """
    assert local.python(source, check=True).stdout == "1\n"
    assert "reused 1 finished job" in local.python(source, check=True).stderr
    local.write("inner.py", "def n():\n    return 22\n")
    assert local.python(source, check=True).stdout == "22\n"

"""Which declared outputs a path or a pattern may have a file in common with.

The outputs are kept as a tree of names, so a search costs about as much as what it finds. Where two
patterns might both match some name, they count as overlapping.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Generic, Optional, TypeVar

from pilotage.patterns import syntax
from pilotage.patterns.names import Names

T = TypeVar("T")
V = TypeVar("V")

# Any output might be a folder, but one with such an ending is taken for a file.
_FILE_NAME = re.compile(
    r"\.([A-Za-z]\w{0,4}|parquet|feather|pickle|sqlite3?|geojson|safetensors)\Z"
)


class _Starts:
    """Patterns, filed under the text with which all their matches start."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[str]] = {}
        self._texts = Names()
        self._lengths: set[int] = set()

    def add(self, text: str, pattern: str) -> None:
        if text not in self._patterns:
            self._patterns[text] = []
            self._texts.all.append(text)
            self._lengths.add(len(text))
        self._patterns[text].append(pattern)

    def within(self, text: str) -> list[list[str]]:
        """The patterns whose own text is a start of this one."""
        starts = (text[:length] for length in self._lengths if length <= len(text))
        return [self._patterns[start] for start in starts if start in self._patterns]

    def beyond(self, text: str) -> list[list[str]]:
        """The patterns whose own text goes on from this one."""
        longer = (each for each in self._texts.holding(["/" + text]) if len(each) > len(text))
        return [self._patterns[each] for each in longer if each.startswith(text)]


class _Table(Generic[V]):
    """Values by name, where a name may have wildcards."""

    __slots__ = ("_names", "_sides", "plain", "wild")

    def __init__(self) -> None:
        self.plain: dict[str, V] = {}
        self.wild: dict[str, V] = {}
        self._names: Optional[Names] = None
        self._sides: Optional[tuple[_Starts, _Starts]] = None  # The second holds reversed ends.

    def get(self, name: str) -> Optional[V]:
        plain = syntax.literal(name)
        return self.wild.get(name) if plain is None else self.plain.get(plain)

    def add(self, name: str, value: V) -> V:
        if (plain := syntax.literal(name)) is not None:
            self.plain[plain] = value
            if self._names:
                self._names.all.append(plain)
        else:
            self.wild[name] = value
            self._sides = self._sides or (_Starts(), _Starts())
            start, end = syntax.ends(name)
            self._sides[0].add(start, name)
            self._sides[1].add(end[::-1], name)
        return value

    def overlapping(self, name: str) -> Iterator[tuple[str, V]]:
        plain = syntax.literal(name)
        if plain is None:
            self._names = self._names or Names(self.plain)
            yield from ((each, self.plain[each]) for each in self._names.matching(name))
        elif plain in self.plain:
            yield plain, self.plain[plain]
        if self._sides is None:
            return
        start, end = syntax.ends(name)
        choices = [
            side.within(text) + (side.beyond(text) if plain is None else [])
            for side, text in zip(self._sides, (start, end[::-1]))
            if text
        ]
        fewest = min(choices, key=lambda lists: sum(map(len, lists)), default=[list(self.wild)])
        for patterns in fewest:
            for other in patterns:
                if _may_meet(other, name) if plain is None else syntax.name_matches(other, plain):
                    yield other, self.wild[other]


def _may_meet(one: str, other: str) -> bool:
    (start, end), (other_start, other_end) = syntax.ends(one), syntax.ends(other)
    return (start.startswith(other_start) or other_start.startswith(start)) and (
        end.endswith(other_end) or other_end.endswith(end)
    )


class _Folder(Generic[T]):
    __slots__ = ("deep", "files", "folders", "itself")

    def __init__(self) -> None:
        self.files: _Table[list[T]] = _Table()  # The outputs that end here, by their last name.
        self.folders: _Table[_Folder[T]] = _Table()
        self.deep: Optional[_Folder[T]] = None  # What follows `**`.
        self.itself: list[T] = []

    def below(self) -> Iterator["_Folder[T]"]:
        yield self
        for folder in (*self.folders.plain.values(), *self.folders.wild.values(), self.deep):
            if folder is not None:
                yield from folder.below()


def _split(pattern: str) -> list[str]:
    """The first name of an absolute pattern is empty."""
    return [] if pattern == "." else pattern.rstrip("/").split("/")


class _Tree(Generic[T]):
    def __init__(self) -> None:
        self._top: _Folder[T] = _Folder()

    def add(self, pattern: str, owner: T) -> None:
        folder, names = self._top, _split(pattern)
        while names[-1:] == ["**"]:
            names.pop()
        for name in names[:-1]:
            if name == "**":
                folder.deep = folder.deep or _Folder()
                folder = folder.deep
            else:
                folder = folder.folders.get(name) or folder.folders.add(name, _Folder())
        if not names:
            folder.itself.append(owner)
        elif owners := folder.files.get(names[-1]):
            owners.append(owner)
        else:
            folder.files.add(names[-1], [owner])

    def overlapping(self, pattern: str) -> Iterator[T]:
        names = _split(pattern)
        if names[:1] not in ([""], [".."]):
            yield from self._top.itself
        yield from self._search(self._top, names, top=True)

    def _search(self, folder: _Folder[T], names: list[str], top: bool = False) -> Iterator[T]:
        if not names or names[0] == "**":
            inner = list(folder.below())
            if top:  # The job's directory does not hold what lies outside it.
                outside = [folder.folders.get(name) for name in ("", "..")]
                left_out = {id(each) for far in outside if far for each in far.below()}
                inner = [each for each in inner if id(each) not in left_out]
            for each in inner:
                if len(names) > 1:
                    yield from self._search(each, names[1:])
                for table in (each.files.plain, each.files.wild):
                    for other, owners in table.items():
                        if len(names) <= 1 or not _FILE_NAME.search(other):
                            yield from owners
            return
        name, rest = names[0], names[1:]
        if folder.deep:
            for start in range(len(names)):
                yield from self._search(folder.deep, names[start:])
        is_wild = syntax.literal(name) is None
        for other, owners in folder.files.overlapping(name):
            # `*/a.txt` does not lie in an output `b.bam`, but `*.bam/a.txt` does.
            if not (rest and is_wild and "." not in name and _FILE_NAME.search(other)):
                yield from owners
        for other, child in folder.folders.overlapping(name):
            # Nor is `*.txt` the folder of an output `*/a.bam`.
            guessed = not rest and is_wild and "." in name and syntax.literal(other) is None
            if not guessed and not (is_wild and other in ("", "..")):
                yield from self._search(child, rest)


class Claims(Generic[T]):
    """Takes patterns from `syntax.tidy`, each with a value that says who declares it."""

    def __init__(self) -> None:
        # Nearly all outputs are plain paths, and nearly all searches are for one. Those need no
        # tree.
        self._plain: dict[str, T] = {}
        self._further: dict[str, list[T]] = {}  # For a path that is declared more than once.
        self.folders_in_use: set[str] = set()  # Those that hold a plain path.
        self._is_nested = False  # Whether one plain path lies within another.
        self._globs: dict[str, list[T]] = {}
        self._plain_tree: Optional[_Tree[str]] = None
        self._wild: Optional[_Tree[tuple[str, T]]] = None

    def add(self, pattern: str, owner: T) -> bool:
        """Whether this is the first plain path of its name."""
        if syntax.literal(pattern) is None:
            self._wild = self._wild or _Tree()
            self._wild.add(pattern, (pattern, owner))
            self._globs.setdefault(pattern, []).append(owner)
            return False
        if pattern in self._plain:
            self._further.setdefault(pattern, []).append(owner)
            return False
        self._plain[pattern] = owner
        if self._plain_tree:
            self._plain_tree.add(pattern, pattern)
        if pattern in self.folders_in_use:
            self._is_nested = True
        parent = pattern
        while parent != "." and (parent := _parent(parent)) not in self.folders_in_use:
            self.folders_in_use.add(parent)
            if parent in self._plain:
                self._is_nested = True
        return True

    def folders(self) -> list[str]:
        """The plain paths that are declared, and that also hold others which are."""
        return sorted(parent for parent in self.folders_in_use if parent in self._plain)

    def overlapping(self, pattern: str) -> Iterator[tuple[str, T]]:
        """Who declares what the pattern names, a folder above that, or a file within it."""
        if pattern in self.folders_in_use or syntax.literal(pattern) is None:
            if self._plain_tree is None:
                self._plain_tree = _Tree()
                for each in self._plain:
                    self._plain_tree.add(each, each)
            for path in dict.fromkeys(self._plain_tree.overlapping(pattern)):
                yield from self.at(path)
        else:
            path = pattern
            while path:
                if path in self._plain:
                    yield from self.at(path)
                path = _parent(path) if path != "." else ""
        if self._wild:
            yield from self._wild.overlapping(pattern)

    def sole_owner(self, pattern: str) -> Optional[T]:
        """Who declares this very path, if it is plain at once that nothing else overlaps it."""
        if self._wild or self._is_nested or pattern in self._further:
            return None
        return self._plain.get(pattern)

    def at(self, path: str) -> list[tuple[str, T]]:
        return [(path, owner) for owner in (self._plain[path], *self._further.get(path, ()))]

    def is_declared(self, path: str) -> bool:
        return path in self._plain

    def of_glob(self, pattern: str) -> list[T]:
        return self._globs[pattern]

    def covers(self, path: str) -> bool:
        """Whether anyone declares this file, or a folder above it."""
        return any(True for _ in self.overlapping(syntax.escape(path)))


def claims_of(patterns: Iterable[str]) -> Claims[None]:
    """For patterns of which it does not matter who declares them."""
    claims: Claims[None] = Claims()
    for pattern in dict.fromkeys(patterns):
        claims.add(pattern, None)
    return claims


def _parent(path: str) -> str:
    """Empty above the root, and above a path that leaves the job's directory."""
    head, slash, _ = path.rpartition("/")
    return head if slash or path in ("", "..") else "."

"""Searches many names by pattern, at a cost that follows the matches and not the names."""

from array import array
from collections.abc import Iterable, Sequence

from pilotage.patterns import syntax

_PIECE = 5  # The index files each name under every piece of it that is this long, or shorter.
_FEW = 64
_SCANS = 8  # Building the index costs about as much as this many scans.


class Names:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self.all = list(names)
        self._scans = 0
        # For each length of piece: how many names are filed, and their numbers under each piece.
        self._indexes: dict[int, tuple[int, dict[str, array[int]]]] = {}

    def matching(self, pattern: str) -> list[str]:
        if pattern == "*":
            return [name for name in self.all if name[:1] != "."]
        first, *others = syntax.fragments(pattern)
        # A slash stands for each end of a name.
        texts = ["/" + first, *others]
        texts[-1] += "/"
        return [name for name in self.holding(texts) if syntax.name_matches(pattern, name)]

    def holding(self, texts: list[str]) -> Sequence[str]:
        """At least the names that hold all these texts, where a slash stands for either end."""
        texts = [text for text in texts if text.strip("/")]
        if not texts or len(self.all) <= _FEW:
            return self.all
        self._scans += 1
        if self._scans <= _SCANS:
            longest = max(texts, key=len).strip("/")
            return [name for name in self.all if longest in name]
        fewest = min((found for text in texts for found in self._filed(text)), key=len)
        return [self.all[number] for number in fewest]

    def _filed(self, text: str) -> list[Sequence[int]]:
        size = min(_PIECE, len(text))
        done, index = self._indexes.get(size) or (0, {})
        for number in range(done, len(self.all)):
            name = f"/{self.all[number]}/"
            for piece in {name[at : at + size] for at in range(len(name) - size + 1)}:
                if piece in index:
                    index[piece].append(number)
                else:
                    index[piece] = array("I", [number])
        self._indexes[size] = len(self.all), index
        return [index.get(text[at : at + size], ()) for at in range(len(text) - size + 1)]

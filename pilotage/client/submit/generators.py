"""Warns when jobs get copies of one random generator, since they then draw the same numbers."""

from collections.abc import Iterable
from typing import Any

from pilotage.client.futures.tracker import say
from pilotage.client.identity.keys import keep


class CopiedGenerators:
    def __init__(self) -> None:
        self._passed: dict[int, Any] = {}
        self._warned = False

    def check(self, step: str, captured: Iterable[Any], passed: Iterable[Any]) -> None:
        """A generator in the arguments is fine as long as each job has its own."""
        passed = {id(generator): generator for generator in passed}.values()
        copied = [*captured, *(each for each in passed if id(each) in self._passed)]
        for generator in passed:
            keep(self._passed, id(generator), generator)
        if copied and not self._warned:
            self._warned = True
            say(
                f"each job of {step} gets a copy of the same {type(copied[0]).__name__} from the "
                "script, so they all draw the same random numbers. Pass each job its own seed."
            )

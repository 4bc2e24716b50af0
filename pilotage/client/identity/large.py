"""Notices changes in place to the large values of the user's modules.

Reading them at every `submit` could take far longer than the jobs, so some calls go unchecked. If
the next check finds a change, those calls may have missed it, and the script must not exit 0.
"""

import sys
import time
from typing import Any

from pilotage.client.identity.states import State
from pilotage.pickling.values import INLINE

# A check is made every time for this many seconds in all, and from then on for this share of them.
_FREE_CHECKING, _CHECKING_SHARE = 1.0, 0.1

unverified: set["LargeValues"] = set()  # Those for which calls have gone unchecked.
missed: list[str] = []  # The values whose change a call may have missed.


class Allowance:
    """The time that one kind of slow check may take. Use it as a context around each."""

    def __init__(self) -> None:
        self._began = self._entered = time.monotonic()
        self._spent = 0.0
        self.is_unlimited = False

    def __bool__(self) -> bool:
        allowed = _FREE_CHECKING + _CHECKING_SHARE * (time.monotonic() - self._began)
        return self.is_unlimited or self._spent <= allowed

    def __enter__(self) -> None:
        self._entered = time.monotonic()

    def __exit__(self, *error: object) -> None:
        self._spent += time.monotonic() - self._entered


class LargeValues:
    def __init__(self) -> None:
        self._known: dict[str, tuple[Any, State]] = {}  # By label.
        self._for_calls, self._for_results = Allowance(), Allowance()

    def state_of(self, label: str, value: Any) -> State:
        """That of a large value is as the last check found it."""
        if (known := self._known.get(label)) and known[0] is value:
            return known[1]
        if is_large(state := State(value)):
            self._known[label] = value, state
        return state

    def before_call(self) -> None:
        if self._known and self._for_calls:
            with self._for_calls:
                self._check()
        elif self._known:
            unverified.add(self)

    def before_result(self, *, is_last: bool) -> None:
        """A script mostly changes a value once it has results, so that is the time to look."""
        if is_last or self._for_results:
            with self._for_results:
                self._check()

    def _check(self) -> None:
        was_unverified = self in unverified
        unverified.discard(self)
        for label, (value, state) in self._known.copy().items():
            if (now := State(value)) != state:
                self._known[label] = value, now
                self._for_calls.is_unlimited = True
                if was_unverified:
                    missed.append(label)
                    print(
                        f"pilotage: The script changed {label} in place among so many calls that "
                        "some of them may have got its earlier value. Assign a new value to that "
                        "name instead, or pass it as an argument. If it holds a cache, fill "
                        "that first.",
                        file=sys.stderr,
                    )


def is_large(state: State) -> bool:
    return state.mutable and state.size > INLINE


def verify(*, is_last: bool = False) -> None:
    for values in unverified.copy():
        values.before_result(is_last=is_last)

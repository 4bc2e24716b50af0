"""Wait for an event, never for a fixed time."""

import time


def wait_until(condition, timeout=60.0, *, every=0.05, explain=None):
    """The first true value of `condition()`. On a time-out, `explain()` adds to the failure."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline  # Judged first, so a stalled test gets a last look.
        if value := condition():
            return value
        if late:
            raise AssertionError(f"not true within {timeout:g} s\n{explain() if explain else ''}")
        time.sleep(every)

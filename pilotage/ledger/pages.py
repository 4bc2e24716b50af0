"""Reads all pages of a query, from a session or a reader alike."""

from collections.abc import Callable, Iterator
from typing import Any

Query = Callable[..., Any]


def every(query: Query, name: str, /, **arguments: Any) -> Iterator[Any]:
    while True:
        page = query(name, **arguments)
        yield from page["items"]
        if page["next"] is None:
            return
        arguments["after"] = page["next"]

"""Gives the jobs that have `options(setup=...)` or `options(env=...)` a context of their own."""

import dataclasses
import marshal
from collections.abc import Callable

from pilotage.client.identity import keys
from pilotage.client.submit.calls import Calls, Template
from pilotage.rundir.blobs import BlobStore

_Variables = tuple[tuple[str, str], ...]


class Variants:
    def __init__(self, usual: Calls, store: BlobStore, lasting: bool) -> None:
        self._usual, self._store, self._lasting = usual, store, lasting
        self._by_setup: dict[int, tuple[object, Calls]] = {}
        self._by_pickle: dict[bytes, Calls] = {}
        self._templates: dict[tuple[Template, _Variables], Template] = {}

    def with_setup(self, setup: Callable[[], object]) -> Calls:
        """Equal functions share their job processes, even if each was made anew in a loop."""
        if known := self._by_setup.get(id(setup)):
            return known[1]
        calls = Calls(self._store, setup, self._usual.packages, self._lasting, self._usual.context)
        packed = calls.context.setup
        calls = self._by_pickle.get(packed) or keys.keep(self._by_pickle, packed, calls)
        return keys.keep(self._by_setup, id(setup), (setup, calls))[1]

    def with_env(self, template: Template, env: _Variables) -> Template:
        """The variables are part of the key, and modules may read them once for a process."""
        if known := self._templates.get((template, env)):
            return known
        mark = keys.digest(marshal.dumps(env, 2))
        name = keys.digest(template.context.id.encode() + mark).hex()[:16]
        context = template.context._replace(id=name, overrides=dict(env))
        varied = dataclasses.replace(
            template, context=context, setup_mark=template.setup_mark + mark
        )
        return keys.keep(self._templates, (template, env), varied)

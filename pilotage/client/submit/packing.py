"""Turns calls and commands into jobs: packed, keyed, and handed to the session."""

import itertools
import json
import marshal
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from pilotage.client.futures.future import Future
from pilotage.client.futures.monitor import ExecutorMonitor
from pilotage.client.identity import keys
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.client.identity.reloads import reloads
from pilotage.client.submit import picklers
from pilotage.client.submit.functions import Function, Functions, step_name
from pilotage.client.submit.options import Settings, command_text, variable_texts
from pilotage.connection.definitions import make_context, make_spec, with_new_id
from pilotage.inspection import failures
from pilotage.ledger.directory import Run
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire.messages import FAILED, Context, Extra

MAX_DEPENDENCIES = 1_000_000

_SPECS_KEPT = 4096
_SHELL = Function("shell", b"", [], b"shell")


def context_for(opened: Run, setup: Callable[[], object] | None) -> Context:
    """The directory, environment and `setup` of an executor's jobs."""
    packer = picklers.packer(BlobStore(opened.layout.blobs), not opened.temporary)
    try:
        packed = packer.pack(setup) if setup else b""
        if packer.needs:
            raise TypeError("it holds a future")
    except Exception as error:
        failures.check_room(error, opened.layout.root)
        raise TypeError(f"The function given as `setup` cannot be pickled: {error}") from error
    return make_context(None, packed, packer.blobs)


class JobBuilder:
    def __init__(self, monitor: ExecutorMonitor, context: Context, setup: object) -> None:
        self.monitor = monitor
        self._tracker = monitor.tracker
        self._session = monitor.tracker.session
        self._context = context
        self._setup = setup
        # Nothing is ever reused from a temporary run, so its keys need only differ.
        self._lasting = not monitor.run.temporary
        self._serial = itertools.count(int.from_bytes(os.urandom(15)))
        self._occurrences = keys.Occurrences()
        self._files = keys.Files(context.directory)
        reloads.install()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Drop what was cached for the user's modules, and have later jobs import them again."""
        count, context = reloads.count, with_new_id(self._context)
        self._session.define(context)
        self._context = context
        self._setup_mark = fingerprint(self._setup) if self._setup and self._lasting else b""
        self._functions = Functions(self._tracker.store, self._lasting)
        self._specs: dict[tuple[Function, Any], str] = {}
        self._large = keys.LargeParts()
        self._reloads = count

    def check_open(self) -> None:
        if self._session.forked or self._session.halt:
            raise self._session.ended_error()
        if self.monitor.closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._reloads != reloads.count:
            self._start_afresh()

    def stream(self, function: Callable[..., Any], limit: int) -> keys.Occurrences:
        """Keys for a series of calls that may never end."""
        self.check_open()
        with self.monitor.submitting:
            return keys.Occurrences(self._occurrences.key(self._functions.mark(function)), limit)

    def call(
        self,
        settings: Settings,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        step: str | None = None,
        occurrences: keys.Occurrences | None = None,
    ) -> Future[Any]:
        self.check_open()
        extra = None
        needs: list[Future[Any]] = []
        try:
            function = self._functions.prepare(fn, step)
            plain = values.is_plain(args) and (not kwargs or values.is_plain(kwargs.values()))
            call = args, kwargs
            payload = pickle.dumps(call, 5) if plain and not function.carried else b""
            if not 0 < len(payload) <= values.INLINE:
                packer = picklers.packer(self._tracker.store, self._lasting)
                whole = ((fn, *args), kwargs) if function.carried else call
                payload, needs = packer.pack(whole, split=True), packer.needs
                extra = Extra(blobs=packer.blobs) if packer.blobs else None
                mark = self._mark(fn, function, call, plain, packer) if self._lasting else b""
            else:
                mark = function.mark + marshal.dumps(call, 2) if self._lasting else b""
        except Exception as error:
            failures.check_room(error, self.monitor.run.layout.root)
            failed: Future[Any] = Future(self._tracker, step or step_name(fn))
            failed._fail(failures.unpicklable(failed._step, error))
            return failed
        return self._submit(settings, function, mark, payload, extra, needs, occurrences)

    def _mark(
        self, fn: Any, function: Function, call: Any, plain: bool, packer: values.Packer
    ) -> bytes:
        """The call's fingerprint, which is the same whether or not the function is `carried`."""
        # A part's blobs do not say which futures it holds, so they cannot stand for it then.
        known = [] if packer.needs else self._large.known(packer.parts)
        mark = fingerprint(fn, known) if function.carried else function.mark
        return mark + (marshal.dumps(call, 2) if plain else b"\0" + fingerprint(call, known))

    def shell(
        self, settings: Settings, command: str | Sequence[Any], variables: dict[str, Any]
    ) -> Future[Any]:
        text = command_text(command)
        texts = variable_texts(variables, text)
        self.check_open()
        payload = json.dumps({"command": text, "variables": texts}).encode()
        return self._submit(settings, _SHELL, _SHELL.mark + payload, payload, None, [], None)

    def _submit(
        self,
        settings: Settings,
        function: Function,
        mark: bytes,
        payload: bytes,
        extra: Extra | None,
        needs: list[Future[Any]],
        occurrences: keys.Occurrences | None,
    ) -> Future[Any]:
        future: Future[Any] = Future(self._tracker, function.step)
        if needs or settings.extra:
            future._name, future._after = settings.key, [*needs, *settings.after]
            if error := self._failed_dependency(future):
                future._fail(error)
                return future
            extra = {**(extra or Extra()), **settings.extra}
            if needs:
                extra["needs"] = [earlier._key.hex() for earlier in needs]
            if self._lasting and (settings.after or settings.inputs):
                after = sorted(earlier._key for earlier in settings.after)
                mark += marshal.dumps((after, self._files.state(settings.inputs)), 2)
        spec = self._specs.get((function, settings.for_spec)) or self._define(function, settings)
        with self.monitor.submitting:
            if self.monitor.closing:
                self.check_open()
            if settings.key:
                key = keys.named(settings.key)
            elif self._lasting:
                key = (occurrences or self._occurrences).key(keys.digest(self._setup_mark + mark))
            else:
                key = next(self._serial).to_bytes(16)
            if extra and settings.outputs and self._lasting:
                self._expect(settings.outputs, key, extra)
            future._key = key
            self._tracker.fresh.add(future)
            try:
                self._session.submit(key, spec, payload, extra, future)
            except BaseException:
                self._tracker.fresh.discard(future)
                raise
        return future

    def _define(self, function: Function, settings: Settings) -> str:
        shell = function is _SHELL
        spec = make_spec(
            self._context.id,
            function.step,
            shell=shell,
            capture=shell,
            function=function.packed,
            blobs=function.blobs,
            **dict(settings.for_spec),
        )
        self._session.define(spec)
        return keys.keep(self._specs, (function, settings.for_spec), spec.id, _SPECS_KEPT)

    def _expect(self, outputs: list[str], key: bytes, extra: Extra) -> None:
        """Note what a job writes, and have it run again if it is done but that is missing."""
        self._files.declare(outputs, key)
        if self._files.missing(outputs):
            recorded = self._session.query("result", key=key.hex())
            if recorded and recorded["state"] == "done":
                extra["redo"] = recorded["attempt"]

    def _failed_dependency(self, future: Future[Any]) -> BaseException | None:
        if len(future._after) > MAX_DEPENDENCIES:
            raise ValueError(
                f"A job can depend on {MAX_DEPENDENCIES:,} others at most, and this one has "
                f"{len(future._after):,}. Combine them in two stages."
            )
        for earlier in future._after:
            other = earlier._tracker
            if other is not self._tracker:
                if other.session.run.id != self.monitor.run.id:
                    raise ValueError(
                        f"{earlier!r} belongs to another run. Pass its `result()` instead."
                    )
                other.await_admission([earlier])
            if not earlier._key:
                return future._explain(b"", FAILED, {"cause": "dependency"})
        return None

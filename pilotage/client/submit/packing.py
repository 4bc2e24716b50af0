"""Turns calls and commands into jobs: packed, keyed, and handed to the session."""

import functools
import itertools
import json
import marshal
import os
from collections.abc import Callable, Sequence
from typing import Any

from pilotage.base.errors import JobError
from pilotage.client.futures import asked
from pilotage.client.futures.future import Future
from pilotage.client.futures.monitor import ExecutorMonitor
from pilotage.client.futures.tracker import say
from pilotage.client.identity import keys
from pilotage.client.identity.format1 import Format1Keys
from pilotage.client.submit import packages
from pilotage.client.submit.calls import Calls, Template
from pilotage.client.submit.files import DeclaredFiles
from pilotage.client.submit.functions import step_name
from pilotage.client.submit.later import later_files_of
from pilotage.client.submit.options import Settings, command_text, variable_texts
from pilotage.client.submit.picklers import Packer
from pilotage.client.submit.variants import Variants
from pilotage.connection.definitions import make_spec
from pilotage.inspection import failures
from pilotage.ledger.directory import Run
from pilotage.rundir.blobs import BlobStore
from pilotage.wire.messages import FAILED, REMADE, Extra

MAX_DEPENDENCIES = 1_000_000

_SPECS_KEPT = 4096


def calls_for(opened: Run, setup: Callable[[], object] | None, modules: Any) -> Calls:
    store = BlobStore(opened.layout.blobs)
    try:
        whole = [packages.store(module, store) for module in packages.checked(modules)]
    except OSError as error:
        failures.check_room(error, opened.layout.root)
        raise
    try:
        return Calls(store, setup, whole, not opened.temporary)
    except JobError:
        raise
    except Exception as error:
        failures.check_room(error, opened.layout.root)
        culprit = Packer(store, False).culprit({"setup": setup})
        text = f"The function given as `setup` cannot be pickled: {error}. {culprit}"
        raise TypeError(text.rstrip()) from error


class JobBuilder:
    def __init__(self, monitor: ExecutorMonitor, calls: Calls) -> None:
        self.monitor = monitor
        self._tracker = monitor.tracker
        self._session = monitor.tracker.session
        self._calls = calls
        # Nothing is ever reused from a temporary run, so its keys need only differ.
        self._lasting = not monitor.run.temporary
        self._variants = Variants(calls, self._tracker.store, self._lasting)
        self._serial = itertools.count(int.from_bytes(os.urandom(15)))
        self._occurrences = keys.Occurrences()
        self._files = DeclaredFiles(calls.context.directory, say)
        asked.opened(monitor.run)
        self._start = asked.start_in(monitor.run)
        self._format1: Format1Keys | None = None
        self._may_be_of_format_1 = self._lasting
        self._specs: dict[tuple[Template, Any], str] = {}

    def check_open(self) -> None:
        if self._session.forked or self._session.halt:
            raise self._session.ended_error()
        if self.monitor.closing:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def stream(
        self, function: Callable[..., Any], version: str | None, limit: int
    ) -> keys.Occurrences:
        """Keys for a series of calls that may never end."""
        self.check_open()
        with self.monitor.submitting:
            seed = self._occurrences.key(self._calls.stream_mark(function, version))
            return keys.Occurrences(seed, limit)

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
        try:
            calls = self._variants.with_setup(settings.setup) if settings.setup else self._calls
            template, mark, payload, extra, needs = calls.pack(
                fn, args, kwargs, step, settings.version
            )
        except Exception as error:
            failures.check_room(error, self.monitor.run.layout.root)
            failed: Future[Any] = Future(self._tracker, step or step_name(fn))
            if not isinstance(refusal := error, JobError):
                culprit = functools.partial(self._calls.culprit, fn, args, kwargs)
                refusal = failures.unpicklable(failed._step, error, culprit)
            failed._fail(refusal)
            return failed
        return self._submit(settings, template, mark, payload, extra, needs, occurrences)

    def shell(
        self, settings: Settings, command: str | Sequence[Any], variables: dict[str, Any]
    ) -> Future[Any]:
        text = command_text(command)
        texts = variable_texts(variables, text)
        self.check_open()
        payload = json.dumps({"command": text, "variables": texts}).encode()
        template, extra = self._calls.command(text, texts)
        mark = b"shell" + payload + (settings.version or "").encode()
        return self._submit(settings, template, mark, payload, extra, [], None)

    def _submit(
        self,
        settings: Settings,
        template: Template,
        mark: bytes,
        payload: bytes,
        extra: Extra | None,
        needs: list[Future[Any]],
        occurrences: keys.Occurrences | None,
    ) -> Future[Any]:
        future: Future[Any] = Future(self._tracker, template.step)
        if template.classes:
            future._roots = template.classes
        if needs or settings.extra:
            future._name, future._given_key = settings.name, settings.key
            future._after = [*needs, *settings.after]
            if error := self._failed_dependency(future):
                future._fail(error)
                return future
            extra = {**(extra or Extra()), **settings.extra}
            if settings.key:  # It stands for the job, whatever the job uses.
                extra.pop("stamp", None)
            if needs:
                extra["needs"] = [earlier._key.hex() for earlier in needs]
                if freed := [earlier._key.hex() for earlier in needs if earlier._may_be_freed]:
                    extra["consumes"] = freed
            if self._may_be_of_format_1 and (settings.inputs or settings.outputs):
                self._look_for_format_1()
        if settings.env:
            template = self._variants.with_env(template, settings.env)
        spec = self._specs.get((template, settings.for_spec)) or self._define(template, settings)
        with self.monitor.submitting:
            if self.monitor.closing:
                self.check_open()
            if settings.key:
                key = keys.named(settings.key)
            elif self._lasting:
                mark, occurrences = template.setup_mark + mark, occurrences or self._occurrences
                if settings.after or settings.inputs:
                    key = self._key_with_files(settings, mark, occurrences)
                else:
                    key = occurrences.key(keys.digest(mark))
            else:
                key = next(self._serial).to_bytes(16)
            future._key = key
            if extra and (settings.inputs or settings.outputs):
                self._files.describe(future, settings.inputs, settings.outputs, extra)
                if self._start:
                    self._note_files(self._start, future, extra)
                if self._format1:
                    self._format1.files.declare(settings.outputs, key)
            if not ((self._lasting and settings.keep) or settings.key):
                future._is_transient = True
                if self._lasting:
                    future._may_be_freed = True
                    if self._start:
                        self._start.frees = True
                    job = future._step, key, spec, payload, extra
                    future._remake = functools.partial(self._remake, *job)
            return self._send(future, spec, payload, extra)

    def _note_files(self, start: asked.Start, future: Future[Any], extra: Extra) -> None:
        if inputs := extra.get("inputs", ()):
            start.directory = self._calls.context.directory
        globs = list(filter(self._files.is_wide, inputs))
        later_files_of(start).describe(future, globs, extra)

    def _send(
        self, future: Future[Any], spec: str, payload: bytes, extra: Extra | None
    ) -> Future[Any]:
        self._tracker.fresh.add(future)
        try:
            self._session.submit(future._key, spec, payload, extra, future)
        except BaseException:
            self._tracker.fresh.discard(future)
            raise
        return future

    def _remake(
        self, step: str, key: bytes, spec: str, payload: bytes, extra: Extra | None
    ) -> Future[Any]:
        """Run a finished job again, since the script asks for a result that was freed."""
        future: Future[Any] = Future(self._tracker, step)
        future._key, future._is_transient = key, True
        with self.monitor.submitting:
            self.check_open()
            return self._send(future, spec, payload, {**(extra or Extra()), "again": REMADE})

    def _define(self, template: Template, settings: Settings) -> str:
        fields = template.fields | dict(settings.for_spec)
        fields["keep"] = self._lasting and settings.keep
        spec = make_spec(template.context.id, template.step, **fields)
        self._session.define(template.context)
        self._session.define(spec)
        return keys.keep(self._specs, (template, settings.for_spec), spec.id, _SPECS_KEPT)

    def _key_with_files(
        self, settings: Settings, mark: bytes, occurrences: keys.Occurrences
    ) -> bytes:
        """A key names the inputs. What they hold is a matter for the job's trace."""
        after = sorted(earlier._key for earlier in settings.after)
        named = marshal.dumps((after, self._files.tidy(settings.inputs)), 2)
        key = occurrences.key(keys.digest(mark + named))
        if self._format1 and settings.inputs:
            return self._format1.key(key, mark, after, settings.inputs, occurrences)
        return key

    def _look_for_format_1(self) -> None:
        with self.monitor.submitting:
            if self._may_be_of_format_1:
                recorded = self._session.query("with_inputs_of_format_1")
                if recorded["keys"]:
                    directory = self._calls.context.directory
                    self._format1 = Format1Keys(directory, recorded, self._session.remember)
                self._may_be_of_format_1 = False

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

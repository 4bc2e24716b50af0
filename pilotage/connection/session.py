"""One client's connection to a run, which outlasts any number of dispatchers.

A thread owns the connection. After a reconnection it sends again whatever may have been lost:
the definitions, which jobs it waits for, the unaccepted batches and the unanswered requests.
"""

import contextlib
import itertools
import os
import shlex
import socket
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pilotage.base.errors import DataError, PilotageError, SiteError, Tempfail, limit_reached
from pilotage.connection.definitions import script_folder
from pilotage.connection.link import Link, NoDispatcher
from pilotage.connection.outbox import Outbox
from pilotage.connection.starter import DispatcherProcess
from pilotage.ledger.directory import Run, was_deleted
from pilotage.wire import messages as m
from pilotage.wire.channel import Channel, Closed

_IDS_PER_MESSAGE = 50_000
_FACTS_WAIT = 0.5  # How long `leave` waits for git.


class Admitted(NamedTuple):
    """Jobs are committed. `tokens` are what `Session.submit` was given for them."""

    tokens: list[Any]
    jobs: list[int]
    reused: int


Event = (
    Admitted
    | m.Resumed
    | m.Started
    | m.Finished
    | m.Progress
    | m.Output
    | m.Notice
    | m.Halt
    | m.Reused
    | m.Outlook
    | m.PlanEnded
)


def resubmit_command(run: Run) -> str:
    return f"pilotage resubmit {shlex.quote(run.layout.root)}"


def error_for(halt: m.Halt) -> PilotageError:
    kinds = {kind.exit_code: kind for kind in (Tempfail, SiteError, DataError)}
    return kinds.get(halt.exit_code, PilotageError)(halt.text)


class _Request:
    def __init__(self, message: m.Cancel | m.Query) -> None:
        self.message = message
        self.sent = False
        self.reply: Any = None
        self.over = threading.Event()


class Session:
    """`on_message` is called on the session's thread, and must not block or make requests.

    `Finished` names each job once for each time that it was admitted or resumed.
    """

    def __init__(
        self,
        run: Run,
        on_message: Callable[[Event], None],
        *,
        sites: Sequence[str] = (),
        max_workers: int = 0,
        observer: bool = False,
        values: bool = True,
        name: str = "",
        echo: bool = False,
    ) -> None:
        self.run = run
        self.home = script_folder()  # Whose git commit the run records.
        self.halt: m.Halt | None = None
        self.left: m.Left | None = None
        self.ended = threading.Event()
        self.forked = False
        self._on_message = on_message
        hello = m.ClientHello(
            m.PROTOCOL,
            name or os.urandom(8).hex(),
            list(sites),
            max_workers,
            observer,
            values,
            echo,
        )
        self._link = Link(run.layout, hello, lambda: self._stopped)
        self._stopped = False
        self._outbox = Outbox()
        self._definitions: deque[m.Context | m.Spec | m.Remember] = deque()
        self._sent: dict[tuple[type, str], m.Context | m.Spec | m.Remember] = {}
        self._waiting: set[int] = set()
        self._requests: dict[int, _Request] = {}
        self._once: deque[m.Cancel | m.Outlook | m.Notice | m.PlanEnded] = deque()
        self._numbers = itertools.count(1)
        self._resume: m.Resume | None = None
        self._resume_sent = False
        self._plan: m.Plan | None = None
        self._plan_sent = False
        self.exit_code = 0  # What a command that stops watching its plan exits with.
        self._resumed: set[int] | None = None  # After a `Resume`: the jobs that have ended.
        self._leave: m.Leave | None = None
        self._leave_sent = False
        self._facts: threading.Thread | None = None
        self._woken = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        _sessions.add(self)

    def start(self, candidate: DispatcherProcess | None = None) -> None:
        """Returns at once. Messages are queued until a dispatcher answers."""
        if candidate is not None:
            self._link.adopt(candidate)
        threading.Thread(target=self._main, name="pilotage-session", daemon=True).start()

    def define(self, definition: m.Context | m.Spec) -> None:
        """Call this before a spec or a job names the definition."""
        self._definitions.append(definition)

    def remember(self, name: str, value: str) -> None:
        self._definitions.append(m.Remember(name, value))
        self._wake()

    def submit(
        self, key: bytes, spec: str, payload: bytes, extra: m.Extra | None, token: Any = None
    ) -> None:
        """Queue a job, waiting while too many are unaccepted. Raises after a `Halt`."""
        if not self._outbox.put(key, spec, payload, extra, token):
            raise self.ended_error()
        if not self._woken:
            self._wake()

    def resume(self, failed: bool = False, again: Sequence[int] = ()) -> None:
        """Join every unfinished job. Each new dispatcher answers with another `Resumed`."""
        self._resume, self._resume_sent = m.Resume(failed, list(again)), False
        self._wake()

    def request(self, plan: m.Plan) -> None:
        """Ask for a plan to be seen through. `Outlook` and `PlanEnded` say how it goes."""
        self._plan, self._plan_sent = plan, False
        self._wake()

    def tell(self, news: m.Outlook | m.Notice | m.PlanEnded) -> None:
        """For a planner. It is sent once, after all the jobs that were submitted before it."""
        if isinstance(news, m.PlanEnded) and self._facts is not None:
            self._facts.join(_FACTS_WAIT)
        self._once.append(news)
        self._wake()

    def cancel(
        self,
        jobs: Sequence[int] = (),
        *,
        step: str | None = None,
        everything: bool = False,
        force: bool = False,
        drop: bool = False,
        stop: bool = False,
        timeout: float | None = None,
    ) -> int:
        """How many jobs were cancelled. Their `Finished` has been delivered by then."""
        parts = _parts(list(jobs)) or [[]]
        asked = [
            m.Cancel(next(self._numbers), part, step, everything, force, drop, stop)
            for part in parts
        ]
        return sum(self._ask(message, timeout).total for message in asked)

    def cancel_soon(self, jobs: Sequence[int]) -> None:
        """Ask once, and wait for no answer. Takes no lock, so a finalizer may call it."""
        self._once.extend(m.Cancel(next(self._numbers), part) for part in _parts(list(jobs)))
        self._wake()

    def query(self, name: str, /, **arguments: Any) -> Any:
        answer = self._ask(m.Query(next(self._numbers), name, arguments), None)
        if answer.error:
            raise DataError(answer.error)
        return answer.value

    def begin_leave(self, dismiss: bool = False) -> None:
        """Send `Leave` without waiting. Takes no lock, so a signal handler may call it."""
        self._leave = self._leave or m.Leave(dismiss, self.exit_code)
        self._wake()

    def leave(self, dismiss: bool = False, timeout: float | None = 60.0) -> m.Left | None:
        """Send `Leave` and end the session. None if no answer came."""
        if not self.forked:
            if self._facts is not None:
                self._facts.join(_FACTS_WAIT)
            self.begin_leave(dismiss)
            try:
                self.ended.wait(timeout)
            finally:
                self.close()
        return self.left

    def close(self) -> None:
        """Disconnect without `Leave`, so that a named run's accepted jobs carry on."""
        self._stopped = True
        self._wake()

    def _ask(self, message: m.Cancel | m.Query, timeout: float | None) -> Any:
        if self.forked:
            raise self.ended_error()
        request = self._requests[message.request] = _Request(message)
        try:
            self._wake()
            if not self.ended.is_set() and not request.over.wait(timeout):
                raise TimeoutError("The dispatcher did not answer in time.")
        finally:
            del self._requests[message.request]
        if request.reply is None:
            raise self.ended_error()
        return request.reply

    def ended_error(self) -> Exception:
        """The exception for a caller that uses the session after its end."""
        if self.forked:
            return RuntimeError("An executor cannot be used in a forked process. Make a new one.")
        if self.halt is None:
            return RuntimeError("The session has ended.")
        text = self.halt.text
        if self.halt.exit_code == Tempfail.exit_code:
            text += f"\nNothing is lost. To finish the run's jobs:\n{resubmit_command(self.run)}"
        return error_for(self.halt._replace(text=text))

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # A wake-up is pending already, or the session is over.
            self._woken = True
            self._wake_writer.send(b"!")

    # The rest runs on the session's thread.

    def _main(self) -> None:
        try:
            while not (self._stopped or self.halt or self.left):
                # Another run may be at the same path by now, and its jobs have the same numbers.
                if was_deleted(self.run):
                    raise NoDispatcher(DataError.exit_code, "")
                with contextlib.suppress(Closed):
                    self._exchange(self._link.connect())
                self._link.drop()
        except NoDispatcher as error:
            self._halt(error.halt)
        except PilotageError as error:
            self._halt(m.Halt(error.exit_code, str(error)))
        except Exception as error:
            if isinstance(error, OSError) or limit_reached(error):
                why = limit_reached(error) or error
                self._halt(m.Halt(75, f"The run {self.run.layout.root} cannot be used: {why}."))
            else:
                self._halt(m.Halt(1, f"Pilotage's client failed:\n{traceback.format_exc()}"))
        finally:
            self._link.drop()
            self._outbox.close()
            self._wake_reader.close()
            self._wake_writer.close()
            self.ended.set()
            for request in list(self._requests.values()):
                request.over.set()

    def _exchange(self, messages: list[m.Message]) -> None:
        link, channel, wake = self._link, self._link.channel, self._wake_reader.fileno()
        assert channel is not None
        self._send_again(channel)
        while True:
            for message in messages:
                self._handle(message)
            if self._stopped or self.left:
                return
            link.check_alive(heard=bool(messages))
            self._send_pending(channel)
            # A failed write must not hide a `Halt` or `Left` that has arrived: reading ends it.
            with contextlib.suppress(Closed):
                channel.flush()
            ready = link.wait(0.5, wake)
            if wake in ready:
                self._wake_reader.recv(4096)
            # A channel through files has no descriptor to wait on, so it is always read.
            messages = channel.receive() if ready != [wake] or channel.fileno() < 0 else []

    def _send_again(self, channel: Channel) -> None:
        for definition in self._sent.values():
            channel.send(definition)
        for part in _parts(sorted(self._waiting)):
            channel.send(m.Join(part))
        for batch, _, _ in self._outbox.unaccepted.values():
            channel.send(batch)
        for request in list(self._requests.values()):
            request.sent = False
        self._resume_sent = self._leave_sent = self._plan_sent = False

    def _send_pending(self, channel: Channel) -> None:
        self._woken = False
        # Read in this order, so that each thing is sent after all that its caller did before it.
        leave, resume, plan = self._leave, self._resume, self._plan
        requests = list(self._requests.values())
        count = self._outbox.queued()
        while self._definitions:
            definition = self._definitions.popleft()
            if self._sent.get((type(definition), definition[0])) != definition:
                self._sent[type(definition), definition[0]] = definition
                channel.send(definition)
        if self._leave_sent:
            return
        if not self.halt:
            for batch in self._outbox.cut(count):
                channel.send(batch)
        if plan and not self._plan_sent:
            self._plan_sent = True
            channel.send(plan)
        if resume and not self._resume_sent:
            self._resume_sent = True
            self._resumed = self._resumed or set()
            channel.send(resume)
        for request in requests:
            if not request.sent:
                request.sent = True
                channel.send(request.message)
        while self._once:
            channel.send(self._once.popleft())
        if leave:
            self._leave_sent = True
            channel.send(leave)

    def _handle(self, message: m.Message) -> None:
        match message:
            case m.Finished():
                self._link.crashes = 0
                self._finish(message)
            case m.Accepted(batch, jobs, reused):
                if (tokens := self._outbox.accept(batch)) is not None:
                    self._link.crashes = 0
                    self._waiting.update(jobs)
                    self._on_message(Admitted(tokens, jobs, reused))
                    self._record_facts()
            case (
                m.Output()
                | m.Started()
                | m.Progress()
                | m.Notice()
                | m.Reused()
                | m.Outlook()
                | m.PlanEnded()
            ):
                self._on_message(message)
            case m.Resumed():
                self._resume = m.Resume(False)  # Jobs that fail from now on stay failed.
                self._on_message(message)
            case m.Cancelled() | m.Answer():
                if request := self._requests.get(message.request):
                    request.reply = message
                    request.over.set()
            case m.Halt():
                self._halt(message)
            case m.Left():
                self.left = message

    def _finish(self, message: m.Finished) -> None:
        waiting, resumed = self._waiting, self._resumed
        is_new = []
        for job in message.jobs:
            is_new.append(job in waiting or (resumed is not None and job not in resumed))
            waiting.discard(job)
            if resumed is not None:
                resumed.add(job)
        if not all(is_new):
            message = m.Finished._make(list(itertools.compress(part, is_new)) for part in message)
        if message.jobs:
            self._on_message(message)

    def _halt(self, halt: m.Halt) -> None:
        if self.halt is None:
            if was_deleted(self.run):
                halt = m.Halt(
                    DataError.exit_code,
                    f"The run {self.run.layout.root} was deleted or moved while it was in use. "
                    "Jobs that were running may still finish, and nothing will record them.",
                )
            self.halt = halt
            self._outbox.close()
            self._on_message(halt)

    def _record_facts(self) -> None:
        if self._facts is None and not self.run.temporary:
            thread = threading.Thread(target=self._send_facts, name="pilotage-facts", daemon=True)
            thread.start()
            self._facts = thread  # Only now, since a thread that could not start cannot be joined.

    def _send_facts(self) -> None:
        from pilotage.connection.provenance import facts

        for name, value in facts(self.home).items():
            self.remember(name, value)

    def _forget(self) -> None:
        self.forked = True
        self._outbox = Outbox()  # Another thread may have held the old one's lock.
        self._outbox.close()
        self._link.forget()
        self._wake_reader.close()
        self._wake_writer.close()


def _parts(jobs: list[int]) -> list[list[int]]:
    return [jobs[at : at + _IDS_PER_MESSAGE] for at in range(0, len(jobs), _IDS_PER_MESSAGE)]


def _forget_sessions() -> None:
    for session in _sessions:
        session._forget()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_sessions)

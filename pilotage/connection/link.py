"""A connection to whichever dispatcher holds a run: finding it, and noticing that it is gone."""

import select
import time
from collections.abc import Callable

from pilotage.base.errors import limit_reached
from pilotage.connection.starter import DispatcherProcess, log_tail, no_fork
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from pilotage.wire import tls
from pilotage.wire.channel import Channel, Closed
from pilotage.wire.messages import ClientHello, Halt, Heartbeat, Message, Stop, Welcome

_DIAL = 3.0
_WELCOME = 10.0
_HEARTBEAT = 1.0
_QUIET = 2.0  # After this long without an echo a candidate starts. A live holder keeps the run.
_MAILBOX_POLL = 0.05
_CRASHES = 5  # In a row, each without progress and within `_STEADY` of its start.
_STEADY = 10.0
_UNREACHABLE = 120.0  # How long a live holder may stay out of reach.


class NoDispatcher(Exception):
    """No dispatcher can be reached or started."""

    def __init__(self, exit_code: int, text: str) -> None:
        self.halt = Halt(exit_code, text)


class Link:
    """For one thread. A candidate is a dispatcher that was started, and may not get the hold."""

    def __init__(self, layout: Layout, hello: ClientHello, stopped: Callable[[], bool]) -> None:
        self.channel: Channel | None = None
        self.crashes = 0  # The session clears this when work advances.
        self.candidate: DispatcherProcess | None = None
        self._layout = layout
        self._hello = hello
        self._stopped = stopped
        self._epoch = 0
        self._period = 0.0
        self._connected = 0.0
        self._next_heartbeat = 0.0
        self._unanswered: float | None = None
        self._trouble = ""

    def adopt(self, candidate: DispatcherProcess) -> None:
        """Take over a dispatcher that was started before its run existed."""
        self.candidate = candidate
        candidate.begin(self._hello.sites)

    def connect(self) -> list[Message]:
        """Reach a dispatcher, starting one if need be, and return what followed its welcome."""
        if self._connected and time.monotonic() - self._connected > _STEADY:
            self.crashes = 0
        self._connected = 0.0
        alive_since: float | None = None  # When a candidate first found a live holder.
        pause = 0.01
        while not self._stopped():
            if (messages := self._try_holder(alive=alive_since is not None)) is not None:
                return messages
            if self._hello.observer:
                raise NoDispatcher(
                    75, f"No dispatcher of {self._layout.root} answers. {self._trouble}"
                )
            answer = self._start_candidate(wait=0.5)
            if answer == "holding":
                alive_since = None
            elif answer == "lost":
                alive_since = alive_since or time.monotonic()
                if time.monotonic() - alive_since > _UNREACHABLE:
                    raise NoDispatcher(75, f"The run's dispatcher is alive, but {self._trouble}")
                time.sleep(pause := min(2 * pause, 2.0))
        raise Closed("the session has ended")

    def _start_candidate(self, wait: float) -> str | None:
        """Start a candidate unless one is running, and return its answer when there is one."""
        if self.candidate is None:
            if self.crashes >= _CRASHES:
                raise NoDispatcher(
                    75,
                    f"The dispatcher stopped {_CRASHES} times in a row. "
                    f"The end of {self._layout.log}:\n{log_tail(self._layout)}",
                )
            try:
                self.candidate = DispatcherProcess(self._layout, self._hello.sites)
            except OSError as error:
                why = limit_reached(error) or error
                raise NoDispatcher(75, f"A dispatcher cannot be started: {why}.") from error
        candidate = self.candidate
        if not candidate.answered.wait(wait):
            return None
        self.candidate = None
        if candidate.answer == "error":
            raise NoDispatcher(candidate.exit_code, candidate.error)
        if candidate.answer != "lost":
            self.crashes += 1
        return candidate.answer

    def _try_holder(self, alive: bool) -> list[Message] | None:
        found = holder.read(self._layout)
        if found is None or found.ended:
            return None
        self._period = found.period
        try:
            with no_fork:
                self.channel = self._open(found, alive)
            return None if self.channel is None else self._greet(self.channel)
        except (Closed, OSError) as error:
            if limit_reached(error):
                raise
            self._trouble = f"it does not answer on {found.host}: {error}"
            self.drop()
            return None

    def _open(self, found: holder.Holder, alive: bool) -> Channel | None:
        if found.port:
            context = tls.peer_context(self._layout.peer_key)
            try:
                return tls.dial(found.routes, found.port, context, _DIAL)[0]
            except tls.Unreachable as error:
                self._trouble = f"port {found.port} of {found.host} is out of reach ({error})."
        if (alive or self._hello.observer) and not (found.here and found.port):
            from pilotage.wire import mailbox

            return mailbox.connect(self._layout, found.epoch)
        return None

    def _greet(self, channel: Channel) -> list[Message]:
        channel.send(self._hello)
        deadline = time.monotonic() + _WELCOME
        while time.monotonic() < deadline and not self._stopped():
            channel.flush()
            self.wait(0.2)
            match channel.receive():
                case [Welcome(epoch), *rest]:
                    self._epoch, self._unanswered = epoch, None
                    self._connected = time.monotonic()
                    self._next_heartbeat = self._connected + _HEARTBEAT
                    return rest
                case [Halt(code, text), *_]:
                    raise NoDispatcher(code, text)
                case [Stop(reason), *_]:
                    raise NoDispatcher(78, reason)
        raise Closed("no welcome came")

    def wait(self, timeout: float, also: int | None = None) -> list[int]:
        """Sleep until the channel or the descriptor `also` is ready, and say which are."""
        assert self.channel is not None
        poller = select.poll()
        if also is not None:
            poller.register(also, select.POLLIN)
        if (descriptor := self.channel.fileno()) < 0:
            timeout = min(timeout, _MAILBOX_POLL)
        else:
            writing = select.POLLOUT if self.channel.backlog else 0
            poller.register(descriptor, select.POLLIN | writing)
        return [ready for ready, _ in poller.poll(timeout * 1000)]

    def check_alive(self, heard: bool) -> None:
        """Send heartbeats, and raise `Closed` once a silent dispatcher is to be given up."""
        assert self.channel is not None
        now = time.monotonic()
        if heard:
            self._unanswered = None
        if now < self._next_heartbeat:
            return
        self._next_heartbeat = now + _HEARTBEAT
        self.channel.send(Heartbeat(now), urgent=True)
        if self.candidate is not None and self.candidate.answer == "lost":
            self.candidate = None
        # Counted from a heartbeat, so that a pause of this process is not blamed on the other.
        self._unanswered = self._unanswered or now
        silence = now - self._unanswered
        if silence < _QUIET:
            return
        found = holder.read(self._layout)
        if found is not None and (found.epoch > self._epoch or found.released):
            raise Closed("the dispatcher no longer holds the run")
        if silence > _WELCOME + 2 * self._period:
            raise Closed("the dispatcher does not answer")
        if not self._hello.observer:
            self._start_candidate(wait=0)

    def drop(self) -> None:
        channel, self.channel = self.channel, None
        if channel is not None:
            channel.close()

    def forget(self) -> None:
        """In a forked child: let go of the socket, and write nothing."""
        if self.channel is not None and self.channel.fileno() >= 0:
            self.drop()

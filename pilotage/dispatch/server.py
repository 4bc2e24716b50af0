"""The dispatcher's connections, and the loop that serves the core."""

import re
import socket
import time
from dataclasses import dataclass
from functools import partial

from pilotage.base.loop import Loop
from pilotage.dispatch.core import TICK, Core
from pilotage.dispatch.core.instructions import (
    Effect,
    HangUp,
    ReadSpool,
    RunFinal,
    StartPlanner,
    StopPlanner,
)
from pilotage.dispatch.effects.pacing import Pacer
from pilotage.dispatch.effects.planners import Planners
from pilotage.dispatch.effects.schedulers import Schedulers
from pilotage.dispatch.net.acceptor import Acceptor
from pilotage.dispatch.reports import Reports
from pilotage.dispatch.tracing.checks import Inquiry, answer_all
from pilotage.dispatch.turn import TurnRunner
from pilotage.ledger import relocation
from pilotage.ledger.directory import Run
from pilotage.ledger.hold import Hold
from pilotage.wire import mailbox, tls
from pilotage.wire import messages as m
from pilotage.wire.channel import Channel, Closed

_HELLO_TIME = 30.0
_MAILBOX_SILENCE = 300.0  # No kernel hangs up for a peer that was killed while it used files.
_FLUSH_TIME = 2.0
_LINGER = 0.005  # An acknowledgement waits this long for another message, to save a wake-up.
_NAME = re.compile(r"[\w-][\w.-]{0,199}")  # A worker's is also the name of its spool.


@dataclass(eq=False, slots=True)
class _Link:
    channel: Channel
    heard: float
    peer: str = ""
    is_worker: bool = False
    writing: bool = False  # Whether the loop waits for room to write.
    closed: bool = False


class Server:
    def __init__(self, run: Run, hold: Hold, core: Core) -> None:
        self.loop, self._layout, self._core = Loop(), run.layout, core
        ledger = hold.open_ledger()
        ledger.write(relocation.follow(run.layout, ledger.fact, ledger.contexts))
        self._runner = TurnRunner(core, ledger, hold.held, self)
        self._planners = Planners(run.layout, self.loop, ledger.fact, core.handle)
        self._reports = Reports(run.layout, self._runner, self.loop)
        self._pacer = Pacer()
        self._schedulers = Schedulers(run, core.handle, self.loop)
        self._acceptor = Acceptor(self.loop, tls.server_context(run.layout), self._admit)
        self._mail = mailbox.Listener(run.layout, hold.epoch)
        self._links: dict[str, _Link] = {}
        self._awaiting_hello: dict[_Link, float] = {}
        self._polled: set[_Link] = set()
        self._unflushed: set[_Link] = set()
        self._lingering: set[_Link] = set()
        self._linger_until = 0.0
        self._hang_ups: list[_Link] = []
        self._next_sweep = 0.0

    def listen(self, listener: socket.socket) -> None:
        self._acceptor.open(listener)
        self._schedulers.port = listener.getsockname()[1]

    def serve(self) -> None:
        """Serve until the core closes. Its last messages wait for `flush_and_close`."""
        state = self._core.state
        while True:
            self._runner.turn()
            if state.closed:
                return
            self._flush()
            self._pacer.serve()
            timeout = self._core.next_wake() - time.monotonic()
            if self._polled:
                timeout = min(timeout, mailbox.POLL)
            if self._lingering:
                timeout = min(timeout, self._linger_until - time.monotonic())
            ready = self.loop.wait(0 if state.pools.review else max(0.0, timeout))
            # A process that was frozen must not act on what has queued up meanwhile.
            self._runner.check_hold()
            state.now = time.monotonic()
            for call in ready:
                call()
            for link in list(self._polled):
                self._read(link)
            if state.now >= self._next_sweep:
                self._sweep(state.now)

    def _sweep(self, now: float) -> None:
        self._next_sweep = now + TICK
        self._acceptor.sweep(now)
        for channel in self._mail.accept():
            self._admit(channel)
        for link in [link for link, limit in self._awaiting_hello.items() if limit < now]:
            self._drop(link, "it never said hello")
        for link in [link for link in self._polled if now - link.heard > _MAILBOX_SILENCE]:
            self._drop(link, "its mailbox fell silent")

    def _admit(self, channel: Channel) -> None:
        link = _Link(channel, time.monotonic())
        self._awaiting_hello[link] = time.monotonic() + _HELLO_TIME
        if channel.fileno() < 0:
            self._polled.add(link)
        else:
            self.loop.watch(channel.fileno(), partial(self._read, link))

    def _read(self, link: _Link) -> None:
        if link.closed:
            return
        if link.writing:
            self._unflushed.add(link)
        try:
            messages = link.channel.receive()
        except Closed as error:
            self._drop(link, str(error))
            return
        # Read after the messages, so that no heartbeat is dated before it was sent.
        self._core.state.now = time.monotonic()
        if messages:
            link.heard = self._core.state.now
        reply = partial(self._queue, link)
        for message in messages:
            if link.closed:
                return
            if link.is_worker and type(message) is m.Fetch:
                read = partial(self._reports.receive, link.peer, message)
                self._pacer.add(link.channel, read, reply)
            elif link.is_worker:
                self._reports.receive(link.peer, message, reply)
            elif link.peer:
                self._runner.from_client(link.peer, message)
            else:
                self._greet(link, message)

    def _greet(self, link: _Link, hello: m.Message) -> None:
        peer = None
        if isinstance(hello, m.WorkerHello | m.ClientHello):
            if hello.protocol != m.PROTOCOL:
                text = "The run's dispatcher is of another Pilotage version. Let it finish first."
                is_worker = isinstance(hello, m.WorkerHello)
                self._queue(link, m.Stop(text) if is_worker else m.Halt(75, text))
                return
            if _NAME.fullmatch(hello[1]):
                peer = self._runner.hello(hello)
        if peer is None:
            self._drop(link, "it was refused")
            return
        if earlier := self._links.get(peer):
            self._close(earlier)
        del self._awaiting_hello[link]
        link.peer, link.is_worker = peer, isinstance(hello, m.WorkerHello)
        self._links[peer] = link

    def _close(self, link: _Link) -> None:
        link.closed = True
        self._awaiting_hello.pop(link, None)
        self._polled.discard(link)
        self._unflushed.discard(link)
        self._lingering.discard(link)
        self._pacer.forget(link.channel)
        self.loop.unwatch(link.channel.fileno())
        link.channel.close()

    def _drop(self, link: _Link, why: str) -> None:
        if link.closed:
            return
        self._close(link)
        if link.peer:
            del self._links[link.peer]
            self._runner.disconnected(link.peer, why)

    def _queue(self, link: _Link, message: m.Message) -> None:
        if link.closed:
            return
        kind = type(message)
        link.channel.send(message, urgent=kind is m.Heartbeat)
        if not (
            kind is m.Acknowledge or (isinstance(message, m.Accepted) and len(message.jobs) == 1)
        ):
            self._unflushed.add(link)
            return
        if not self._lingering:
            self._linger_until = time.monotonic() + _LINGER
        self._lingering.add(link)

    def _flush(self) -> None:
        if self._hang_ups or time.monotonic() >= self._linger_until:
            self._unflushed |= self._lingering
        self._lingering -= self._unflushed
        # Workers first: they have cores waiting.
        links, self._unflushed = sorted(self._unflushed, key=lambda link: not link.is_worker), set()
        for link in links:
            try:
                writing = not link.channel.flush()
            except Closed:
                writing = False  # What it sent before that is still to be read.
            if link in self._polled:
                link.writing = writing
            elif writing != link.writing:
                link.writing = writing
                self.loop.watch(link.channel.fileno(), partial(self._read, link), writing=writing)
        while self._hang_ups:
            self._drop(self._hang_ups.pop(), "the dispatcher hung up")

    def send(self, peer: str, message: m.Message) -> None:
        if link := self._links.get(peer):
            self._queue(link, message)

    def run(self, effect: Effect) -> None:
        if isinstance(effect, HangUp):
            worker = self._core.state.workers.by_id.get(effect.peer)
            if effect.peer in self._links and not (worker and worker.connected):
                self._hang_ups.append(self._links[effect.peer])
        elif isinstance(effect, ReadSpool):
            self._reports.read_spool(effect)
        elif isinstance(effect, StartPlanner | StopPlanner | RunFinal):
            self._planners.run(effect)
        else:
            self._schedulers.start(effect)

    def inspect(self, inquiries: list[Inquiry]) -> None:
        work = partial(answer_all, self._layout.root, inquiries)
        self.loop.in_background(work, self._runner.checked)

    def halt_clients(self, halt: m.Halt) -> None:
        for link in self._links.values():
            if not link.is_worker:
                self._queue(link, halt)

    def stop_listening(self) -> None:
        """Free the port for a successor, and end the scheduler calls in progress."""
        self._acceptor.close()
        self._mail.close()
        self._schedulers.close()
        self._planners.close()

    def flush_and_close(self) -> None:
        """Send what is queued, for as long as the peers take it."""
        limit = time.monotonic() + _FLUSH_TIME
        self._linger_until = 0.0
        self._flush()
        while time.monotonic() < limit and (
            slow := {link for link in self._links.values() if link.writing}
        ):
            time.sleep(0.01)
            self._unflushed = slow
            self._flush()
        for link in list(self._links.values()):
            self._close(link)

"""Finds the dispatcher, and keeps a connection to it without ever making the agent wait."""

import contextlib
import json
import os
import ssl
from collections.abc import Callable
from typing import Optional, Union

from pilotage.base import system
from pilotage.base.loop import Loop
from pilotage.rundir import holder
from pilotage.rundir.holder import Holder
from pilotage.rundir.layout import Layout
from pilotage.rundir.ticket import Ticket
from pilotage.wire import messages as m
from pilotage.wire import tls
from pilotage.wire.channel import Channel, Closed
from pilotage.worker.agent.leases import Leases

_FILES = "files"
_MAIL_POLL = 0.02
_BACKLOG = 2**22  # Beyond this, progress reports are dropped.

Opened = tuple[Channel, str]


def sees_run(ticket: Ticket) -> bool:
    """Whether this node can read and write the run directory."""
    if ticket.shared is not None:
        return ticket.shared
    layout = Layout(ticket.run)
    try:
        with open(layout.identity, encoding="utf-8") as file:
            return json.load(file)["id"] == ticket.run_id and os.access(layout.root, os.W_OK)
    except (OSError, ValueError, LookupError, TypeError):
        return False


class Link:
    def __init__(
        self,
        ticket: Ticket,
        context: ssl.SSLContext,
        leases: Leases,
        loop: Loop,
        receive: Callable[[m.Message, float], None],
    ) -> None:
        self.channel: Optional[Channel] = None
        self.errors: dict[str, str] = {}  # By address, since the last welcome.
        self.failures = 0
        self.holder: Optional[Holder] = None
        self._ticket = ticket
        self._layout = Layout(ticket.run) if leases.hello.shared else None
        self._context = context
        self._leases = leases
        self._loop = loop
        self._receive = receive
        self._interval = m.heartbeat_interval(ticket.lease)
        self._address = ""
        self._ended = False  # Whether the holder is known to be gone.
        self._silent: list[str] = []  # Addresses that connected and then failed, the latest last.
        self._dialling = self._looking = False
        self._dial_due = self._look_due = 0.0
        self._first_look = system.clock() + 1.0  # Do not wait longer for a slow file system.

    def tick(self, now: float) -> float:
        """Act on the time, and return when to be called again at the latest."""
        due = float("inf")
        if self.channel is not None and self.channel.fileno() < 0:
            self._read()
            due = now + _MAIL_POLL
        if self._leases.welcomed or self._leases.stopped:
            return due
        if self._layout and not self._looking and now >= self._look_due:
            self._looking = True
            self._loop.try_in_thread(self._look, lambda seen: self._looked(seen, now))
        if self.channel is None and not self._dialling:
            ready = max(self._dial_due, self._first_look if self._layout else 0.0)
            if now >= ready:
                self._dialling = True
                self._loop.try_in_thread(self._dial, self._dialled)
            else:
                due = ready
        return min(due, self._look_due) if self._layout and not self._looking else due

    def _look(self) -> tuple[Optional[Holder], bool]:
        found = holder.read(Layout(self._ticket.run))
        return found, found is not None and found.ended

    def _looked(self, seen: Union[tuple[Optional[Holder], bool], Exception], began: float) -> None:
        now = system.clock()
        self._looking, self._first_look = False, 0.0
        self._look_due = now + min(1.0, self._interval / 2)
        if isinstance(seen, Exception) or seen[0] is None:
            return
        found, ended = seen[0], seen[1]
        if self.holder is None or self.holder[:5] != found[:5]:
            if self.holder is not None and not self._leases.welcomed:
                self.drop("the run has changed hands")
            self._dial_due, self._silent, self.failures = now, [], 0
        self.holder, self._ended = found, ended
        if found.epoch >= self._leases.epoch:
            self._leases.observe(
                None if ended else (found.epoch, found.counter, found.period), began, now
            )

    def _dial(self) -> Opened:
        """Runs in a thread. Raises `Unreachable`."""
        ticket, found = self._ticket, self.holder
        addresses, port, here = ticket.addresses, ticket.port, ticket.local
        if found is not None and found.port:
            addresses, port, here = list(found.addresses), found.port, found.here
        if here:
            addresses = [holder.LOOPBACK]
        if ticket.transport == _FILES:
            addresses = []
        listening = found is not None and not self._ended and (found.port or not addresses)
        mail = [_FILES] if listening and ticket.transport != "tls" else []
        silent = [address for address in self._silent if address in (*addresses, *mail)]
        rounds = [[each for each in addresses if each not in silent]]
        rounds += ([each] for each in (*(each for each in mail if each not in silent), *silent))
        errors: dict[str, str] = {}
        for choices in filter(None, rounds):
            try:
                if choices != [_FILES]:
                    return tls.dial(choices, port, self._context, max(2.0, self._interval / 2))
                # One refusal is more often a change of dispatcher than a firewall.
                if self._layout and found and (self.failures or not addresses):
                    from pilotage.wire import mailbox

                    return mailbox.connect(self._layout, found.epoch), _FILES
            except tls.Unreachable as error:
                errors.update({f"{each} port {port}": why for each, why in error.errors.items()})
            except OSError as error:
                errors["the run directory's mailbox"] = error.strerror or str(error)
        raise tls.Unreachable(errors)

    def _dialled(self, opened: Union[Opened, Exception]) -> None:
        now = system.clock()
        self._dialling = False
        if isinstance(opened, Exception):
            if not isinstance(opened, tls.Unreachable):
                opened = tls.Unreachable({"connecting": repr(opened)})
            self.errors.update(opened.errors)
            self._back_off(now)
            return
        self.channel, self._address = opened
        by_mail = self._address == _FILES
        named = (_FILES, "") if by_mail else ("tls", self._address)
        self.channel.send(self._leases.connected(now, *named))

    def _back_off(self, now: float) -> None:
        pause = min(0.05 * 2 ** min(self.failures, 10), 2.0, self._interval)
        self._dial_due = now + pause * (0.5 + os.urandom(1)[0] / 512)
        self.failures += 1

    def welcomed(self) -> None:
        self.errors, self.failures = {}, 0
        system.log(f"connected by {self._address} to the dispatcher of epoch {self._leases.epoch}")

    def _read(self) -> None:
        if self.channel is None:
            return
        try:
            messages = self.channel.receive()
        except Closed as error:
            self.drop(str(error))
            return
        now = system.clock()
        for message in messages:
            self._receive(message, now)

    def send(self, messages: list[m.Message]) -> None:
        """Write these and whatever is still queued, or hang up if the leases ask for that."""
        channel = self.channel
        if channel is None:
            return
        if self._leases.hang_up:
            self.drop(self._leases.hang_up)
            return
        for message in messages:
            if channel.backlog < _BACKLOG or not isinstance(message, m.Progress):
                channel.send(message, urgent=isinstance(message, m.Heartbeat))
        try:
            done = channel.flush()
        except Closed as error:
            self._read()  # A `Stop` may have come just before the end.
            self.drop(str(error))
            return
        if channel.fileno() >= 0:
            self._loop.watch(channel.fileno(), self._read, writing=not done)

    def drop(self, why: str) -> None:
        channel, self.channel = self.channel, None
        if channel is None:
            return
        if why and self._leases.welcomed and not self._leases.leaving:
            system.log(f"lost the connection by {self._address}: {why}")
        if not self._leases.welcomed:
            self.errors[self._address] = f"connected, but was not welcomed: {why}"
            self._back_off(system.clock())
        if self._leases.hang_up or not self._leases.welcomed:
            others = [each for each in self._silent if each != self._address]
            self._silent = [*others, self._address]
        self._loop.unwatch(channel.fileno())
        with contextlib.suppress(OSError):
            channel.close()
        self._leases.disconnected()

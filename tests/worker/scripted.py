"""A dispatcher that does only what a test tells it to, over real TLS, for a real worker."""

import contextlib
import json
import os
import platform
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any, NamedTuple

import cloudpickle
import psutil

from pilotage.ledger import directory
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.rundir.ticket import Ticket
from pilotage.wire import messages as m
from pilotage.wire import tls
from pilotage.wire.channel import Closed, TlsChannel
from pilotage.wire.frames import Decoder

PATIENCE = 60


class Result(NamedTuple):
    job: int
    fence: int
    verdict: str
    start: int
    duration: int
    peak: int
    packed: bytes
    detail: Any


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Scripted:
    def __init__(self, folder, bundle):
        self.folder, self.bundle = folder, bundle
        self.run = directory.create(str(folder / "run"))
        self.store = BlobStore(self.run.layout.blobs)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.channel = self.guard = None
        self.heard, self.results, self.jobs = [], {}, 0
        self.echo = self.acknowledge = True

    def start(self, python=sys.executable, env=(), **fields):
        port = self.listener.getsockname()[1]
        ticket = Ticket(self.run.layout.root, self.run.id, "a-1", ["127.0.0.1"], port, 600, 600)
        ticket = ticket._replace(**{"cores": 2, "local": True, "transport": "tls", **fields})
        (self.folder / "ticket.json").write_text(ticket.to_json())
        with open(self.folder / "log", "ab") as log:
            self.guard = subprocess.Popen(
                [python, "-S", str(self.bundle), str(self.folder / "ticket.json")],
                env={**os.environ, **dict(env)},
                cwd=self.folder,
                stderr=log,
                start_new_session=True,
            )
        return self

    def accept(self, epoch=1, **context):
        self.hang_up()
        connection, _ = self.listener.accept()
        connection.settimeout(PATIENCE)
        secured = tls.server_context(self.run.layout).wrap_socket(connection, server_side=True)
        self.channel, self.heard = TlsChannel(secured), []
        self.hello = self.next(m.WorkerHello)
        if epoch:
            self.send(m.Welcome(epoch))
            self.define(**context)
        return self

    def define(self, setup=None, **fields):
        packed = cloudpickle.dumps(setup) if setup else b""
        context = m.Context("c", str(self.folder), dict(os.environ), sys.path, setup=packed)
        self.send(context._replace(**{"python": platform.python_version(), **fields}))

    def hang_up(self):
        if self.channel:
            self.channel.close()
        self.channel = None

    def send(self, *messages):
        for message in messages:
            self.channel.send(message)
        self.channel.flush()

    def pump(self):
        writing = [] if self.channel.flush() else [self.channel]
        select.select([self.channel], writing, [], 0.02)
        for message in self.channel.receive():
            self.heard.append(message)
            if isinstance(message, m.Heartbeat) and self.echo:
                self.channel.send(message)
            elif isinstance(message, m.Results):
                self.results.update({row[0]: Result(*row) for row in zip(*message, strict=True)})
                if self.acknowledge:
                    self.channel.send(m.Acknowledge(message.jobs, message.fences))
        with contextlib.suppress(Closed):
            self.channel.flush()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, (self.folder / "log").read_text()
            self.pump()
        return found

    def all(self, kind):
        return [message for message in self.heard if isinstance(message, kind)]

    def next(self, kind):
        message = self.until(lambda: self.all(kind))[0]
        self.heard = [each for each in self.heard if each is not message]
        return message

    def lease(self, payloads, extra=None, context="c", **fields):
        spec = m.Spec(os.urandom(4).hex(), context, "step", **fields)
        count = len(payloads)
        jobs = list(range(self.jobs + 1, self.jobs + count + 1))
        self.jobs += count
        ones = [1] * count
        self.send(spec, m.Lease(jobs, ones, ones, [spec.id] * count, payloads, [extra] * count))
        return jobs

    def map(self, function, items, **fields):
        payloads = [values.pack(((item,), {}), self.store)[0] for item in items]
        return self.lease(payloads, function=cloudpickle.dumps(function), **fields)

    def call(self, function, **fields):
        payload = values.pack(((), {}), self.store)[0]
        return self.lease([payload], function=cloudpickle.dumps(function), **fields)[0]

    def shell(self, command, variables=(), **fields):
        payload = json.dumps({"command": command, "variables": dict(variables)}).encode()
        return self.lease([payload], shell=True, **fields)[0]

    def result(self, job):
        return self.until(lambda: self.results.get(job))

    def value(self, job):
        result = self.result(job)
        assert result.verdict == m.DONE, result
        return values.unpack(result.packed, self.store)

    def output(self, job, stream=1):
        self.result(job)
        parts = {o.offset: o.data for o in self.all(m.Output) if (o.job, o.stream) == (job, stream)}
        return b"".join(parts[offset] for offset in sorted(parts))

    def pid_in(self, name):
        path = self.folder / name
        return int(self.until(lambda: path.exists() and path.read_text()))

    def agent(self):
        return psutil.Process(self.guard.pid).children()[0].pid

    def spooled(self, worker):
        decoder = Decoder()
        path = os.path.join(self.run.layout.spool, worker)
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            decoder.feed(file.read())
        return list(iter(decoder.pop, None))

    def close(self):
        if self.guard and self.guard.poll() is None:
            guard = psutil.Process(self.guard.pid)
            for process in [guard, *guard.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.guard.wait()
        self.hang_up()
        self.listener.close()

"""A node and a dispatcher's transfers, joined by a connection that a test can break."""

import os
import queue
import threading
import time
from pathlib import Path

from pilotage.dispatch.effects.transfers import Transfers
from pilotage.rundir.blobs import BlobStore
from pilotage.rundir.layout import Layout
from pilotage.wire.frames import Decoder, encode
from pilotage.wire.messages import DONE, Context, Fetch, Spec, Stage, Upload
from pilotage.worker.staging.files import Collected, Files, Staged


def wired(message):
    decoder = Decoder()
    decoder.feed(encode(message))
    return decoder.pop()


def tree(folder):
    """The files below a folder, with their content."""
    folder = Path(folder)
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Rig:
    def __init__(self, base):
        self.project, self.tmp = base / "project", base / "node"
        self.project.mkdir()
        self.tmp.mkdir()
        self.layout = Layout(str(self.project / ".pilotage" / "run"))
        self.store = BlobStore(self.layout.blobs)
        self.context = Context("context", str(self.project), {})
        self.nodes, self.sent, self.news = [], [], []
        self.leases = {}
        self.restart_dispatcher()

    def restart_dispatcher(self):
        """Whatever the last one had yet to answer is lost."""
        for thread in getattr(self, "_threads", ()):
            thread.join()
        self._threads = []
        self._done = done = queue.SimpleQueue()

        def background(work, then):
            thread = threading.Thread(target=lambda: done.put((then, work())))
            self._threads.append(thread)
            thread.start()

        os.makedirs(self.layout.root, exist_ok=True)
        self.transfers = Transfers(self.layout, background)
        return [held for node in self.nodes for held in node.connected()]

    def node(self, limit=None):
        self.nodes.append(Files(lambda: None, str(self.tmp), limit))
        return self.nodes[-1]

    def until(self, condition):
        while not (value := condition()):
            time.sleep(0.002)
            for node in self.nodes:
                for event in node.poll():
                    self._take(node, event)
            while not self._done.empty():
                then, result = self._done.get()
                then(result)
        return value

    def _take(self, node, event):
        if isinstance(event, Staged | Collected):
            self.news.append(event)
            return
        message = wired(event)
        self.sent.append(message)

        def reply(answer):
            node.handle(wired(answer))

        if isinstance(message, Stage):
            self.transfers.stage(message, self.context, *self.leases[message.job], reply)
        elif isinstance(message, Fetch):
            self.transfers.fetch(message, reply)
        else:
            self.transfers.upload(f"worker-{id(node)}", message, reply)

    def count(self, kind):
        return sum(isinstance(message, kind) for message in self.sent)

    def uploaded(self):
        return sum(len(message.data) for message in self.sent if isinstance(message, Upload))

    def event(self, job):
        found = self.until(lambda: next((e for e in self.news if e.job == job), None))
        self.news.remove(found)
        return found

    def lease(self, node, job, *, shell=True, **extra):
        self.leases[job] = Spec("spec", "context", "step", shell=shell), extra
        return node.stage(job, 1, self.context, *self.leases[job])

    def stage(self, node, job, **options):
        place = self.lease(node, job, **options)
        return Staged(job, 1, place, "", None) if place else self.event(job)

    def finish(self, node, job, detail=None):
        assert node.collect(job, 1, DONE, detail)
        return self.event(job)

    def prepare(self, outputs, detail):
        return self.transfers.prepare(str(self.project), {"outputs": outputs}, detail)

    def results(self):
        """The project's files, without the run's."""
        return {k: v for k, v in tree(self.project).items() if not k.startswith(".pilotage/")}

    def incoming(self):
        return tree(os.path.join(self.layout.root, "incoming"))

"""Where things are in a run directory."""

import os
import socket


class Layout:
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(os.path.expanduser(root))
        self.identity = self._at("run.json")  # {"id": ..., "temporary": ...}; written once.
        self.dispatcher_key = self._at("credentials", "dispatcher.pem")
        self.peer_key = self._at("credentials", "peer.pem")  # For clients and workers.
        self.hold = self._at("hold")  # A folder for each epoch.
        self.blobs = self._at("blobs")
        self.allocations = self._at("allocations")  # A folder for each, by number.
        self.bundles = self._at("worker")  # The worker's zip, which allocations link to.
        self.incoming = self._at("incoming")  # Uploads, until they are put in place.
        self.spool = self._at("spool")  # A file of undelivered messages for each worker.
        self.mail = self._at("mail")  # Connections made of files.
        self.superseded = self._at("superseded")  # Outputs that were moved aside.
        self.scripts = self._at("scripts")  # The jobs that each script last asked for.
        self.batch = self._at("batch")  # The script and logs of the dispatcher's own job.
        self.batch_site = self._at("batch", "site.json")  # There while that job is wanted.
        self.batch_expected = self._at("batch", "expected")  # The site is about to be written.
        self.log = self.host_log("dispatcher")
        self.latest_log = self._at("dispatcher.log")  # A link to the latest holder's log.

    def host_log(self, name: str) -> str:
        """A log for this host alone, since on NFS two hosts' appends overwrite each other."""
        return self._at(f"{name}.{socket.gethostname()}.log")

    def _at(self, *names: str) -> str:
        return os.path.join(self.root, *names)

"""Requests whose worker is a stand-in, to test providers and launchers by themselves."""

import json

from pilotage.providers import Request
from pilotage.rundir.ticket import BUNDLE, TICKET

# Python runs a plain script under any name. It reports where it is, and waits for SIGTERM.
_SOURCE = """
import json, os, signal, socket, sys, time
folder, node = os.path.dirname(sys.argv[1]), socket.gethostname()
plan = json.load(open(sys.argv[1]))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("Requested nodes are busy, says the worker on", node, flush=True)
child = os.fork() if plan.get("child") else None
if child == 0:
    os.setpgid(0, 0)
    time.sleep(600)
with open(os.path.join(folder, node + ".new"), "w") as file:
    report = dict(pid=os.getpid(), child=child, python=sys.executable, env=dict(os.environ))
    json.dump(report, file)
os.rename(file.name, os.path.join(folder, node + ".started"))
if "exit" in plan:
    sys.exit(plan["exit"])
signal.sigwait([signal.SIGTERM])
time.sleep(plan.get("grace", 0))
open(os.path.join(folder, node + ".graceful"), "w").close()
"""


def request(allocations, number=1, exclude=(), **plan):
    folder = allocations / str(number)
    folder.mkdir(parents=True)
    (folder / BUNDLE).write_text(_SOURCE)
    (folder / TICKET).write_text(json.dumps(plan))
    return Request(f"run-{number}", folder, exclude)


def started(request):
    """What each worker has reported, by node."""
    return {path.stem: json.loads(path.read_text()) for path in request.folder.glob("*.started")}

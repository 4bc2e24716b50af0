"""Where the first release kept the functions and classes that a job can refer to.

Stored pickles and job keys name them by module, so the old names must stay in force.
"""

MOVED = {
    "pilotage.client.executor": "pilotage.client.api.executor",
    "pilotage.client.failures": "pilotage.inspection.failures",
    "pilotage.client.future": "pilotage.client.futures.future",
    "pilotage.client.results": "pilotage.inspection.results",
    "pilotage.wire.errors": "pilotage.base.errors",
    "pilotage.wire.exceptions": "pilotage.pickling.exceptions",
    "pilotage.wire.values": "pilotage.pickling.values",
}
RELEASED_NAME = {now: then for then, now in MOVED.items()}

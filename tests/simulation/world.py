"""One run, with its sites, its clients and whoever holds it. Only one can be in use at a time."""

from pilotage import site
from pilotage.dispatch.core import TICK
from pilotage.site.types import Least
from tests.simulation.dispatcher import Dispatcher
from tests.simulation.files import Files
from tests.simulation.ledger import empty_database
from tests.simulation.promises import Promises
from tests.simulation.scheduler import Scheduler
from tests.simulation.timeline import Timeline


def make_site(
    name="cpu",
    *,
    lease=10.0,
    shared=None,
    startup=600.0,
    cores=2,
    only_when_named=False,
    **allocation,
):
    """A pair stands for a range."""
    allocation["cores"] = cores
    ranges = {key: value for key, value in allocation.items() if isinstance(value, tuple)}
    allocation.setdefault("least", Least(**{key: low for key, (low, _) in ranges.items()}))
    allocation |= {key: high for key, (_, high) in ranges.items()}
    return site.Site(
        name,
        f"{name}.toml",
        "slurm",
        site.Allocation(**allocation),
        only_when_named=only_when_named,
        worker=site.Worker(lease=lease, shared_filesystem=shared, startup=startup),
    )


class World(Timeline):
    def __init__(self, sites, seed=0, tick=TICK, stay=False):
        super().__init__(seed)
        self.sites, self.tick, self.stay = sites, tick, stay
        self.period = min(30, *(config.worker.lease / 3 for config in sites))
        self.db = empty_database()
        self.promises = Promises(self)
        self.schedulers = {config.name: Scheduler(self, config.name) for config in sites}
        self.holder = None
        self.scripts = []
        self.tasks = {}  # By payload.
        self.spools = {}
        self.files = Files()
        self.versions = []  # Of the pipeline: each is a list of its jobs.
        self.black_holes = {}  # The verdict with which a node ends every job at once.

    def compete(self):
        """The dispatcher to connect to, started if need be, or None while that is unsure."""
        holder = self.holder
        if holder and not holder.ended:
            if holder.silent_since is None:
                return holder
            if self.now - holder.silent_since < self.period:
                return None
        self.holder = Dispatcher(self, holder.epoch + 1 if holder else 1)
        return self.holder

    def look_at_hold(self):
        """What a worker reads there."""
        holder = self.holder
        if holder.ended:
            return None
        renewed = self.now if holder.silent_since is None else holder.silent_since
        return holder.epoch, int(renewed * 10), self.period

    def grants(self):
        return [grant for scheduler in self.schedulers.values() for grant in scheduler.grants]

    def guards(self):
        return [guard for grant in self.grants() for guard in grant.guards if guard.alive]

    def is_deserted(self):
        """Whether nothing of the run is left anywhere."""
        return not (
            self.holder.alive
            or any(s.in_flight or s.live() for s in self.schedulers.values())
            or self.guards()
        )

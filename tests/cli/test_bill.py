import time

from pilotage import site
from pilotage.inspection.bill import Bill
from pilotage.site import Site

HOUR = 3600


def ledger(provider, now):
    """An earlier allocation, and one of 4 cores that lasts an hour from now."""
    spans = {"old": (now - 9 * HOUR, now - 8 * HOUR), "new": (now + 1, now + 1 + HOUR)}
    tables = {
        "attempts": [{"id": 7}],
        "allocations": [
            {"name": name, "site": "s", "started": started, "ended": ended}
            for name, (started, ended) in spans.items()
        ],
        "workers": [{"id": name, "allocation": name, "node": "n1", "cores": 4} for name in spans],
    }

    def query(name, after=0, **_):
        if name == "sites":
            return [{"name": "s", "site": site.encode(Site(provider=provider))}]
        usage = [{"core_seconds": (3 if after == 7 else 7) * HOUR}]
        return {"items": tables.get(name, usage), "next": None}

    return query


def test_the_bill_leaves_out_what_earlier_commands_ran():
    query = ledger("slurm", time.time() + 60)

    assert Bill(query).lines(query) == ["Core-hours: 3.00 used, 4.00 billed (75%)."]


def test_nothing_is_billed_on_this_machine():
    query = ledger("local", time.time() + 60)

    assert Bill(query).lines(query) == []

"""The provider by itself, on a real pool."""

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
    import dataclasses, pathlib, sys, time
    from pilotage import providers
    from pilotage.providers import Ended, Request, Running, Unknown
    from pilotage.providers.htcondor import schedd
    from pilotage.site import Allocation, HTCondor, Site

    def load(**asked):
        use = HTCondor(use=sys.argv[1])
        site = Site(provider="htcondor", allocation=Allocation(**asked), htcondor=use)
        return providers.load(site, pathlib.Path.cwd())

    def request(number, folder=None, exclude=()):
        folder = pathlib.Path(folder or str(number)).absolute()
        folder.mkdir()
        for name in ("worker.zip", "ticket.json", "peer.pem"):
            (folder / name).write_text("import time; time.sleep(600)")
        return Request(f"run-{number}", folder, exclude)

    def reach(condor, handle, state):
        while not isinstance(status := condor.poll("run-", [handle]).get(handle), state):
            assert not isinstance(status, Ended | providers.Rejected), status
            time.sleep(0.5)
        return status
"""


def test_benched_nodes_are_avoided_and_awkward_folders_stay_text(htcondor):
    script = r"""
    condor = load()
    asked = [
        request(1, "ends in a backslash\\", exclude=("n1",)),
        request(2, " #$ENV(USER) ${a} `b` * ", exclude=("n2.pool.test", "elsewhere")),
    ]
    for handle in [condor.submit(one).handle for one in asked]:
        print(*reach(condor, handle, Running).nodes)
    """
    done = htcondor.python(PRELUDE + script, "commands", check=True)
    assert done.stdout.split() == ["n2.pool.test", "n1.pool.test"]


@pytest.mark.htcondor(nodes=1)
@pytest.mark.parametrize("use", ["commands", "bindings"])
def test_walltime_ends_an_allocation_and_its_schedd_is_reached_by_name(htcondor, use):
    script = """
    handle = load(walltime=1).submit(request(1)).handle
    status = reach(load(), handle, Ended)
    print(handle.cluster, status.reason, status.lingers, status.dead)

    # A fresh provider does not know yet that this schedd is the default one.
    print(load().cancel([handle]))
    while load().poll("run-", []):
        time.sleep(0.5)
    print(load().poll("run-", [handle])[handle].reason, load().cancel([handle]))
    """
    done = htcondor.python(PRELUDE + script, use, check=True)
    assert done.stdout == "submit.pool.test walltime True ()\nNone\nwalltime None\n"


@pytest.mark.htcondor(nodes=1)
def test_a_hung_schedd_gives_unknown_within_the_time_limit(htcondor):
    script = """
    schedd.TIME_LIMIT = 2
    for number, sys.argv[1] in enumerate(["commands", "bindings"]):
        condor = load()
        for answer in (condor.submit(request(number)), condor.poll("run-", [])):
            assert isinstance(answer, Unknown), answer
            print(answer.said)
    """
    htcondor.fault("pause-schedd")
    done = htcondor.python(PRELUDE + script, "commands", check=True)
    assert done.stdout.count("gave no answer within 2 s") == 4


@pytest.mark.htcondor(nodes=1)
def test_missing_credentials_and_a_disabled_user_are_site_errors_by_either_way(htcondor):
    script = """
    first = int(sys.argv[1])
    for number, sys.argv[1] in enumerate(["commands", "bindings"], first):
        answer = load().submit(request(number))
        print(type(answer).__name__, getattr(answer, "said", ""))
    """

    def answers(first, **variables):
        return htcondor.python(PRELUDE + script, first, env=variables, check=True).stdout

    said = answers(0, _CONDOR_SEC_CREDENTIAL_PRODUCER="/no/such/program")
    assert said.count("Rejected") == said.count("renew your credentials") == 2, said
    assert answers(2).count("Granted") == 2
    htcondor.configure("ALLOW_ADMINISTRATOR = *\nQUEUE_SUPER_USERS = nobody")
    user = htcondor.queue()[0]["User"]
    htcondor.run("condor_qusers", "-disable", user, check=True)
    said = answers(4)
    assert said.count("Rejected") == said.count("takes no jobs from you") == 2, said

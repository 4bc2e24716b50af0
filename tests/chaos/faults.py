"""The faults. Each does its harm, undoes what an administrator would, and says whether it struck.

One that finds no target returns something false, and is tried again.
"""

import contextlib
import time

import psutil

from tests.chaos.scene import LEASE


def _kill_script(scene):
    alive = scene.script.poll() is None
    scene.script.kill()
    scene.script.wait()
    return alive


def _run_script_again(scene, chance):
    time.sleep(chance.uniform(0, 3))
    scene.start_script(chance.choice(scene.hosts))


def killed_script(scene, chance):
    struck = _kill_script(scene)
    _run_script_again(scene, chance)
    return struck


def killed_dispatcher(scene, chance):
    if dispatcher := scene.dispatcher():
        dispatcher.kill()
    return dispatcher


def killed_script_and_dispatcher(scene, chance, racers=()):
    if not (dispatcher := scene.dispatcher()):
        return False
    struck = _kill_script(scene)
    with contextlib.suppress(psutil.NoSuchProcess):
        dispatcher.kill()
    scene.resubmits += [scene.start("pilotage", "resubmit", "run", host=host) for host in racers]
    _run_script_again(scene, chance)
    return struck


def racing_resubmits(scene, chance):
    return killed_script_and_dispatcher(scene, chance, racers=scene.hosts * 2)


def frozen_holder(scene, chance):
    epoch = scene.holder().epoch
    if not (dispatcher := scene.dispatcher()):
        return False
    dispatcher.suspend()
    try:
        scene.wait(lambda: scene.holder().epoch > epoch)
        time.sleep(chance.uniform(0, 2))
    finally:
        dispatcher.resume()
    return True


def strangers_on_the_port(scene, chance):
    holder, cluster = scene.holder(), scene.cluster
    host = holder.host if holder.host in scene.hosts else "submit"
    command = [cluster.interpreter, "strangers.py", holder.port, chance.random()]
    return scene.dispatcher() and cluster.run(*command, host=host).returncode == 0


def _victim(scene, chance):
    running = scene.running()
    return chance.choice(running) if running else None


def _busy_allocation(scene, chance):
    victim = _victim(scene, chance)
    return victim and scene.allocation_on(victim.node)


def _around_a_lease(chance):
    return LEASE * chance.choice([0.3, 0.9, 1.1, 1.4])


def killed_worker(scene, chance):
    if not (victim := _victim(scene, chance)):
        return False
    parents = psutil.Process(victim.pid).parents()
    worker = [p for p in parents if any("worker.zip" in word for word in p.cmdline()[:2])]
    if len(worker) < 2:
        return False
    *_, agent, guard = worker
    for process in chance.choice([[agent], [guard], [guard, agent]]):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return True


def cut_node(scene, chance):
    if victim := _victim(scene, chance):
        scene.cluster.fault("cut", victim.node)
        time.sleep(_around_a_lease(chance))
        scene.cluster.fault("heal", victim.node)
    return victim


def node_failure(scene, chance):
    """SLURM declares a node down. It has lost either its power, or only its network."""
    if not (victim := _victim(scene, chance)):
        return False
    cluster, node = scene.cluster, victim.node
    cluster.fault("cut", node)
    if chance.random() < 0.5:
        cluster.fault("kill-node", node)
    cluster.admin("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=storm")
    time.sleep(_around_a_lease(chance))
    cluster.admin("scontrol", "update", f"NodeName={node}", "State=RESUME")
    cluster.fault("heal", node)
    cluster.fault("start-node", node)
    return True


def scancel(scene, chance):
    if allocation := _busy_allocation(scene, chance):
        scene.cluster.admin("scancel", allocation)
    return allocation


def preemption(scene, chance):
    victim, cluster = _victim(scene, chance), scene.cluster
    if not (victim and (allocation := scene.allocation_on(victim.node))):
        return False
    urgent = ["-phigh", "--exclusive", f"-w{victim.node}", "-o/dev/null", "--wrap=true"]
    cluster.admin("sbatch", *urgent)
    scene.wait(lambda: scene.allocation_on(victim.node) != allocation, every=0.5)
    return "PreemptTime=20" in cluster.admin("scontrol", "show", "job", allocation)


def suspension(scene, chance):
    if not (allocation := _busy_allocation(scene, chance)):
        return False
    try:
        scene.cluster.admin("scontrol", "suspend", allocation)
    except AssertionError:  # It has just ended.
        return False
    time.sleep(_around_a_lease(chance))
    with contextlib.suppress(AssertionError):  # It may have been given back meanwhile.
        scene.cluster.admin("scontrol", "resume", allocation)
    return True


def _outage(scene, chance, begin, end):
    scene.cluster.fault(begin)
    time.sleep(chance.uniform(1, 6))
    scene.cluster.fault(end)
    return True


def controller_restart(scene, chance):
    return _outage(scene, chance, "stop-controller", "start-controller")


def controller_hang(scene, chance):
    return _outage(scene, chance, "pause-controller", "resume-controller")


def schedd_restart(scene, chance):
    return _outage(scene, chance, "stop-schedd", "start-schedd")


def _condor(scene, chance, command):
    allocation = _busy_allocation(scene, chance)
    return allocation and scene.cluster.run(command, allocation).returncode == 0


def eviction(scene, chance):
    return _condor(scene, chance, "condor_vacate_job")


def hold(scene, chance):
    return _condor(scene, chance, "condor_hold")


def condor_rm(scene, chance):
    return _condor(scene, chance, "condor_rm")


# A round takes one fault of the submitting side and one of the cluster's, at the same time.
_KILLS = [killed_script, killed_dispatcher, killed_script_and_dispatcher]
SLURM = (
    [*_KILLS, racing_resubmits, frozen_holder, strangers_on_the_port],
    [
        killed_worker,
        cut_node,
        node_failure,
        scancel,
        preemption,
        suspension,
        controller_restart,
        controller_hang,
    ],
)
HTCONDOR = (_KILLS, [eviction, hold, condor_rm, schedd_restart, cut_node])

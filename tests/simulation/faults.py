"""What can go wrong. Each fault picks its own victim, and ends by itself."""

from msgspec.structs import replace

from pilotage.dispatch.core.events import StopRequested
from pilotage.providers.outcomes import Busy, Rejected
from tests.simulation.dispatcher import POINTS
from tests.simulation.scheduler import Scheduler


def _length(world):
    """Well within a lease, about as long, or well past it."""
    return world.random.uniform(*world.random.choice(((0.2, 5), (8, 13), (13, 20))))


def _any(world, choices):
    """A list of one of them, or of none."""
    return [world.random.choice(choices)] if choices else []


def _holders(world):
    return [world.holder] if world.holder and world.holder.alive else []


def _guards(world):
    guards = [guard for guard in world.guards() if not guard.paused]
    return _any(world, [guard for guard in guards if guard.agent.attempts] or guards)


def _grants(world):
    return _any(world, [grant for grant in world.grants() if not grant.reason])


def _scheduler(world):
    return world.random.choice(list(world.schedulers.values()))


def _links(world):
    return _any(world, [end for holder in _holders(world) for end in holder.ends if end.open])


def kill_dispatcher(world):
    for holder in _holders(world):
        holder.exit()


def kill_dispatcher_in_a_turn(world):
    for holder in _holders(world):
        holder.mishap = world.random.choice(POINTS), 0


def stop_dispatcher(world):
    for holder in _holders(world):
        holder.do(holder.tell, holder.core.handle, StopRequested())


def freeze_dispatcher(world):
    for holder in _holders(world):
        holder.freeze(_length(world))


def freeze_dispatcher_in_a_turn(world):
    for holder in _holders(world):
        holder.mishap = POINTS[-1], _length(world)


def lose_submit_host(world):
    for holder in _holders(world):
        holder.lose_host()
    for script in world.scripts:
        script.alive = False


def kill_client(world):
    for script in _any(world, [script for script in world.scripts if script.alive]):
        script.exit()


def interrupt_client(world):
    for script in _any(world, [script for script in world.scripts if script.alive]):
        script.leave()


def kill_planner(world):
    for holder in _holders(world):
        if holder.planner:
            holder.planner.exit()


def reset_connection(world):
    for end in _links(world):
        end.reset()


def swallow_packets(world):
    for end in _links(world):
        if end.is_worker:
            world.random.choice((end, end.other)).swallows = True


def cut_off_node(world):
    for guard in _guards(world):
        guard.cut(_length(world), files=world.chance(0.6))


def write_off_node(world):
    """The scheduler ends the allocation of a node that is cut off, and runs on."""
    for guard in _guards(world):
        guard.cut(_length(world))
        guard.grant.end(world.random.choice(("node_failure", "cancelled")))


def power_off_node(world):
    for guard in _guards(world):
        guard.end("loses power", quietly=True)


def hang_worker(world):
    for guard in _guards(world):
        guard.agent.hang(_length(world))


def crash_worker(world):
    for guard in _guards(world):
        guard.crash_agent()


def suspend_allocation(world):
    for grant in _grants(world):
        grant.suspend(_length(world))


def suspend_allocation_unseen(world):
    """For longer than a lease, and no poll says so."""
    for grant in _grants(world):
        seconds = world.random.uniform(10, 16)
        grant.suspend(seconds)
        grant.scheduler.down_until = world.now + seconds


def hold_up_hello(world):
    """Long enough for the worker to give up on it, and to be heard on its next connection."""
    for guard in _guards(world):
        guard.agent.reconnect(held_up=world.random.uniform(4, 7))


def preempt_allocation(world):
    for grant in _grants(world):
        grant.end("preempted", warning=world.chance(0.5))


def stop_controller(world):
    _scheduler(world).down_until = world.now + _length(world)


def refuse_submissions(world):
    scheduler = _scheduler(world)
    scheduler.refusal = Busy("nodes are busy") if world.chance(0.7) else Rejected("no account")
    world.after(_length(world), setattr, scheduler, "refusal", None)


def break_startup(world):
    scheduler = _scheduler(world)
    scheduler.without_worker = True
    world.after(_length(world), setattr, scheduler, "without_worker", False)


def edit_site_file(world):
    """For the clients and dispatchers that start from now on."""
    first, name = world.sites[0], world.random.choice(("cpu", "elsewhere"))
    allocation = replace(first.allocation, cores=6 - first.allocation.cores)
    world.sites = [replace(first, name=name, allocation=allocation), *world.sites[1:]]
    world.schedulers.setdefault(name, Scheduler(world, name))


def time_out_submission(world):
    _scheduler(world).landings.append(world.random.choice((None, 0, _length(world))))


def strike(world, fault):
    world.say("FAULT", fault.__name__)
    fault(world)


FAULTS = (
    *(kill_dispatcher, kill_dispatcher_in_a_turn, kill_dispatcher_in_a_turn),
    *(freeze_dispatcher, freeze_dispatcher_in_a_turn, lose_submit_host),
    *(kill_client, interrupt_client, reset_connection, swallow_packets),
    *(cut_off_node, cut_off_node, write_off_node, power_off_node, hang_worker, crash_worker),
    *(suspend_allocation_unseen, hold_up_hello),
    *(suspend_allocation, preempt_allocation, stop_controller),
    *(refuse_submissions, time_out_submission, break_startup, edit_site_file, stop_dispatcher),
)

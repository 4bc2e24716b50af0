"""Seeds in which the work is edited while it runs. What is left at the end must not be stale."""

from dataclasses import replace

from pilotage.wire import messages as m
from tests.simulation.faults import FAULTS, crash_worker, kill_planner, strike
from tests.simulation.files import Step
from tests.simulation.planner import Command
from tests.simulation.promises import require
from tests.simulation.script import Script

STORM = 12.0
_CALM = 900.0
_SOURCES = "sheet", "reference"


def _outline(world):
    """For each job: how it is joined to earlier ones, and how it runs."""
    random, outline = world.random, {}
    for number in range(random.randint(2, 7)):
        earlier = random.sample(list(outline), min(len(outline), random.choice((0, 1, 1, 2))))
        kinds = "reads", "reads", "reads", "group", "after", "uses", "waits"
        outline[f"t{number}"] = {
            "edges": {name: random.choice(kinds) for name in earlier},
            "sources": random.sample(_SOURCES, random.choice((0, 1))),
            "seconds": random.choice((0.001, 0.3, 1.0, 3.0, 6.0)),
            "temporary": world.chance(0.3),
        }
    for name, facts in outline.items():  # A temporary file is read only as a declared input.
        kinds = {other["edges"][name] for other in outline.values() if name in other["edges"]}
        facts["temporary"] = facts["temporary"] and bool(kinds) and kinds <= {"reads", "group"}
    return outline


def _version(world, outline, stamps, may_fail):
    """The jobs that have a stamp, each after those that it needs."""
    steps, found = [], {}
    for name in (name for name in outline if name in stamps):
        facts, edges = outline[name], {}
        for other, kind in facts["edges"].items():
            if other in found:
                edges.setdefault(kind, []).append(found[other])
        read = [*edges.get("reads", ()), *edges.get("group", ())]
        edges["consumes"] = [each for each in edges.get("reads", ()) if each.temporary]
        if members := edges.pop("group", None):
            group = Step(f"group-{name}", edges={"reads": members}, options={"step": m.GROUP})
            steps.append(group)
            edges.setdefault("reads", []).append(group)
            edges["consumes"] += [group] * any(each.temporary for each in members)
        fails = may_fail and world.chance(0.07)
        found[name] = Step(
            name,
            facts["seconds"],
            (m.FAILED,) if fails else (m.DONE,),
            stamp=stamps[name] + "!" * fails,
            options={"step": "ab"[len(facts["edges"]) % 2], "shell": True},
            output=name,
            inputs=(*facts["sources"], *(each.output for each in read)),
            undeclared=[each.output for kind in ("after", "uses") for each in edges.get(kind, ())],
            edges=edges,
            temporary=facts["temporary"],
        )
        steps.append(found[name])
    world.versions.append(steps)
    return len(world.versions) - 1


def _edit(world, outline, stamps):
    random = world.random
    name = random.choice(list(outline))
    what = random.choice(("recipe", "recipe", "source", "source", "remove", "output", "nothing"))
    world.say("EDIT", what, name)
    if what == "recipe":
        stamps[name] = random.choice("ab") + random.choice("12")
    elif what == "source":
        world.files[random.choice(_SOURCES)] = f"{world.now}"
    elif what == "remove" and len(stamps) > 1:
        stamps.pop(name, None)
    elif what == "output" and not _is_in_use(world, name):
        world.files.pop(name, None)


def _is_in_use(world, path):
    """A real job fails if its input is gone when it starts. A simulated one would run on."""
    promises = world.promises
    leased = (promises.tasks[number] for number, row in promises.rows.items() if row.worker)
    is_awaited = any(path in task.inputs for task in leased)
    return is_awaited or any(guard.agent.attempts for guard in world.guards())


def _edit_and_run(world, outline, stamps):
    _edit(world, outline, stamps)
    Command(world, _version(world, outline, stamps, may_fail=True), detach=world.chance(0.2))


def _brew_faults(world):
    faults = [fault for fault in FAULTS if fault is not crash_worker] + [kill_planner] * 4
    for fault in world.random.choices(faults, k=world.random.randint(0, 4)):
        world.at(STORM * world.random.random(), strike, world, fault)


def _all_leave(world):
    world.slow = 0
    left = world.run(_CALM, lambda: not any(script.alive for script in world.scripts))
    require(left, "a client never finishes")


def _run_to_the_end(world, version):
    for _ in range(8):
        command = Command(world, version)
        _all_leave(world)
        if command.ending and not command.ending.halted:
            require(command.ending.exit_code == 0, "the pipeline ends with", command.ending)
            return
        world.run(STORM)
    require(False, "the pipeline is always halted")


def play_pipeline(world):
    world.black_holes.clear()  # A run whose only node is bad rightly fails.
    outline = _outline(world)
    stamps = dict.fromkeys(outline, "a1")
    world.files.update(dict.fromkeys(_SOURCES, "first"))
    Command(world, _version(world, outline, stamps, may_fail=True))
    for _ in range(world.random.randint(1, 4)):
        world.at(STORM * world.random.random(), _edit_and_run, world, outline, stamps)
    _brew_faults(world)
    world.run(STORM)
    if world.chance(0.3):
        _all_leave(world)
    world.run(world.random.choice((0, 0, 25)))
    # A request that was held up must not come last.
    require(world.run(_CALM, lambda: _all_requests_arrived(world)), "a request never arrives")
    _edit(world, outline, stamps)
    last = _version(world, outline, stamps, may_fail=False)
    _run_to_the_end(world, last)

    fresh = {source: world.files[source] for source in _SOURCES}
    for step in (step for step in world.versions[last] if step.output):
        fresh[step.output] = step.content(fresh, step.inputs)
        found = world.files.get(step.output)
        require(step.temporary or found == fresh[step.output], "stale:", step.output, "is", found)
    attempts = len(world.promises.attempts)
    _run_to_the_end(world, last)
    require(len(world.promises.attempts) == attempts, "wasteful: an unchanged pipeline ran again")


def _all_requests_arrived(world):
    seen = world.holder.core.state.clients.batches if world.holder else ()
    return all(script.name in seen for script in world.scripts if script.alive)


def play_rivals(world):
    """A script is killed, and an edited one writes the same files with other jobs."""
    random = world.random
    world.black_holes.clear()
    old = [
        Step(f"old{n}", random.choice((0.3, 3.0, 12.0)), stamp="a", output=f"file{n}")
        for n in range(random.randint(1, 5))
    ]
    new = [replace(step, name=f"new-{step.name}", seconds=0.3) for step in old if world.chance(0.7)]
    first = Script(world)
    first.submit(old)
    world.promises.cancelled.update(range(1, len(old) + 1))
    _brew_faults(world)
    world.run(random.uniform(0, 4))
    first.exit()
    # Until it is known to be gone, its jobs are as wanted as anyone's.
    world.run(5)
    require(world.run(_CALM, lambda: not _is_connected(world, first)), "a dead script stays")
    for _ in range(8):
        second = Script(world)
        if new:
            second.submit(new)
        second.leave_when_done()
        world.run(STORM)
        _all_leave(world)
        if all(second.end_of(step)[0] == m.DONE for step in new):
            break
    last = Script(world)
    last.resume()
    last.leave_when_done()
    _all_leave(world)
    for step in new:
        found = world.files.get(step.output)
        require(found == step.content({}, ()), "stale:", step.output, "is", found)


def _is_connected(world, script):
    holder = world.holder
    client = holder and holder.alive and holder.core.state.clients.by_id.get(script.name)
    return bool(client and client.connected)

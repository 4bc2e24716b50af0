"""What a seed stands for: some sites, some jobs, some clients, a storm, and then calm."""

from dataclasses import replace
from random import Random

from pilotage.wire import messages as m
from tests.simulation import edits
from tests.simulation.faults import FAULTS, crash_worker, stop_dispatcher, strike
from tests.simulation.promises import require
from tests.simulation.scheduler import Hole
from tests.simulation.script import Script, Task
from tests.simulation.world import World, make_site

_MIB = 2**20
_STORM = 8.0  # Seconds in which faults begin.
_CALM = 900.0  # Seconds that the run then has to finish.
_CRASHES = 3  # One more, and a job that is there each time is rightly blamed.
_LONG = 16.0  # Longer than a lease, and shorter than any walltime.
_ENDS = (
    *[(m.DONE,)] * 14,
    *((m.FAILED,), (m.FAILED, m.DONE), (m.TEMPFAIL, m.DONE), (m.SUSPECT,)),
)


def prepare(seed):
    random = Random(f"sites {seed}")
    pick = random.choice

    def site(name, **keys):
        ranged = random.random() < 0.4
        cores, walltime = pick((2, 2, 4)), pick((None, None, 20.0))
        if ranged and keys.get("nodes", 1) > 1 and random.random() < 0.5:
            keys["nodes"] = 1, keys["nodes"]
        return make_site(
            name,
            shared=pick((None, None, False)),
            cores=(1, cores) if ranged else cores,
            memory=(100 * _MIB, 400 * _MIB) if ranged and pick((True, False)) else 400 * _MIB,
            walltime=(8.0, 120.0) if ranged and walltime else walltime,
            idle=pick((1.0, 4.0)),
            patience=pick((5.0, 1800.0)),
            poll=pick((4.0, 60.0)),
            startup=8.0,
            **keys,
        )

    sites = [site("cpu", nodes=pick((1, 1, 1, 2)), min=pick((0, 0, 1)), max=pick((1, 1, 2)))]
    if random.random() < 0.15:
        sites.append(site("gpu", gpus=1))
    # A loop that wakes late is slower, and must be no less right.
    world = World(sites, seed, tick=1.0, stay=random.random() < 0.1)
    world.drift, world.slow = pick((0, 0.04)), pick((0, 0, 0.03, 0.15))
    world.repeats = pick((0, 0.1))
    for scheduler in world.schedulers.values():
        scheduler.queue_wait, scheduler.memory = pick((0.1, 0.1, 1.5)), pick((0, 300, 300))
        scheduler.gives_evidence = random.random() < 0.7
        scheduler.tells_walltime = random.random() < 0.8
        scheduler.limit = pick((None, None, None, 1))
        scheduler.hole = pick((None, None, None, Hole(pick((1, 2, 8)), 10.0 ** pick((1, 9)), 12.0)))
    if random.random() < 0.1:
        world.black_holes["cpu1"] = pick((m.NODE_FAULT, m.FAILED))
    elif random.random() < 0.05:
        scheduler = world.schedulers["cpu"]  # It must remember an allocation to name its node.
        scheduler.deadly, scheduler.memory = {"cpu1"}, 300
    return world


def _kind(world, step):
    """A step's options, and about how long its jobs take."""
    pick = world.random.choice
    options = {"step": step, "priority": pick((0, 0, 5)), "retries": pick((0, 0, 1))}
    options |= pick(
        (
            *({}, {}, {}, {}, {"cores": 2}, {"memory": 150 * _MIB}, {"reentrant": True}),
            {"gpus": (len(world.sites) - 1) * pick((1, 0.5))},
            {"at_once": pick((1, 2))},
            {"nodes": world.sites[0].allocation.nodes},
            {"cores": pick((1, 1, 64))},
        )
    )
    return options, pick((0.001, 0.02, 1.0, 3.0, 3.0))


def _children(world, parent, kinds):
    random, children = world.random, []
    for number in range(random.randint(1, 3)):
        options, seconds = random.choice(kinds)
        options = options | {"priority": parent.spec.priority + 1}  # As the agent has it.
        needs = tuple(random.sample(children, min(len(children), random.choice((0, 0, 1)))))
        ends = random.choice([ends for ends in _ENDS if m.SUSPECT not in ends])
        child = Task(f"{parent.name}.{number}", seconds / 2, ends, needs, options=options)
        if parent.name.count(".") < 2 and world.chance(0.25):
            child.children = _children(world, child, kinds)
        children.append(child)
    return tuple(children)


def _tasks(world):
    random, tasks = world.random, []
    kinds = [_kind(world, step) for step in "ab"]
    for number in range(random.randint(2, 7)):
        options, seconds = random.choice(kinds)
        slow = world.chance(0.4 if number == 0 else 0.02)
        # Pipelines' jobs have stamps and can be superseded. Calls take each other's results.
        calls = [task for task in tasks if not task.stamp]
        needs = random.sample(calls, min(len(calls), random.choice((0, 0, 0, 1, 2))))
        task = Task(
            f"t{number}",
            _LONG if slow else seconds * random.uniform(0.5, 1.5),
            (m.DONE,) if slow else random.choice(_ENDS),
            tuple(needs),
            peak=random.choice((0, 0, 200 * _MIB)),
            stamp=random.choice(("", "", "v1")),
            options=options,
        )
        if not (slow or task.stamp) and world.chance(0.15):
            task.children = _children(world, task, kinds)
        tasks.append(task)
    return tasks


def _start_script(world, tasks):
    random = world.random
    script = Script(world, max_workers=random.choice((0, 0, 0, 1, 2)))
    split, pause = random.randint(1, len(tasks)), random.uniform(0, 3)
    script.submit(tasks[:split], retry=world.chance(0.8))
    if tasks[split:]:
        script.later(pause, script.submit, tasks[split:])
    if world.chance(0.3):
        victims = random.sample(tasks, random.randint(1, 2))
        how = random.choice(((False, False), (False, False), (True, False), (True, True)))
        script.later(random.uniform(0, 4), script.cancel, victims, *how)
    script.later(pause + 0.001, script.leave_when_done)


def _edited(world, tasks):
    edit = world.random.choice(("v2", "v3"))
    return [replace(t, stamp=edit) if t.stamp and world.chance(0.7) else t for t in tasks]


def _resubmit(world, failed):
    script = Script(world)
    script.resume(failed)
    script.leave_when_done()
    return script


def _brew(world):
    random, tasks = world.random, _tasks(world)
    _start_script(world, tasks)
    for _ in range(random.choice((0, 0, 1, 1, 2))):
        when = random.uniform(0, _STORM)
        if world.chance(0.2):
            world.at(when, _resubmit, world, world.chance(0.5))
        else:
            world.at(when, _start_script, world, _edited(world, tasks))
    faults = random.choices(FAULTS, k=random.randint(1, 6))
    if any(m.SUSPECT in task.ends for task in tasks) or faults.count(crash_worker) >= _CRASHES:
        faults = [fault for fault in faults if fault is not crash_worker]
    for fault in faults:
        world.at(_STORM * random.random() ** 1.5, strike, world, fault)


def play(world):
    """Raises as soon as a promise is broken, or the code under test raises."""
    world.random.choices((_play_scripts, edits.play_pipeline, edits.play_rivals), (6, 5, 1))[0](
        world
    )
    if world.stay and world.holder.alive:
        world.holder.mishap = None
        stop_dispatcher(world)
    require(world.run(_CALM, world.is_deserted), "leaked: something of the run never ends")


def _play_scripts(world):
    _brew(world)

    def all_left():
        return not any(script.alive for script in world.scripts)

    world.run(_STORM)
    world.slow = 0
    require(world.run(_CALM, all_left), "a client never finishes")
    rows = world.promises.rows
    # Whatever killed, interrupted and halted clients left is for `resubmit` to finish.
    for _ in range(8):
        submitted = _count_submitted(rows)
        last = _resubmit(world, failed=False)
        require(world.run(_CALM, all_left), "resubmit never finishes")
        # A killed script's last batch can arrive after `resubmit` has listed the jobs.
        if not last.halt and _count_submitted(rows) == submitted:
            break
        world.run(_STORM)
    for number, row in rows.items():
        if row.state not in (m.DONE, m.FAILED, m.CANCELLED):
            require(_is_stranded(world.promises, number), "job", number, "never finishes")


def _count_submitted(rows):
    """The jobs that came from scripts, and not from other jobs."""
    return sum("parent" not in (row.history or {}) for row in rows.values())


def _is_stranded(promises, number):
    """A child is not run for a parent that can never finish."""
    parent = (promises.rows[number].history or {}).get("parent", [None])[0]
    return _is_too_big(promises.tasks[number]) or (parent and _is_stranded(promises, parent))


def _is_too_big(task):
    return task.spec.cores > 4 or any(map(_is_too_big, (*task.needs, *task.children)))

"""Makes a history from a seed, plays it, and shortens one that shows a fault."""

import functools
import textwrap
from random import Random
from typing import NamedTuple

from tests.oracle import edits
from tests.oracle.model import Fault, dependants
from tests.oracle.pipelines import Pipeline
from tests.oracle.scripts import Script
from tests.oracle.study import matching
from tests.oracle.world import World

KINDS = {"pipeline": Pipeline, "script": Script}
_ENDINGS = [
    "let it finish",
    "let it finish",
    "kill -9 everything",
    "kill -9 everything",
    "kill -9 the command",
    "kill -9 the command, and run again at once",
    "Ctrl-C",
]


class Action(NamedTuple):
    """An edit or a run. Its own seed chooses the details, so it survives the loss of others."""

    act: object
    seed: int
    during: tuple["Action", ...] = ()

    def play(self, world):
        if self.act in edits.BETWEEN_RUNS:
            if said := self.act(world, Random(self.seed)):
                world.story.append(said)
                world.save()
        else:
            self.act(world, Random(self.seed), *self.during)


class History(NamedTuple):
    kind: str
    seed: int
    actions: tuple[Action, ...]
    without: frozenset[str] = frozenset()  # Steps that shortening has taken out.


class Report(NamedTuple):
    kind: str
    text: str


def run(world, random):
    world.story.append("run")
    world.run()


def run_failing(world, random):
    if not (jobs := list(world.model.fresh({}).jobs.values())):
        return
    job = random.choice(jobs)
    once = "retries" in job.step.traits and random.random() < 0.7
    if random.random() < 0.7:  # Or else it seldom runs.
        job.step.remark += 1
        world.story.append(f"edit step {job.step.name} to remark {job.step.remark}")
        world.save()
    world.story.append(f"run, and {job.name} fails{' once' * once} with its output half written")
    world.run(broken=job.name, once=once)


def run_disturbed(world, random, *during):
    step = random.choice(["any", *(step.name for step in world.study.live)])
    at = random.choice(["early", "late"])
    pipeline = isinstance(world.study, Pipeline)
    ending = random.choice(_ENDINGS + ["leave it, and run again at once"] * pipeline)
    world.story.append(f"run, holding jobs of {step} step {at} in their work")

    def edit():
        start = len(world.story)
        for action in during:
            action.play(world)
        world.story[start:] = [f"    {line}" for line in world.story[start:]]

    world.run_disturbed(step, at, edit, ending)
    if pipeline and not during and random.random() < 0.5:
        world.story.append("resubmit --failed")
        world.run(["pilotage", "resubmit", "run", "--failed"])


def run_a_step(world, random):
    step = random.choice(world.study.live)
    world.story.append(f"run step {step.name} and what it needs")
    world.run([*world.study.command, step.name], target=step)


def run_a_step_again(world, random):
    step = random.choice(world.study.live)
    world.story.append(f"run --again {step.name}")
    for name in [name for name in world.model.settled if name.startswith(f"{step.name}:")]:
        del world.model.settled[name]
    ran = world.run([*world.study.command, "--again", step.name])
    for job in world.model.last.jobs.values():
        if job.step is step and job.name not in ran:
            raise Fault(f"ignored: {job.name} did not run again")


def run_a_job_again(world, random):
    study = world.study
    if jobs := list(filter(study.word_for, world.model.fresh({}).jobs.values())):
        job = random.choice(jobs)
        word, is_alone = study.word_for(job), random.random() < 0.5
        world.story.append(f"run --again {word}" + ", and only what it needs" * is_alone)
        world.model.settled.pop(job.name, None)
        command = [*study.command, *[word] * is_alone, "--again", word]
        if job.name not in world.run(command, target=job if is_alone else None):
            raise Fault(f"ignored: {job.name} did not run again")


def run_accepting(world, random):
    step = random.choice(world.study.live)
    run(world, random)
    if step.output not in ("undeclared", "shared") and "temporary" not in step.traits:
        step.remark += 1
        world.save()
        world.story.append(f"edit step {step.name} to remark {step.remark}, and --accept it")
        fresh = world.model.fresh(world.snapshot())
        world.model.settled |= {
            n: fresh.grounds[n] for n, j in fresh.jobs.items() if j.step is step
        }
        for job in fresh.jobs.values():
            # A file of the user's that an output's glob matches is accepted as one of the outputs.
            if job.step is step and matching(job.outputs, fresh.files.keys() - job.writes):
                world.excused |= {each.name for each in dependants(job, fresh)}
        world.run([*world.study.command, "--accept", step.name])


def run_with_a_row_twice(world, random):
    study = world.study
    roots = [step for step in study.live if step.items == "sheet" and not step.source]
    if any(step.output == "file" and step.shape != "where" for step in roots):
        study.rows.append([*random.choice(study.rows)[:2], "9"])
        world.save()
        world.story.append(f"run with one more row, {','.join(study.rows[-1])}, and drop it again")
        world.run_refused()
        study.rows.pop()
        world.save()


def generate(kind, seed):
    random = Random(f"history {seed}")

    def some(choices, counts):
        chosen = random.choices(choices, k=random.choice(counts))
        return tuple(Action(act, random.getrandbits(32)) for act in chosen)

    actions = ()
    for number in range(random.randint(2, 4)):
        actions += some(edits.BETWEEN_RUNS, [1, 1, 2, 2, 3, 4]) if number else ()
        runs = [run] * (4 if number else 16) + [run_disturbed] * 4 + [run_failing] * 2
        if kind == "pipeline":
            runs = [
                *runs * 3,
                run_with_a_row_twice,
                run_accepting,
                *[run_a_step, run_a_step_again, run_a_job_again] * 2,
            ]
        [action] = some(runs, [1])
        if action.act is run_disturbed:
            action = action._replace(during=some(edits.DURING_A_RUN, [0, 1, 1, 2]))
        actions += (action,)
        if action.during and random.random() < 0.4:
            actions += (Action(undo, 0),)
    if actions[-1].act is not run:
        actions += (*some(edits.BETWEEN_RUNS, [0, 1, 2]), Action(run, 0))
    return History(kind, seed, actions)


def undo(world, random):
    if world.undo():
        world.story.append("undo the edits of code and inputs that were made during that run")


def play(history, machine, root):
    """Play the history in the new folder `root`. Returns a `Report` if it shows a fault."""
    study = KINDS[history.kind](Random(f"study {history.seed}"))
    study.steps = [step for step in study.steps if step.name not in history.without]
    first = study.texts()
    world = World(machine, root, study)
    try:
        for action in history.actions:
            action.play(world)
    except Fault as fault:
        indent = functools.partial(textwrap.indent, prefix="    ")
        shown = [
            name for name in first if name not in ("job.py", "tool.sh", "tool.py", "image.sif")
        ]
        parts = [f"{history.kind} {history.seed}: {fault}"]
        parts += [f"{name} at first:\n{indent(first[name])}" for name in shown]
        parts += ["The history:", indent("\n".join(world.story))]
        parts += ["The last command said:", indent(world.said()[-1500:])]
        return Report(fault.kind, "\n".join(parts))
    finally:
        machine.kill_all()
    return None


def shorten(history, report, attempt):
    """The report of a history from which nothing more can go. `attempt` plays one."""
    while True:
        for shorter in _shorter(history):
            if (found := attempt(shorter)) and found.kind == report.kind:
                history, report = shorter, found
                break
        else:
            return report


def _shorter(history):
    actions = history.actions
    for at, action in reversed(list(enumerate(actions))):
        instead = [()]
        instead += [(Action(run, 0),)] * (action.act not in (run, undo, *edits.BETWEEN_RUNS))
        instead += [
            (action._replace(during=action.during[:n] + action.during[n + 1 :]),)
            for n in range(len(action.during))
        ]
        for each in instead:
            yield history._replace(actions=actions[:at] + each + actions[at + 1 :])
    study = KINDS[history.kind](Random(f"study {history.seed}"))
    study.steps = [step for step in study.steps if step.name not in history.without]
    for step in study.leaves * (len(study.steps) > 1):
        yield history._replace(without=history.without | {step.name})

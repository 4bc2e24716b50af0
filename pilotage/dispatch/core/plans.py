"""Keeps a planner alive for the run's plan, and tells the commands that watch it how it ended.

A run has one plan at a time. Each request starts a new planner, since files may have changed. The
planner is a client like any other, and only the latest one is listened to.
"""

import json

from pilotage.dispatch.core.graph import watching
from pilotage.dispatch.core.instructions import HangUp, RunFinal, StartPlanner, StopPlanner
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.plans import Plan
from pilotage.wire import messages as m

PLANNER = "planner-"
_CRASHES = 5
_STEADY = 10.0  # A planner that lived this long was killed, and did not fail by itself.
_REPLACED = m.PlanEnded(
    75, "A later `run` has taken over, with a newer version of the pipeline.", True
)


def on_request(state: State, client: Client, request: m.Plan, facts: dict[str, str]) -> None:
    """`facts` is what the ledger has to keep, so that any dispatcher can carry the plan on."""
    plan = state.plans.current
    is_same = plan is not None and plan.signature == request.signature
    if request.misfit:
        _refuse(state, client, request, facts)
        return
    if client.id not in state.clients.batches:
        state.clients.batches[client.id] = state.changes.clients[client.id] = 1
        state.changes.facts.update(facts, ending="")
        if plan is None or not is_same or plan.ending:
            new = Plan(request.signature, bool(request.final))
            if plan and not plan.ending:
                new.planner = plan.planner
                _tell(state, plan, _REPLACED)
            plan = state.plans.current = new
        plan.crashes = 0
        _start_planner(state, plan, first=True)
    elif plan is None or not is_same:  # It has come back after a takeover.
        state.out.send(client.id, _REPLACED)
        return
    elif plan.ending and plan not in state.plans.finishing.values():
        state.out.send(client.id, plan.ending)
        return
    carry_on(state)
    if not request.detach and client.id not in plan.watchers:
        plan.watchers.append(client.id)


def _refuse(state: State, client: Client, request: m.Plan, facts: dict[str, str]) -> None:
    ending, plan = m.PlanEnded(78, request.misfit), state.plans.current
    if plan and not plan.ending:  # Work that is under way carries on.
        state.out.send(client.id, ending)
        return
    state.changes.facts.update(facts)
    state.changes.notices.append(("stranded", request.misfit))
    plan = state.plans.current = Plan(request.signature, has_final=False)
    plan.watchers.append(client.id)
    end(state, ending)


def carry_on(state: State) -> None:
    """Take up a plan that an earlier dispatcher left unfinished."""
    plan = state.plans.current
    if plan and not plan.ending and not plan.planner:
        _start_planner(state, plan, first=False)


def _start_planner(state: State, plan: Plan, *, first: bool) -> None:
    state.plans.planners += 1
    name = f"{PLANNER}{state.epoch}-{state.plans.planners}"
    # The jobs of the earlier planner carry on, until the new one replaces or drops them.
    if client := state.clients.by_id.pop(plan.planner, None):
        state.out.effects.append(HangUp(client.id))
        client.id, client.connected = name, False
        state.clients.by_id[name] = client
    plan.planner, plan.planner_began = name, state.now
    state.out.effects.append(StartPlanner(name, first))


def is_stale(state: State, client: str) -> bool:
    plan = state.plans.current
    return client.startswith(PLANNER) and not (plan and plan.planner == client)


def on_report(state: State, client: str, report: m.Outlook | m.Notice | m.PlanEnded) -> None:
    plan = state.plans.current
    if plan is None or plan.planner != client:
        return
    if isinstance(report, m.PlanEnded):
        end(state, report)
    elif isinstance(report, m.Notice):
        state.notify("plan", report.text)
    else:
        plan.outlook = report
        _tell(state, plan, report)


def on_planner_exit(state: State, name: str, log: str) -> None:
    plan = state.plans.current
    if plan is None or plan.planner != name:
        return
    plan.crashes = 1 if state.now - plan.planner_began > _STEADY else plan.crashes + 1
    if plan.crashes < _CRASHES:
        _start_planner(state, plan, first=False)
    else:
        text = f"The pipeline's planner stopped {_CRASHES} times in a row. {log}"
        end(state, m.PlanEnded(75, text, True))


def on_leave(state: State, client: Client, leave: m.Leave) -> None:
    """A command that says goodbye was interrupted. One that only vanishes stops nothing."""
    plan = state.plans.current
    if plan and client.id in plan.watchers:
        plan.watchers.remove(client.id)
        others = (state.clients.by_id.get(name) for name in plan.watchers)
        if not any(other and other.connected for other in others):
            end(state, m.PlanEnded(leave.exit_code or 130, "The run was interrupted.", True))


def end(state: State, ending: m.PlanEnded) -> None:
    plan = state.plans.current
    if plan is None or plan.ending:
        return
    if client := state.clients.by_id.pop(plan.planner, None):
        watching.park(state, client)
        client.connected = False
        state.out.effects.append(HangUp(client.id))
    plan.ending, plan.planner = ending, ""
    state.changes.facts["ending"] = json.dumps(ending._asdict())
    state.out.effects.append(StopPlanner(ending))
    if plan.has_final:
        state.plans.finishing[state.plans.planners] = plan
        state.out.effects.append(RunFinal(state.plans.planners, ending.exit_code))
    else:
        _tell(state, plan, ending)


def on_final_ran(state: State, number: int, problem: str) -> None:
    plan = state.plans.finishing.pop(number)
    assert plan.ending is not None
    if problem:
        state.notify("plan", problem)
    _tell(state, plan, plan.ending)


def _tell(state: State, plan: Plan, news: m.Outlook | m.PlanEnded) -> None:
    for name in plan.watchers:
        if (client := state.clients.by_id.get(name)) and client.connected:
            state.out.send(name, news)

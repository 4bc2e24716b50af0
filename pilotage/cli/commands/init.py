"""`pilotage init`: a first site file, from what the scheduler says."""

import json
import math
import os
import shutil
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pilotage.base.errors import SiteError, Tempfail
from pilotage.cli.commands.arguments import unwritable
from pilotage.cli.display.terminal import command, show, table, tell

if TYPE_CHECKING:
    from pilotage.providers.outcomes import Partition
    from pilotage.providers.survey import Survey

# Modest, so that the first allocation starts soon and costs little.
_CORES = 4
_CORES_IN_A_RANGE = 16
_SHORTEST = "10m"
_HOUR = 3600
_MOST = 4


def init(
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE")] = "site.toml",
    provider: Annotated[str | None, typer.Option(help="slurm, htcondor or local.")] = None,
    partition: Annotated[str | None, typer.Option(help="Default: SLURM's own.")] = None,
    account: Annotated[str | None, typer.Option(help="Default: your default account.")] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="For each allocation.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="For each allocation.")] = None,
    walltime: Annotated[str | None, typer.Option(help="Such as 30m or 4h.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask no questions.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a site file for the scheduler of this machine."""
    from pilotage.providers import survey

    if os.path.lexists(output) and not force:
        raise typer.BadParameter(f"{output} exists. Give another --output, or --force.")
    ask = _Questions(not yes and sys.stdin.isatty())
    found = [name for name, programs in survey.PROGRAMS.items() if shutil.which(programs[0])]
    if provider is None and len(found) > 1:
        provider = ask.choice("Scheduler", None, found, found[0])
    provider = provider or [*found, "local"][0]
    ask.choice("Provider", provider, [*survey.PROGRAMS, "local"], "local")
    if provider not in survey.WITH_PARTITIONS and (partition or account):
        raise typer.BadParameter(f"--partition and --account are for SLURM, and this is {provider}")
    if provider not in survey.PROGRAMS:
        tell("No scheduler is used: jobs will run on this machine.")
        lines = ["[allocation]", _line("cores", cores, 4, "jobs at once; by default, every core")]
    else:
        try:
            offer = survey.take(provider)
        except Tempfail as error:
            others = [
                f"\nThis machine also has {name}'s commands. To use those, give --provider {name}."
                for name in found
                if name != provider
            ]
            raise Tempfail("".join([str(error), *others])) from None
        chosen = _choose_partition(ask, offer, partition, provider)
        lines = _allocation(ask, chosen, cores, gpus, walltime, offer.pool)
        lines += [f"[{provider}]", *_scheduler(ask, offer, chosen, account)]
    head = ["# A site file for Pilotage. `pilotage doctor --site FILE` tries it out."]
    setup = _line("init", None, "module load python", "runs on each node before the worker")
    text = [*head, f'provider = "{provider}"', "", *lines, "", "[worker]", setup, ""]
    try:
        with open(output, "w", encoding="utf-8") as file:
            file.write("\n".join(text))
    except OSError as error:
        raise unwritable(output, error) from None
    show([f"Wrote {output}. Try it with: {command('doctor', '--site', output)}"])


class _Questions:
    """A flag's value if it was given, else the user's answer on a terminal, else the default."""

    def __init__(self, interactive: bool) -> None:
        self.interactive = interactive

    def choice(self, what: str, given: str | None, choices: list[str], default: str) -> str:
        while given is None and self.interactive and len(choices) > 1:
            answer = str(typer.prompt(f"{what} ({', '.join(choices)})", default))
            given = answer if answer in choices else None
        if given is not None and given not in choices:
            raise SiteError(f'{what} "{given}" is not one of: {", ".join(choices)}.')
        return given or default

    def number(self, what: str, given: int | None, allowed: range, default: int) -> int:
        while given is None and self.interactive and len(allowed) > 1:
            answer = typer.prompt(f"{what} ({allowed[0]} to {allowed[-1]})", default, type=int)
            given = answer if answer in allowed else None
        if given is not None and given not in allowed:
            raise SiteError(f"{what}: {given} is too many. Its nodes have {allowed[-1]}.")
        return default if given is None else given

    def walltime(self, given: str | None, limit: float | None) -> str:
        from pilotage.text import units

        default = "1h" if not limit or limit >= _HOUR else _minutes(limit)
        while True:
            asking = given is None and self.interactive
            answer = str(typer.prompt("Walltime", default)) if asking else given or default
            try:
                if not 0 < units.duration(answer) <= (limit or math.inf):
                    most = f" and at most {_minutes(limit)}" if limit else ""
                    raise ValueError(f'"{answer}" must be more than nothing{most}.')
                return answer
            except ValueError as error:
                if not asking:
                    raise SiteError(f"--walltime: {error}") from None
                tell(str(error))


def _minutes(seconds: float) -> str:
    return f"{seconds // _HOUR:.0f}h" if seconds % _HOUR == 0 else f"{seconds // 60:.0f}m"


def _line(key: str, value: object, example: object, comment: str) -> str:
    """A setting, or an example of it that is commented out."""
    shown = json.dumps(value or example, ensure_ascii=False)
    return f"{'' if value else '# '}{key} = {shown}".ljust(32) + f"  # {comment}"


def _choose_partition(
    ask: _Questions, offer: "Survey", given: str | None, provider: str
) -> "Partition":
    usable = {p.name: p for p in offer.partitions if p.state == "up" and p.nodes}
    if not usable:
        raise SiteError(f"{provider} shows no nodes that are up. Ask the site's administrators.")
    if ask.interactive and given is None:
        rows = [["partition", "nodes", "cores", "GPUs", "time limit"]]
        for p in usable.values():
            limit = _minutes(p.walltime) if p.walltime else "none"
            rows.append([p.name, *map(str, (p.nodes, p.cores, p.gpus)), limit])
        show(table(rows))
    default = next((p for p in usable.values() if p.default), next(iter(usable.values())))
    return usable[ask.choice("Partition", given, list(usable), default.name)]


def _allocation(
    ask: _Questions,
    chosen: "Partition",
    cores: int | None,
    gpus: int | None,
    walltime: str | None,
    pool: bool,
) -> list[str]:
    from pilotage.text import units

    # A flag gives one value. Otherwise each allocation is sized to the work, up to the answer.
    ranged = chosen.shared and cores is None
    usual = min(_CORES_IN_A_RANGE if ranged else _CORES, chosen.cores)
    cores = ask.number("Cores", cores, range(1, chosen.cores + 1), usual)
    gpus = ask.number("GPUs", gpus, range(chosen.gpus + 1), 0)
    longest = ask.walltime(walltime, chosen.walltime)
    # Some SLURM sites reject --mem, and all have a default. HTCondor's default is tiny.
    per_core = min(2048, (chosen.memory >> 20) * 9 // (10 * chosen.cores))
    memory = _span(f"{per_core}MB", f"{per_core * cores}MB", ranged)
    backfill = not pool and walltime is None and units.duration(longest) > units.duration(_SHORTEST)
    limit = f"at most {_minutes(chosen.walltime)}" if chosen.walltime else "of each allocation"
    return [
        "[allocation]",
        "# With [least, most], each allocation is sized to the work that waits.",
        _line("cores", _span(1, cores, ranged), 0, f"its nodes have {chosen.cores}"),
        _line("memory", pool and memory, memory, f"its nodes have {chosen.memory >> 20}MB"),
        *([_line("gpus", gpus, 1, f"its nodes have {chosen.gpus}")] if chosen.gpus else []),
        _line("walltime", _span(_SHORTEST, longest, backfill), "", limit),
        _line("max", _MOST, 0, "allocations at once"),
        "",
    ]


def _span(least: object, most: object, ranged: bool) -> object:
    return [least, most] if ranged and least != most else most


def _scheduler(
    ask: _Questions, offer: "Survey", chosen: "Partition", account: str | None
) -> list[str]:
    if offer.pool:
        return [_line("requirements", None, 'OpSys == "LINUX"', "which nodes will do")]
    if offer.accounts:
        account = ask.choice("Account", account, offer.accounts, offer.accounts[0])
    others = [p.name for p in offer.partitions if p is not chosen and p.state == "up"]
    return [
        _line("partition", chosen.name, "", f"also: {', '.join(others[:8]) or 'none'}"),
        _line("account", account, "my-project", "who pays"),
    ]

"""What a run remembers of a pipeline's earlier jobs, and of the files that they wrote."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from pilotage.base.errors import DataError
from pilotage.inspection import killed, wording
from pilotage.ledger.pages import Query
from pilotage.ledger.traces import Killed, Written
from pilotage.pipeline import expansion, model
from pilotage.pipeline.graph import Node
from pilotage.pipeline.model import Pipeline
from pilotage.pipeline.workflow import Pending
from pilotage.rundir.layout import Layout
from pilotage.traces import aside
from pilotage.traces.states import EDITED, FOLDER, Survey
from pilotage.traces.trace import Trace

_JOBS_A_QUERY = 500
_PATHS_A_QUERY = 10_000


class Traced(NamedTuple):
    trace: Trace
    taken: set[str]


def id_in(record: str) -> int:
    return int(record[1 : record.index(" ")])


def some(paths: Iterable[str]) -> str:
    return wording.some(sorted(paths))


def half_written(paths: list[str]) -> str:
    return (
        f"{some(paths)}: a step's inputs match that, and it may be half written, by a job that was "
        "killed and has not written it again. Remove it, or `touch` it if it is your own. Then run "
        "the pipeline again."
    )


def left_over(paths: list[str]) -> str:
    return (
        f"{some(paths)}: a step's inputs match that, and it may be left over from a job that was "
        "dropped or changed. Several jobs declare the same output, so Pilotage cannot tell. Remove "
        "what should go, `touch` what should stay, and run the pipeline again. A job whose file "
        "you remove runs again. To avoid this, name each job's own files in `outputs`."
    )


class Past:
    """With no `query`, the run does not exist yet. Unless it `acts`, it changes no file."""

    def __init__(self, pipeline: Pipeline, run: str, query: Query | None, *, acts: bool) -> None:
        self._pipeline, self._run, self._query, self._acts = pipeline, run, query, acts
        # By step, as the query `planned` gives them. They are small until a step needs its own.
        self.texts: dict[str, list[str]] = {}
        self.names: dict[int, str] = {}  # Of the jobs whose names may change while their keys stay.
        self.ids: dict[Node, int] = {}  # Of the jobs whose files may have to be asked about later.
        self.is_empty = True
        self.gone: set[str] = set()  # The leftovers that a dry run would have moved.
        self.notes: list[str] = []
        self._loading: Future[list[bool]] | None = None
        self._nobody_asks = threading.Event()  # Short queries should not queue behind each page.
        self._nobody_asks.set()

    def load(self, began: float, retry: float) -> None:
        """Read enough to set `is_empty`. Call `finish_loading` before any job is looked up.

        In a real run the dispatcher reads the rest meanwhile, while the steps are expanded.
        """
        pages = self._pages(began, retry)
        self.is_empty = not any(pages)
        if self._acts:
            self._loading = ThreadPoolExecutor(1).submit(list, pages)
        else:
            list(pages)

    def _pages(self, began: float, retry: float) -> Iterator[bool]:
        """Takes in one page at a time, and says whether it had any job."""
        steps = self._pipeline.steps.values()
        named = [step.name for step in steps if self._may_be_renamed(step)]
        after: int | None = 0
        while self._query and after is not None:
            self._nobody_asks.wait()
            page = self._query("planned", began=began, retry=retry, named=named, after=after)
            for step, text in page["steps"].items():
                self.texts.setdefault(step, []).append(text)
            self.names.update(page["names"])
            after = page["next"]
            yield bool(page["steps"])

    def finish_loading(self) -> None:
        if self._loading:
            self._loading.result()

    def jobs(self, step: str) -> dict[str, str]:
        """The record of each of the step's jobs, by key."""
        return {row[:32]: row[32:] for text in self.texts.get(step, ()) for row in text.split(",")}

    def _may_be_renamed(self, step: model.Step) -> bool:
        while not (step.naming or step.cross) and step.follows:
            step = self._pipeline.steps[step.follows]
        return bool(step.naming or step.cross or expansion.sheet_path(self._pipeline, step))

    def _ask(self, name: str, argument: str, values: list[Any], most: int) -> Iterator[Any]:
        self._nobody_asks.clear()
        try:
            for start in range(0, len(values) if self._query else 0, most):
                assert self._query is not None
                yield from self._query(name, **{argument: values[start : start + most]})
        finally:
            self._nobody_asks.set()

    def traces(self, jobs: list[int]) -> dict[int, Traced]:
        rows = self._ask("traces", "jobs", jobs, _JOBS_A_QUERY)
        return {job: Traced(trace, set(taken)) for job, trace, taken in rows}

    def written(self, paths: list[str]) -> list[Written]:
        return list(map(Written._make, self._ask("written", "paths", paths, _PATHS_A_QUERY)))

    def temporary_files(self, nodes: list[Node]) -> list[str]:
        traces = self.traces([self.ids[node] for node in nodes if node in self.ids])
        return [path for each in traces.values() for path in each.trace["outputs"]]

    def leftovers(self, paths: list[str], is_pending: Pending) -> set[str]:
        """Set aside those of these undeclared files that a job wrote, out of globs' reach."""
        rows = [] if self.is_empty else self.written(paths)
        unusable = {row.path for row in rows if is_pending(row.step)}
        survey = Survey(self._pipeline.directory, self._run)
        rows = [row for row in rows if row.path not in unusable and row.origin != EDITED]
        folders = [row.path for row in rows if survey.state(row.path) is FOLDER]
        inner = [
            p for each in folders for p, _ in survey.finder.walk(each, follow=False) if p != each
        ]
        rows += [row for row in self.written(inner) if row.origin != EDITED]
        ours = {
            r.path for r in rows if survey.current(r.path, r.state, survey.output_state(r.path))
        }
        others = [path for path in paths if path not in ours and path not in unusable]
        suspects = list(killed.suspects(self._killed() if others else [], others, survey.finder))
        unusable |= {each.path for each in suspects if is_pending(each.step)}
        torn = self._sure_ones([each for each in suspects if each.path not in unusable]) - ours
        if changed := {row.path for row in rows} - ours - torn - self.gone:
            self.notes.append(
                f"{some(changed)}: written by a job that the pipeline no longer has, and changed "
                "since. A glob still matches that, so remove it unless it should be used."
            )
        self.gone |= ours | torn
        # `prune` removes only the second kind, since a killed job may have edited a person's file.
        for kind, some_paths in (("killed", torn), ("dropped", ours)):
            if some_paths and self._acts:
                self._set_aside(survey, some_paths, kind)
        return unusable | ours | torn

    def doubtful_files(self) -> list[str]:
        """The files among a job's outputs of which nobody has said yet whether they are whole."""
        status = Survey(self._pipeline.directory, self._run).finder.status
        rows = self._query("doubtful") if self._query else ()
        return [
            path for path, time in rows if (found := status(path)) and found.st_mtime_ns == time
        ]

    def left_behind(self) -> tuple[list[str], dict[str, list[str]]]:
        """Dropped jobs' own files, and the files in shared outputs that may be left over.

        Each of the latter comes with the keys of the jobs whose repetition can end the doubt.
        """
        if not self._query:
            return [], {}
        survey, found = Survey(self._pipeline.directory, self._run), self._query("left_behind")
        unsure = {
            path: to_repeat
            for path, time, to_repeat, _ in found["shared"]
            if (state := survey.output_state(path)) and state[1] == time
        }
        attempts = [each._replace(outputs=each.shared) for each in self._killed() if each.shared]
        unsure |= {path: [] for path in killed.left_by(attempts, survey.finder, self._query)}
        own, others = (
            [path for path in paths if survey.output_state(path) not in (None, FOLDER)]
            for paths in (found["dropped"], unsure)
        )
        return own, {path: unsure[path] for path in others}

    def _killed(self) -> list[Killed]:
        rows = self._query("killed") if self._query and not self.is_empty else ()
        return list(map(Killed._make, rows))

    def _sure_ones(self, suspects: list[killed.Suspect]) -> set[str]:
        directory = self._pipeline.directory
        doubtful = [
            each.path
            for each in suspects
            if not each.is_sure and not os.path.isdir(os.path.join(directory, each.path))
        ]
        if doubtful:
            raise DataError(half_written(doubtful))
        return {each.path for each in suspects}

    def _set_aside(self, survey: Survey, paths: set[str], kind: str) -> None:
        label = f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        folder = os.path.join(Layout(self._run).superseded, label)
        places = set()
        for path in sorted(paths, reverse=True):
            full = survey.finder.absolute(path)
            if survey.output_state(path) is not FOLDER:
                place = aside.move(survey.finder, path, folder) or folder
                places.add(folder if place.startswith(folder) else os.path.dirname(place))
            elif not os.listdir(full):
                os.rmdir(full)
        self.gone -= paths
        if places:
            self.notes.append(
                f"Moved {some(paths)} to {some(places)}: no job of the pipeline writes that any "
                "more, and a glob would have picked it up."
            )

"""The live page. Login nodes are shared, so every request needs the token."""

import threading
import time
from collections.abc import Callable
from secrets import compare_digest

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from pilotage.base.errors import PilotageError
from pilotage.inspection import progress
from pilotage.ledger.queries.shapes import Job
from pilotage.ledger.reader import Reader
from pilotage.web import failures, jobs, steps, timeline, views
from pilotage.web.document import document, name_of
from pilotage.web.markup import render, tag

_PAGE = 100
_SEARCH_TIME = 0.1  # Seconds that one request searches, so that few trips cross the tunnel.
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _Pages:
    def __init__(self, reader: Reader, root: str, token: str) -> None:
        self._reader, self._root, self._token = reader, root, token
        self._timeline = timeline.Timeline(reader)
        self._lock = threading.Lock()  # A reader serves one thread at a time.

    def route(self, path: str, view: Callable[[Request], Response]) -> Route:
        def guarded(request: Request) -> Response:
            # A cookie would not do: the browser would also send it to other users' ports here.
            offered = request.query_params.get("token", "")
            response: Response
            if not compare_digest(offered.encode(), self._token.encode()):
                response = PlainTextResponse("Open the address that `pilotage web` printed.", 403)
            else:
                try:
                    with self._lock:
                        response = view(request)
                except (PilotageError, ValueError) as error:
                    response = PlainTextResponse(str(error), 400)
            response.headers.update(_HEADERS)
            return response

        return Route(path, guarded)

    def index(self, _: Request) -> Response:
        trouble = tag("p", id="trouble", role="alert", hidden="")
        main = tag(
            "main",
            tag("div", id="overview"),
            timeline.view(tag("div")),
            jobs.search(),
            tag("div", id="nodes"),
        )
        panel = tag(
            "dialog", tag("button", "Close", id="close"), tag("div", id="job"), aria_label="A job"
        )
        return HTMLResponse(document(name_of(self._root), trouble, main, panel, live=True))

    def overview(self, _: Request) -> Response:
        query, root, holder = self._reader.query, self._root, self._reader.dispatcher()
        status, found, live = query("status"), progress.of_steps(query), holder is not None
        where = f"The dispatcher runs on {holder['host']}." if holder else "No dispatcher runs."
        tiles = views.job_tiles(status["jobs"], dispatched=live)
        title = f"{_headline(found)} · {name_of(root)} · {root}"
        return HTMLResponse(
            render(
                tag("p", f"{root}. {where}", css="quiet", data_title=title),
                views.tiles(tiles + [("cores", f"{status['cores']:,}")] * live),
                views.notice(query, root, found, dispatched=live),
                steps.view(found, dispatched=live, links=True),
                failures.view(query, root, links=True) if status["jobs"]["failed"] else None,
            )
        )

    def nodes(self, _: Request) -> Response:
        reader = self._reader
        allocations = reader.query("allocations", backwards=True, limit=20)["items"]
        # Only a dispatcher knows which workers are still there.
        workers = list(reader.items("workers", live=True)) if reader.dispatcher() else []
        return HTMLResponse(render(views.allocations(allocations), views.workers(workers)))

    def timeline(self, _: Request) -> Response:
        return HTMLResponse(render(self._timeline.draw(live=bool(self._reader.dispatcher()))))

    def jobs(self, request: Request) -> Response:
        """A part of the search. The page asks for the next until it has enough."""
        asked, live = request.query_params, bool(self._reader.dispatcher())
        filters = {name: asked.get(name) or None for name in ("search", "state")}
        found: list[Job] = []
        after, deadline = int(asked.get("after", 0)), time.monotonic() + _SEARCH_TIME
        while True:
            page = self._reader.query("jobs", after=after, limit=_PAGE - len(found), **filters)
            found, after = found + page["items"], page["next"]
            if not after or len(found) == _PAGE or time.monotonic() > deadline:
                break
        rows = render(*(jobs.row(job, live) for job in found))
        return HTMLResponse(rows, headers={"X-Next": str(after or "")})

    def job(self, request: Request) -> Response:
        asked, query = request.query_params, self._reader.query
        job = query("job", id=int(asked.get("id", 0)))
        if job is None:
            return PlainTextResponse("The run has no such job.", 404)
        attempt, live = int(asked.get("attempt") or 0), bool(self._reader.dispatcher())
        return HTMLResponse(render(jobs.details(query, job, attempt, live)))


def _headline(found: list[progress.StepProgress]) -> str:
    done, failed = sum(s.jobs["done"] for s in found), sum(s.jobs["failed"] for s in found)
    unknown = "+" if any(step.total is None for step in found) else ""
    said = f"{done:,} of {sum(step.total or 0 for step in found):,}{unknown}"
    return f"{said}, {failed:,} failed" if failed else said


def application(reader: Reader, root: str, token: str) -> Starlette:
    pages = _Pages(reader, root, token)
    views_by_path = {
        "/": pages.index,
        "/part/overview": pages.overview,
        "/part/nodes": pages.nodes,
        "/part/timeline": pages.timeline,
        "/part/jobs": pages.jobs,
        "/part/job": pages.job,
    }
    return Starlette(routes=[pages.route(path, view) for path, view in views_by_path.items()])

"""The live page. Login nodes are shared, so every request needs the token."""

import os
import threading
import time
from collections.abc import Callable
from secrets import compare_digest
from xml.etree.ElementTree import Element

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from pilotage.base.errors import PilotageError
from pilotage.inspection import pipeline_steps, reasons
from pilotage.ledger.queries.shapes import Job
from pilotage.ledger.reader import Reader
from pilotage.web import timeline, views
from pilotage.web.document import document
from pilotage.web.markup import render, section, tag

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
        title = f"Pilotage: {os.path.basename(self._root)}"
        parts = (tag("div", id="overview"), section("Timeline", tag("div", id="timeline")))
        trouble = tag("p", id="trouble", role="alert")
        return HTMLResponse(document(title, trouble, *parts, _search(), tag("dialog"), live=True))

    def overview(self, _: Request) -> Response:
        reader = self._reader
        status, holder = reader.query("status"), reader.dispatcher()
        where = f"The dispatcher runs on {holder['host']}." if holder else "No dispatcher runs."
        needs_explaining = status["jobs"]["failed"] or (
            status["jobs"]["waiting"] and not status["cores"]
        )
        lines = (
            reasons.why(reader.query, dispatched=holder is not None)
            if needs_explaining
            else reasons.not_started(list(pipeline_steps.unstarted(reader.query)))
        )
        why = [tag("pre", "\n".join(lines))] if lines else []
        return HTMLResponse(
            render(
                tag("p", f"{self._root}. {where}", css="quiet"),
                views.tiles([*views.job_tiles(status["jobs"]), ("cores", f"{status['cores']:,}")]),
                *why,
                views.steps(reader.query("steps")),
                views.allocations(reader.query("allocations", backwards=True, limit=20)["items"]),
                views.workers(list(reader.items("workers", live=True))),
            )
        )

    def timeline(self, _: Request) -> Response:
        reader = self._reader
        steps = [step["step"] for step in reader.query("steps")]
        return HTMLResponse(render(timeline.read(reader, steps, live=bool(reader.dispatcher()))))

    def jobs(self, request: Request) -> Response:
        """A part of the search. The page asks for the next until it has enough."""
        asked = request.query_params
        filters = {name: asked.get(name) or None for name in ("search", "state")}
        found: list[Job] = []
        after, deadline = int(asked.get("after", 0)), time.monotonic() + _SEARCH_TIME
        while True:
            page = self._reader.query("jobs", after=after, limit=_PAGE - len(found), **filters)
            found, after = found + page["items"], page["next"]
            if not after or len(found) == _PAGE or time.monotonic() > deadline:
                break
        return HTMLResponse(render(*views.jobs(found)), headers={"X-Next": str(after or "")})

    def job(self, request: Request) -> Response:
        job = self._reader.query("job", id=int(request.query_params.get("id", 0)))
        if job is None:
            return PlainTextResponse("The run has no such job.", 404)
        return HTMLResponse(render(views.job_details(self._reader, job)))


def _search() -> Element:
    states = (tag("option", state) for state in views.STATES)
    heads = [tag("th", head) for head in ("Job", "Step", "Name", "State", "Node")]
    heads += [tag("th", "Time", css="number"), tag("th", "Why")]
    rows = tag("table", tag("thead", tag("tr", *heads)), tag("tbody", id="jobs"))
    return section(
        "Jobs",
        tag(
            "input", id="search", type="search", placeholder="Name, step or id", aria_label="Search"
        ),
        tag(
            "select", tag("option", "any state", value=""), *states, id="state", aria_label="State"
        ),
        tag("div", rows, css="scroll"),
        tag("p", tag("span", id="found", css="quiet"), tag("button", "More", id="more", hidden="")),
    )


def application(reader: Reader, root: str, token: str) -> Starlette:
    pages = _Pages(reader, root, token)
    views_by_path = {
        "/": pages.index,
        "/part/overview": pages.overview,
        "/part/timeline": pages.timeline,
        "/part/jobs": pages.jobs,
        "/part/job": pages.job,
    }
    return Starlette(routes=[pages.route(path, view) for path, view in views_by_path.items()])

"""The console's routes, and how a page's answer or error becomes a response."""

import logging
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from zlib import crc32

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError
from loadbook.web import formats
from loadbook.web.catalog_cache import CachedCatalog, SpecsCache
from loadbook.web.guard import Door, Guard
from loadbook.web.pages import catalog, graph, job, jobs, reports, runs
from loadbook.web.visit import BadAddress, NotFound, Spell, View, Visit

Page = Callable[[Visit], View | Response]

PAGES: dict[str, Page] = {
    "/": jobs.every_job,
    "/jobs/{job:path}": job.one_job,
    "/runs": runs.every_run,
    "/runs/{run}": runs.one_run,
    "/graph": graph.graph,
    "/catalog": catalog.versions,
    "/catalog/{version}": catalog.versions,
    "/reports": reports.report,
    "/reports/{report}": reports.report,
    "/metrics": reports.metrics,
}
_STATIC = {
    "base.css": "text/css",
    "pages.css": "text/css",
    "console.js": "text/javascript",
    "theme.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_TITLES = {400: "That address cannot be read", 404: "Not found", 500: "This page failed"}


def console(here: Workspace, spell: Spell, door: Door) -> ASGIApp:
    site = _Site(here, spell)
    routes = [Route(path, site.endpoint(page)) for path, page in PAGES.items()]
    routes += [Route("/static/{file}", site.static), Route("/{rest:path}", site.missing)]
    return Guard(Router(routes, redirect_slashes=False), door, _refusal)


def _refusal(status: int, message: str) -> Response:
    return PlainTextResponse(f"{HTTPStatus(status).phrase}. {message}\n", status)


class _Site:
    def __init__(self, here: Workspace, spell: Spell) -> None:
        self._here = here
        self._spell = spell
        self._cache = SpecsCache()
        folder = files("loadbook.web") / "static"
        self._files = {name: (folder / name).read_bytes() for name in _STATIC}
        self._templates = formats.templates()
        self._templates.globals.update(
            site=here.site, spell=spell, edition=crc32(b"".join(self._files.values()))
        )

    def endpoint(self, page: Page) -> Callable[[Request], Response]:
        def answer(request: Request) -> Response:
            try:
                return self._answer(request, page)
            except LoadbookError as error:
                status = {NotFound: 404, BadAddress: 400}.get(type(error), 503)
                return self._error(request, status, str(error))
            except Exception as error:
                # The exception's own text is left out: nothing has checked it for secrets.
                fault = f"loadbook met a fault of its own ({type(error).__name__})."
                where = "".join(traceback.format_tb(error.__traceback__))
                logging.getLogger("loadbook").error("%s%s", where, fault)
                advice = "Please report it, with what the console's terminal shows."
                return self._error(request, 500, f"{fault} {advice}")

        return answer

    def static(self, request: Request) -> Response:
        if (name := request.path_params["file"]) not in self._files:
            return self.missing(request)
        keep = {"Cache-Control": "private, max-age=86400"}  # its address changes when it does
        return Response(self._files[name], media_type=_STATIC[name], headers=keep)

    def missing(self, request: Request) -> Response:
        return self._error(request, 404, "The console has no page at this address.")

    def _answer(self, request: Request, page: Page) -> Response:
        # Opened anew each time: the database may appear, or be replaced, while the console runs.
        with self._here.control_if_any() as control:
            if control is None and page is reports.metrics:
                return PlainTextResponse("")
            if control is None or not (control.catalog.versions() or page is reports.metrics):
                return self._render(request, "welcome.html")
            control.catalog = CachedCatalog(control, self._cache)
            query = {k: v.strip() for k, v in request.query_params.items() if v.strip()}
            asked = query | request.path_params
            if any("\0" in value for value in asked.values()):
                raise BadAddress("No name has a NUL character in it.")
            visit = Visit(control, request.scope["path"], asked, query, self._spell)
            answer = page(visit)
            if isinstance(answer, Response):
                return answer
            return self._render(request, answer.template, visit=visit, **answer.values)

    def _error(self, request: Request, status: int, message: str) -> Response:
        title = _TITLES.get(status, "The control database gave no answer")
        return self._render(request, "error.html", status, code=status, title=title, said=message)

    def _render(self, request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
        section = request.scope["path"].split("/")[1] or "jobs"
        template = self._templates.get_template(name)
        return HTMLResponse(
            template.render(section=section, now=datetime.now(UTC), **values), status
        )

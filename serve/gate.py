"""Pins each request to one version, checks its caller, and counts it."""

import logging
import time
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raycap.serve.access import Access
from raycap.serve.keeper import Answered
from raycap.serve.refusals import refusal
from raycap.serve.rollout import Rollout

log = logging.getLogger(__name__)

OPEN = ("/", "/docs", "/healthz", "/openapi.json")  # and the page's files: they hold no one's data
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_HUNG_UP = 499


class Gate:
    def __init__(self, app: ASGIApp, rollout: Rollout, access: Access, routes: set[str]) -> None:
        self.app, self.rollout, self.access, self.routes = app, rollout, access, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status, served = time.perf_counter(), _HUNG_UP, self.rollout.served
        scope["state"] = {"served": served}
        path = scope["path"].removeprefix(scope.get("root_path", ""))

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, version = message["status"], quote(served.version, "/:")
                MutableHeaders(scope=message).update(_HEADERS | {"X-Model-Version": version})
            await send(message)

        is_open = path in OPEN or path.startswith("/page/")
        refused = None if is_open else self.access.refuse(Headers(scope=scope))
        try:
            await (refused or self.app)(scope, receive, stamped)
        except Exception:
            log.exception("Can't answer %s.", path)
            await refusal(500, "The server failed. Its log says why.")(scope, receive, stamped)
        finally:
            route = path if path in self.routes else "other"  # clients don't get to name metrics
            seconds = time.perf_counter() - started
            self.rollout.answers.append(Answered(route, status, served.version, seconds))

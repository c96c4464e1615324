"""Runs in Ray Serve's proxy, which would hold a body of any size while no replica takes it, and
whose own errors are plain text or no answer at all."""

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raycap.serve.bodies import BodyLimits
from raycap.serve.refusals import refusal

ENV = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middlewares"}


def middlewares() -> list[Middleware]:
    # One image that is too large is left to its replica, which counts the refusal.
    return [Middleware(BodyLimits, 2**30, each=False), Middleware(ErrorsAsJson)]


class ErrorsAsJson:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        status, passed = 503, False  # when a replica dies, Ray says nothing

        async def unless_rays_own(message: Message) -> None:
            nonlocal status, passed
            if message["type"] == "http.response.start":
                status, kind = message["status"], Headers(scope=message).get("content-type", "")
                passed = status not in (408, 503) or not kind.startswith("text/plain")
            if passed:
                await send(message)

        await self.app(scope, receive, unless_rays_own)
        if not passed:
            cause = "The request took too long." if status == 408 else "No replica could answer."
            await refusal(status, f"{cause} Try again.")(scope, receive, send)

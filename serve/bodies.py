"""Limits on requests' bodies, which apply while they stream in."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raycap.models.errors import ImageTooLargeError
from raycap.models.images import check_size
from raycap.serve.refusals import BusyError, refusal

_FORM_OVERHEAD = 2**16  # a form's boundaries and headers don't count towards the image's limit


class BodyLimits:
    """Past a limit, the client gets a refusal, and the app is told that the client has left."""

    def __init__(self, app: ASGIApp, together: int, each: bool = True) -> None:
        """The bodies in hand may have so many bytes `together`, and `each` an image's."""
        self.app, self.together, self.each, self.held = app, together, each, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received, answering = 0, False
        refused = self._check(int(Headers(scope=scope).get("content-length", 0)), 0)

        async def limited() -> Message:
            nonlocal received, refused
            message = await receive()
            size = len(message.get("body", b""))
            received, self.held = received + size, self.held + size
            if size and not (answering or refused):
                refused = self._check(received, self.held)
            return {"type": "http.disconnect"} if refused else message

        async def unless_refused(message: Message) -> None:
            nonlocal answering
            if answering := not refused:
                await send(message)

        try:
            if not refused:
                await self.app(scope, limited, unless_refused)
        finally:
            self.held -= received
        if refused:
            await refused(scope, receive, send)

    def _check(self, size: int, held: int) -> Response | None:
        try:
            if self.each:
                check_size(size - _FORM_OVERHEAD)
        except ImageTooLargeError as error:
            return refusal(413, error)
        return refusal(503, BusyError()) if held > self.together else None

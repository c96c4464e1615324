"""Every error's answer: JSON that names the cause, and nothing of the server's insides."""

from starlette.responses import JSONResponse

from raycap.models.errors import RaycapError

RETRY_SECONDS = 1


class BusyError(RaycapError):
    def __init__(self) -> None:
        super().__init__("The server is busy. Try again shortly.")


def refusal(status: int, detail: object, **headers: str) -> JSONResponse:
    if status == 503:
        headers["Retry-After"] = str(RETRY_SECONDS)
    return JSONResponse({"detail": str(detail)}, status, headers)

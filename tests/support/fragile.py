import os

from raycap.models.images import try_decode

FATAL = b"ends the process that decodes it"


def fragile_decode(data):
    return os._exit(1) if data == FATAL else try_decode(data)

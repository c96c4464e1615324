"""When two files are one photo.

Flickr8k, Flickr30k and COCO share photos, under other names and in other encodings, so a
photo is known by its Flickr id too.
"""

import re

# 1000268201_693b08cb0e.jpg in Flickr8k and in Flickr's own addresses; 1000268201.jpg in Flickr30k.
_NAME = re.compile(r"(?:^|/)([1-9]\d{4,10})(_[0-9a-f]{10})?(?:_[a-z])?\.jpe?g$", re.IGNORECASE)
_UNLIKE_A_SERIAL_NUMBER = 9  # digits


def flickr_id(address: str) -> str | None:
    if not (match := _NAME.search(address)):
        return None
    number, secret = match.groups()
    sure = secret or len(number) >= _UNLIKE_A_SERIAL_NUMBER or "flick" in address.lower()
    return number if sure else None

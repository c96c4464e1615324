"""The errors that are the user's to mend."""


class RaycapError(Exception):
    """Something the user can put right. The message is one line: the cause, then the remedy."""


class ImageError(RaycapError):
    """One image can't be used. It costs that image, never its batch."""


class ImageTooLargeError(ImageError):
    """An image is past a stated limit."""


class QueryError(RaycapError):
    """A search can't be answered as it was asked."""

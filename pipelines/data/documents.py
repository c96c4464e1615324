"""JSON files of a known shape."""

from pydantic import TypeAdapter, ValidationError

from raycap.models.errors import RaycapError
from raycap.pipelines.data.text import read_text


def read_document[T](address: str, shape: type[T], kind: str) -> T:
    try:
        return TypeAdapter(shape).validate_json(read_text(address))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = "".join(f"[{part!r}]" for part in fault["loc"][:3])
        raise RaycapError(f"{address}{place} is not in {kind} format: {fault['msg']}.") from None

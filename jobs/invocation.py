"""A raycap command line, checked here and made fit to run on another machine."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typer import Context, TyperException

from raycap.models.errors import RaycapError
from raycap.pipelines import storage

_ONLY_HERE = "submit", "status", "logs", "stop"
# Parameters that take a path or an address, beside those that are typed as a `Path`.
_ADDRESSES = "data", "inputs", "output", "results", "references", "image", "images", "source"
_MODELS = "model", "parent", "against"


@dataclass
class Invocation:
    folder: Path  # which goes along, as the job's working folder
    words: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # that the cluster must share

    def read(self, context: Context, words: list[str]) -> None:
        """`context` is that of any of raycap's commands."""
        name, *rest = words[1:] if words[0] == "raycap" and words[1:] else words
        root: Any = context.find_root()
        command = None if name in _ONLY_HERE else root.command.get_command(root, name)
        if command is None:
            raise RaycapError(f"{name!r} is no command to submit. `raycap --help` lists them.")
        try:
            parsed = command.make_context(name, rest, help_option_names=[])
        except TyperException as error:
            raise RaycapError(
                f"{error.format_message().rstrip('.')}. See `raycap {name} --help`."
            ) from None

        options, arguments = [], []
        for parameter in command.params:
            if parsed.get_parameter_source(parameter.name).name != "COMMANDLINE":
                continue
            given = parsed.params[parameter.name]
            for value in given if isinstance(given, list | tuple) else [given]:
                if parameter.param_type_name == "argument":
                    arguments.append(self._moved(parameter.name, value))
                elif isinstance(value, bool):
                    options.append((parameter.opts if value else parameter.secondary_opts)[0])
                else:
                    options += [parameter.opts[0], self._moved(parameter.name, value)]
        self.words = [name, *options, "--", *arguments]

    def _moved(self, name: str, value: object) -> str:
        text = str(value)
        if name == "recipe" and text.endswith(".toml"):
            copy = Path(str(len(list(self.folder.iterdir()))), Path(text).name)  # named as it was
            (self.folder / copy).parent.mkdir()
            shutil.copyfile(text, self.folder / copy)
            return str(copy)
        if not (isinstance(value, Path) or _is_path(name, text)):
            return text
        self.paths.append(storage.absolute(text))
        return self.paths[-1]


def _is_path(name: str, text: str) -> bool:
    if "://" in text:
        return False
    if name == "data" and "/" not in text and not Path(text).exists():
        return False  # a public data set's name
    if name in _MODELS:
        return text != "starter" and not text.startswith("models:")
    return name in _ADDRESSES or (name == "index" and "/" in text)

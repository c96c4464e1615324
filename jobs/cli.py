"""The command line. A command parses, calls one function and prints.

Commands import what they use when they run, so that --help needn't wait for torch and Ray.
"""

import atexit
import gc
import signal
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

import typer

from raycap.jobs import terminal
from raycap.jobs.commands import (
    clusters,
    inference,
    registry,
    retrieval,
    scoring,
    serving,
    showcase,
    training,
)
from raycap.jobs.commands.options import Verbose

COMMANDS: tuple[Callable[..., None], ...] = (
    showcase.demo,
    training.run,
    training.prepare,
    training.features,
    training.train,
    scoring.evaluate,
    scoring.score,
    registry.models,
    registry.promote,
    registry.rollback,
    registry.export,
    inference.caption,
    retrieval.index,
    retrieval.search,
    serving.serve,
    showcase.bench,
    clusters.submit,
    clusters.status,
    clusters.logs,
    clusters.stop,
    clusters.doctor,
)


def _in_terminal(command: Callable[..., None]) -> Callable[..., None]:
    """The command with --verbose, and with its failures reported."""

    @wraps(command)
    def run(verbose: bool, **arguments: Any) -> None:
        with terminal.reporting_failures():
            terminal.take_over(verbose)
            command(**arguments)

    own = signature(command)
    verbose = Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), verbose])
    run.__annotations__ = command.__annotations__ | {"verbose": Verbose}
    return run


def application() -> typer.Typer:
    app = typer.Typer(
        help="Train small, fast image captioners, and run them on a laptop or a Ray cluster.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in COMMANDS:
        app.command()(_in_terminal(command))
    return app


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    # Libraries' imports make millions of objects that never die. Looking among them for garbage,
    # again and again and once more at the exit, would take a third of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    application()(prog_name="raycap")

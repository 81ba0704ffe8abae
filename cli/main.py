"""Gathers the commands, and turns errors into one line and an exit status."""

import io
import os
import sys
from importlib import import_module

import typer

from hushmatch.protocol.errors import HushmatchError

GROUPS = "demo", "site", "enroll", "joining", "agent", "tasks", "watch", "recovery", "lab", "check"
ON_A_DEVICE = {"run": "agent", "offload": "tasks"}  # These load their own group alone, to start sooner in less memory.


def _app(command: str) -> typer.Typer:
    app = typer.Typer(
        help="Private edge offloading and stable data trading over MQTT. Start with `hushmatch demo`.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # A pretty traceback prints local variables, which may be raw values.
    )
    for group in [ON_A_DEVICE[command]] if command in ON_A_DEVICE else GROUPS:
        app.add_typer(import_module(f"hushmatch.cli.commands.{group}").app)
    return app


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The matrices are small, and idle BLAS threads spin.
    sys.path.append(os.getcwd())  # Users' module:function and module:Class may be in the current folder.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe's encoding on Windows has no ε.
    try:
        _app("".join(sys.argv[1:2]))(prog_name="hushmatch")
    except (HushmatchError, OSError, ExceptionGroup) as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if not isinstance(cause, HushmatchError | OSError):
            raise
        print(f"hushmatch: {type(cause).__name__}: {cause}", file=sys.stderr)
        sys.exit(1)

"""Options that describe a broker of one's own. Each is named for its key under `[broker]`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hushmatch.cli.terminal import given
lazy from hushmatch.broker.settings import BrokerSettings, parse_size


def broker_table(invocation: typer.Context, urls: str | list[str] | None = None) -> dict[str, Any]:
    """The `[broker]` table that a command's options give."""
    return given(**{key: invocation.params.get(key) for key in BrokerSettings.model_fields} | {"urls": urls})


def _size(text: str) -> int:

    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


CertificateOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, resolve_path=True, help="A client certificate to show it, as PEM."),
]
KeyOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, resolve_path=True, help="That certificate's key, if it is kept apart."),
]
AlpnOption = Annotated[str | None, typer.Option(metavar="NAME", help="The protocol name to offer it in TLS.")]
SizeOption = Annotated[
    int | None,
    typer.Option(parser=_size, metavar="SIZE", help="The largest message to send, such as 131072 or 128KiB."),
]

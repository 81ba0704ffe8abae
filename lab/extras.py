"""Imports that need one of the package's extras."""

import importlib
from typing import Any

from hushmatch.protocol.errors import HushmatchError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise HushmatchError(
            f"this needs {error.name}: in a clone of hushmatch, run pip install '.[{extra}]'"
        ) from None

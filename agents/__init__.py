"""The SDK: the six roles, and the errors that they raise."""

from importlib import import_module
from typing import TYPE_CHECKING

from hushmatch.agents.errors import (
    BrokerUnreachable,
    Busy,
    ConfigError,
    DeadlineExceeded,
    Declined,
    HandlerError,
    IdentityInUse,
    ManagerUnreachable,
    NoServer,
    OffloadError,
    PayloadTooLarge,
    Revoked,
    Stopped,
    StorageError,
    TaskLost,
    UnknownKind,
)
from hushmatch.mechanisms.grid import ContextError
from hushmatch.protocol.errors import ForkDetected, HushmatchError

if TYPE_CHECKING:
    from hushmatch.agents.buyer import Buyer
    from hushmatch.agents.delivery import Delivery
    from hushmatch.agents.device import Device, Result
    from hushmatch.agents.manager import Manager
    from hushmatch.agents.platform import Platform
    from hushmatch.agents.seller import Seller
    from hushmatch.agents.supplier import Supplier
    from hushmatch.agents.task import Task

# Each role is imported when it is first named, so that a device never loads the manager's numpy.
_HOMES = {name: name.lower() for name in ("Buyer", "Device", "Manager", "Platform", "Seller", "Supplier", "Task")}
_HOMES |= {"Delivery": "delivery", "Result": "device"}

__all__ = [
    "BrokerUnreachable",
    "Busy",
    "Buyer",
    "ConfigError",
    "ContextError",
    "DeadlineExceeded",
    "Declined",
    "Delivery",
    "Device",
    "ForkDetected",
    "HandlerError",
    "HushmatchError",
    "IdentityInUse",
    "Manager",
    "ManagerUnreachable",
    "NoServer",
    "OffloadError",
    "PayloadTooLarge",
    "Platform",
    "Result",
    "Revoked",
    "Seller",
    "Stopped",
    "StorageError",
    "Supplier",
    "Task",
    "TaskLost",
    "UnknownKind",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

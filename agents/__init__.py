"""The SDK: the six roles, agents of your own, and the errors that they raise."""

from importlib import import_module
from typing import TYPE_CHECKING

from hushmatch.agents.errors import (
    AskError,
    BudgetExhausted,
    Busy,
    ConfigError,
    DeadlineExceeded,
    Declined,
    HandlerError,
    InvalidMessage,
    ManagerUnreachable,
    NoResultYet,
    NoServer,
    OffloadError,
    OutboxFull,
    PayloadTooLarge,
    Reject,
    Stopped,
    StorageError,
    TaskLost,
    UnhandledMessage,
    UnknownDelivery,
    UnknownKind,
    UnknownRecipient,
    UnknownTicket,
)
from hushmatch.protocol.errors import (
    BrokerUnreachable,
    ContextError,
    ForkDetected,
    HushmatchError,
    IdentityInUse,
    Revoked,
)

if TYPE_CHECKING:
    from hushmatch.agents.custom.facade import Agent
    from hushmatch.agents.custom.handlers import every, on
    from hushmatch.agents.custom.message import Message
    from hushmatch.agents.offloading.device.facade import Device
    from hushmatch.agents.offloading.device.offloads import Result
    from hushmatch.agents.offloading.manager.facade import Manager
    from hushmatch.agents.offloading.supplier.facade import Supplier
    from hushmatch.agents.runtime.calls.job import Job
    from hushmatch.agents.trading.buyer.agreement import Agreement
    from hushmatch.agents.trading.buyer.delivery import Delivery
    from hushmatch.agents.trading.buyer.facade import Buyer
    from hushmatch.agents.trading.buyer.ratings import Rating
    from hushmatch.agents.trading.platform.facade import Platform
    from hushmatch.agents.trading.seller.facade import Seller
    from hushmatch.agents.trading.task import Task

# Each role is imported when it is first named, so that a device never loads the manager's numpy.
_HOMES = {
    "Agent": "custom.facade",
    "Message": "custom.message",
    "every": "custom.handlers",
    "on": "custom.handlers",
    "Agreement": "trading.buyer.agreement",
    "Rating": "trading.buyer.ratings",
    "Buyer": "trading.buyer.facade",
    "Delivery": "trading.buyer.delivery",
    "Device": "offloading.device.facade",
    "Job": "runtime.calls.job",
    "Manager": "offloading.manager.facade",
    "Platform": "trading.platform.facade",
    "Result": "offloading.device.offloads",
    "Seller": "trading.seller.facade",
    "Supplier": "offloading.supplier.facade",
    "Task": "trading.task",
}

__all__ = [
    "Agent",
    "Agreement",
    "AskError",
    "BrokerUnreachable",
    "BudgetExhausted",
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
    "InvalidMessage",
    "Job",
    "Manager",
    "ManagerUnreachable",
    "Message",
    "NoResultYet",
    "NoServer",
    "OffloadError",
    "OutboxFull",
    "PayloadTooLarge",
    "Platform",
    "Rating",
    "Reject",
    "Result",
    "Revoked",
    "Seller",
    "Stopped",
    "StorageError",
    "Supplier",
    "Task",
    "TaskLost",
    "UnhandledMessage",
    "UnknownDelivery",
    "UnknownKind",
    "UnknownRecipient",
    "UnknownTicket",
    "every",
    "on",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

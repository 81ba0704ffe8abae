"""The SDK: the six roles, agents of your own, and the errors that they raise."""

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

# Each role is imported when it is first named, so that a device never loads the manager's numpy.
lazy from hushmatch.agents.custom.facade import Agent
lazy from hushmatch.agents.custom.handlers import every, on
lazy from hushmatch.agents.custom.message import Message
lazy from hushmatch.agents.offloading.device.facade import Device
lazy from hushmatch.agents.offloading.device.offloads import Result
lazy from hushmatch.agents.offloading.manager.facade import Manager
lazy from hushmatch.agents.offloading.supplier.facade import Supplier
lazy from hushmatch.agents.runtime.calls.job import Job
lazy from hushmatch.agents.trading.buyer.agreement import Agreement
lazy from hushmatch.agents.trading.buyer.delivery import Delivery
lazy from hushmatch.agents.trading.buyer.facade import Buyer
lazy from hushmatch.agents.trading.buyer.ratings import Rating
lazy from hushmatch.agents.trading.platform.facade import Platform
lazy from hushmatch.agents.trading.seller.facade import Seller
lazy from hushmatch.agents.trading.task import Task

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

"""The errors that the SDK raises. No message holds a raw context, outcome or score."""

from hushmatch.protocol.errors import HushmatchError


class ConfigError(HushmatchError, ValueError):
    """A config or a site cannot be used. The message names the file, the key and the fix."""


class StorageError(HushmatchError):
    """An agent's store is damaged, newer than this release, or cannot be written."""


class Stopped(HushmatchError):
    """The agent is not running."""


class PayloadTooLarge(HushmatchError, ValueError):
    """A task, result, datum or message is over the limit."""


class Reject(HushmatchError):
    """A handler raises this when its input is at fault. No other server is tried, and the caller gets the text."""


class UnknownTicket(HushmatchError, LookupError):
    """The device holds no task or result under that ticket."""


class UnknownDelivery(HushmatchError, LookupError):
    """The buyer has no delivery with that id that it can rate."""


class OffloadError(HushmatchError):
    """An offload gave no result."""


class AskError(HushmatchError):
    """An `ask` or a `send` got no reply."""


class UnknownRecipient(AskError):
    """No agent answered to that name before the deadline, so the message was never sent."""


class UnhandledMessage(AskError):
    """The recipient has no handler for that class of message."""


class InvalidMessage(AskError, ValueError):
    """A message cannot be encoded, or a message or a reply does not fit the class that its reader has."""


class BudgetExhausted(HushmatchError):
    """A release would pass the agent's daily or lifetime budget. Nothing was released or charged."""


class ManagerUnreachable(OffloadError):
    """The broker works, but the manager did not answer before the deadline."""


class NoServer(OffloadError):
    """No server that runs this kind of task was up before the deadline."""


class UnknownKind(NoServer):
    """No supplier has ever offered this kind of task."""


class Busy(OffloadError, AskError):
    """There was no room for the task or message until the deadline, or this agent has too many in flight."""


class OutboxFull(Busy):
    """A device's stored tasks and results have reached its `max_stored_bytes`."""


class Declined(OffloadError):
    """The best offer scored below the minimum, and there was no local function to run instead."""


class HandlerError(OffloadError, AskError):
    """The task or message arrived, and its handler failed. It was `rejected` if the handler raised `Reject`."""

    def __init__(self, message: str, rejected: bool = False) -> None:
        super().__init__(message)
        self.rejected = rejected


class TaskLost(OffloadError):
    """A supplier restarted or went silent with the task, and no other took it over."""


class DeadlineExceeded(OffloadError, AskError, TimeoutError):
    """The task or message had no answer at the deadline. It may have been handled."""


class NoResultYet(DeadlineExceeded):
    """`collect` waited for as long as it was told to. The task is still stored."""

"""The errors that the SDK raises. No message holds a raw context, outcome or score."""

from hushmatch.protocol.errors import HushmatchError


class ConfigError(HushmatchError, ValueError):
    """A config or a site cannot be used. The message names the file, the key and the fix."""


class StorageError(HushmatchError):
    """An agent's store is damaged, newer than this release, or cannot be written."""


class Stopped(HushmatchError):
    """The agent is not running."""


class PayloadTooLarge(HushmatchError, ValueError):
    """A task, result or datum is over the limit."""


class OffloadError(HushmatchError):
    """An offload gave no result."""


class ManagerUnreachable(OffloadError):
    """The broker works, but the manager did not answer before the deadline."""


class NoServer(OffloadError):
    """No server that runs this kind of task was up before the deadline."""


class UnknownKind(NoServer):
    """No supplier has ever offered this kind of task."""


class Busy(OffloadError):
    """Every slot stayed taken until the deadline, or this device has too many offloads in flight."""


class Declined(OffloadError):
    """The best offer scored below the minimum, and there was no local function to run instead."""


class HandlerError(OffloadError):
    """The task reached a server, and its handler failed."""


class TaskLost(OffloadError):
    """A supplier restarted or went silent with the task, and no other took it over."""


class DeadlineExceeded(OffloadError, TimeoutError):
    """A server was still working on the task at the deadline."""

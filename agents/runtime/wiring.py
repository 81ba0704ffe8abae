"""How a role's parts plug into the driver: the services that they may be given, and the table of what calls them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.runtime.turns import Turns
from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Message
from hushmatch.protocol.output import Output
from hushmatch.protocol.transfers.core import Transfers

MessageHandler = Callable[[Envelope, Any], None]
Hook = Callable[[float], object]


@dataclass(frozen=True)
class Services:
    """Only a role's `parts.py` sees all of these. It gives each part the few that it needs."""

    host: Host
    codec: Codec
    store: Store
    out: Output
    turns: Turns
    life: Life
    connection: Connection
    transfers: Transfers
    ledger: Ledger
    workers: Workers
    tracebacks: Tracebacks
    noise: Noise
    from_edge: Callable[[str, bytes], None]  # This takes what arrives on a link other than the hub's.


@dataclass(frozen=True)
class Wiring:
    """What the driver calls, each list in order. Adding two wirings joins their lists. Hooks are given the time."""

    # Each message goes to the handlers listed for its type.
    handlers: Sequence[tuple[type[Message], MessageHandler]] = field(default_factory=list)
    # All of these must agree before an envelope from this topic is even opened.
    hears: Sequence[Callable[[str], bool]] = field(default_factory=list)
    # All of these must agree before an authenticated envelope's messages are handled.
    admit: Sequence[Callable[[Envelope], bool]] = field(default_factory=list)
    # An envelope was dropped because its sender is revoked, or because of this violation.
    from_revoked: Sequence[Callable[[Envelope], None]] = field(default_factory=list)
    unreadable: Sequence[Callable[[Violation], None]] = field(default_factory=list)
    # The broker says that the connection of the member with this name has broken. These are also told the time.
    wills: Sequence[Callable[[str, float], None]] = field(default_factory=list)
    # At most one part gives the session and serial number of the next envelope to a peer.
    number: Sequence[Callable[[Peer], tuple[int, int]]] = field(default_factory=list)
    # At most one part publishes the envelopes that go to a peer through an edge.
    carry: Sequence[Callable[[Peer, bytes], None]] = field(default_factory=list)
    # The agent has not started until these return.
    opening: Sequence[Callable[[], Awaitable[None]]] = field(default_factory=list)
    # If one of these says so, the agent has work that needs no hub, and starts without one.
    self_reliant: Sequence[Callable[[], bool]] = field(default_factory=list)
    # The link has come up, and is known to deliver.
    connected: Sequence[Hook] = field(default_factory=list)
    # A probe came back. These are told when it was sent, and the time.
    echoed: Sequence[Callable[[float, float], None]] = field(default_factory=list)
    # A time that some part asked to be woken at has come.
    tick: Sequence[Hook] = field(default_factory=list)
    # Every turn ends with these, so that they can act on all that it brought.
    step: Sequence[Hook] = field(default_factory=list)
    # While the store cannot be written, a turn calls only these.
    stalled: Sequence[Hook] = field(default_factory=list)
    # A clean shutdown begins with `drain`, after which no new work is taken. It waits while any part is `working`.
    drain: Sequence[Hook] = field(default_factory=list)
    working: Sequence[Callable[[float], bool]] = field(default_factory=list)
    # It goes on with `leave`, and waits a moment for as long as any part is `busy`.
    leave: Sequence[Hook] = field(default_factory=list)
    busy: Sequence[Callable[[float], bool]] = field(default_factory=list)
    # These add to the last commit of a clean shutdown.
    closing: Sequence[Hook] = field(default_factory=list)
    # The agent has stopped. These give the cause to all who wait on it, and say whether there were any.
    abort: Sequence[Callable[[BaseException], bool]] = field(default_factory=list)

    def __add__(self, other: Wiring) -> Wiring:
        return Wiring(*([*getattr(self, hook.name), *getattr(other, hook.name)] for hook in fields(self)))


class Parts(Protocol):
    """A role's parts, put together."""

    wiring: Wiring

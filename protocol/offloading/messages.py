"""The messages and records of the offloading market."""

from typing import Annotated, Literal

from pydantic import Field

from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.messages import Message, StandingInput
from hushmatch.protocol.values import (
    Count,
    EpsilonMilli,
    Hash,
    Kind,
    Model,
    Name,
    Noised,
    Percent,
    Piece,
    Size,
    Text,
    Token,
)

NO_TABLE = b""
"""The table of a request that has no label, and of a context-free block."""
LAPLACE_TABLE = b"laplace"
"""The table of a label that is a noised point, as bidding policies use."""
MAX_SCORE = 2**40

Score = Annotated[int, Field(ge=-MAX_SCORE, le=MAX_SCORE)]
Ids = Annotated[list[Count], Field(max_length=limits.MAX_WAITING)]
Names = Annotated[list[Name], Field(max_length=256)]


class Server(Model):
    """One of a supplier's servers. Its price stays with the supplier."""

    name: Name = Field(description="Unique within the supplier.")
    kinds: Annotated[list[Kind], Field(max_length=limits.MAX_KINDS)] = Field(description="What it runs.")


Servers = Annotated[list[Server], Field(max_length=limits.MAX_SERVERS)]


class Offer(StandingInput):
    """A supplier's standing input."""

    servers: Servers = Field(description="What it offers.")


class Bids(Message):
    """Answers a `Call` that has tenders."""

    call: Count = Field(description="The call's number.")
    servers: list[Name | None] = Field(description="For each tender, the server offered, or nil.")
    scores: list[Score] = Field(description="For each tender, the bid.")


class TableRequest(Message):
    """Asks for the current label table."""

    kind: Kind = Field(description="The kind of task.")
    epsilon: EpsilonMilli = Field(description="The device's ε, in thousandths.")
    psi: Percent = Field(description="The weight of price against reliability.")


class Table(Message):
    """The channel from cells to labels. A device checks it before use."""

    id: Token = Field(description="Requests name the table by this.")
    kind: Kind = Field(description="From the request.")
    edition: Count = Field(description="Grows each time the manager relearns this kind.")
    shape: list[Count] = Field(description="The grid's cells along each feature.")
    weights: Annotated[
        list[Annotated[list[Count], Field(max_length=limits.MAX_LABELS)]], Field(max_length=limits.MAX_CELLS)
    ] = Field(description="A row for each cell, a column for each label.")


class Ask(Model):
    """Requests of one device that are alike in all but their ids."""

    kind: Kind = Field(description="The kind of task.")
    psi: Percent = Field(description="The weight of price against reliability.")
    table: Token = Field(description='The label\'s table; empty for no label; "laplace" for a noised point.')
    label: Noised = Field(description="A column of the table, or a packed point; 0 with no label.")
    fresh: bool = Field(description="Whether each request drew this label itself and is sent for the first time.")
    avoid: Names = Field(description="Suppliers or owners that must not be chosen.")
    ids: Ids = Field(description="One for each request; never reused by the device.")


class Requests(Message):
    """Asks the manager for servers."""

    asks: Annotated[list[Ask], Field(max_length=limits.MAX_WAITING)] = Field(description="What is wanted.")
    replace: bool = Field(description="True if these are all that the device still waits for.")


class Complaint(Message):
    """Reports a server that took a task and went silent."""

    supplier: Name = Field(description="The supplier.")
    server: Name = Field(description="Its server.")


class Waiting(Message):
    """Says why requests of one kind cannot be served yet."""

    kind: Kind = Field(description="The kind of task.")
    reason: Literal["busy", "no_server", "unknown_kind"] = Field(description="The cause.")


class Offered(Model):
    """One supplier's place in the roster."""

    supplier: Name = Field(description="Its name.")
    owner: Name = Field(description="From its credential.")
    servers: Servers = Field(description="From its offer.")


class OffloadRoster(Model):
    """The standing inputs of an offloading round."""

    offers: list[Offered] = Field(description="The voters, in order of name. Servers are numbered through this list.")


class Scored(Model):
    """An ask in a record."""

    device: Name = Field(description="Who asked.")
    ask: Ask = Field(description="The ask, with only the ids that this round serves.")
    scores: list[Score | None] = Field(description="For each server, its score, or nil if it is not on offer.")


class OffloadBody(Model):
    """The inputs particular to one offloading round."""

    free: list[Count] = Field(description="Free slots for each server.")
    requests: list[Scored] = Field(description="Served in this order.")
    epochs: dict[Kind, Count] = Field(description="For each kind served, its epoch. A change closes blocks.")
    left_out: list[Name] = Field(description="Suppliers that are silent or backed off.")


class Entry(Model):
    """Part of an outcome: these requests go to this server."""

    device: Name = Field(description="Who asked.")
    kind: Kind = Field(description="From the ask.")
    table: Token = Field(description="From the ask.")
    label: Noised = Field(description="From the ask.")
    ids: Ids = Field(description="The requests served.")
    supplier: Name = Field(description="The supplier chosen.")
    server: Name = Field(description="Its server.")
    score: Score = Field(description="That server's score.")

    def leaf(self) -> bytes:
        return digest_of(
            "entry", self.device, self.kind, self.table, self.label, self.ids, self.supplier, self.server, self.score
        )


class Assignment(Message):
    """Gives a device its own entries of a committed round."""

    commit: bytes = Field(description="The envelope of the round's `Commit`.")
    entries: list[Entry] = Field(description="The device's entries.")
    proofs: list[list[Hash]] = Field(description="For each entry, its path to `Header.outcome`.")
    suppliers: list[bytes] = Field(description="The credentials of the suppliers named.")
    editions: dict[Kind, Count] = Field(description="The current edition of each kind's tables.")


class Tasks(Message):
    """Accepts an assignment by sending the work."""

    commit: bytes = Field(description="The envelope of the `Commit` that granted these requests.")
    ids: Ids = Field(description="The requests.")
    sizes: list[Size] = Field(description="The length of each task.")
    data: list[Piece] = Field(description="Each task, or empty if it must be fetched.")
    deadline_ms: Count = Field(description="How long the most patient of them will still wait.")
    learn: Ids = Field(description="The requests whose outcome may be learned from by label.")
    epsilon: EpsilonMilli = Field(description="The most that such an outcome may cost the device.")


class Poll(Message):
    """Asks after tasks that have no result yet."""

    commit: bytes = Field(description="As in their `Tasks`.")
    ids: Ids = Field(description="The requests.")


class Decline(Message):
    """Frees the slots of granted requests whose tasks will not be sent."""

    ids: Ids = Field(description="The requests.")


class Done(Message):
    """Says that requests are over, with or without a result. The supplier may forget them."""

    ids: Ids = Field(description="The requests.")


class Progress(Message):
    """Says where tasks stand that have no result."""

    round: Count = Field(description="The round that the `Tasks` or `Poll` cited.")
    ids: Ids = Field(description="The requests.")
    state: Literal["running", "missing", "refused", "lost"] = Field(
        description="Under way; granted but not received; never run and not granted; or begun before a restart."
    )


class Results(Message):
    """Returns the results of tasks that one server ran."""

    server: Name = Field(description="Where they ran.")
    price: Count = Field(description="Owed for each, in millionths.")
    ids: Ids = Field(description="The requests.")
    sizes: list[Size] = Field(description="The length of each result.")
    data: list[Piece] = Field(description="Each result, or empty if it must be fetched.")


class Failure(Message):
    """Says that a task's handler failed. Nothing is owed."""

    id: Count = Field(description="The request.")
    reason: Text = Field(description="For the caller.")


class Block(Model):
    """Noised sums over outcomes that enter no other block."""

    kind: Kind = Field(description="The kind of task.")
    server: Name = Field(description="Where they ran.")
    table: Token = Field(description="Their label's table, or empty for a context-free block.")
    label: Noised = Field(description="Their label, or 0.")
    count: Annotated[Count, Field(ge=1)] = Field(description="How many there were.")
    epsilon: EpsilonMilli = Field(description="Sets the noise scale, 2Q/ε.")
    price: Noised = Field(description="The noised sum of price rewards.")
    reliability: Noised = Field(description="The noised sum of reliability rewards.")


class Report(Message):
    """Releases blocks. It is repeated unchanged until it is filed, and only then is the next one sent."""

    id: Token = Field(description="Random.")
    blocks: Annotated[list[Block], Field(max_length=4096)] = Field(description="The releases.")


class Filed(Message):
    """Confirms that a report is stored."""

    id: Token = Field(description="The report's.")

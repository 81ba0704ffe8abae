"""The messages and records of the offloading market."""

from typing import Annotated, Literal

from pydantic import Field

from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest, digest_of
from hushmatch.protocol.identity import Signer, detach
from hushmatch.protocol.messages import KindTerms, Message, Proposal, StandingInput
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
    RangeList,
    Signature,
    Size,
    Text,
    Token,
    pack,
    parse,
)

NO_TABLE = b""
"""The table of a request that has no label, and of a context-free block."""
LAPLACE_TABLE = b"laplace"
"""The table of a label that is a noised point, as bidding policies use."""
MAX_SCORE = 2**40

Score = Annotated[int, Field(ge=-MAX_SCORE, le=MAX_SCORE)]
Ids = Annotated[list[Count], Field(max_length=limits.MAX_WAITING)]
ServerName = Annotated[str, Field(max_length=81)]
"""A server in its zone: SUPPLIER/SERVER."""
SlotCount = Annotated[int, Field(ge=1, le=limits.MAX_SLOTS)]
JobId = Annotated[bytes, Field(min_length=16, max_length=16)]
Params = Annotated[str, Field(max_length=limits.MAX_JOB_PARAMS_BYTES, pattern=r"^(\{[ -~]*\})?$")]
Step = Annotated[int, Field(ge=0, le=limits.POINT_STEPS)]


class Server(Model):
    """One of a supplier's servers. Its price stays with the supplier."""

    name: Name = Field(description="Unique within the supplier.")
    kinds: Annotated[list[Kind], Field(max_length=limits.MAX_KINDS)] = Field(description="What it runs.")
    slots: SlotCount = Field(description="The most tasks that it takes at once.")


Servers = Annotated[list[Server], Field(max_length=limits.MAX_SERVERS)]


class Edge(Model):
    """Where a supplier can be reached directly. The supplier signs it, so that a manager cannot redirect devices."""

    url: Text = Field(description="Its own broker.")
    positions: dict[Name, Annotated[list[Step], Field(max_length=limits.MAX_FEATURES)]] = Field(
        description="For each server that states one, its place, with each feature scaled to 0..1023."
    )

    def issue(self, supplier: Signer) -> bytes:
        return supplier.attach("edge", pack(self))

    @classmethod
    def read(cls, signed: bytes, sign_key: bytes) -> Edge:
        return parse(cls, detach(sign_key, "edge", signed))


class Offer(StandingInput):
    """A supplier's standing input."""

    servers: Servers = Field(description="What it offers.")
    edge: Annotated[bytes, Field(max_length=8192)] = Field(description="Its signed `Edge`, or empty.")


class Tender(Model):
    """A request that suppliers are asked to bid for."""

    kind: Kind = Field(description="The kind of task.")
    psi: Percent = Field(description="The weight of price against reliability.")
    label: Noised = Field(description="A packed, noised point.")


class Tenders(Message):
    """Asks for `Bids`, under a bidding policy."""

    number: Count = Field(description="The bids repeat it.")
    tenders: list[Tender] = Field(description="What to bid for.")


class Bids(Message):
    """Answers `Tenders`."""

    number: Count = Field(description="From the `Tenders`.")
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


class Request(Model):
    """What a device wants a pass for."""

    id: Annotated[bytes, Field(min_length=16, max_length=16)] = Field(description="Random. It names the pass too.")
    kind: Kind = Field(description="The kind of task.")
    psi: Percent = Field(description="The weight of price against reliability.")
    table: Token = Field(description='The label\'s table; empty for no label; "laplace" for a noised point.')
    label: Noised = Field(description="A column of the table, or a packed point; 0 with no label.")
    fresh: Annotated[int, Field(ge=0, le=limits.MAX_WAITING)] = Field(
        description="How many tasks have just drawn this label."
    )


class Requests(Message):
    """Asks the manager for passes."""

    requests: Annotated[list[Request], Field(max_length=limits.MAX_WAITING)] = Field(description="What is wanted.")
    urgent: bool = Field(description="Whether tasks wait for them. A renewal may be held back to fill a round.")
    direct: bool = Field(description="Whether the device wants edges and maps too.")


class Complaint(Message):
    """Reports a server that took a task through the hub, and gave no answer."""

    kind: Kind = Field(description="The kind of task.")
    server: ServerName = Field(description="SUPPLIER/SERVER.")


class SupplierProposal(Proposal):
    """A record of passes, for a supplier to check."""

    roster: bytes = Field(description="An encoded `OffloadRoster`.")
    body: bytes = Field(description="An encoded `OffloadBody`.")

    def fits_header(self) -> bool:
        return (digest("roster", self.roster), digest("body", self.body)) == (self.header.roster, self.header.body)

    def size(self) -> int:
        return len(self.roster) + len(self.body)


class Waiting(Message):
    """Says why no pass can be given for a kind yet."""

    kind: Kind = Field(description="The kind of task.")
    reason: Literal["no_server", "unknown_kind"] = Field(description="The cause.")


class Offered(Model):
    """One supplier's place in the roster."""

    supplier: Name = Field(description="Its name.")
    owner: Name = Field(description="From its credential.")
    servers: Servers = Field(description="From its offer.")


class OffloadRoster(Model):
    """The standing inputs of an offloading round."""

    offers: list[Offered] = Field(description="The voters, in order of name.")


class Order(Model):
    """Every live server of a kind, best first. Passes that are alike share one."""

    servers: list[ServerName] = Field(description="Each as SUPPLIER/SERVER. Ties go by name.")
    scores: list[Score] = Field(description="For each server, its score.")

    def hash(self) -> bytes:
        return digest_of("order", self.servers, self.scores)


class Pass(Request):
    """A request, granted. It lets one device send tasks of one kind to the servers of its order, for a day."""

    device: Name = Field(description="Who asked.")
    terms: KindTerms = Field(description="The price ceiling and the latency limit.")
    revocations: Count = Field(description="The version of the manager's revocations.")
    once: bool = Field(description="True under a bidding policy: it is good for one task.")
    order: Hash = Field(description="The hash of its `Order`.")

    def leaf(self) -> bytes:
        asked = self.id, self.kind, self.psi, self.table, self.label, self.fresh
        terms = self.terms.max_price, self.terms.max_latency_ms
        return digest_of("pass", *asked, self.device, *terms, self.revocations, self.once, self.order)


class OffloadBody(Model):
    """The inputs particular to one offloading round."""

    passes: list[Pass] = Field(description="What the round grants.")
    orders: list[Order] = Field(description="The orders that they name.")
    epochs: dict[Kind, Count] = Field(description="For each kind served, its epoch. A change closes blocks.")
    left_out: list[Name] = Field(description="Suppliers that are silent or backed off.")


class Contact(Model):
    """What a device needs in order to use a supplier."""

    credential: bytes = Field(description="The supplier's.")
    ack: Signature = Field(description="Its acknowledgement of the round.")
    slots: dict[Name, SlotCount] = Field(description="By server, from its offer.")
    edge: bytes = Field(description="From its offer, for a direct device; otherwise empty.")


class Passes(Message):
    """Gives a device its own passes of a committed round."""

    commit: bytes = Field(description="The envelope of the round's `Commit`.")
    passes: list[Pass] = Field(description="The device's passes.")
    proofs: list[list[Hash]] = Field(description="For each pass, its path to `Header.outcome`.")
    orders: list[Order] = Field(description="The orders that they name.")
    suppliers: list[Contact] = Field(description="The round's voters.")
    view: Count = Field(description="The version of the `View` when the round was drafted.")
    editions: dict[Kind, Count] = Field(description="The current edition of each kind's tables.")
    maps: dict[Kind, dict[ServerName, Annotated[bytes, Field(max_length=limits.MAX_CELLS)]]] = Field(
        description="For a direct device: each edge server's expected reward in each cell, from 0 to 255."
    )


class Ticket(Model):
    """Proves a pass to one supplier."""

    granted: Pass = Field(description="The pass.")
    proof: Annotated[list[Hash], Field(max_length=32)] = Field(description="Its path to `Header.outcome`.")
    commit: bytes = Field(description="The envelope of the round's `Commit`.")
    ack: Signature = Field(description="That supplier's own acknowledgement of the round.")


class Lesson(Model):
    """Says that tasks drew their own label, so that their outcomes may be learned from under it."""

    epsilon: EpsilonMilli = Field(description="The most that each outcome may cost the device.")
    trip_us: Count | None = Field(
        description="The round trip to the edge; 0 on the hub; nil if the edge was out of reach, which scores 0."
    )


class Tasks(Message):
    """Sends work to one server. Each id is one attempt."""

    under: Token = Field(description="The id of the pass.")
    ticket: Ticket | None = Field(description="May be nil once the supplier has answered under this pass.")
    server: Name = Field(description="Where to run them.")
    floor: Count = Field(description="The device's lowest id that is still open at this supplier.")
    ids: Ids = Field(description="The attempts.")
    sizes: list[Size] = Field(description="The length of each task.")
    data: list[Piece] = Field(description="Each task, or empty if it comes in chunks.")
    jobs: list[JobId] = Field(description="For each, its task's id, which is random and the same in every attempt.")
    tries: list[Count] = Field(description="For each, which attempt at its task it is, from 1.")
    deadlines_ms: list[Count] = Field(description="For each, how long its caller will still wait.")
    packed: bool = Field(description="Whether they are plain values in msgpack, and not bytes.")
    params: Params = Field(description="A JSON object in ASCII, or empty.")
    stream: bool = Field(description="Whether their results are wanted as `Parts`.")
    alone: bool = Field(description="Whether an earlier attempt's `Failure` said so.")
    lesson: Lesson | None = Field(description="For the first attempts of tasks that drew the pass's label.")


class Poll(Message):
    """Asks after attempts that have no answer yet. With no ids, it asks whether the supplier is there."""

    ids: Ids = Field(description="The attempts.")


class Done(Message):
    """Says that attempts are over, with or without a result. With no ids, it turns down a `Room`."""

    ids: Ids = Field(description="The attempts.")


class Progress(Message):
    """Says where attempts stand that have no result."""

    ids: Ids = Field(description="The attempts.")
    state: Literal["running", "answered", "missing", "busy", "refused", "stale", "lost"] = Field(
        description="See the table."
    )
    next: Count = Field(description="If they are stale, an id above all that the supplier has seen; otherwise 0.")


class Room(Message):
    """Tells a device that was turned away that slots are held for it."""

    server: Name = Field(description="Where.")
    slots: SlotCount = Field(description="How many.")


class Results(Message):
    """Returns the results of tasks that one server ran."""

    server: Name = Field(description="Where they ran.")
    price: Count = Field(description="Owed for each, in millionths.")
    ids: Ids = Field(description="The attempts.")
    sizes: list[Size] = Field(description="The length of each result.")
    data: list[Piece] = Field(description="Each result, or empty if it comes in chunks.")
    packed: bool = Field(description="Whether they are plain values in msgpack, and not bytes.")
    times_us: list[Count] = Field(
        description="For each, the server's wait and run time, to a stream's first part, and its round trip to the hub."
    )


class Failure(Message):
    """Says that a task's handler failed. Nothing is owed."""

    id: Count = Field(description="The attempt.")
    reason: Text = Field(description="For the caller.")
    again: Literal["never", "elsewhere", "anywhere"] = Field(
        description="Where to try again: never if the input is at fault, and here too if the task may be blameless."
    )
    alone: bool = Field(description="Whether it may have killed its process, and so should share none again.")


class Parts(Message):
    """Carries a stream. Each part is a byte that is 1 if it is packed, its length in four bytes, and the part."""

    id: Count = Field(description="The attempt.")
    offset: Count = Field(description="Where in the stream these bytes start.")
    data: Piece = Field(description="At least one byte. The sender chooses how many.")


class Pull(Message):
    """Answers `Parts`, and says how far the caller has got."""

    id: Count = Field(description="The attempt.")
    received: Count = Field(description="How many bytes have come, with no gap.")
    ahead: RangeList = Field(description="The ranges that have come beyond those, as in a `Fetch`.")
    parts: Count = Field(description="How many parts the caller has taken.")
    size: Count = Field(description="Their lengths, added up.")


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
    epochs: dict[Kind, Count] = Field(description="The epoch of each kind that it held.")

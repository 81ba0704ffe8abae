"""The messages that both markets share: joining, rounds and large payloads."""

from typing import Annotated, Literal

from pydantic import Field

from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.values import (
    Count,
    Hash,
    Kind,
    Model,
    Name,
    Piece,
    RangeList,
    Signature,
    Size,
    Text,
    Token,
)


class Message(Model):
    """A message travels as `[class name, fields]`. `routes.py` says between whom, and whether signed or sealed."""


class StandingInput(Message):
    """What a voter brings to every round, until it sends another."""

    version: Count = Field(description="Grows with each change.")


class Hello(Message):
    """Asks the coordinator for a session."""

    nonce: Token = Field(description="Random; the answer repeats it.")
    versions: list[Count] = Field(description="The protocol versions that the sender speaks.")
    term: bytes = Field(default=b"", description="The `term` of the last `Welcome` that it took, or empty.")
    last_commit: bytes = Field(default=b"", description="The envelope of the last `Commit` that it has, or empty.")


class KindTerms(Model):
    """How outcomes of one kind of task become rewards."""

    max_price: Annotated[Count, Field(ge=1)] = Field(description="The price ceiling, in millionths.")
    max_latency_ms: Annotated[Count, Field(ge=1)] = Field(description="Where reliability reaches 0.")


class Terms(Model):
    """The manager's rules for its market."""

    bidding: Text = Field(description='The policy that suppliers bid by, or "" when the manager scores.')
    horizon: Count = Field(description="The number of requests that a bidding policy plans for.")
    features: Annotated[int, Field(ge=1, le=limits.MAX_FEATURES)] = Field(description="Numbers in a context.")
    default: KindTerms = Field(description="For kinds not listed in `kinds`.")
    kinds: dict[Kind, KindTerms] = Field(description="By kind of task.")

    def of(self, kind: str) -> KindTerms:
        return self.kinds.get(kind, self.default)


class View(Message):
    """What a member must know of the others."""

    version: Count = Field(description="Changes whenever the contents do.")
    revocations: bytes = Field(description="The site's signed revocations, or empty.")
    present: list[Name] = Field(
        description="For a buyer, the sellers to rank; for a device, the suppliers that are up."
    )


class Welcome(Message):
    """Opens a session."""

    nonce: Token = Field(description="From the `Hello`.")
    version: Count = Field(description="The protocol version chosen.")
    session: Count = Field(description="Goes in every later envelope to the coordinator.")
    term: bytes = Field(description='The term of this session, after a signature over it with the purpose "term".')
    revocations: Count = Field(description="The version that the coordinator has. A member with a newer one sends it.")
    tally: dict[Name, Count] = Field(description="The highest of each total that this member has stated.")
    time_ms: Count = Field(description="The coordinator's wall clock, for diagnosis only. No rule depends on it.")
    terms: Terms | None = Field(description="From the manager; nil from the platform.")
    view: View | None = Field(description="For a device, so that a stored pass can be used at once; otherwise nil.")


class Notice(Message):
    """Tells a member that its session or its input needs attention."""

    code: Literal["rejoin", "resend", "superseded", "revoked", "version", "full"] = Field(description="What is wrong.")
    session: Count = Field(description="The session meant; 0 if the coordinator knows of none.")


class Heartbeat(Message):
    """Says that a member is there, and how much it can take on."""

    standing: Count = Field(description="The version of its standing input; 0 from a device.")
    as_of: Count = Field(description="The highest commit that it has seen, which `free` accounts for.")
    free: dict[Name, Count] = Field(description="From a buyer, matches allowed by task id; otherwise empty.")
    view: Count = Field(description="The version of the last `View` it received in this session, or 0.")
    trip_ms: Count = Field(description="From a voter: its round trip to the broker, which a round allows for.")
    moving: bool = Field(description="From a voter: whether payloads may be filling its link to the hub.")


class Goodbye(Message):
    """Leaves at once, so that no round waits for the sender."""


class Tally(Message):
    """Leaves totals with the coordinator, which sends them back once they are safely stored."""

    totals: dict[Name, Count] = Field(description="Each only ever grows. Their names are the member's own affair.")


class RevocationList(Message):
    """Passes the site's revocations on to an agent that has older ones, or that is itself revoked."""

    signed: bytes = Field(description="As in a `View`. Whoever has newer ones answers with those.")


class Call(Message):
    """Asks every voter for a `Heartbeat` now, after the coordinator has started or been away."""


class Header(Model):
    """A round's record in brief. Its hash stands for the whole record. One of version 1 has no term."""

    term: Token = Field(default=b"", description="Its number in 8 bytes, big-endian, then an id of 8.")
    since: Count = Field(default=0, description="The first round of that term.")
    round: Count = Field(description="One more than the round of the last commit that the coordinator knows.")
    attempt: Count = Field(description="Counts proposals for this round from 1.")
    previous: Hash = Field(description="The hash of that commit's record; zeros if it knows none.")
    roster: Hash = Field(description="The hash of the standing inputs.")
    body: Hash = Field(description="The hash of this round's own inputs.")
    outcome: Hash = Field(description="The Merkle root of the passes, or of the matched sellers' rows.")

    def hash(self) -> bytes:
        fields = self.round, self.attempt, self.previous, self.roster, self.body, self.outcome
        return digest_of("record", *fields, *((self.term, self.since) if self.term else ()))


class Proposal(Message):
    """A record, or as much of it as one voter must check. Each role has its own kind."""

    header: Header = Field(description="What is acknowledged.")
    last_commit: bytes = Field(description="The envelope of a `Commit` that the voter may have missed, or empty.")

    def fits_header(self) -> bool:
        raise NotImplementedError

    def size(self) -> int:
        """About how many bytes it takes."""
        raise NotImplementedError


class Ack(Message):
    """Agrees to a record."""

    record: Hash = Field(description="The header's hash.")
    signature: Signature = Field(description='Over `record`, with the purpose "ack".')


class Refusal(Message):
    """Disagrees with a record."""

    record: Hash = Field(description="The header's hash.")
    reason: Text = Field(description="For the coordinator's log.")


class Commit(Message):
    """Makes a record final. Its envelope holds nothing else, and is passed on whole as proof."""

    header: Header = Field(description="The record that every voter acknowledged.")


class Echo(Message):
    """Confirms what has come, by its envelope's echo alone, or asks for that."""

    wanted: bool = Field(description="Whether the recipient must answer with one that is not.")
    trip_us: Count = Field(description="In an answer on the hub, the sender's round trip to the broker; otherwise 0.")


class Fetch(Message):
    """Says what a receiver lacks of a payload that did not travel inline."""

    id: Count = Field(description="The id of the attempt or the delivery, or as between users' agents.")
    missing: RangeList = Field(
        description="Ranges in ascending order, each a start and an end. With none, the sender stops."
    )


class Chunk(Message):
    """One piece of a payload."""

    id: Count = Field(description="As in a `Fetch`.")
    offset: Size = Field(description="Where it starts.")
    data: Piece = Field(description="At least one byte. The sender chooses how many.")


class Inquiry(Message):
    """Asks a coordinator how its market is doing."""


class Status(Message):
    """Answers an `Inquiry`, with released values only."""

    json_text: str = Field(description="A JSON object; its keys are not part of the protocol.")

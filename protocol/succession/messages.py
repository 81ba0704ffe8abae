"""What a coordinator and its standbys tell each other. They share one key, and seal to it."""

from pydantic import Field

from hushmatch.protocol.messages import Message
from hushmatch.protocol.values import Count, Hash, Name, Piece, Token


class Beacon(Message):
    """Says that a coordinator or a standby is running."""

    name: Name = Field(description="The standby's name, or the role.")
    term: Token = Field(description="The term that it leads, or empty.")
    latest: Token = Field(description="The latest term that it has led, or heard a beacon or a `Hello` name.")
    last_commit: bytes = Field(description="The envelope of the last `Commit` that it knows, or empty.")
    revocations: Count = Field(description="The version of its revocations. Whoever has newer ones sends them.")


class CopyRequest(Message):
    """Asks the leader for what it has learned."""

    name: Name = Field(description="As in a `Beacon`.")
    term: Token = Field(description="The term that is meant.")
    since: Count = Field(description="The `upto` of the last whole copy in that term, or 0 for everything.")
    offset: Count = Field(description="How much of the next copy has come.")


class Copy(Message):
    """Answers a `CopyRequest`, unless nothing has changed. What a copy holds is not part of the protocol."""

    request: CopyRequest = Field(description="What is answered.")
    upto: Count = Field(description="Counts the leader's changes.")
    size: Count = Field(description="The length of the whole copy.")
    data: Piece = Field(description="The next piece of it.")


class MemberTally(Message):
    """Some of one member's totals."""

    member: Hash = Field(description="Its signing key.")
    totals: dict[Name, Count] = Field(description="As in a `Tally`.")


class Handover(Message):
    """Gives the leader totals that are higher than those in its copies. Later copies confirm them."""

    tallies: list[MemberTally] = Field(description="The rest follow once these are confirmed.")

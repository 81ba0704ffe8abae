"""The messages and records of the data market."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

from pydantic import Field

from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest, digest_of, root_from
from hushmatch.protocol.messages import Message, Proposal, StandingInput
from hushmatch.protocol.values import Count, Hash, Kind, Model, Name, Piece, Signature, Size, Text, Token

KEY_BYTES = 16

Key = Annotated[bytes, Field(min_length=KEY_BYTES, max_length=KEY_BYTES)]
Places = Annotated[list[Annotated[int, Field(ge=0, le=limits.MAX_SELLERS)]], Field(max_length=limits.MAX_SELLERS)]
Run = Annotated[list[Count], Field(min_length=2, max_length=2)]
Step = Annotated[int, Field(ge=-limits.MAX_SELLERS, le=limits.MAX_SELLERS)]
Values = Annotated[list[Text], Field(max_length=limits.MAX_WHERE_VALUES)]


class Listing(Model):
    """A sensing task as its buyer publishes it."""

    id: Name = Field(description="Unique within the buyer.")
    name: Kind = Field(description="What is to be collected.")
    params: Annotated[str, Field(max_length=limits.MAX_PARAMS_BYTES)] = Field(description="A JSON object, in ASCII.")
    price: Count = Field(description="Owed for each delivery, in millionths.")
    sellers: Annotated[int, Field(ge=1, le=limits.MAX_SELLERS)] = Field(description="Sellers wanted in a round.")
    deliver_ms: Count = Field(description="How long after the commit a delivery is still taken.")


class Demand(StandingInput):
    """A buyer's standing input. Sellers are numbered by their places in a `View`."""

    tasks: Annotated[list[Listing], Field(max_length=limits.MAX_TASKS)] = Field(description="What it buys.")
    paced: list[Name] = Field(description="The ids of the tasks for which one match uses up all that is `free`.")
    sellers: Hash = Field(description="The hash of that view's `present`.")
    order: Places = Field(description="Sellers in the order that the tasks share, best first.")
    rankings: list[list[Step]] = Field(description="For each task, best first: a seller, or −k for k of `order`.")
    barred: list[Places] = Field(description="For each task, the sellers of `order` that it never takes.")

    def commitment(self) -> bytes:
        ids = [task.id for task in self.tasks]
        return digest_of("rankings", ids, self.sellers, self.order, self.rankings, self.barred)

    def wants(self, free: Mapping[str, int]) -> list[int]:
        """How many sellers each task wants in a round, if this much is `free`."""
        return [min(task.sellers, free.get(task.id, 0)) for task in self.tasks]

    def taken(self, counts: Iterable[int]) -> dict[str, int]:
        """What a round takes from `free`, by task id, if it gives each task this many sellers."""
        paced, matched = set(self.paced), zip(self.tasks, counts, strict=True)
        return {task.id: task.sellers if task.id in paced else count for task, count in matched if count}


class Wanted(Model):
    """One place in a seller's list."""

    buyer: Name | None = Field(description="The only buyer that is meant, or nil for any.")
    task: Kind = Field(description="The task's name.")


class Preferences(StandingInput):
    """A seller's standing input. Records show only its salted commitment."""

    seller: Name = Field(description="Its name.")
    term: Token = Field(description="The term of its session, as in a `Header`. They hold for no other.")
    salt: Hash = Field(description="Random, and new with each change.")
    tasks: Annotated[list[Wanted], Field(max_length=limits.MAX_WANTED)] = Field(
        description="What it sells, best first."
    )
    where: dict[Kind, Values] = Field(description="For a parameter's name, the values that it accepts.")
    min_price: Count = Field(description="Tasks that pay less are not acceptable. In millionths.")
    capacity: Annotated[int, Field(ge=0, le=limits.MAX_TASKS)] = Field(description="Tasks it takes in one round.")
    ranked: list[list[Key]] | None = Field(
        description="Nil, or the keys of the only listings that it accepts, in groups of equals, best first."
    )
    refused: list[Key] = Field(description="The keys of the other listings that it has been shown.")
    waiver: Signature = Field(description='Over the commitment, with the purpose "waiver".')

    def commitment(self) -> bytes:
        tasks = [(wanted.buyer or "", wanted.task) for wanted in self.tasks]
        terms = sorted(self.where.items()), self.min_price, self.capacity
        ranking = int(self.ranked is not None), self.ranked or [], self.refused
        return digest_of("preferences", self.seller, self.term, self.salt, tasks, *terms, *ranking)


class Listings(Message):
    """Shows a seller that ranks listings those which it has yet to judge. It answers with new `Preferences`."""

    new: dict[Name, list[Listing]] = Field(description="By buyer.")
    gone: list[Key] = Field(description="The keys of listings that it may forget.")


class Unsold(Message):
    """Tells a buyer which of its tasks no seller of the zone accepts. It replaces the last."""

    tasks: Annotated[list[Name], Field(max_length=limits.MAX_TASKS)] = Field(description="Their ids.")


class Published(Model):
    """Tasks of one buyer."""

    buyer: Name = Field(description="Its name.")
    credential: bytes = Field(description="Its credential, to which deliveries are sealed.")
    tasks: list[Listing] = Field(description="From its demand.")


def catalog_hash(pages: Iterable[bytes], task_counts: Iterable[int]) -> bytes:
    return digest_of("catalog", list(pages), list(task_counts))


def row_leaf(catalog: bytes, seller: str, commitment: bytes, suitors: bytes, matches: list[int]) -> bytes:
    return digest_of("row", catalog, seller, commitment, suitors, matches)


class TradeBody(Model):
    """A trading round's matching. Four arrays have an item for each buyer, and four for each matched seller."""

    buyers: list[Name] = Field(description="In order of name. Tasks are numbered through this list.")
    pages: list[Hash] = Field(description="The hash of each one's page.")
    rankings: list[Token] = Field(description="Each one's commitment, or empty if it wants nothing and does not vote.")
    wants: list[list[Count]] = Field(description="How many sellers each of its tasks wants in this round.")
    sellers: list[Name] = Field(description="In order of name. They all vote.")
    commitments: list[Hash] = Field(description="Each one's commitment.")
    suitors: list[bytes] = Field(description="A bit for each task that has it, or would rather.")
    matches: list[list[Count]] = Field(description="Its tasks, in ascending order.")

    def leaves(self) -> Iterator[bytes]:
        catalog = catalog_hash(self.pages, map(len, self.wants))
        rows = zip(self.sellers, self.commitments, self.suitors, self.matches, strict=True)
        return (row_leaf(catalog, *row) for row in rows)


class BuyerProposal(Proposal):
    """A trading record, for a buyer to check."""

    body: bytes = Field(description="An encoded `TradeBody`.")

    def fits_header(self) -> bool:
        return digest("body", self.body) == self.header.body

    def size(self) -> int:
        return len(self.body)


class SellerProposal(Proposal):
    """One seller's row of a trading record, and the proof that buyers check the same row."""

    seller: Name = Field(description="Its name.")
    commitment: Hash = Field(description="As in the `TradeBody`.")
    suitors: bytes = Field(description="Likewise.")
    matches: list[Count] = Field(description="Likewise.")
    proof: list[Hash] = Field(description="From the row's leaf to the header's outcome.")
    catalog: Hash = Field(description="The catalog's hash.")
    base: Token = Field(description="The hash of a catalog that the seller holds, to make this one from; or empty.")
    new: list[bytes] = Field(description="The tasks that it lacks, each buyer's as an encoded `Published`.")
    runs: list[Run] = Field(
        description="The catalog's tasks, as starts and counts in the base's and then the new ones."
    )

    def fits_header(self) -> bool:
        leaf = row_leaf(self.catalog, self.seller, self.commitment, self.suitors, self.matches)
        return root_from(leaf, self.proof) == self.header.outcome

    def size(self) -> int:
        return 1024 + len(self.suitors) + 8 * len(self.runs) + sum(map(len, self.new))


class Deliver(Message):
    """Hands a buyer the data for one match. It is repeated until it is answered."""

    id: Count = Field(description="Chosen by the seller and never reused.")
    commit: bytes = Field(description="The envelope of the `Commit` that made the match.")
    task: Name = Field(description="The listing's id.")
    failed: bool = Field(description="True if the seller could collect nothing.")
    packed: bool = Field(description="Whether the datum is a plain value in msgpack, and not bytes.")
    size: Size = Field(description="The datum's length.")
    data: Piece = Field(description="The datum, or empty if it comes in chunks.")


class Receipt(Message):
    """Answers deliveries."""

    stored: list[Count] = Field(description="Deliveries that are stored, and so owed for.")
    refused: list[Count] = Field(description="Deliveries that are failed, late or unmatched.")

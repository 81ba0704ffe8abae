"""The messages by which a member that lost power gets its last receipts back from the other party."""

from typing import Annotated

from pydantic import Field

from hushmatch.protocol import limits
from hushmatch.protocol.messages import Message
from hushmatch.protocol.values import Count, Kind, Model, Name


class Recall(Message):
    """Asks for the receipts that the recipient holds for a range of attempts or deliveries. It travels alone."""

    first: Count = Field(description="The lowest id.")
    last: Count = Field(description="The highest id. Below `first`, it asks for nothing but an answer.")


class Charge(Model):
    """Attempts or deliveries that are owed for on the same terms."""

    ids: Annotated[list[Count], Field(max_length=limits.MAX_WAITING)] = Field(description="Which they are.")
    time_s: Count = Field(description="When the sender noted them, in whole seconds since 1970.")
    round: Count = Field(description="The round of their pass or match.")
    item: Name = Field(description="The server, or the listing's id.")
    name: Kind = Field(description="The kind of task, or the listing's name.")
    price: Count = Field(description="Owed for each, in millionths.")


class Statement(Message):
    """Answers a `Recall`, on the same route."""

    first: Count = Field(description="From the `Recall`.")
    until: Count = Field(description="It lists every receipt from `first` and below this id, and no more will be made.")
    charges: Annotated[list[Charge], Field(max_length=limits.MAX_WAITING)] = Field(description="Those receipts.")

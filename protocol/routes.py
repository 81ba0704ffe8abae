"""Every message of the protocol: who may send it to whom, and whether it is signed or sealed."""

from typing import NamedTuple

from hushmatch.protocol import messages as shared
from hushmatch.protocol import receipts
from hushmatch.protocol.asks import messages as asks
from hushmatch.protocol.messages import Message
from hushmatch.protocol.offloading import messages as offloading
from hushmatch.protocol.succession import messages as succession
from hushmatch.protocol.trading import messages as trading
from hushmatch.protocol.values import Role

Pair = tuple[Role, Role]
"""The sender's role and the recipient's."""


class Route(NamedTuple):
    signed: bool
    pairs: tuple[Pair, ...]


def _signed(*pairs: Pair) -> Route:
    return Route(True, pairs)


def _sealed(*pairs: Pair) -> Route:
    return Route(False, pairs)


FROM_VOTERS: list[Pair] = [("supplier", "manager"), ("buyer", "platform"), ("seller", "platform")]
FROM_MEMBERS: list[Pair] = [("device", "manager"), *FROM_VOTERS]
TO_TRADERS: list[Pair] = [("platform", "buyer"), ("platform", "seller")]
TO_MEMBERS = [(to, sender) for sender, to in FROM_MEMBERS]
BETWEEN_MEMBERS: list[Pair] = [("device", "supplier"), ("supplier", "device"), ("buyer", "seller"), ("seller", "buyer")]
BETWEEN_COORDINATORS: list[Pair] = [("manager", "manager"), ("platform", "platform")]
BETWEEN_AGENTS: Pair = ("agent", "agent")

ROUTES: dict[type[Message], Route] = {
    shared.Hello: _signed(*FROM_MEMBERS),
    shared.Welcome: _sealed(*TO_MEMBERS),
    shared.Notice: _sealed(*TO_MEMBERS),
    shared.Heartbeat: _sealed(*FROM_MEMBERS),
    shared.Goodbye: _sealed(*FROM_MEMBERS),
    shared.View: _sealed(*TO_MEMBERS),
    shared.Tally: _sealed(("device", "manager"), ("manager", "device"), ("buyer", "platform"), ("platform", "buyer")),
    shared.RevocationList: _sealed(
        ("device", "supplier"), ("supplier", "device"), BETWEEN_AGENTS, *FROM_MEMBERS, *BETWEEN_COORDINATORS
    ),
    shared.Call: _signed(("manager", "supplier"), *TO_TRADERS),
    shared.Ack: _sealed(*FROM_VOTERS),
    shared.Refusal: _sealed(*FROM_VOTERS),
    shared.Commit: _signed(*TO_MEMBERS),
    shared.Echo: _sealed(*FROM_MEMBERS, *TO_MEMBERS, *BETWEEN_MEMBERS, BETWEEN_AGENTS),
    shared.Fetch: _sealed(("device", "supplier"), ("supplier", "device"), ("buyer", "seller"), BETWEEN_AGENTS),
    shared.Chunk: _sealed(("device", "supplier"), ("supplier", "device"), ("seller", "buyer"), BETWEEN_AGENTS),
    shared.Inquiry: _signed(("operator", "manager"), ("operator", "platform")),
    shared.Status: _sealed(("manager", "operator"), ("platform", "operator")),
    succession.Beacon: _sealed(*BETWEEN_COORDINATORS),
    succession.CopyRequest: _sealed(*BETWEEN_COORDINATORS),
    succession.Handover: _sealed(*BETWEEN_COORDINATORS),
    succession.Copy: _sealed(*BETWEEN_COORDINATORS),
    offloading.Offer: _sealed(("supplier", "manager")),
    offloading.Tenders: _sealed(("manager", "supplier")),
    offloading.Bids: _sealed(("supplier", "manager")),
    offloading.TableRequest: _sealed(("device", "manager")),
    offloading.Table: _sealed(("manager", "device")),
    offloading.Requests: _sealed(("device", "manager")),
    offloading.Complaint: _sealed(("device", "manager")),
    offloading.SupplierProposal: _sealed(("manager", "supplier")),
    offloading.Waiting: _sealed(("manager", "device")),
    offloading.Passes: _sealed(("manager", "device")),
    offloading.Tasks: _sealed(("device", "supplier")),
    offloading.Poll: _sealed(("device", "supplier")),
    offloading.Done: _sealed(("device", "supplier")),
    offloading.Progress: _sealed(("supplier", "device")),
    offloading.Room: _sealed(("supplier", "device")),
    offloading.Results: _sealed(("supplier", "device")),
    offloading.Failure: _sealed(("supplier", "device")),
    offloading.Parts: _sealed(("supplier", "device")),
    offloading.Pull: _sealed(("device", "supplier")),
    offloading.Report: _sealed(("supplier", "manager")),
    offloading.Filed: _sealed(("manager", "supplier")),
    trading.Demand: _sealed(("buyer", "platform")),
    trading.Preferences: _sealed(("seller", "platform")),
    trading.Listings: _sealed(("platform", "seller")),
    trading.Unsold: _sealed(("platform", "buyer")),
    trading.BuyerProposal: _sealed(("platform", "buyer")),
    trading.SellerProposal: _sealed(("platform", "seller")),
    trading.Deliver: _sealed(("seller", "buyer")),
    trading.Receipt: _sealed(("buyer", "seller")),
    receipts.Recall: _sealed(("device", "supplier"), ("supplier", "device"), ("seller", "buyer")),
    receipts.Statement: _sealed(("device", "supplier"), ("supplier", "device"), ("buyer", "seller")),
    asks.Lookup: _signed(BETWEEN_AGENTS),
    asks.Introduction: _sealed(BETWEEN_AGENTS),
    asks.Questions: _sealed(BETWEEN_AGENTS),
    asks.Reminder: _sealed(BETWEEN_AGENTS),
    asks.Outstanding: _sealed(BETWEEN_AGENTS),
    asks.Answers: _sealed(BETWEEN_AGENTS),
}

MESSAGES = {message.__name__: message for message in ROUTES}

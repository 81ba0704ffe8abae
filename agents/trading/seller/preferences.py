"""What a seller accepts, and the signed preferences that tell the platform. Its `rank` function runs only here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, SupportsFloat

from hushmatch.agents.runtime.calls.call import Failed
from hushmatch.agents.runtime.failures import failed
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.trading.task import Task
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Terms
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.trading.catalog import Listed
from hushmatch.protocol.trading.messages import Listings, Preferences, Wanted
from hushmatch.protocol.trading.taste import Taste

RANK_EVERY_S = 5.0  # What `rank` depends on, such as where the seller is, may change by itself.

Rank = Callable[[Task], float | None]


class Wishes(NamedTuple):
    tasks: list[Wanted]
    where: dict[str, list[str]]
    min_price: int
    capacity: int
    rank: Rank | None


class Preferring:
    def __init__(
        self,
        standing: Standing[Preferences],
        session: Session,
        history: History,
        codec: Codec,
        tracebacks: Tracebacks,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self.wishes: Wishes
        self._standing, self._session, self._codec, self._tracebacks = standing, session, codec, tracebacks
        self._history, self._random_bytes = history, random_bytes
        self._shown: dict[bytes, Listed] = {}
        self._tastes: dict[bytes, tuple[Preferences, Taste]] = {}
        self._ranked_at = -math.inf

    def prefer(self, wishes: Wishes, now: float) -> None:
        self.wishes = wishes
        self._publish(now)

    def joined(self, terms: Terms | None, now: float) -> None:
        self._publish(now)

    def committed_to(self, commitment: bytes, now: float) -> tuple[Preferences, Taste]:
        """The preferences that a record may rest on."""
        known = self._tastes.get(commitment)
        if not known or not any(recent is known[0] for recent in self._standing.recent_inputs(now)):
            raise Violation("input", "the record does not hold this seller's preferences")
        return known

    def on_listings(self, envelope: Envelope, listings: Listings) -> None:
        for key in listings.gone:
            self._shown.pop(key, None)
        self.judge((Listed(buyer, each) for buyer, own in listings.new.items() for each in own), envelope.received_at)
        self._session.beat(envelope.received_at)  # If the answer was lost before, this has it asked for.

    def judge(self, tasks: Iterable[Listed], now: float) -> None:
        self._shown.update((task.key, task) for task in tasks)
        self._publish(now)

    def tick(self, now: float) -> None:
        if self._shown and now - self._ranked_at >= RANK_EVERY_S - 1e-6:
            self._publish(now)

    def _publish(self, now: float) -> None:
        tasks, where, min_price, capacity, rank = self.wishes
        new = Preferences(
            version=0,
            seller=self._codec.me.name,
            term=self._history.term,
            salt=bytes(32),
            tasks=tasks,
            where=where,
            min_price=min_price,
            capacity=capacity,
            ranked=None,
            refused=[],
            waiver=bytes(64),
        )
        if rank:
            new.ranked, new.refused = self._order(rank, Taste(new))
        else:
            self._shown.clear()
        self._ranked_at, old = now, self._standing.current
        if old and old.model_copy(update={"version": 0, "salt": new.salt, "waiver": new.waiver}) == new:
            return
        new.salt = self._random_bytes(32)
        new.waiver = self._codec.signer.sign("waiver", commitment := new.commitment())
        self._standing.replace(new, now)
        recent = {preferences.version for preferences in self._standing.recent_inputs(now)}
        self._tastes = {hash: known for hash, known in self._tastes.items() if known[0].version in recent}
        self._tastes[commitment] = new, Taste(new)

    def _order(self, rank: Rank, taste: Taste) -> tuple[list[list[bytes]], list[bytes]]:
        groups = defaultdict(list)
        for key, task in sorted(self._shown.items()):
            groups[self._worth(rank, task, taste)].append(key)
        refused = groups.pop(-math.inf, [])
        return [groups[worth] for worth in sorted(groups, reverse=True)], refused

    def _worth(self, rank: Callable[[Task], object], task: Listed, taste: Taste) -> float:
        """None, False, NaN and a failure all refuse the task."""
        try:
            worth = rank(Task.listed(task.listing, task.buyer)) if taste.suits(task) else None
            if worth is None or isinstance(worth, SupportsFloat):
                return -math.inf if worth is None or _is_false(worth) or math.isnan(worth) else float(worth)
            failure = Failed(f"it returned {type(worth).__name__}, and not a number or None", "")
        except (Exception, SystemExit) as error:
            failure = failed(error)
        self._tracebacks.report(f"a rank function for {task.listing.name!r}, which counts as None,", failure)
        return -math.inf


def _is_false(worth: object) -> bool:
    """numpy has a False of its own."""
    return type(worth).__name__ in ("bool", "bool_") and not worth

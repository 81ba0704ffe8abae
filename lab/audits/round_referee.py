"""The part of the fault simulator's referee that judges rounds and terms."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from hushmatch.agents import Seller
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.seller.voting import MatchedTasks
from hushmatch.lab.audits.rounds import LogAudit
from hushmatch.lab.testbed import MemorySite
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.messages import Commit, Header, Message
from hushmatch.protocol.succession.office import Office
from hushmatch.protocol.topics import BROADCAST
from hushmatch.protocol.trading.messages import BuyerProposal, Preferences, TradeBody
from hushmatch.protocol.values import parse

COPIED_SHELVES = "tallies", "policies", "tables"


class RoundReferee:
    """A standby's name begins with its role."""

    def __init__(self, site: MemorySite, require: Callable[[object, str], None]) -> None:
        self._site, self._require = site, require
        self._configs = {role: site.config(role, role) for role in BROADCAST}
        self._keys: dict[str, bytes] = {
            role: config.identity.codec().me.sign_key for role, config in self._configs.items()
        }
        self._proposals: dict[bytes, BuyerProposal | None] = {}  # A proposal becomes None once it has been counted.
        self._commits: dict[tuple[str, bytes, int], bytes] = {}
        self._excused: set[bytes] = set()
        self._matched: Counter[str] = Counter()
        self._collected: Counter[str] = Counter()
        self._terms: dict[str, bytes] = {}  # Each seller has been heard in this term, and in no later one.

    def overhear(self, sender: str, message: Message) -> None:
        if isinstance(message, BuyerProposal):
            self._proposals.setdefault(message.header.hash(), message)
        elif isinstance(message, Commit):
            self._committed(sender, message.header)
        elif isinstance(message, Preferences):
            self._require(message.term >= self._terms.get(sender, b""), "a seller went back to an earlier term")
            self._terms[sender] = message.term

    def watch(self, seller: Seller) -> None:
        act = (market := runner_of(seller).started().parts.market).act

        def watched(header: Header, matched: MatchedTasks, signed_commit: bytes, now: float) -> None:
            self._require(header.term >= self._terms[seller.name], "a seller delivered for a term that it had left")
            act(header, matched, signed_commit, now)

        vars(market)["act"] = watched

    def collected(self, seller: str) -> None:
        self._collected[seller] += 1
        for name in self._machines("platform"):  # A commit that was never announced may travel with a later proposal.
            for header in self._logged(name, 4):
                self._committed("platform", header)
        committed = self._collected[seller] <= self._matched[seller]
        self._require(committed, "a seller acted on a record that was not committed")

    def excuse(self, name: str) -> None:
        """This coordinator's store is about to be replaced."""
        for header in self._logged(name):
            self._committed(name.partition("-")[0], header)
            self._excused.add(header.hash())

    async def each_keeps_one_leader(self, for_s: float) -> None:
        before = self._leaders()
        await asyncio.sleep(for_s)
        steady = self._leaders() == before and sorted(role for role, _ in before) == sorted(self._configs)
        self._require(steady, "a market did not keep one leader")

    def standbys_are_up_to_date(self) -> bool:
        for role in self._configs:
            rows = {
                office.leads: {row for shelf in COPIED_SHELVES for row in self._store(office.name).packed_items(shelf)}
                for office in self._offices(role)
            }
            if len(rows) > 1 and not rows[True] <= rows[False]:
                return False
        return True

    def judge(self) -> None:
        kept = set(self._excused)
        for role, config in self._configs.items():
            for name in self._machines(role):
                verdict = LogAudit(config, self._store(name)).run()
                self._require(not verdict.problem, f"the log of {name} fails its audit: {verdict.problem}")
                kept.update(header.hash() for header in self._logged(name))
        self._require(kept.issuperset(self._commits.values()), "a committed round was lost")

    def _committed(self, role: str, header: Header) -> None:
        known = self._commits.setdefault((role, header.term, header.round), record := header.hash())
        self._require(known == record, "two records for one round of one term")
        if proposal := self._proposals.get(record):
            self._proposals[record] = None
            body = parse(TradeBody, proposal.body)
            self._matched.update(dict(zip(body.sellers, map(len, body.matches), strict=True)))

    def _leaders(self) -> list[tuple[str, bytes]]:
        running = [(role, name) for name in self._site.agents for role in self._configs if name.startswith(role)]
        terms = [(role, self._site.driver(name).parts.coordination.rounds.chain.term) for role, name in running]
        return [(role, term) for role, term in terms if term]

    def _machines(self, role: str) -> list[str]:
        return [name for name in self._site.machines if name.startswith(role)]

    def _offices(self, role: str) -> list[Office]:
        return [
            self._site.driver(name).parts.coordination.office for name in self._site.agents if name.startswith(role)
        ]

    def _store(self, name: str) -> Store:
        return Store(self._site.machines[name].database, Path(name))

    def _logged(self, name: str, most: int = -1) -> Iterator[Header]:
        for (signed,) in list(
            self._store(name).query("SELECT signed_commit FROM rounds ORDER BY round DESC LIMIT ?", most)
        ):
            yield _header(signed, self._keys[name.partition("-")[0]])


_header = lru_cache(256)(read_commit)

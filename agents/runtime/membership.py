"""Puts a member's session and a voter's rounds on the driver."""

import contextlib
from functools import partial
from typing import Any

from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.protocol import limits
from hushmatch.protocol.errors import ForkDetected, HushmatchError
from hushmatch.protocol.messages import Call, Commit, Echo, Notice, Proposal, Tally, View, Welcome
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.history import FOLLOWED, FORKS, LEFT_TERMS, NUMBERING, History
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.sessions.member import VIEWED, Session, Viewed
from hushmatch.protocol.sessions.tallies import OwnTally
from hushmatch.protocol.values import pack


class Membership:
    def __init__(self, services: Services) -> None:
        store, self._store, self._transfers = services.store, services.store, services.transfers
        self._turns, self._out = services.turns, services.out
        self._proof_file = store.path.with_suffix(".fork")
        self.history = History(
            services.codec,
            services.out,
            store.load(NUMBERING) or 0,
            store.load(FOLLOWED),
            store.load(LEFT_TERMS) or [],
            dict(store.items(FORKS)),
            str(self._proof_file),
        )
        self.session = session = Session(
            services.codec,
            self.history,
            store.load(VIEWED) or Viewed(),
            services.connection,
            services.out,
            services.host.token,
        )
        self.wiring = Wiring(
            handlers=[
                (Welcome, session.on_welcome),
                (Notice, session.on_notice),
                (View, session.on_view),
                (Echo, session.on_echo),
            ],
            admit=[session.admit],
            number=[session.next_number],
            connected=[session.connected],
            tick=[session.tick],
            leave=[session.leave],
            abort=[self._keep_proof],
        )

    def tallying(self, tally: OwnTally) -> Wiring:
        """The wiring of a member that has a budget."""
        self.session.on_welcomed.append(tally.welcomed)
        self._store.on_commit.append(
            lambda _, urgency: tally.synced(self._turns.now) if urgency is Urgency.SYNCED else None
        )
        return Wiring(handlers=[(Tally, tally.on_tally)], step=[tally.step])

    def voting(self, standing: Standing[Any], voter: Voter[Any], proposal: type[Proposal]) -> Wiring:
        """The wiring of a member that also votes, on proposals of this kind."""
        self.session.heartbeat = standing.heartbeat
        self.session.on_join += [standing.joined, voter.joined]
        self.session.on_news.append(lambda view: self.session.stir(self._turns.now))
        return self.wiring + Wiring(
            handlers=[
                (Notice, standing.on_notice),
                (Call, self.session.on_call),
                (proposal, voter.on_proposal),
                (Commit, voter.on_commit),
            ],
            tick=[standing.tick],
            step=[partial(self._tell_if_moving, standing)],
            drain=[self.session.leave],
        )

    def _tell_if_moving(self, standing: Standing[Any], now: float) -> None:
        standing.set_moving(moving := self._transfers.is_moving(now), now)
        if moving:
            self._out.wake_at(now + limits.HEARTBEAT_S)

    def _keep_proof(self, cause: BaseException) -> bool:
        """A fork stops the agent in the middle of a turn, so its proof is stored here."""
        if isinstance(cause, ForkDetected):
            with contextlib.suppress(HushmatchError):
                self._store.commit()
            with contextlib.suppress(OSError):
                self._proof_file.write_bytes(pack(cause.proof))
        return False

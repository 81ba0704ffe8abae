"""The parts of a user's own agent, and what calls each."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import cast

from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.custom.dispatcher import Dispatcher
from hushmatch.agents.custom.handlers import Handler, Timer
from hushmatch.agents.custom.releases import Releases
from hushmatch.agents.custom.state import State, StoredValues
from hushmatch.agents.runtime.receipts.folding import folding
from hushmatch.agents.runtime.revocation_file import RevocationFile
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.protocol.asks.answerer import ANSWERS, FLOORS, Answerer
from hushmatch.protocol.asks.asker import RUNS, Asker
from hushmatch.protocol.asks.messages import (
    AgentMessage,
    Answers,
    Introduction,
    Lookup,
    Outstanding,
    Questions,
    Reminder,
)
from hushmatch.protocol.asks.questions import Answer
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.gossip import Gossip
from hushmatch.protocol.messages import Chunk, Echo, Fetch, RevocationList


class CustomParts:
    def __init__(
        self, config: CustomConfig, handlers: Mapping[str, Handler], timers: Sequence[Timer], services: Services
    ) -> None:
        out, store, codec, life, turns = services.out, services.store, services.codec, services.life, services.turns

        def abort(cause: BaseException) -> bool:
            callers = [cast(asyncio.Future[Answer], question.caller) for question in asker.open_questions()]
            for caller in callers:
                if not caller.done():
                    caller.set_exception(cause)
            return bool(callers)

        def compare_revocations(envelope: Envelope, message: AgentMessage) -> None:
            gossip.compare(envelope, message.revocations)

        self.stored = StoredValues(store)
        self.state = State(self.stored, turns)
        self.releases = Releases(config, services.ledger, store, services.noise)
        self.asker = asker = Asker(codec, dict(store.items(RUNS)), services.transfers, out, services.host.token)
        answerer = Answerer(codec, store.items(FLOORS), store.items(ANSWERS), services.transfers, out, turns.now)
        dispatcher = Dispatcher(handlers, timers, answerer, self.stored, life, turns, out)
        gossip = Gossip(codec, out)
        revocations = RevocationFile(
            config.revocations, codec, out, lambda now: gossip.check_own_key(), may_be_absent=True
        )
        revocations.tick(turns.now)
        self.wiring = Wiring(
            handlers=[
                *((kind, compare_revocations) for kind in (Lookup, Introduction, Questions, Answers)),
                (RevocationList, gossip.on_revocation_list),
                (Introduction, asker.on_introduction),
                (Answers, asker.on_answers),
                (Outstanding, asker.on_outstanding),
                (Fetch, asker.on_fetch),
                (Chunk, asker.on_life),
                (Echo, asker.on_life),
                (Lookup, answerer.on_lookup),
                (Questions, answerer.on_questions),
                (Reminder, answerer.on_reminder),
                (Fetch, answerer.on_fetch),
            ],
            from_revoked=[gossip.tell],
            connected=[dispatcher.connected],
            tick=[revocations.tick, asker.tick, answerer.tick, dispatcher.tick],
            step=[asker.step, answerer.step, dispatcher.step],
            stalled=[asker.expire],
            leave=[asker.leave],
            busy=[dispatcher.busy, lambda now: bool(asker.waiting)],
            abort=[abort],
        ) + folding(config.keep_releases_days, services)

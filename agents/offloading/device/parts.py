"""A device's parts, and what calls each."""

import random
from collections import defaultdict

from hushmatch.agents.offloading.device.books import Books
from hushmatch.agents.offloading.device.choosers import Choosers
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.deadlines import Deadlines
from hushmatch.agents.offloading.device.desk import Desk
from hushmatch.agents.offloading.device.dispatch import Dispatch
from hushmatch.agents.offloading.device.edges import Edges
from hushmatch.agents.offloading.device.endings import Endings
from hushmatch.agents.offloading.device.fallback import Fallback
from hushmatch.agents.offloading.device.guests import Guests
from hushmatch.agents.offloading.device.held_pass import PassReader
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.intake import Intake
from hushmatch.agents.offloading.device.labeller import Labeller
from hushmatch.agents.offloading.device.log import OffloadLog
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.offloading.device.outbox import Outbox
from hushmatch.agents.offloading.device.passes import PassKeeper
from hushmatch.agents.offloading.device.router import Router
from hushmatch.agents.offloading.device.service import OwnService
from hushmatch.agents.offloading.device.surveys import Surveys
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.receipts.folding import folding
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.noise import to_milli
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.gossip import Gossip
from hushmatch.protocol.messages import Chunk, Echo, Fetch, RevocationList
from hushmatch.protocol.offloading.attempts import Attempts
from hushmatch.protocol.offloading.messages import Failure, Parts, Passes, Progress, Results, Room, Table, Waiting
from hushmatch.protocol.offloading.numbers import RESERVED, Numbers
from hushmatch.protocol.sessions.tallies import OwnTally


class DeviceParts:
    def __init__(self, config: DeviceConfig, services: Services) -> None:
        out, turns, ledger, connection = services.out, services.turns, services.ledger, services.connection
        store, host, codec, direct = services.store, services.host, services.codec, bool(config.direct)

        life, kept = services.life, defaultdict[bytes, set[int]](set)

        def numbers_for(supplier: Peer) -> Numbers:
            return Numbers(
                supplier.sign_key, store.get(RESERVED, supplier.sign_key), host.number, kept[supplier.sign_key], store
            )

        self.membership = membership = Membership(services)
        session, history, terms = (
            membership.session,
            membership.history,
            AgreedTerms(config.source, config.policy, ledger),
        )
        tally = OwnTally(session, out)
        self.labeller = labeller = Labeller(config, store, ledger, services.noise, tally, out, session.tell)
        tally.catch_up = labeller.catch_up
        log = OffloadLog(config.log, labeller.grid) if config.log else None
        reader, gossip = PassReader(config, codec, history, out), Gossip(codec, out)
        self.passes = passes = PassKeeper(
            config, reader, labeller, session, history, connection, ledger.clock, host.token, store, turns, out
        )
        self.choosers = choosers = Choosers(config.psi, labeller.grid.shape, random.Random(host.token(16)), store, out)
        attempts = Attempts[Offload](numbers_for, direct, connection, services.transfers, out)
        self.in_flight = in_flight = InFlight(codec.me.name, attempts)
        edges = Edges(config, attempts, host, codec, services.from_edge, life, turns, out)
        dispatch = Dispatch(attempts, choosers, passes, to_milli(config.outcome_epsilon), codec)
        surveys = Surveys(random.Random(host.token(16)), connection)
        router = Router(passes, choosers, edges, dispatch, in_flight, connection, surveys, direct, out)
        self.intake = intake = Intake(labeller, passes, router, session, connection, ledger.clock, out)
        books = Books(attempts, edges, store, ledger, codec, host.wall_s, turns, out)
        self.endings = endings = Endings(
            in_flight, attempts, router, choosers, passes, session, connection, books, log, out
        )
        self.deadlines = Deadlines(in_flight, endings, passes, router, session, connection, turns, out)
        fallback = Fallback(in_flight, passes, session, connection, services.transfers, turns.now, out)
        desk = Desk(
            labeller.grid, bool(log), intake, in_flight, attempts, endings, self.deadlines, fallback, life, turns
        )
        fixed = None if config.context is None else labeller.grid.in_order(config.context)
        self.outbox = outbox = Outbox(
            config.max_stored_bytes, fixed, config.stored_jobs(), kept, desk, store, ledger.clock, life, turns
        )
        self.service = OwnService(desk, outbox)
        self.guests = guests = Guests(config, desk, outbox, ledger, life, out)
        self.in_hand = 0  # `hushmatch run` counts the results here that have yet to reach their sinks.
        attempts.listener, router.ask_again = endings, intake.ask_again
        passes.on_standing.append(choosers.offer)
        session.on_join += [terms.joined, passes.joined]
        session.on_news.append(passes.on_view)
        self.wiring = membership.wiring + Wiring(
            handlers=[
                (Table, intake.on_table),
                (Waiting, passes.on_waiting),
                (Passes, passes.on_passes),
                (Results, attempts.on_results),
                (Failure, attempts.on_failure),
                (Parts, attempts.on_parts),
                (Progress, attempts.on_progress),
                (Room, attempts.on_room),
                (Fetch, attempts.on_fetch),
                (Chunk, attempts.on_chunk),
                (Echo, attempts.on_echo),
                (RevocationList, gossip.on_revocation_list),
            ],
            opening=[guests.open] if host.has_sockets else [],
            connected=[fallback.connected, intake.connected, passes.connected, attempts.connected],
            echoed=[attempts.echoed],
            tick=[self.deadlines.tick, intake.tick, passes.tick, attempts.tick, router.tick, fallback.tick],
            step=[intake.step, router.step, fallback.step, outbox.step, passes.step, self.deadlines.step],
            stalled=[self.deadlines.tick],
            working=[in_flight.working, guests.working, lambda now: self.in_hand > 0],
            leave=[guests.leave, in_flight.leave, attempts.leave],
            busy=[passes.busy],
            closing=[choosers.save],
            abort=[guests.abort, outbox.abort, in_flight.abort, *([log.abort] if log else [])],
        )
        self.wiring += books.wiring + folding(config.keep_receipts_days, services)
        if direct:
            edge_wiring = Wiring(
                carry=[edges.carry], self_reliant=[passes.has_edges], tick=[edges.tick], step=[edges.step]
            )
            self.wiring = Wiring(step=[edges.notice]) + self.wiring + edge_wiring
        self.wiring += Wiring(step=[attempts.step, choosers.step]) + membership.tallying(tally)

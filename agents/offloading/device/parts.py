"""A device's parts, and what calls each."""

from hushmatch.agents.offloading.device.assignments import Assignments
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.deadlines import Deadlines
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.labeller import Labeller
from hushmatch.agents.offloading.device.log import OffloadLog
from hushmatch.agents.offloading.device.requests import Requester
from hushmatch.agents.offloading.device.results import ResultTaker
from hushmatch.agents.offloading.device.tasks import TaskSender
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.noise import to_milli
from hushmatch.protocol.messages import Chunk, Fetch
from hushmatch.protocol.offloading.messages import Assignment, Failure, Progress, Results, Table, Waiting


class DeviceParts:
    def __init__(self, config: DeviceConfig, services: Services) -> None:
        out, turns, ledger, connection = services.out, services.turns, services.ledger, services.connection
        self.membership = membership = Membership(services)
        session, terms = membership.session, AgreedTerms(config.source, config.policy, ledger)
        self.labeller = labeller = Labeller(config, services.store, ledger, services.noise, session.tell)
        log = OffloadLog(config.log, labeller.grid) if config.log else None
        self.in_flight = in_flight = InFlight(services.codec.me.name, services.host.number(52), out, turns)
        self.requester = requester = Requester(in_flight, labeller, config.block, session, connection, ledger.clock)
        sender = TaskSender(in_flight, to_milli(config.outcome_epsilon), session, connection, out)
        self.assignments = Assignments(in_flight, sender, config.block, membership.history, services.codec, out)
        results = ResultTaker(in_flight, terms, ledger, log, out)
        self.deadlines = Deadlines(in_flight, requester, sender, results, terms, session, connection, turns, out)
        session.on_join += [terms.joined, requester.joined]
        self.wiring = membership.wiring + Wiring(
            handlers=[
                (Table, requester.on_table),
                (Waiting, requester.on_waiting),
                (Assignment, self.assignments.on_assignment),
                (Assignment, requester.on_assignment),
                (Fetch, sender.on_fetch),
                (Progress, sender.on_progress),
                (Results, results.on_results),
                (Chunk, results.on_chunk),
                (Failure, results.on_failure),
            ],
            connected=[requester.connected, sender.connected],
            echoed=[sender.echoed],
            tick=[requester.tick, sender.tick, self.deadlines.tick, in_flight.tick],
            step=[requester.step],
            stalled=[self.deadlines.tick],
            leave=[in_flight.leave],
            abort=[in_flight.abort, *([log.abort] if log else [])],
        )

"""The seeded fault simulator, and proof that it catches faults planted on purpose."""

import pytest
from rig import cli, cli_json

from hushmatch.agents import buyer, jobs, seller
from hushmatch.agents.actor import Actor
from hushmatch.agents.labeller import Labeller
from hushmatch.agents.store import Store, Urgency
from hushmatch.lab.audits.faults import run_seed
from hushmatch.protocol import limits
from hushmatch.protocol.rounds import Chain


def test_the_guarantees_hold_for_hundreds_of_seeds():
    report = cli_json("audit", "faults", "--seeds", 300)
    assert report["broken"] == {}
    assert report["offloads"] > 5000 and report["deliveries"] > 5000


@pytest.mark.parametrize("name", ["manager", "platform", "acme", "pi-1", "ann", "city"])
def test_a_crash_at_every_step_between_storing_and_sending(name):
    steps = range(1, 61)
    outcomes = [run_seed(step % 4, crash=(name, step)) for step in steps]
    assert [(step, outcome.broken) for step, outcome in zip(steps, outcomes, strict=True) if outcome.broken] == []
    assert sum(outcome.crashes for outcome in outcomes) >= 30


def test_a_seed_replays_as_the_same_readable_transcript():
    first, second = (cli("audit", "faults", "--replay", 7).out for _ in range(2))
    assert [line[:40] for line in first.splitlines()] == [line[:40] for line in second.splitlines()]
    assert "FAULT" in first and "pi-1 -> manager: Requests(" in first


def send_before_storing(patch):
    flush = Actor._flush
    patch.setattr(Actor, "_flush", lambda self: (self.running and self._send_all(), flush(self)))


def never_sync(patch):
    commit = Store.commit
    patch.setattr(
        Store, "commit", lambda self: (setattr(self, "urgency", min(self.urgency, Urgency.WRITTEN)), commit(self))
    )


def commit_on_the_first_ack(patch):
    acknowledge = Chain.acknowledge
    patch.setattr(
        Chain,
        "acknowledge",
        lambda self, voter, ack: acknowledge(self, voter, ack) or (bool(self.acks) and not self.awaited.clear()),
    )


def run_whatever_is_resent(patch):
    receive = jobs.Jobs.receive

    def forgetful(self, device, round, tasks):
        for job in filter(None, map(self.accounts[device.name].jobs.get, tasks.ids)):
            job.state = "granted" if job.state == "finished" else job.state
        receive(self, device, round, tasks)

    patch.setattr(jobs.Jobs, "receive", forgetful)


def collect_on_the_proposal(patch):
    check = seller.Seller.check

    def eager(self, proposal):
        if checked := check(self, proposal):
            self.act(proposal.header, checked[0], b"")
        return checked

    patch.setattr(seller.Seller, "check", eager)


def forget_what_was_handed_over(patch):
    delete = Store.delete
    patch.setattr(Store, "delete", lambda self, shelf, *rest: shelf in ("stored", "data") or delete(self, shelf, *rest))


def drop_stored_deliveries_on_restart(patch):
    restore = buyer.Buyer.restore
    patch.setattr(
        buyer.Buyer, "restore", lambda self: (restore(self), [p.stored.clear() for p in self._purchases.values()])
    )


def forget_the_budget(patch):
    start = Labeller.__init__
    patch.setattr(
        Labeller, "__init__", lambda self, *given: (start(self, *given), setattr(self.budget, "releases", 0))[0]
    )


def fail_over_at_once(patch):
    patch.setattr("hushmatch.agents.device.limits", type("Hasty", (), vars(limits) | {"SILENT_POLLS": 0}))


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (send_before_storing, ("two records", "lost", "replaced", "ForkDetected", "not committed", "did not resume")),
        (never_sync, ("lost", "twice", "two records", "ForkDetected", "did not resume")),
        (commit_on_the_first_ack, ("fails its audit",)),
        (run_whatever_is_resent, ("ran one task twice",)),
        (collect_on_the_proposal, ("not committed",)),
        (forget_what_was_handed_over, ("saw one delivery twice",)),
        (drop_stored_deliveries_on_restart, ("never handed over",)),
        (forget_the_budget, ("ahead of its budget",)),
        (fail_over_at_once, ("no silence or crash",)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    broken = next(filter(None, (run_seed(seed).broken for seed in range(300))), "nothing was caught")
    assert any(words in broken for words in symptom), broken

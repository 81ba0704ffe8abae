"""The seeded fault simulator, and proof that it catches faults planted on purpose."""

import pytest
from rig import around, cli, cli_json

from hushmatch.agents.custom.state import STATE, StoredValues
from hushmatch.agents.offloading.device import dispatch, labeller, outbox
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.runtime.driver import Driver
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.receipts.recovery import Recovery
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer import inbox
from hushmatch.agents.trading.buyer.paid import Paid
from hushmatch.agents.trading.seller.voting import Voting
from hushmatch.lab.audits.faults import run_seed
from hushmatch.protocol import limits
from hushmatch.protocol.asks.answerer import ANSWERS
from hushmatch.protocol.offloading import attempts
from hushmatch.protocol.offloading.jobs import Jobs
from hushmatch.protocol.offloading.numbers import Seen
from hushmatch.protocol.offloading.streams import Inflow
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.succession import office


@pytest.mark.slow
def test_the_guarantees_hold_for_hundreds_of_seeds():
    report = cli_json("audit", "faults", "--seeds", 300)
    assert report["broken"] == {}
    assert all(report[work] > 4000 for work in ("offloads", "deliveries", "asks"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["manager", "platform", "acme", "pi-1", "pi-3", "ann", "city", "meter", "tally"])
def test_a_crash_at_every_step_between_storing_and_sending(name):
    steps = range(1, 61)
    outcomes = [run_seed(step % 4, crash=(name, step)) for step in steps]
    assert [(step, outcome.broken) for step, outcome in zip(steps, outcomes, strict=True) if outcome.broken] == []
    assert sum(outcome.crashes for outcome in outcomes) >= 30


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7, 11])
def test_a_seed_replays_as_the_same_readable_transcript_in_any_process(monkeypatch, seed):
    def replay(hash_seed):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        return cli("audit", "faults", "--replay", seed).out

    assert (first := replay("1")) == replay("2")
    assert "FAULT" in first and "pi-1 -> manager: Requests(" in first and "SHA-256 of all that was published" in first


def test_every_byte_of_a_run_follows_from_its_seed():
    first, again, other = (run_seed(seed, narrate=True).transcript for seed in (3, 3, 4))
    assert first == again and first[-1].split()[-1] != other[-1].split()[-1]


def send_before_storing(patch):
    start = Driver.start

    def hasty(self, wait):
        around(self.services.turns, "flush", lambda flush: (self.life.running and self.sender.send_all(0), flush()))
        return start(self, wait)

    patch.setattr(Driver, "start", hasty)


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
        lambda self, voter, ack: acknowledge(self, voter, ack) and not self.awaited.clear(),
    )


def run_whatever_is_resent(patch):
    patch.setattr(Seen, "is_new", lambda self, id: True)


def forget_ids_on_restart(patch):
    load = Seen.__init__
    patch.setattr(Seen, "__init__", lambda self, key, stored, writes: load(self, key, None, writes))


def take_a_new_id_on_the_other_route(patch):
    patch.setattr(dispatch, "_id_in_use", lambda *_: None)


def try_for_ever(patch):
    patch.setattr(Offload, "starts", 1)


def keep_the_slot_of_a_cancelled_task(patch):
    ended = Jobs.ended
    patch.setattr(Jobs, "ended", lambda self, job: job.state == "over" or ended(self, job))


def collect_on_the_proposal(patch):
    check = Voting.check

    def eager(self, proposal, now):
        if checked := check(self, proposal, now):
            self.act(proposal.header, checked.duties, b"", now)
        return checked

    patch.setattr(Voting, "check", eager)


def forget_what_was_handed_over(patch):
    delete, kept = Store.delete, (inbox.NOT_HANDED_OVER, inbox.DATA)
    patch.setattr(Store, "delete", lambda self, shelf, *rest: shelf in kept or delete(self, shelf, *rest))


def drop_stored_deliveries_on_restart(patch):
    items = Store.items
    patch.setattr(Store, "items", lambda self, shelf: [] if shelf is inbox.NOT_HANDED_OVER else items(self, shelf))


def forget_stored_tasks_on_restart(patch):
    items = Store.items
    patch.setattr(Store, "items", lambda self, shelf: [] if shelf is outbox.ENTRIES else items(self, shelf))


def ignore_gaps_in_a_stream(patch):
    take = Inflow.take
    patch.setattr(Inflow, "take", lambda self, parts: take(self, parts.model_copy(update={"offset": self.received})))


def forget_the_budget(patch):
    budget_of = labeller.budget_of
    patch.setattr(labeller, "budget_of", lambda config, store: budget_of(config, None))


def forget_answers_on_restart(patch):
    items = Store.items
    patch.setattr(Store, "items", lambda self, shelf: [] if shelf is ANSWERS else items(self, shelf))


def keep_what_a_failed_handler_changed(patch):
    end = StoredValues.end
    patch.setattr(StoredValues, "end", lambda self: (self.keep(), end(self)))


def store_answers_lazily(patch):
    put, lazy = Store.put, (ANSWERS, STATE)
    patch.setattr(
        Store,
        "put",
        lambda self, shelf, key, value, *rest: put(
            self, shelf, key, value, *([Urgency.LAZY] if shelf in lazy else rest)
        ),
    )


def forget_recent_releases(patch):
    patch.setattr(Ledger, "releases", lambda self, **order: iter(()))


def fail_over_at_once(patch):
    patch.setattr(attempts, "limits", type("Hasty", (), vars(limits) | {"SILENT_POLLS": 0}))


def sign_in_a_forgotten_term(patch):
    patch.setattr(office, "term_after", lambda *_: (1).to_bytes(8) + bytes(8))
    ignore_members_last_commits(patch)


def ignore_members_last_commits(patch):
    patch.setattr(Chain, "skip_to", lambda *_: False)


def number_overlapping_rounds_alike(patch):
    ignore_members_last_commits(patch)
    patch.setattr(History, "check", lambda self, proposal: self.witness.check(proposal))


def stay_below_members_terms(patch):
    patch.setattr(office.Office, "may_welcome", lambda self, *_: self.leads)


def never_take_over(patch):
    patch.setattr(office, "limits", type("Meek", (), vars(limits) | {"TAKE_OVER_S": 1e9}))


def ignore_other_leaders(patch):
    patch.setattr(office.Office, "on_beacon", lambda *_: None)


def deliver_for_a_term_that_was_left(patch):
    patch.setattr(Voter, "joined", lambda *_: None)


def copy_nothing_to_standbys(patch):
    patch.setattr(Store, "put_packed", lambda *_: None)


def recover_no_receipts(patch):
    patch.setattr(Recovery, "doubt", lambda *_, **__: None)


def trust_a_restored_buyers_store(patch):
    patch.setattr(Paid, "catch_up", lambda *_: None)


def trust_a_restored_devices_store(patch):
    patch.setattr(labeller.Labeller, "catch_up", lambda *_: None)


# A storm seldom hits the few steps at which these show.
SHOWS_IN_A_CRASH_OF = {
    forget_ids_on_restart: "acme",
    drop_stored_deliveries_on_restart: "city",
    recover_no_receipts: "ann",
}


@pytest.mark.slow
def test_terms_that_overlap_break_no_guarantee(monkeypatch):
    ignore_members_last_commits(monkeypatch)
    runs = [run_seed(seed, narrate=True) for seed in range(30)]
    assert [run.broken for run in runs] == [None] * 30
    assert sum(any("city finds an overlap" in line for line in run.transcript) for run in runs) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (send_before_storing, ("two records", "lost", "ForkDetected", "not committed", "did not resume")),
        (never_sync, ("lost", "never paid for", "twice", "two records", "ForkDetected", "did not resume")),
        (commit_on_the_first_ack, ("fails its audit", "raised KeyError")),
        (run_whatever_is_resent, ("ran one task twice",)),
        (forget_ids_on_restart, ("ran one task twice",)),
        (take_a_new_id_on_the_other_route, ("ran one task twice",)),
        (try_for_ever, ("than it had attempts",)),
        (keep_the_slot_of_a_cancelled_task, ("never freed", "did not resume")),
        (collect_on_the_proposal, ("not committed",)),
        (forget_what_was_handed_over, ("saw one delivery twice",)),
        (drop_stored_deliveries_on_restart, ("never handed over",)),
        (forget_stored_tasks_on_restart, ("a stored task was lost",)),
        (ignore_gaps_in_a_stream, ("the wrong result",)),
        (forget_the_budget, ("ahead of its budget",)),
        (fail_over_at_once, ("no silence, crash or failure",)),
        (forget_answers_on_restart, ("changed the state twice",)),
        (keep_what_a_failed_handler_changed, ("raised changed the state",)),
        (store_answers_lazily, ("its change was lost",)),
        (forget_recent_releases, ("past its budget",)),
        (sign_in_a_forgotten_term, ("two records", "ForkDetected")),
        (number_overlapping_rounds_alike, ("twice",)),
        (stay_below_members_terms, ("did not resume",)),
        (never_take_over, ("did not resume",)),
        (ignore_other_leaders, ("one leader", "did not resume")),
        (deliver_for_a_term_that_was_left, ("a term that it had left",)),
        (copy_nothing_to_standbys, ("a standby lacks",)),
        (recover_no_receipts, ("receipts differ",)),
        (trust_a_restored_buyers_store, ("passed its max_spend",)),
        (trust_a_restored_devices_store, ("ahead of its budget",)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    aimed = [(step % 4, (SHOWS_IN_A_CRASH_OF[plant], step)) for step in range(20, 200) if plant in SHOWS_IN_A_CRASH_OF]
    runs = [*aimed, *((seed, None) for seed in range(300))]
    caught = filter(None, (run_seed(seed, crash=crash).broken for seed, crash in runs))
    assert any(words in broken for broken in caught for words in symptom)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushmatch.conformance.vectors import codec_of
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.attendance import Allowance, Attendance
from hushmatch.protocol.errors import ForkDetected, LocalProtocolError, Violation
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Ack
from hushmatch.protocol.rounds import Ballot, Ballots, Chain, Witness
from hushmatch.protocol.sessions import Sessions

VOTERS = {role: codec_of(role) for role in ("buyer", "seller")}
KEYS = {name: codec.me.sign_key for name, codec in VOTERS.items()}


def ack(voter, record):
    return Ack(record=record, signature=VOTERS[voter].signer.sign("ack", record))


def history(rounds, body=b""):
    chain, headers = Chain(), []
    for number in range(rounds):
        headers.append(chain.propose(b"", body, NOTHING, {}).header)
        chain.commit(bytes([number]))
    return headers


def test_no_commit_without_every_acknowledgement():
    chain = Chain()
    record = chain.propose(b"", b"", NOTHING, KEYS).header.hash()
    assert not chain.acknowledge("buyer", ack("buyer", record))
    assert not chain.acknowledge("buyer", ack("buyer", record))
    assert not chain.acknowledge("seller", ack("seller", NOTHING))
    with pytest.raises(Violation):
        chain.acknowledge("seller", ack("buyer", record))
    with pytest.raises(LocalProtocolError):
        chain.commit(b"")
    assert chain.acknowledge("seller", ack("seller", record))
    chain.commit(b"")
    assert (chain.round, chain.head) == (1, record)


def test_an_acknowledgement_of_an_abandoned_attempt_does_not_count():
    chain = Chain()
    first = chain.propose(b"", b"", NOTHING, KEYS).header
    with pytest.raises(LocalProtocolError):
        chain.propose(b"", b"", NOTHING, KEYS)
    chain.on("refusal or departure")
    second = chain.propose(b"", b"", NOTHING, {"buyer": KEYS["buyer"]}).header
    assert (second.round, second.attempt) == (1, 2)
    assert not chain.acknowledge("buyer", ack("buyer", first.hash()))


@given(st.lists(st.integers(0, 5), min_size=1))
def test_one_history_in_any_order_is_no_fork(order):
    witness, headers = Witness(), history(6)
    for index in order:
        witness.see(headers[index], bytes([index]))
    assert witness.round == max(order) + 1


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1, 2), (2, 1)])
def test_two_histories_are_caught_with_their_proof(ours, theirs):
    witness = Witness()
    witness.see(history(3)[ours], b"ours")
    with pytest.raises(ForkDetected) as fork:
        witness.see(history(3, b"other")[theirs], b"theirs")
    assert fork.value.proof == (b"ours", b"theirs")


def test_a_share_is_acted_on_once_and_only_if_checked():
    ballots = Ballots()
    ballots.add(b"checked", Ballot(1, "share", ack("buyer", NOTHING)))
    assert [ballots.commit(record) for record in (b"unseen", b"checked", b"checked")] == [None, "share", None]


def test_sessions_tell_replays_twins_and_restarts_apart():
    before = Sessions(boot=1).open()
    sessions = Sessions(boot=2)
    old, unused, new = sessions.open(), sessions.open(), sessions.open()
    steps = [(before, 1), (old, 1), (old, 3), (old, 2), (new, 1), (old, 4), (unused, 1), (new + 1, 1)]
    verdicts = ["rejoin", "joined", "fresh", "replayed", "joined", "superseded", "superseded", "rejoin"]
    assert [sessions.admit("pi", *step) for step in steps] == verdicts


def test_back_off_doubles_and_is_forgiven_with_time():
    seat = Attendance(0.5)
    assert [seat.back_off(0, 1, 1) for _ in range(9)] == [2, 6, 14, 30, 62, 126, 254, 300, 300]
    assert seat.back_off(3600, 1, 1) == 2


def test_an_allowance_subtracts_only_what_the_member_had_not_seen():
    allowance = Allowance()
    allowance.take(4, {"a": 2})
    allowance.take(5, {"a": 3, "b": 9})
    allowance.state(4, {"a": 10, "b": 1})
    assert allowance.free == {"a": 7, "b": 0}


@given(st.randoms(use_true_random=False), st.integers(1, 12))
def test_a_download_survives_loss_copies_and_any_order(rng, count):
    data = b"".join(bytes([n]) * limits.CHUNK_BYTES for n in range(count)) + b"end"
    flying, clock, whole = [], 0, None
    downloads = transfer.Downloads(lambda peer, fetch: flying.extend(transfer.chunks(fetch, data)))
    downloads.start("peer", 1, len(data), clock)
    losses = 10
    while whole is None:
        if not flying:
            downloads.retry(clock := clock + 5)
        chunk = flying.pop(rng.randrange(len(flying)))
        if losses and rng.random() < 0.3:
            losses -= 1
            flying += [chunk] * rng.choice([0, 2])
        else:
            whole = downloads.receive("peer", chunk, clock)
    assert whole == data

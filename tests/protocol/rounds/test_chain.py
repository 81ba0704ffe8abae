import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushmatch.conformance.vectors import codec_of
from hushmatch.protocol.errors import ForkDetected, LocalProtocolError, Violation
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Ack
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.rounds.witness import Witness

VOTERS = {role: codec_of(role) for role in ("buyer", "seller")}
KEYS = {name: codec.me.sign_key for name, codec in VOTERS.items()}


def ack(voter, record):
    return Ack(record=record, signature=VOTERS[voter].signer.sign("ack", record))


def history(rounds, body=b""):
    chain, headers = Chain(), []
    for number in range(rounds):
        headers.append(chain.propose(b"", body, NOTHING, {}))
        chain.commit(bytes([number]))
    return headers


def test_no_commit_without_every_acknowledgement():
    chain = Chain()
    record = chain.propose(b"", b"", NOTHING, KEYS).hash()
    assert chain.acknowledge("buyer", ack("buyer", record))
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
    first = chain.propose(b"", b"", NOTHING, KEYS)
    with pytest.raises(LocalProtocolError):
        chain.propose(b"", b"", NOTHING, KEYS)
    chain.abandon()
    second = chain.propose(b"", b"", NOTHING, {"buyer": KEYS["buyer"]})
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

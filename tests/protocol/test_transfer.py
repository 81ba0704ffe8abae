from hypothesis import given
from hypothesis import strategies as st

from hushmatch.protocol import limits, transfer
from hushmatch.protocol.transfer import Downloads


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


def test_senders_that_go_quiet_do_not_keep_others_from_being_fetched():
    asked = []
    downloads = Downloads(lambda peer, fetch: asked.append(peer))
    for peer, id in [("a", 1), ("a", 2), ("b", 1), ("honest", 1)]:
        downloads.start(peer, id, limits.MAX_PAYLOAD_BYTES, 0)
    assert asked == ["a", "b"]
    for second in range(1, 9):
        downloads.retry(second)
    assert "honest" in asked

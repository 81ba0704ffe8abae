"""Splits payloads among messages."""

from collections.abc import Iterator

from hushmatch.protocol.limits import CHUNK_BYTES, ENVELOPE_BYTES, MAX_WAITING
from hushmatch.protocol.transfer import inline


def batches(payloads: dict[int, bytes]) -> Iterator[tuple[list[int], list[int], list[bytes], int]]:
    """For each message: the ids, their payloads' sizes, what travels inline, and the inline bytes in all."""
    ids, data = list(payloads), list(payloads.values())
    sizes = list(map(len, data))
    if ids and (total := sum(sizes)) <= CHUNK_BYTES and len(ids) <= MAX_WAITING:
        yield ids, sizes, data, total
        return
    data = list(map(inline, data))
    start = total = 0
    for end, payload in enumerate(data, 1):
        total += len(payload)
        if total >= ENVELOPE_BYTES or end - start == MAX_WAITING or end == len(data):
            yield ids[start:end], sizes[start:end], data[start:end], total
            start, total = end, 0

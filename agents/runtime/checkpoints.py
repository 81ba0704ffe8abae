"""The signed mark that a pruned round log begins from."""

from typing import Literal

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Signer, detach
from hushmatch.protocol.values import Count, Hash, Model, pack, parse

Pruner = Literal["site", "coordinator"]


class Checkpoint(Model):
    """The last round that was dropped. The site signs one only after an audit; the coordinator's own follows none."""

    coordinator: Hash
    round: Count
    record: Hash

    def issue(self, signer: Signer) -> bytes:
        return signer.attach("checkpoint", pack(self))

    @classmethod
    def read(cls, signed: bytes, site_key: bytes, coordinator: bytes) -> tuple[Checkpoint, Pruner]:
        pruner: Pruner
        try:
            data, pruner = detach(site_key, "checkpoint", signed), "site"
        except Violation:
            data, pruner = detach(coordinator, "checkpoint", signed), "coordinator"
        if (checkpoint := parse(cls, data)).coordinator != coordinator:
            raise Violation("forged", "the checkpoint is another coordinator's")
        return checkpoint, pruner

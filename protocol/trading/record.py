"""A trading round's record, and each voter's part of it."""

from collections.abc import Mapping

from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.catalog import Catalog, Change
from hushmatch.protocol.trading.messages import BuyerProposal, SellerProposal, TradeBody
from hushmatch.protocol.trading.stability import Rows
from hushmatch.protocol.values import pack


class TradeRecord:
    """`rankings` and `wants` are by buyer, and `commitments` by seller."""

    def __init__(
        self,
        catalog: Catalog,
        rankings: list[bytes],
        wants: list[list[int]],
        rows: Rows,
        commitments: Mapping[str, bytes],
    ) -> None:
        self.body = TradeBody.model_construct(
            buyers=catalog.buyers,
            pages=list(catalog.pages),
            rankings=rankings,
            wants=wants,
            sellers=rows.sellers,
            commitments=[commitments[seller] for seller in rows.sellers],
            suitors=rows.suitors,
            matches=rows.matches,
        )
        self.catalog, self.encoded, self._tree = catalog, pack(self.body), MerkleTree(list(self.body.leaves()))
        self.outcome = self._tree.root
        self._changes: dict[Catalog | None, Change] = {}
        self._rows = {seller: row for row, seller in enumerate(rows.sellers)}

    def for_buyers(self, header: Header, last_commit: bytes) -> BuyerProposal:
        return BuyerProposal(header=header, last_commit=last_commit, body=self.encoded)

    def for_seller(self, seller: str, header: Header, last_commit: bytes, held: Catalog | None) -> SellerProposal:
        """It is sent only the tasks that are not in the catalog that it holds."""
        body, catalog, row = self.body, self.catalog, self._rows[seller]
        if (change := self._changes.get(held)) is None:
            change = self._changes[held] = catalog.change_from(held)
        return SellerProposal(
            header=header,
            last_commit=last_commit,
            seller=seller,
            commitment=body.commitments[row],
            suitors=body.suitors[row],
            matches=body.matches[row],
            proof=self._tree.proof(row),
            catalog=catalog.hash,
            **change._asdict(),
        )

"""The roster of a trading round: the sellers that the platform knew, and which took no part. Only the audit reads it.

It is kept in sheets, so that the log stores one sheet again when a seller changes, and not the whole crowd.
"""

from collections.abc import Container

from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.messages import Preferences
from hushmatch.protocol.trading.rankings import sellers_hash
from hushmatch.protocol.values import Count, Hash, Model, Name, pack

SHEET_SELLERS = 48


class Sheet(Model):
    commitments: dict[Name, Hash]

    def commitment(self) -> bytes:
        return digest_of("sheet", list(self.commitments.items()))


class SellerList(Model):
    """What a `Demand` numbers its sellers by."""

    names: list[Name]

    def commitment(self) -> bytes:
        return sellers_hash(self.names)


class TradeRoster(Model):
    """`away` has a bit for each seller of each sheet, the first being the lowest."""

    sheets: list[Hash]
    away: list[Count]


class Roster:
    """`inputs` holds the sheets and all sellers' preferences, by hash."""

    def __init__(self) -> None:
        self.commitments: dict[str, bytes] = {}
        self.inputs: dict[bytes, Model] = {}
        self._sheets: list[tuple[bytes, Sheet]] = []
        self._places: dict[str, int] = {}

    def put(self, preferences: Preferences, commitment: bytes) -> None:
        self.remove(name := preferences.seller)
        self.commitments[name], self.inputs[commitment] = commitment, preferences
        roomy = (place for place, (_, sheet) in enumerate(self._sheets) if len(sheet.commitments) < SHEET_SELLERS)
        place = self._places[name] = next(roomy, len(self._sheets))
        if place == len(self._sheets):
            self._sheets.append((b"", Sheet(commitments={})))
        self._write(place, self._sheets[place][1].commitments | {name: commitment})

    def remove(self, name: str) -> None:
        if (place := self._places.pop(name, None)) is not None:
            del self.inputs[self.commitments.pop(name)]
            self._write(
                place, {other: own for other, own in self._sheets[place][1].commitments.items() if other != name}
            )

    def encode(self, present: Container[str]) -> bytes:
        sheets = {hash: sheet.commitments for hash, sheet in self._sheets if sheet.commitments}
        away = [sum(1 << bit for bit, name in enumerate(names) if name not in present) for names in sheets.values()]
        return pack(TradeRoster(sheets=list(sheets), away=away))

    def _write(self, place: int, commitments: dict[str, bytes]) -> None:
        self.inputs.pop(self._sheets[place][0], None)
        sheet = Sheet(commitments=commitments)
        self._sheets[place] = (hash := sheet.commitment()), sheet
        self.inputs[hash] = sheet

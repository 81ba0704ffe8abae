"""A device's choosers, one for each kind of task and each route, and their place in its store."""

import math
import random
from typing import NamedTuple

from hushmatch.agents.offloading.device.held_pass import HeldPass
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.chooser import Chooser, Option, PlaceChooser
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency

SAVE_EVERY_S = 10.0


class Route(NamedTuple):
    kind: str
    direct: bool


LEARNED = Shelf("choosers", Route, object)


class Choosers:
    def __init__(self, psi: float, shape: list[int], rng: random.Random, store: Store, out: Output) -> None:
        self.psi = psi
        self._shape, self._rng, self._store, self._out = shape, rng, store, out
        self._hub: dict[str, Chooser] = {}
        self._direct: dict[str, PlaceChooser] = {}
        self._unsaved: set[tuple[str, bool]] = set()
        self._save_at = -math.inf

    def hub(self, kind: str) -> Chooser:
        if kind not in self._hub:
            self._hub[kind] = Chooser(self.psi, self._store.get(LEARNED, Route(kind, False)))
        return self._hub[kind]

    def direct(self, kind: str) -> PlaceChooser:
        if kind not in self._direct:
            self._direct[kind] = PlaceChooser(self.psi, self._shape, self._store.get(LEARNED, Route(kind, True)))
        return self._direct[kind]

    def of(self, kind: str, direct: bool) -> Chooser | PlaceChooser:
        return self.direct(kind) if direct else self.hub(kind)

    def offer(self, held: HeldPass) -> None:
        """Servers that score the same are shuffled, so that a fleet does not all start at one."""
        kind, places = held.granted.kind, self._rng.sample(list(held.places.values()), len(held.places))
        places.sort(key=lambda place: -place.score)
        self.hub(kind).offer([Option(place.name, place.score) for place in places])
        if held.has_edges:
            cells = math.prod(self._shape)
            maps = {name: map for name, map in held.message.maps.get(kind, {}).items() if len(map) == cells}
            self.direct(kind).offer(
                [Option(p.name, p.score, maps.get(p.name, b""), p.position) for p in places if p.edge]
            )

    def changed(self, kind: str, direct: bool) -> None:
        self._unsaved.add((kind, direct))

    def step(self, now: float) -> None:
        if self._unsaved:
            if now >= self._save_at - 1e-6:
                self.save(now)
            else:
                self._out.wake_at(self._save_at)

    def save(self, now: float) -> None:
        self._save_at = now + SAVE_EVERY_S
        for kind, direct in sorted(self._unsaved):
            self._store.put(LEARNED, Route(kind, direct), self.of(kind, direct).state(), Urgency.WRITTEN)
        self._unsaved.clear()

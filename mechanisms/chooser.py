"""How a device picks among its pass's servers. Each route has a chooser of its own, and nothing flows between them.

For each task, call `choose`, then `take`, and `release` when it has left that server. A reward lies in [0, 1] and is
that of a lone task: its time is divided by the larger of the loads that `take` and `release` returned.
"""

from collections.abc import Container, Sequence
from typing import Any

from hushmatch.mechanisms.choosing import Choosing, Option
from hushmatch.mechanisms.places import Places
from hushmatch.mechanisms.tally import Estimate

__all__ = ["Chooser", "Option", "PlaceChooser"]

HOPELESS_RUN = 4  # A few bad inputs in a row do not make a server hopeless.


class Chooser(Choosing):
    """For the hub route. The broker sees each choice, so this is never given a context."""

    _probe_tasks = 32

    def __init__(self, psi: float, state: Any = None) -> None:
        super().__init__(psi, state)

    def choose(self, barred: Container[str] = ()) -> str | None:
        """None only if every server is barred."""
        return self._choose(None, barred)

    def succeeded(self, server: str, reward: float, time_s: float, count: int = 1) -> None:
        """Take in the mean reward and mean raw time of `count` tasks."""
        self._succeeded(server, time_s, count)
        self._averages.add(server, reward, count)


class PlaceChooser(Choosing):
    """For the direct route. It learns each server's reward in each cell of the device's grid."""

    _probe_tasks = 256

    def __init__(self, psi: float, shape: Sequence[int], state: Any = None) -> None:
        super().__init__(psi, state)
        self._places = Places(shape, self._stored_rewards.get("places"))

    def offer(self, options: Sequence[Option]) -> None:
        super().offer(options)
        self._places.expect(options)

    def choose(self, cell: int | None, barred: Container[str] = ()) -> str | None:
        """With no cell, the best overall. None only if every server is barred."""
        return self._choose(cell, barred)

    def succeeded(self, server: str, cell: int | None, reward: float, time_s: float, count: int = 1) -> None:
        """Take in the mean reward and mean raw time of `count` tasks from one cell."""
        self._succeeded(server, time_s, count)
        self._averages.add(server, reward, count)
        if cell is not None:
            self._places.add(server, cell, reward, count)

    def keeps_failing(self, server: str) -> bool:
        """Whether a server is benched, has failed several times in a row, and is not due another try."""
        standing = self._roster.standing(server)
        return standing.benched_until > 0 and standing.run <= -HOPELESS_RUN and not self._roster.is_due(standing)

    def skip(self) -> None:
        """Note a task that went through the hub instead. Benched servers' spells run on."""
        self._roster.tasks += 1

    def _estimate(self, server: str, cell: int | None) -> Estimate:
        return self._averages.estimate(server) if cell is None else self._places.estimate(server, cell)

    def _doubt(self, server: str, drift: float) -> None:
        super()._doubt(server, drift)
        self._places.drifts.widen(server, drift)

    def _forget(self, server: str) -> None:
        super()._forget(server)
        self._places.forget(server)

    def _rewards_state(self) -> dict[str, object]:
        return super()._rewards_state() | {"places": self._places.state()}

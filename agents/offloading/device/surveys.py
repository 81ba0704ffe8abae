"""The few tasks that a direct device sends through the hub, so that operators still see failures."""

import math
import random

from hushmatch.agents.offloading.device.held_pass import Place
from hushmatch.protocol.connection import Connection

SURVEY_SHARE = 1 / 50
MOST_OWED = 4
LEAST_HEAD_START_S = 0.1


class Surveys:
    """A survey is drawn at random, and is owed until a task can be one."""

    def __init__(self, rng: random.Random, connection: Connection) -> None:
        self.owed = 0
        self._rng, self._connection = rng, connection
        self._arrives_by: dict[str, float] = {}

    def draw(self) -> None:
        if self._rng.random() < SURVEY_SHARE:
            self.owed = min(MOST_OWED, self.owed + 1)

    def sent(self, place: Place, now: float) -> None:
        self.owed -= 1
        self._arrives_by[place.name] = now + LEAST_HEAD_START_S + 2 * self._connection.round_trip_s

    def is_on_its_way(self, place: Place, now: float) -> bool:
        """Whether a direct task could still overtake a survey to this server."""
        return now < self._arrives_by.get(place.name, -math.inf)

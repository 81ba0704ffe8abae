"""An agent's lines in the `hushmatch` log."""

import logging
import math

from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.output import LogLine

REPEAT_AFTER_S = 10.0
MAX_SUBJECTS = 1000


class AgentLog:
    def __init__(self, role: str, name: str) -> None:
        self._logger = logging.LoggerAdapter(logging.getLogger(f"hushmatch.{role}"), {"agent": name})
        self._name = name
        self._logged_at: dict[str, float] = {}

    def write(self, line: LogLine, now: float) -> None:
        if line.subject is None or self._is_due(line.subject, now):
            self._logger.log(line.level, "%s " + line.text, self._name, *line.values)

    def stopped(self, error: BaseException) -> None:
        expected = isinstance(error, HushmatchError)
        cause = error if expected else repr(error)
        self._logger.error("%s stopped: %s", self._name, cause, exc_info=None if expected else error)

    def _is_due(self, subject: str, now: float) -> bool:
        if now - self._logged_at.get(subject, -math.inf) < REPEAT_AFTER_S:
            return False
        if len(self._logged_at) >= MAX_SUBJECTS:
            self._logged_at = {other: at for other, at in self._logged_at.items() if now - at < REPEAT_AFTER_S}
        if has_room := len(self._logged_at) < MAX_SUBJECTS:
            self._logged_at[subject] = now
        return has_room

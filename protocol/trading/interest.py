"""Which sellers accept each task. It is kept up as either side changes, so that a round need not ask a whole crowd."""

from collections.abc import Hashable, Iterable

from hushmatch.protocol.trading.catalog import Listed
from hushmatch.protocol.trading.messages import Preferences
from hushmatch.protocol.trading.taste import Taste


class Interest:
    """`takers` gives, for a task's key, its level with each seller that accepts it and has any capacity.

    `unjudged` gives, for each seller that ranks listings, the keys of any that it has yet to judge.
    """

    def __init__(self) -> None:
        self.tasks: dict[bytes, Listed] = {}
        self.tastes: dict[str, Taste] = {}
        self.capacities: dict[str, int] = {}
        self.takers: dict[bytes, dict[str, int]] = {}
        self.unjudged: dict[str, set[bytes]] = {}
        self._alike: dict[Hashable, tuple[Taste, set[str]]] = {}

    def add(self, preferences: Preferences) -> None:
        self.remove(name := preferences.seller)
        if not preferences.capacity:
            return
        taste = Taste(preferences)
        taste, names = self._alike.setdefault(taste.identity, (taste, set()))
        self.tastes[name], self.capacities[name] = taste, preferences.capacity
        names.add(name)
        for task in self.tasks.values():
            self._note(task, taste, [name])

    def remove(self, name: str) -> None:
        if not (taste := self.tastes.pop(name, None)):
            return
        del self.capacities[name]
        self.unjudged.pop(name, None)
        (names := self._alike[taste.identity][1]).remove(name)
        if not names:
            del self._alike[taste.identity]
        for takers in self.takers.values():
            takers.pop(name, None)

    def list(self, tasks: Iterable[Listed]) -> None:
        """These are now all the tasks."""
        old, self.tasks = self.tasks, {task.key: task for task in tasks}
        if gone := old.keys() - self.tasks.keys():
            for key in gone:
                del self.takers[key]
            self.unjudged = {name: left for name, keys in self.unjudged.items() if (left := keys - gone)}
        for key, task in self.tasks.items():
            if key not in old:
                self.takers[key] = {}
                for taste, names in self._alike.values():
                    self._note(task, taste, names)

    def _note(self, task: Listed, taste: Taste, names: Iterable[str]) -> None:
        if (level := taste.level(task)) is not None:
            self.takers[task.key].update(dict.fromkeys(names, level))
        elif taste.has_yet_to_judge(task):
            for name in names:
                self.unjudged.setdefault(name, set()).add(task.key)

"""One simulated run of a fleet along its tracks. Devices keep their budgets, and choose as live ones do."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushmatch.agents.offloading.device.passes import RENEW_S
from hushmatch.agents.offloading.device.surveys import SURVEY_SHARE
from hushmatch.lab.simulation.fleet_manager import FleetManager
from hushmatch.lab.simulation.seeded_noise import SeededNoise
from hushmatch.lab.worlds.tracks import Tracks
from hushmatch.lab.worlds.world import Indexes, OffloadWorld, WorldError, cells_of
from hushmatch.mechanisms.budget import Budget
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.chooser import Chooser, Option, PlaceChooser
from hushmatch.mechanisms.grid import DEFAULT_SIDES
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.policies import OFFLOAD_POLICIES, PolicyError, find_policy
from hushmatch.protocol.values import Secret

DAILY_BUDGET = 9.0
OUTCOME_EPSILON = 1.0
BATCH = 2000
TASK_S = 0.05  # A world has no times. Tasks never overlap here, so this changes no choice.


@dataclass(frozen=True)
class Fleet:
    world: OffloadWorld
    tracks: Tracks
    direct: bool = True  # Otherwise devices take the hub route.
    seed: int = 0
    daily_budget: float = DAILY_BUDGET
    psi: float = 0.5
    epsilon: float = 2.0
    supplier_epsilon: float = 1.0
    policy: str = "default"

    def __post_init__(self) -> None:
        found, needed = self.tracks.features, self.world.places.shape[1]
        if len(found) != needed:
            raise WorldError(
                f"{self.tracks.name}: {self.world.name} needs {needed} column{'s' * (needed > 1)} of numbers besides "
                f"time and device, and the tracks have {len(found)} ({', '.join(found)})"
            )
        if self.policy_class.bidding:
            raise PolicyError(f"the policy {self.policy!r} gives devices no standing pass, so it cannot follow tracks")

    @cached_property
    def policy_class(self) -> type[OffloadPolicy]:
        return find_policy(self.policy, OFFLOAD_POLICIES, OffloadPolicy)

    @property
    def weights(self) -> tuple[float, float]:
        """Those of price and reliability."""
        psi = self.psi if self.world.psi is None else self.world.psi
        return psi, 1 - psi

    @cached_property
    def places(self) -> Indexes:
        return self.world.places_of(self.tracks.contexts)

    @cached_property
    def density(self) -> Array:
        """The tracks' own, by place."""
        return np.bincount(self.places, minlength=len(self.world.places)) / len(self.places)

    def play(self, progress: Callable[[int], None] = lambda requests: None) -> FleetRun:
        player = _Player(self)
        servers = []
        for start in range(0, len(self.places), BATCH):
            servers.append(np.fromiter(player.play(slice(start, start + BATCH)), np.intp))
            progress(len(servers[-1]))
        return FleetRun(self, np.concatenate(servers), player.most_spent_milli / 1000)


@dataclass(frozen=True)
class FleetRun:
    fleet: Fleet
    servers: Indexes
    epsilon_spent: float  # This is the most that any device spent.

    def summary(self) -> dict[str, float]:
        """Expected rewards under the true means, for each request."""
        fleet = self.fleet
        rewards = fleet.world.rewards(fleet.weights[0])
        overall = fleet.density @ rewards
        reward, random = float(rewards[fleet.places, self.servers].mean()), float(overall.mean())
        perfect, fixed = float(fleet.density @ rewards.max(axis=1)), float(overall.max())
        gain = perfect - random if perfect - random > 1e-9 else math.nan
        return {
            "reward": reward,
            "random": random,
            "best_fixed_server": fixed,
            "perfect": perfect,
            "regret": (perfect - reward) * len(self.servers),
            "share_of_perfect": (reward - random) / gain,
            "share_of_best_fixed_server": (fixed - random) / gain,
            "epsilon_spent": self.epsilon_spent,
        }

    def trace(self) -> Iterator[Sequence[object]]:
        contexts, names = self.fleet.tracks.contexts, self.fleet.world.servers
        yield ["round", *(f"x{n + 1}" for n in range(contexts.shape[1])), "server"]
        for round, (context, server) in enumerate(zip(contexts, self.servers.tolist(), strict=True), 1):
            yield [round, *context.tolist(), names[server]]


@dataclass(slots=True)
class _Device:
    budget: Budget
    hub: Chooser
    direct: PlaceChooser | None
    renew_at_s: float = -math.inf
    standing_pass: Sequence[Option] = ()

    def renew(self, standing_pass: Sequence[Option], now_s: float) -> None:
        self.renew_at_s = now_s + RENEW_S
        if standing_pass is not self.standing_pass:
            self.standing_pass = standing_pass
            self.hub.offer(standing_pass)
            if self.direct:
                self.direct.offer(standing_pass)


class _Player:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, world, tracks = fleet, fleet.world, fleet.tracks
        self._rng, policy_rng = np.random.default_rng(fleet.seed).spawn(2)
        self._shape = [DEFAULT_SIDES[len(tracks.features)]] * len(tracks.features)
        self._noise = SeededNoise(policy_rng)
        setting = OffloadSetting(
            self._shape, policy_rng, self._noise, fleet.supplier_epsilon, len(tracks.devices), len(world.servers)
        )
        outcome_epsilon = min(OUTCOME_EPSILON, fleet.supplier_epsilon)
        self._manager = FleetManager(
            world, fleet.policy_class(setting), fleet.weights[0], fleet.epsilon, outcome_epsilon
        )
        self._numbers = {server: number for number, server in enumerate(world.servers)}
        self._overall_means = np.tensordot(fleet.density, world.means, 1)
        self._devices: dict[int, _Device] = {}
        self._requests_left = np.bincount(tracks.devices).tolist()
        self.most_spent_milli = 0

    def play(self, span: slice) -> Iterator[int]:
        """Each request's server."""
        fleet, tracks = self._fleet, self._fleet.tracks
        here, overall = self._outcomes(fleet.places[span])
        surveys = (self._rng.random(len(here)) < SURVEY_SHARE).tolist()
        cells = cells_of(tracks.contexts[span], self._shape).tolist()
        requests = zip(tracks.times_s[span].tolist(), tracks.devices[span].tolist(), cells, strict=True)
        for row, (now_s, number, cell) in enumerate(requests):
            device = self._devices.get(number) or self._devices.setdefault(number, self._new_device())
            if now_s >= device.renew_at_s:
                device.renew(self._manager.standing_pass, now_s)
            if device.budget.spend(now_s):
                yield self._under_fresh_label(device, cell, here[row])
            elif device.direct and not surveys[row]:
                server = self._number(device.direct.choose(cell))
                yield self._learn_place(device.direct, server, cell, here[row])
            else:
                yield self._through_hub(device.hub, overall[row])
            self._requests_left[number] -= 1
            if not self._requests_left[number]:
                del self._devices[number]

    def _new_device(self) -> _Device:
        fleet, psi = self._fleet, self._fleet.weights[0]
        budget = Budget.of(to_milli(fleet.epsilon) + to_milli(OUTCOME_EPSILON), fleet.daily_budget, None, fixed=False)
        return _Device(budget, Chooser(psi), PlaceChooser(psi, self._shape) if fleet.direct else None)

    def _outcomes(self, places: Indexes) -> tuple[Array, Array]:
        """By request, server and reward: what the true place gives, and what the hub route would observe."""
        world, rng = self._fleet.world, self._rng

        def at(where: Indexes) -> Array:
            return np.stack([world.outcomes(where, np.full(len(where), n), rng) for n in self._numbers.values()], 1)

        here = at(places)
        if world.rows:
            return here, at(rng.choice(self._fleet.places, len(places)))
        return here, world.around(np.broadcast_to(self._overall_means, here.shape), rng)

    def _under_fresh_label(self, device: _Device, cell: int, outcomes: Array) -> int:
        self.most_spent_milli = max(self.most_spent_milli, device.budget.spent_milli)
        table = self._manager.table()
        label = table.channel.release(Secret(cell), self._noise)
        server = table.best[label]
        self._manager.report_labelled(table, label, *outcomes[server].tolist())
        return self._learn_place(device.direct, server, cell, outcomes) if device.direct else server

    def _learn_place(self, chooser: PlaceChooser, server: int, cell: int, outcomes: Array) -> int:
        name = self._fleet.world.servers[server]
        chooser.take(name)
        chooser.release(name)
        chooser.succeeded(name, cell, self._reward(outcomes[server].tolist()), TASK_S)
        return server

    def _through_hub(self, chooser: Chooser, outcomes: Array) -> int:
        server = self._number(chooser.choose())
        name, outcome = self._fleet.world.servers[server], outcomes[server].tolist()
        chooser.take(name)
        chooser.release(name)
        chooser.succeeded(name, self._reward(outcome), TASK_S)
        self._manager.report_context_free(server, *outcome)
        return server

    def _number(self, server: str | None) -> int:
        assert server is not None, "no server is barred"
        return self._numbers[server]

    def _reward(self, outcome: Sequence[float]) -> float:
        price, reliability = self._fleet.weights
        return price * outcome[0] + reliability * outcome[1]

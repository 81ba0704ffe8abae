import heapq
import math
import random
import subprocess
import sys
import tracemalloc
from collections import Counter
from dataclasses import dataclass

import msgpack
import numpy as np
import pytest

from hushmatch.mechanisms.chooser import Chooser, Option, PlaceChooser
from hushmatch.mechanisms.surface import LEAST_LOCAL_VARIANCE, LOCAL_SHARE, Spread, Surface, Visit
from hushmatch.mechanisms.waves import waves_of

SHAPE = [16, 16]
CELL = 77


@dataclass
class Server:
    time_s: float = 0.08
    sharing: str = "fifo"
    price: float = 0.8  # This is the price reward.
    failure_rate: float = 0.0
    success_rate: float | None = None  # If set, rewards are 0 or 1.

    def ends_s(self, lengths_s):
        """When each of some tasks that arrive together is done."""
        if self.sharing == "fifo":
            return list(np.cumsum(lengths_s))
        return [sum(min(own, other) for other in lengths_s) if self.sharing == "shared" else own for own in lengths_s]


class Device:
    """Drives either chooser as a live device does."""

    def __init__(self, direct, servers, scores=None, psi=0.5, seed=0):
        self.direct, self.psi, self.rng = direct, psi, random.Random(seed)
        self.servers = {f"s{n}": server for n, server in enumerate(servers)}
        self.options = sorted(
            map(Option, self.servers, scores or [0.5] * len(servers), strict=False), key=lambda o: -o.score
        )
        self.where = (CELL,) if direct else ()
        self.start(None)

    def start(self, state):
        self.chooser = PlaceChooser(self.psi, SHAPE, state) if self.direct else Chooser(self.psi, state)
        self.chooser.offer(self.options)

    def restart(self):
        self.start(msgpack.unpackb(msgpack.packb(self.chooser.state())))

    def burst(self, tasks, length=1.0):
        """Send tasks at once, and wait for all. Return their servers; `took_s` is then the time that they took."""
        chosen, loads, ends = [], {}, []
        for _ in range(tasks):
            chosen.append(name := self.chooser.choose(*self.where))
            loads.setdefault(name, []).append(self.chooser.take(name))
        for name, taken in loads.items():
            lengths_s = [length * self.servers[name].time_s * self.rng.uniform(0.97, 1.03) for _ in taken]
            ends += zip(self.servers[name].ends_s(lengths_s), [name] * len(taken), taken, strict=True)
        heapq.heapify(ends)
        while ends:
            self.took_s, name, load = heapq.heappop(ends)
            self.finish(name, self.took_s, max(load, self.chooser.release(name)))
        return chosen

    def finish(self, name, time_s, load):
        server = self.servers[name]
        if self.rng.random() < server.failure_rate:
            return self.chooser.failed(name)
        reward = self.psi * server.price + (1 - self.psi) * (1 - math.log1p(100 * time_s / load) / math.log(1001))
        if server.success_rate is not None:
            reward = float(self.rng.random() < server.success_rate)
        return self.chooser.succeeded(name, *self.where, reward, time_s)

    def run(self, tasks, together=1, length=1.0):
        return [name for _ in range(tasks // together) for name in self.burst(together, length)]


def share(chosen, name):
    return chosen.count(name) / len(chosen)


@pytest.fixture(params=[False, True], ids=["hub", "direct"])
def direct(request):
    return request.param


WARM_UPS = {
    "new": lambda device: None,
    "one task": lambda device: device.run(1),
    "one instant task": lambda device: device.run(1, length=0.001),
    "instant tasks": lambda device: device.run(100, length=0.001),
    "bursts": lambda device: device.run(135, 45),
    "instant tasks, then a burst": lambda device: (device.run(100, length=0.001), device.burst(45)),
    "a burst, then instant tasks": lambda device: (device.burst(45), device.run(20, length=0.001)),
}


@pytest.mark.parametrize("warm_up", WARM_UPS)
@pytest.mark.parametrize("psi", [0, 0.5, 1])
@pytest.mark.parametrize("sharing", ["fifo", "shared"])
def test_a_burst_is_spread_over_equal_servers(direct, warm_up, psi, sharing):
    for count in range(3, 9):
        scores = np.random.default_rng(count).permutation(np.linspace(0.5, 0.7, count)).tolist()
        device = Device(direct, [Server(1.0, sharing)] * count, scores, psi, count)
        WARM_UPS[warm_up](device)
        device.burst(45)
        assert device.took_s <= 1.4 * 45 / count


@pytest.mark.parametrize("earlier", [0, 1, 200])
def test_a_hundred_slow_tasks_spread_over_a_hundred_servers(direct, earlier):
    device = Device(direct, [Server(1.0)] * 100)
    device.run(earlier)
    assert len(set(device.burst(100))) >= 95


@pytest.mark.parametrize("sharing", ["fifo", "shared", "parallel"])
@pytest.mark.parametrize("scores", [[0.5, 0.5], [0.7, 0.55]])
def test_a_quick_server_beats_a_slow_one(direct, sharing, scores):
    servers = [Server(0.41, sharing), Server(0.08, sharing)]
    assert share(Device(direct, servers, scores).run(100), "s1") > 0.9
    assert share(Device(direct, servers, scores).run(200, 10), "s1") > 0.7


def test_at_psi_1_concurrent_tasks_all_go_to_a_much_cheaper_server(direct):
    device = Device(direct, [Server(price=0.2), Server(price=0.9), Server(price=0.3)], psi=1)
    device.burst(10)
    assert device.burst(10) == ["s1"] * 10


@pytest.mark.parametrize("together", [1, 10])
@pytest.mark.parametrize("others", [1, 2, 12])
def test_a_failing_server_is_dropped_and_taken_back_once_repaired(direct, together, others):
    for score in (0.9, 0.1):
        broken = Server(0.01, "parallel", price=0.9, failure_rate=1)
        device = Device(direct, [broken] + [Server(0.01, "parallel")] * others, [score] + [0.5] * others)
        assert share(device.run(300, together), "s0") < 0.08
        broken.failure_rate = 0
        assert share(device.run(500)[-100:], "s0") >= 0.8


@pytest.mark.parametrize("failure_rate", [0.3, 1])
def test_a_failure_is_worse_than_the_slowest_and_dearest_success(direct, failure_rate):
    device = Device(direct, [Server(0.001, price=1, failure_rate=failure_rate), Server(9.7, price=0)], [1, 0])
    assert share(device.run(1000), "s0") < 0.1


def test_a_rare_failure_does_not_cost_a_good_server_its_place(direct):
    device = Device(direct, [Server(0.01, failure_rate=0.005), Server(1.0)])
    assert share(device.run(2000), "s0") > 0.85


def test_many_failing_servers_share_their_retries(direct):
    device = Device(direct, [Server(failure_rate=1)] * 40 + [Server()] * 2)
    chosen = Counter(device.run(1000)[500:])
    assert chosen["s40"] + chosen["s41"] > 450


def test_a_benched_server_is_the_last_resort(direct):
    device = Device(direct, [Server(failure_rate=1), Server(failure_rate=0.5)])
    assert share(device.run(300), "s1") > 0.7
    assert device.chooser.choose(*device.where, {"s1"}) == "s0"
    assert device.chooser.choose(*device.where, {"s0", "s1"}) is None
    device.chooser.offer([])
    assert device.chooser.choose(*device.where) is None


def test_a_server_that_slows_down_or_speeds_up_is_noticed(direct):
    changing = Server(0.08)
    device = Device(direct, [changing, Server(0.2), Server(0.3)])
    assert share(device.run(500), "s0") > 0.9
    changing.time_s = 0.5
    assert share(device.run(50), "s0") < 0.1
    changing.time_s = 0.08
    assert share(device.run(700)[-100:], "s0") > 0.9


@pytest.mark.parametrize("together", [1, 20])
def test_few_of_a_hundred_quick_servers_are_in_use_at_a_time(direct, together):
    device = Device(direct, [Server(0.002)] * 100)
    device.run(1)
    chosen = device.run(1000, together)
    assert max(len(set(chosen[start : start + 100])) for start in range(200, 1000, 100)) <= 15
    assert len(set(chosen[:300])) <= 35


def test_the_best_of_many_servers_is_found_in_the_end():
    device = Device(False, [Server(0.1)] * 29 + [Server(0.01)])
    assert share(device.run(1200)[-100:], "s29") > 0.9


def test_rewards_of_0_or_1_are_enough(direct):
    servers = [Server(success_rate=rate) for rate in (0.4, 0.5, 0.8, 0.3)]
    shares = [share(Device(direct, servers, seed=seed).run(1000)[500:], "s2") for seed in range(10)]
    assert np.mean(shares) > 0.85


def test_a_device_that_starts_cold_for_every_task_still_learns(direct):
    device = Device(direct, [Server(failure_rate=1), Server(0.41), Server(0.08)], [0.9, 0.5, 0.5])
    chosen = []
    for _ in range(150):
        chosen += device.run(1)
        device.restart()
    assert share(chosen, "s2") > 0.9


def test_state_keeps_no_loads_and_only_what_still_applies():
    device = Device(True, [Server(failure_rate=1), Server(0.41), Server(0.08)], [0.9, 0.6, 0.5])
    device.run(20)
    device.chooser.take("s2")
    state = device.chooser.state()
    for chooser, expected in (
        (PlaceChooser(0.5, SHAPE, state), "s2"),
        (PlaceChooser(0.9, SHAPE, state), "s1"),
        (PlaceChooser(0.5, [4, 4, 4, 4], state), "s1"),
        (PlaceChooser(0.5, SHAPE, state | {"version": 99}), "s0"),
    ):
        chooser.offer(device.options)
        assert chooser.choose(CELL) == expected
        assert chooser.take("s2") == 1


def test_loads_and_learning_survive_a_server_being_absent(direct):
    device = Device(direct, [Server(0.41), Server(0.08)])
    device.run(20)
    assert [device.chooser.take("s1"), device.chooser.take("s1")] == [1, 2]
    device.chooser.offer(device.options[:1])
    assert device.chooser.release("s1") == 2
    device.chooser.succeeded("s1", *device.where, 0.74, 0.08)
    device.chooser.failed("a stranger")
    assert device.chooser.choose(*device.where) == "s0"
    device.chooser.offer(device.options)
    assert device.chooser.release("s1") == 1
    assert device.run(3) == ["s1"] * 3


def test_what_is_kept_of_absent_servers_is_bounded(direct):
    device, sizes = Device(direct, []), []
    for n in range(1000, 1400):
        device.servers = {f"s{n}": Server()}
        device.chooser.offer([Option(f"s{n}", 0.5)])
        device.run(1)
        sizes.append(len(msgpack.packb(device.chooser.state())))
    assert sizes[-1] < 1.1 * sizes[150]


@pytest.mark.parametrize("scores", [[1e6, -1e6], [math.nan, math.inf], [1e300, 0]])
def test_results_overrule_any_scores(direct, scores):
    device = Device(direct, [Server(0.41), Server(0.08)], scores)
    assert share(device.run(400)[-100:], "s1") > 0.9


def visit(chooser, cell, reward_of):
    server = chooser.choose(cell)
    chooser.take(server)
    chooser.release(server)
    chooser.succeeded(server, cell, reward_of(server, cell), 0.05)
    return server


@pytest.mark.parametrize("shape", [[32], [16, 16], [6, 6, 6], [4, 4, 4, 4], [2, 100], [2]])
def test_places_are_learned_on_any_grid(shape):
    rng, cells, chooser = random.Random(1), math.prod(shape), PlaceChooser(0.5, shape)
    chooser.offer([Option("low", 0.5), Option("high", 0.5)])

    def reward_of(server, cell):
        return rng.gauss(0.7 if (server == "low") == (cell < cells / 2) else 0.5, 0.03)

    for _ in range(400):
        visit(chooser, rng.randrange(cells), reward_of)
    right = [(chooser.choose(cell) == "low") == (cell < cells / 2) for cell in range(cells)]
    assert np.mean(right) > 0.85


def test_a_new_device_starts_from_maps_and_positions():
    chooser = PlaceChooser(0.5, [2, 2])
    chooser.offer([Option("a", 0.5, bytes([200, 200, 50, 50])), Option("b", 0.5, bytes([50, 50, 200, 200]))])
    assert [chooser.choose(cell) for cell in range(4)] == ["a", "a", "b", "b"]
    chooser.offer([Option("a", 0.5, position=(0.5, -1)), Option("b", 0.5, position=(0.5, 2))])
    assert [chooser.choose(cell) for cell in range(4)] == ["a", "b", "a", "b"]
    chooser.offer([Option("b", 0.6, b"\0", (9.0,)), Option("a", 0.5, b"\xff" * 9, (math.nan, 0))])
    assert [chooser.choose(cell) for cell in (0, 3, None)] == ["b", "b", "b"]


def test_a_false_position_is_unlearned():
    rng, chooser = random.Random(1), PlaceChooser(0.5, SHAPE)
    chooser.offer([Option("boaster", 0.5, position=(0.5, 0.5)), Option("honest", 0.5, position=(1, 1))])
    rewards = {"boaster": 0.5, "honest": 0.6}
    chosen = [visit(chooser, rng.randrange(256), lambda s, _: rng.gauss(rewards[s], 0.03)) for _ in range(400)]
    assert share(chosen[-100:], "honest") > 0.9
    assert chooser.choose(None) == "honest"


def test_a_surface_agrees_with_a_gaussian_process_solved_directly():
    rng, waves, spread, noise = np.random.default_rng(1), waves_of((16, 16)), Spread(0.05**2, 0.1**2), 0.03**2
    visits = {int(cell): Visit(int(rng.integers(1, 9)), rng.random()) for cell in rng.choice(256, 40, replace=False)}
    surface = Surface(waves, spread, visits, noise)
    basis = np.array([waves.at(cell) for cell in range(256)])
    kernel = basis * ([spread.level] + [spread.smooth] * (waves.count - 1)) @ basis.T
    kernel += np.eye(256) * (LOCAL_SHARE * spread.smooth + LEAST_LOCAL_VARIANCE)
    seen = list(visits)
    gains = kernel[:, seen] @ np.linalg.inv(kernel[seen][:, seen] + np.diag([noise / v.count for v in visits.values()]))
    means, variances = np.array([surface.predict(cell, lambda _: 0.5, noise) for cell in range(256)]).T
    assert means == pytest.approx(0.5 + gains @ [v.mean - 0.5 for v in visits.values()], abs=1e-3)
    assert variances == pytest.approx(np.diag(kernel - gains @ kernel[seen]), rel=1e-2)


def test_a_device_that_has_been_everywhere_with_many_servers_stays_small():
    rng, chooser = random.Random(1), PlaceChooser(0.5, SHAPE)
    for _ in range(4000):
        chooser.succeeded(f"s{rng.randrange(40)}", rng.randrange(256), rng.random(), 0.05)
    state = chooser.state()
    tracemalloc.start()
    chooser = PlaceChooser(0.5, SHAPE, state)
    chooser.offer([Option(f"s{n}", 0.5, bytes(256)) for n in range(100)])
    chooser.choose(CELL)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 1_000_000
    assert len(msgpack.packb(state)) < 25_000


def test_the_choosers_import_no_numpy():
    code = "import sys, hushmatch.mechanisms.chooser; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

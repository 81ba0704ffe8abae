"""Offloading: against mango, with a thousand devices, and with a large task."""

import asyncio
import math
import os
import socket
import statistics
import threading
import time

import aiomqtt
import psutil
from harness import TURNS, counters, new_site, race_mango, running

from hushmatch.agents import Device, Supplier
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.inquiry import inquirer
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import Bench, one_offload, throughput, together
from hushmatch.protocol.limits import CHUNK_BYTES
from hushmatch.protocol.transfer import WINDOW_CHUNKS

LARGE_BYTES = 64 * 2**20


def against_mango() -> None:
    from peer_mango import mango_device

    async def measure(site: Site) -> None:
        async with Bench(site).offloading() as [device], mango_device(site.config.broker.addresses[0].port) as theirs:
            await race_mango(one_offload(device), theirs)
            assert runner_of(device).started().services.ledger.totals.releases == counters(device)["offloads"]

    with new_site() as site:
        asyncio.run(measure(site))


def fleet() -> None:
    """The devices, the suppliers and the manager have a process each, so that the manager's CPU time can be read."""

    async def measure(site: Site, manager: psutil.Process, count: int) -> tuple[float, float]:
        bench = Bench(site)
        devices = [Device(path) for path in bench.enroll("device", count, daily_budget=math.inf)]

        async def reading() -> list[float]:
            status = (await operator.ask(1))["manager"]
            assert status and not status["counters"].get("back_offs")
            traffic = status["counters"]["bytes_in"] + status["counters"]["bytes_out"]
            return [sum(manager.cpu_times()[:2]), traffic, sum(counters(device)["offloads"] for device in devices)]

        async with together(devices), inquirer(load_config(site.path("operator"))) as operator:
            await throughput(list(map(one_offload, devices)), 3)
            before = await reading()
            rate = await throughput(list(map(one_offload, devices)), 15)  # Any offload that fails ends the run.
            cpu_s, traffic, offloads = (b - a for a, b in zip(before, await reading(), strict=True))
            dropped = sum(counters(device)["reconnections"] for device in devices)
            memory = manager.memory_info().rss / 1e6
        print(
            f"{count:,} devices: {rate:,.0f} a second, {dropped} dropped; the manager spends "
            f"{1e6 * cpu_s / offloads:.0f} µs "
            f"and {traffic / offloads:,.0f} bytes on each, in {memory:.0f} MB"
        )
        return cpu_s / offloads, traffic / offloads

    costs = []
    for count in (100, 1000):
        with (
            new_site() as site,
            running(site.path("manager")) as manager,
            running(*Bench(site).enroll("supplier", 3, handlers={"echo": "hushmatch.lab.sizing:echo"})),
        ):
            costs.append(asyncio.run(measure(site, psutil.Process(manager.pid), count)))
    print(f"1,000 against 100: {costs[1][0] / costs[0][0]:.2f}x the CPU, {costs[1][1] / costs[0][1]:.2f}x the bytes")


async def _bare_s(port: int, payload: bytes) -> float:
    """Bare aiomqtt moving the same chunks with the same window, into one buffer."""
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    sender, receiver = (aiomqtt.Client("127.0.0.1", port, socket_options=options) for _ in range(2))
    async with sender, receiver:
        await receiver.subscribe("bare")
        window, offsets, began = (
            asyncio.Semaphore(WINDOW_CHUNKS),
            range(0, len(payload), CHUNK_BYTES),
            time.perf_counter(),
        )

        async def send() -> None:
            for offset in offsets:
                await window.acquire()
                await sender.publish("bare", payload[offset : offset + CHUNK_BYTES])

        sending, arrived = asyncio.create_task(send()), bytearray()
        for _ in offsets:
            arrived += (await anext(receiver.messages)).payload
            window.release()
        await sending
        return time.perf_counter() - began


def large_task() -> None:
    async def measure(site: Site) -> None:
        me, bench, peak, measuring = psutil.Process(), Bench(site), 0, True

        def watch() -> None:
            nonlocal peak
            while measuring:
                peak = max(peak, me.memory_info().rss)
                time.sleep(0.005)

        async def length(task: bytes) -> bytes:
            return str(len(task)).encode()

        async with bench.offloading() as [device], Supplier(bench.enroll("supplier", 1)[0], {"length": length}):
            before, payload = me.memory_info().rss, os.urandom(LARGE_BYTES)
            (watcher := threading.Thread(target=watch)).start()
            assert (await device.offload("length", payload)).data == str(LARGE_BYTES).encode()
            measuring = False
            watcher.join()
            ours, bare = [], []
            for _ in range(TURNS):
                began = time.perf_counter()
                await device.offload("length", payload)
                ours.append(time.perf_counter() - began)
                bare.append(await _bare_s(site.config.broker.addresses[0].port, payload))
        ours_s, bare_s = statistics.median(ours), statistics.median(bare)
        print(f"64 MiB: {64 / ours_s:,.0f} MiB/s against {64 / bare_s:,.0f}: {bare_s / ours_s:.2f}x bare aiomqtt")
        print(
            "peak memory, both ends and the caller's own copy together: "
            f"{(peak - before) / LARGE_BYTES:.1f}x the payload"
        )

    with new_site() as site:
        asyncio.run(measure(site))

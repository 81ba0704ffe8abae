"""Offloading: against its peers, with many suppliers or devices, and with a large task."""

import asyncio
import contextlib
import math
import os
import socket
import statistics
import threading
import time
from collections import defaultdict
from pathlib import Path

import aiomqtt
import psutil
from harness import ECHO, SECONDS, TURNS, counters, new_site, race_mango, running
from peer_transports import bare_grpc, bare_mqtt, bare_nats

from hushmatch.agents import Device, Supplier
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import Bench, median_ms, one_offload, throughput, together
from hushmatch.protocol.limits import CHUNK_BYTES

LARGE_BYTES = 64 * 2**20


def against_mango() -> None:
    from peer_mango import mango_devices

    async def measure(site: Site) -> None:
        bench = Bench(site)
        async with bench.offloading() as [device], mango_devices(site.config.broker.addresses[0].port) as [theirs]:
            await race_mango(one_offload(device), theirs)
            print("with daily_budget = inf, so that each offload draws a fresh label and needs a round:")
            async with Device(bench.enroll("device", 1, daily_budget=math.inf)[0]) as lavish:
                await race_mango(one_offload(lavish), theirs)
                assert runner_of(lavish).started().services.ledger.totals.releases == counters(lavish)["offloads"]

    with new_site() as site:
        asyncio.run(measure(site))


def fleet() -> None:
    """On every side there are 100 callers, each with a connection and one request in flight, in one process."""
    from peer_mango import mango_devices

    async def measure(site: Site) -> None:
        port, rates = site.config.broker.addresses[0].port, defaultdict(list)
        # mango's clients use select(), which takes only descriptors below 1,024, so some are kept for them.
        kept = [os.open(os.devnull, os.O_RDONLY) for _ in range(600)]
        async with Bench(site).offloading(100) as devices:
            for descriptor in kept:
                os.close(descriptor)
            sides = {
                "hushmatch": lambda: contextlib.nullcontext(list(map(one_offload, devices))),
                "mango": lambda: mango_devices(port, 100),
                "bare aiomqtt": lambda: bare_mqtt(port, port, 100),
                "grpc.aio": lambda: bare_grpc(100),
                "NATS": lambda: bare_nats(100),
            }
            for _ in range(TURNS):
                for name, side in sides.items():
                    async with side() as calls:
                        await throughput(calls, 0.5)
                        rates[name].append(await throughput(calls, SECONDS))
        ours = statistics.median(rates.pop("hushmatch"))
        print(f"100 devices: {ours:,.0f} a second")
        for name, theirs in rates.items():
            print(f"  {ours / statistics.median(theirs):.2f}x {name}, at {statistics.median(theirs):,.0f}")

    with new_site() as site:
        asyncio.run(measure(site))


def many_suppliers() -> None:
    """Two zones take turns. Each has its manager and suppliers in a process, and the bytes are the device's own."""

    async def measure(paths: list[Path]) -> None:
        devices, times = [Device(path) for path in paths], ([], [])
        async with together(devices):
            for _ in range(TURNS):
                for device, own in zip(devices, times, strict=True):
                    own.append(await median_ms(one_offload(device), SECONDS / 2))
        few, many = map(statistics.median, times)
        print(f"100 suppliers: {many:.2f} ms against {few:.2f} ms with three: {many / few:.2f}x")
        few, many = ((c["bytes_in"] + c["bytes_out"]) / c["offloads"] for c in map(counters, devices))
        print(f"and {many:,.0f} bytes against {few:,.0f}, passes included: {many / few:.2f}x")

    with new_site() as site, contextlib.ExitStack() as stack:
        paths = []
        for count in (3, 100):
            site.add_zone(zone := f"with-{count}")
            bench = Bench(site, zone)
            stack.enter_context(running(site.path("manager", zone), *bench.enroll("supplier", count, **ECHO)))
            paths += bench.enroll("device", 1)
        time.sleep(8)
        asyncio.run(measure(paths))


async def _bare_s(port: int, payload: bytes) -> float:
    """Bare aiomqtt moving full chunks, eight at a time, into one buffer."""
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    sender, receiver = (aiomqtt.Client("127.0.0.1", port, socket_options=options) for _ in range(2))
    async with sender, receiver:
        await receiver.subscribe("bare")
        window, offsets, began = (
            asyncio.Semaphore(8),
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

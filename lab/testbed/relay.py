"""Distance on one machine: a TCP relay that delays all that it carries.

python -m hushmatch.lab.testbed.relay HOST:PORT TARGET_PORT ROUND_TRIP_S listens at HOST:PORT, and passes to loopback.
"""

import asyncio
import contextlib
import selectors
import sys

MAX_QUEUED = 4096


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_s: float) -> None:
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[tuple[float, bytes]](MAX_QUEUED)

    async def read() -> None:
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                await queue.put((loop.time() + delay_s, data))
        await queue.put((loop.time() + delay_s, b""))

    reading = asyncio.create_task(read())
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while True:
            due_at, data = await queue.get()
            await asyncio.sleep(due_at - loop.time())
            if not data:
                break
            writer.write(data)
            await writer.drain()
    reading.cancel()


async def relay(host: str, port: int, target_port: int, round_trip_s: float) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target_port)
            await asyncio.gather(
                _carry(reader, far_writer, round_trip_s / 2), _carry(far_reader, writer, round_trip_s / 2)
            )

    await (await asyncio.start_server(serve, host, port)).serve_forever()


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    # select() keeps time to the microsecond, where epoll rounds each wait up to a millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(relay(host, int(port), int(sys.argv[2]), float(sys.argv[3])))

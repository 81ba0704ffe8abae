"""A bare request and reply on aiomqtt, grpc.aio and NATS. None of them encrypts, signs or stores anything."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import aiomqtt
from harness import process

from hushmatch.broker.embedded import free_port
from hushmatch.lab.sizing import TASK

Calls = list[Callable[[], Awaitable[object]]]


@contextlib.asynccontextmanager
async def bare_mqtt(caller_port: int, server_port: int, count: int = 1) -> AsyncIterator[Calls]:
    """The two ports may be two ways to one broker."""

    async def connect(port: int, topic: str) -> aiomqtt.Client:
        client = aiomqtt.Client("127.0.0.1", port, socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)])
        await stack.enter_async_context(client)
        await client.subscribe(topic)
        return client

    async def serve(server: aiomqtt.Client) -> None:
        async for message in server.messages:
            await server.publish(str(message.topic).replace("request", "reply"), message.payload)

    async def call(client: aiomqtt.Client, number: int) -> object:
        await client.publish(f"bare/request/{number}", TASK)
        return await anext(client.messages)

    async with contextlib.AsyncExitStack() as stack:
        serving = asyncio.create_task(serve(await connect(server_port, "bare/request/+")))
        stack.callback(serving.cancel)
        yield [partial(call, await connect(caller_port, f"bare/reply/{n}"), n) for n in range(count)]


@contextlib.asynccontextmanager
async def bare_grpc(count: int) -> AsyncIterator[Calls]:
    import grpc

    async def echo(request: bytes, context: object) -> bytes:
        return request

    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench", {"echo": grpc.unary_unary_rpc_method_handler(echo)})]
    )
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(server.stop, None)
        own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        channels = [
            await stack.enter_async_context(grpc.aio.insecure_channel(address, own_connection)) for _ in range(count)
        ]
        yield [partial(channel.unary_unary("/bench/echo"), TASK) for channel in channels]


@contextlib.asynccontextmanager
async def bare_nats(count: int) -> AsyncIterator[Calls]:
    import nats
    from nats.aio.msg import Msg

    async def echo(message: Msg) -> None:
        await message.respond(message.data)

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(process("nats-server", "--addr", "127.0.0.1", "--port", port := free_port()))
        await asyncio.sleep(1)
        server, *clients = [
            await stack.enter_async_context(await nats.connect(f"nats://127.0.0.1:{port}")) for _ in range(count + 1)
        ]
        await server.subscribe("echo", cb=echo)
        await server.flush()
        yield [partial(client.request, "echo", TASK, timeout=10) for client in clients]

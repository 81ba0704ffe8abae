"""The real link, against Mosquitto, through a relay that is slow or falls silent."""

import asyncio
import contextlib
import os
import signal
import socket
import time
import tracemalloc

import pytest
from rig import eventually, now

from hushmatch.agents import BrokerUnreachable, Supplier
from hushmatch.agents.site import Site
from hushmatch.broker import certificates, connection, delivery_check, packets
from hushmatch.broker.inbox import attach
from hushmatch.broker.lines import Line
from hushmatch.broker.mqtt import MqttLink
from hushmatch.broker.settings import BrokerSettings
from hushmatch.broker.size_limit import SizeProbe
from hushmatch.lab.testbed.relay import Relay
from hushmatch.protocol.topics import WILL

AUTHORITY = certificates.Authority.create("test")


def mosquitto(processes, scheme="mqtt", *lines):
    if scheme in ("mqtts", "wss"):
        key, public = certificates.new_key()
        (pem := processes.folder / "broker.pem").write_text(AUTHORITY.issue("b", public, hosts=["127.0.0.1"]) + key)
        lines += (f"certfile {pem}", f"keyfile {pem}")
    if scheme in ("ws", "wss"):
        lines += ("protocol websockets", "socket_domain ipv4", f"listener 0 {processes.folder}/unused.sock")
    return processes.mosquitto("allow_anonymous true", "set_tcp_nodelay true", *lines)


def link(port, scheme="mqtt", keepalive_s=120):
    return MqttLink(BrokerSettings(urls=[f"{scheme}://127.0.0.1:{port}"], ca=AUTHORITY.certificate), keepalive_s)


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts", "ws", "wss"])
async def test_a_burst_that_fills_the_socket_arrives_whole_and_a_clean_stop_leaves_no_will(processes, scheme):
    port, sent = mosquitto(processes, scheme), [os.urandom(size) for size in [2**18, 100, 12_288] * 40]
    async with attach(link(port, scheme), ["a"]) as inbox:
        async with attach(link(port, scheme), ["b"], will_topic="a") as outbox:
            processes.started[0].send_signal(signal.SIGSTOP)  # Writes are then partial.
            for payload in sent:
                outbox.publish("a", payload)
            processes.started[0].send_signal(signal.SIGCONT)
            for payload in sent:
                assert await inbox.next(20) == ("a", payload)
            outbox.publish("a", b"goodbye")
        assert [await inbox.next(10), await inbox.next(0.5)] == [("a", b"goodbye"), None]


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
async def test_small_messages_are_not_held_back(processes, scheme):
    async with attach(ours := link(mosquitto(processes, scheme), scheme), ["a"]):
        assert ours._connection._transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_a_silent_link_is_replaced_and_the_broker_drops_the_stale_connection(processes):
    async with Relay(mosquitto(processes), Line()) as relay, attach(link(relay.port), ["a"]) as inbox:
        relay.go_silent()
        inbox.publish("a", b"lost")
        await eventually(lambda: inbox.drops and inbox.up.is_set(), 12)
        assert "does not answer" in inbox.problem
        inbox.publish("a", b"found")
        assert await inbox.next(10) == ("a", b"found")
        await eventually(lambda: "already connected" in processes.started[0].log.read_text())


@pytest.mark.parametrize("probes", [False, True])
async def test_a_connection_that_answers_pings_but_delivers_nothing_is_replaced(processes, monkeypatch, probes):
    monkeypatch.setattr(delivery_check, "PATIENCE_S", 0.1)
    monkeypatch.setattr(delivery_check, "FIRST_GAP_S", 600 if probes else 0.2)
    ours = MqttLink(BrokerSettings(urls=[f"mqtt://127.0.0.1:{mosquitto(processes)}"]), own_topic="a")
    async with attach(ours, ["a"]) as inbox:
        assert await inbox.next(1.5) is None and not inbox.drops
        monkeypatch.setattr(ours._connection.packets, "_deliver", lambda topic, payload: None)
        if probes:
            inbox.publish("a", b"lost")
        await eventually(lambda: inbox.drops and inbox.up.is_set(), 20)
        assert "delivers nothing" in inbox.problem
        inbox.publish("a", b"found")
        assert await inbox.next(10) == ("a", b"found")


async def test_a_probe_behind_a_long_upload_is_not_taken_for_lost(processes, monkeypatch):
    monkeypatch.setattr(delivery_check, "PATIENCE_S", 0.1)
    async with Relay(mosquitto(processes), Line(100_000, 100_000, 0.05)) as relay:
        ours = MqttLink(BrokerSettings(urls=[f"mqtt://127.0.0.1:{relay.port}"]), own_topic="a")
        async with attach(ours, ["a"]) as inbox:
            for _ in range(5):
                inbox.publish("elsewhere", bytes(12_000))
            inbox.publish("a", b"probe")
            assert await inbox.next(20) == ("a", b"probe") and not inbox.drops


async def test_a_broken_connection_leaves_a_will_that_is_not_retained(processes):
    port = mosquitto(processes)
    async with attach(link(port), ["wills"]) as watcher, attach(ours := link(port), ["a"], will_topic="wills"):
        ours.break_off()
        assert await watcher.next(10) == ("wills", WILL)
    async with attach(link(port), ["wills"]) as latecomer:
        assert await latecomer.next(0.3) is None


async def test_an_idle_link_sends_only_keepalives_and_notices_silence_by_them(processes):
    async with Relay(mosquitto(processes), Line()) as relay, attach(link(relay.port, keepalive_s=2), ["a"]) as inbox:
        began, after_two_pings = now(), relay.line.up.carried_bytes + 2 * len(packets.PINGREQ)
        await eventually(lambda: relay.line.up.carried_bytes >= after_two_pings)
        assert relay.line.up.carried_bytes == after_two_pings and now() - began > 3 and not inbox.drops
        relay.go_silent()
        await eventually(lambda: inbox.drops, 15)


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts", "wss"])
async def test_a_slow_link_with_long_queues_is_never_cut(processes, scheme):
    port, sent = mosquitto(processes, scheme), [os.urandom(size) for size in [8100, *[12_288] * 6]]

    async def carries(topic, upwards):
        async with (
            Relay(port, Line(50_000, 50_000, 0.8)) as relay,
            attach(link(relay.port, scheme, keepalive_s=5), [f"{topic}/slow"], 20) as slow,
            attach(link(port, scheme), [f"{topic}/fast"]) as fast,
        ):
            sender, receiver, topic = (slow, fast, f"{topic}/fast") if upwards else (fast, slow, f"{topic}/slow")
            for payload in sent:
                sender.publish(topic, payload)
            receiver.publish("elsewhere", b"so that it waits for an answer too")
            assert [await receiver.next(15) for _ in sent] == [(topic, payload) for payload in sent]
            assert (slow.drops, slow.problem) == (0, "no answer")

    await asyncio.gather(carries("up", True), carries("down", False))


async def test_one_message_that_outlasts_the_patience_gets_through_in_the_end(processes):
    async with (
        Relay(port := mosquitto(processes), Line(700_000, 700_000)) as relay,
        attach(link(port), ["a"]) as inbox,
        attach(ours := link(relay.port), ["b"]) as outbox,
    ):
        assert await SizeProbe(outbox, inbox, "a").fate(500_000) == "arrives"
        assert outbox.drops == 1 and not ours.size_problem


async def test_a_stalled_loop_is_not_taken_for_silence(processes):
    async with Relay(mosquitto(processes), Line(round_trip_s=1)) as relay, attach(link(relay.port), ["a"]) as inbox:
        inbox.publish("a", payload := bytes(10_000))
        time.sleep(5)
        assert await inbox.next(10) == ("a", payload) and not inbox.drops


async def test_a_link_that_is_cut_off_for_size_says_so(processes):
    async with attach(ours := link(mosquitto(processes, "mqtt", "max_packet_size 131072")), ["a"]) as inbox:
        for size in (100_000, 1):  # The answer to the first one's ping comes before the second.
            inbox.publish("a", bytes(size))
            assert await inbox.next(10) and not ours.size_problem
        inbox.publish("a", bytes(200_000))
        await eventually(lambda: inbox.drops and inbox.up.is_set())
        assert "200,007 bytes" in inbox.problem and "max_message_bytes" in inbox.problem
        assert ours.size_problem and ours.size_problem in inbox.problem
        processes.kill(processes.started[0])
        inbox.publish("a", bytes(100_000))
        await eventually(lambda: inbox.drops == 2)
        assert "max_message_bytes" not in inbox.problem


@contextlib.asynccontextmanager
async def scripted(*answers):
    """A broker that gives an answer to each packet, and then reads no more."""
    tasks = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            for answer in answers:
                await reader.read(4096)
                writer.write(answer)
            await asyncio.Event().wait()

    server = await asyncio.start_server(lambda *ends: tasks.append(asyncio.create_task(serve(*ends))), "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def test_a_refused_subscription_reaches_the_user_with_its_filter(tmp_path):
    async with scripted(b"\x20\x02\x00\x00", b"\x90\x06\x00\x01\x00\x00\x80\x00") as port:
        site = Site.create(
            tmp_path / "site", {"urls": [f"mqtt://127.0.0.1:{port}"], "prefix": "p", "connect_timeout_s": 1}
        )
        with pytest.raises(BrokerUnreachable, match=r"refuses the subscription to p/main/acme/device/\+; allow"):
            await Supplier(site.enroll("supplier", ["acme"])[0], {"echo": bytes}).__aenter__()


@pytest.mark.parametrize(
    ("scheme", "answer", "cause"),
    [
        ("mqtt", b"\x20\x02\x00\x05", "not authorized"),
        ("mqtt", b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak plain MQTT"),
        ("mqtt", b"\x20\x00", "does not speak plain MQTT"),
        ("mqtts", b"HTTP/1.1 400 Bad Request\r\n\r\n", "SSL"),
        ("ws", b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", "404"),
        ("wss", b"", "does not answer"),
    ],
)
async def test_a_failed_login_gives_its_cause(scheme, answer, cause):
    async with scripted(answer) as port:
        with pytest.raises(ConnectionError, match=cause):
            async with attach(link(port, scheme), ["a"], 0.1):
                pass


async def test_a_link_that_is_far_behind_holds_a_bounded_number_of_bytes(monkeypatch):
    monkeypatch.setattr(connection, "MAX_UNSENT_BYTES", 2**22)
    async with scripted(b"\x20\x02\x00\x00") as port, attach(link(port), []) as outbox:
        tracemalloc.start()
        for _ in range(200):
            outbox.publish("a", bytes(2**18))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert held < 2**23

"""A browser's login, played by the Python link over a WebSocket, with a real Mosquitto behind the portal."""

import asyncio
import contextlib

import pytest
import websockets
from rig import eventually

from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site, admission
from hushmatch.agents.site.invitations import Invitations
from hushmatch.broker.inbox import attach
from hushmatch.broker.mqtt import MqttLink
from hushmatch.broker.settings import BrokerSettings
from hushmatch.cli import web
from hushmatch.cli.portal.server import serving
from hushmatch.protocol.identity import Keys, Signer
from hushmatch.protocol.joining import Applicant, Application
from hushmatch.protocol.topics import WILL


@pytest.fixture(params=["mqtts", "mqtt"])
def site(processes, request):
    """Over plain MQTT the broker has no rules, so only the portal holds a phone to its topics."""
    return processes.site(scheme=request.param)


def phone(site, name):
    link, keys = Invitations(site).make("seller", "")[1], Keys()
    applicant = Applicant(name=name, sign_key=keys.sign_key, box_key=keys.box_key)
    admission.answer(site, Application(invitation=link.signer.public, nonce="", applicant=applicant))
    (site.folder.parent / name).write_text(Signer(keys.sign_seed).sign("portal login", site.signer.public).hex())
    return site.topics(site.register()[-1])


def logging_in(site, port, topics, password_of=None, filters=None):
    password = site.folder.parent / (password_of or topics.name)
    link = MqttLink(BrokerSettings(urls=[f"ws://127.0.0.1:{port}"], username=topics.name, password_file=password))
    return attach(link, filters or topics.subscriptions, 0.1, topics.will), link


@contextlib.asynccontextmanager
async def as_platform(site):
    config = load_config(site.path("platform"))
    async with attach(MqttLink(config.broker), config.topics().subscriptions, 20) as inbox:
        yield inbox, config.topics()


async def test_a_phone_reads_and_writes_only_its_own_topics_and_leaves_a_will(site):
    ann, bob = phone(site, "ann"), phone(site, "bob")
    async with serving(site, "127.0.0.1", 0) as port, as_platform(site) as (platform, topics):
        logged_in, link = logging_in(site, port, ann)
        async with logged_in as inbox:
            for topic in (bob.to("platform"), topics.to("platform"), ann.to("a/b"), ann.to("platform")):
                inbox.publish(topic, bytes(400_000))
            assert await platform.next(20) == (ann.to("platform"), bytes(400_000))
            for name in ("bob", "ann"):
                platform.publish(topics.to(name), b"hello")
            assert await inbox.next(20) == (topics.to("ann"), b"hello")
            link.break_off()
            assert await platform.next(20) == (ann.will, WILL)
            await eventually(inbox.up.is_set, 20)
        assert await platform.next(0.5) is None
        for refused, cause in (({"filters": bob.subscriptions}, "subscription"), ({"password_of": "bob"}, "password")):
            with pytest.raises(ConnectionError, match=cause):
                async with logging_in(site, port, ann, **refused)[0]:
                    pass


async def test_revoking_cuts_a_phone_off_and_a_lost_broker_is_told(site, processes):
    ann, bob = phone(site, "ann"), phone(site, "bob")
    async with (
        serving(site, "127.0.0.1", 0) as port,
        logging_in(site, port, ann)[0] as revoked,
        logging_in(site, port, bob)[0] as other,
    ):
        Site(site.folder).revoke(["ann"])
        await eventually(lambda: "not authorized" in revoked.problem, 20)
        assert not other.drops
        processes.kill(site.process)
        await eventually(lambda: "server unavailable" in other.problem, 20)
        processes.broker(site)
        await eventually(other.up.is_set, 20)


async def test_a_half_sent_request_is_dropped_and_a_phone_is_not(site, monkeypatch):
    monkeypatch.setattr(web, "LONGEST_CONNECTION_S", 1)
    async with serving(site, "127.0.0.1", 0) as port, logging_in(site, port, phone(site, "ann"))[0] as inbox:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET / HT")
        assert await asyncio.wait_for(reader.read(), 20) == b"" and not inbox.drops
        writer.close()


async def test_what_is_not_mqtt_only_ends_its_own_connection(tmp_path, caplog):
    site = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]})
    connect = b"\x10\x0c\x00\x04MQTT\x04\xc2\x00\x00\x00\x00"
    garbage = [bytes([kind << 4, size, *[255] * size]) for kind in range(16) for size in (0, 1, 5)]
    async with serving(site, "127.0.0.1", 0) as port:
        for sent in ("text", b"\x10\xff\xff\xff\x7f", b"\x10" + b"\xff" * 9, connect, *garbage):
            async with websockets.connect(f"ws://127.0.0.1:{port}/mqtt", proxy=None) as client:
                await client.send(sent)
                await client.wait_closed()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]

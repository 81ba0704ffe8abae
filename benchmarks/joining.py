"""Joining a site by link, against `enroll`; and what the portal adds to a phone's way to the broker."""

import asyncio
import statistics
import time
from pathlib import Path

from harness import HUSHMATCH, command_s, new_site, process

from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.joining import join
from hushmatch.agents.site import Site, admission
from hushmatch.agents.site.invitations import Invitations
from hushmatch.broker.embedded import free_port
from hushmatch.broker.inbox import attach
from hushmatch.broker.mqtt import MqttLink
from hushmatch.broker.settings import BrokerSettings
from hushmatch.protocol.identity import Keys, Signer
from hushmatch.protocol.joining import Applicant, Application, Link


def _phone(site: Site, link: Link, folder: Path) -> BrokerSettings:
    keys = Keys()
    applicant = Applicant(name="phone", sign_key=keys.sign_key, box_key=keys.box_key)
    admission.answer(site, Application(invitation=link.signer.public, nonce="", applicant=applicant))
    (password := folder / "password").write_text(Signer(keys.sign_seed).sign("portal login", link.site_key).hex())
    return BrokerSettings(urls=[link.portal.replace("http", "ws")], username="phone", password_file=password)


async def _trip_s(settings: BrokerSettings, topic: str, size: int) -> float:
    async with attach(MqttLink(settings), [topic]) as inbox:
        trips_s = []
        for _ in range(200):
            began = time.perf_counter()
            inbox.publish(topic, bytes(size))
            assert await inbox.next(5)
            trips_s.append(time.perf_counter() - began)
    return statistics.median(trips_s)


def by_link() -> None:
    for agents in (500, 5000):
        with new_site("mqtts") as site, process(*HUSHMATCH, "portal", site.folder, "--port", port := free_port()):
            folder = site.folder / "elsewhere"
            enrolled = load_config(site.enroll("seller", [f"old-{n}" for n in range(agents)])[0])
            link = Invitations(site).make("seller", f"http://127.0.0.1:{port}", uses=100)[1]
            join(link, "first", folder, {}, {})
            ours = command_s("join", link.text(), "new", "--folder", folder, repeats=1)
            by_hand = command_s("enroll", site.folder, "seller", "other", repeats=1)
            began = time.perf_counter()
            for number in range(20):
                join(link, f"new-{number}", folder, {}, {})
            rate = 20 / (time.perf_counter() - began)
            print(f"{agents:,} agents: `join` takes {ours:.2f} s, {ours / by_hand:.2f}x `enroll`; {rate:.1f} a second")
            phone, probe = _phone(site, link, folder), site.topics(site.register()[-1]).probe
            for size in (200, 60_000):
                through = asyncio.run(_trip_s(phone, probe, size))
                direct = asyncio.run(_trip_s(enrolled.broker, enrolled.topics().probe, size))
                print(f"  {size:,} bytes through the portal: {1000 * through:.2f} ms, {through / direct:.1f}x")

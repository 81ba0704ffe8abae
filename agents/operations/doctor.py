"""Finds what stands between an agent and its site, step by step, and names the fix."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.custom.program import class_of
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.operations.edge_checks import examine_edges
from hushmatch.agents.operations.findings import SET_CLOCK, WAIT_S, Finding, check_files, check_store, reach
from hushmatch.agents.operations.inquiry import Inquirer
from hushmatch.agents.runtime import user_code
from hushmatch.broker.inbox import Inbox, attach
from hushmatch.broker.mqtt import REFUSED_SUBSCRIPTION, MqttLink
from hushmatch.broker.settings import BrokerSettings
from hushmatch.broker.size_limit import SizeProbe, TooSlow
from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Hello, Notice, Welcome
from hushmatch.protocol.topics import COORDINATOR, Topics

CLOCK_TOLERANCE_S = 300
NOBODY = "_doctor"  # No agent has this name, so none receives what is sent to it.
ADD_RULES = "add the site's broker/acl to the broker's access rules and reload it; check the prefix; or enroll again"


async def examine(config: AgentConfig, try_size: bool = True) -> AsyncIterator[Finding]:
    """Nothing here disturbs the agent if it is running."""
    topics, settings = config.topics(), config.broker
    who = f"{topics.role} {config.name}" + " (a standby)" * (config.name != topics.name)
    yield Finding("config", "ok", f"{who}, zone {topics.zone}, site key {config.identity.site_key[:8].hex()}")
    for finding in check_store(config.store):
        yield finding
    if config.source and config.source.stat().st_mode & 0o077:
        yield Finding("config", "warning", "other users can read its keys", f"chmod 600 {config.source}")
    try:
        for section in ("handlers", "collectors"):
            for holder in (config, *getattr(config, "servers", ())):
                user_code.Loader(config, processes=False).gather(section, getattr(holder, section, {}), None)
        if isinstance(config, CustomConfig) and config.agent_class:
            class_of(config)
    except ConfigError as error:
        yield Finding("code", "failed", str(error), "install it on this machine, or correct the config")
    yield (files := check_files(settings))
    if files.check == "files":
        return
    for finding in await asyncio.to_thread(examine_edges, config):
        yield finding
    reachable = []
    for url, address in zip(settings.urls, settings.addresses, strict=True):
        findings = await asyncio.to_thread(reach, address, settings)
        for finding in findings:
            yield finding
        if findings[-1].verdict == "ok":
            reachable.append(url)
    if not reachable:
        return
    settings = settings.model_copy(update={"urls": reachable})
    async with contextlib.AsyncExitStack() as stack:
        try:
            inbox = await stack.enter_async_context(attach(MqttLink(settings), topics.subscriptions, WAIT_S))
        except ConnectionError as error:
            if REFUSED_SUBSCRIPTION in str(error):
                yield Finding("access", "failed", str(error), ADD_RULES)
            else:
                yield Finding("login", "failed", str(error), _login_fix(settings))
            return
        yield Finding("login", "ok", "the broker accepts this agent")
        if (seconds := await _echo(inbox, topics.probe, WAIT_S)) is None:
            yield Finding("access", "failed", f"the broker does not deliver {topics.probe}", ADD_RULES)
            return
        yield Finding("access", "ok", f"its own topic comes back in {1000 * seconds:.1f} ms")
        patience_s = 0.5 + 2 * seconds
        yield await _confinement(settings, topics, patience_s)
        async for finding in _round_trip(config, inbox):
            yield finding
        if try_size and not settings.certificate:  # A broker that the site has set up takes any size.
            yield await _size(settings, topics, inbox, patience_s)


def _login_fix(settings: BrokerSettings) -> str:
    if settings.certificate or not any(address.tls for address in settings.addresses):
        return (
            "check the username and password_file"
            if settings.username
            else "if it is revoked or expired, enroll or renew it"
        )
    return "check what this broker wants: username and password_file, certificate_file and key_file, or alpn"


async def _size(settings: BrokerSettings, topics: Topics, inbox: Inbox, patience_s: float) -> Finding:
    """An agent's own login reads only what the agent does, so with that the large messages cannot come back."""
    unheard, most = topics.to(NOBODY), settings.max_message_bytes
    largest = f"the largest message, with max_message_bytes {most:,}"
    async with _reading(settings, unheard, patience_s) as reader:
        if reader:
            return await _try_sizes(SizeProbe(reader, reader, unheard), most, f"the broker carries {largest}")
    inbox.publish(unheard, b"doctor")
    if await _echo(inbox, topics.probe, WAIT_S) is None:
        return Finding("size", "warning", f"not tried, since the broker refuses a message on {unheard}", ADD_RULES)
    accepted = f"the broker accepts {largest}; this login cannot see whether it is passed on, but the manager's can"
    return await _try_sizes(SizeProbe(inbox, inbox, unheard, topics.probe), most, accepted)


async def _try_sizes(probe: SizeProbe, max_message_bytes: int, success: str) -> Finding:
    try:
        shortfall = await probe.shortfall(max_message_bytes, gently=True)
    except TooSlow as error:
        return Finding("size", "warning", str(error), "run `hushmatch doctor` on a machine with a faster link")
    return Finding("size", "failed", shortfall.detail, shortfall.fix) if shortfall else Finding("size", "ok", success)


async def _echo(inbox: Inbox, topic: str, timeout_s: float) -> float | None:
    token, began = b"doctor" + os.urandom(8), time.monotonic()
    inbox.publish(topic, token)
    while arrived := await inbox.next(began + timeout_s - time.monotonic()):
        if arrived[1] == token:
            return time.monotonic() - began
    return None


@contextlib.asynccontextmanager
async def _reading(settings: BrokerSettings, topic: str, patience_s: float) -> AsyncIterator[Inbox | None]:
    """Another connection, on which this topic comes back, or None if the broker does not allow that."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            inbox = await stack.enter_async_context(attach(MqttLink(settings), [topic], 1))
        except ConnectionError:  # Some brokers hang up on a subscription that they refuse.
            yield None
        else:
            yield None if await _echo(inbox, topic, patience_s) is None else inbox


async def _confinement(settings: BrokerSettings, topics: Topics, patience_s: float) -> Finding:
    async with _reading(settings, f"{topics.prefix}/{topics.zone}/{NOBODY}/device/_nobody", patience_s) as reader:
        if reader:
            fix = "fine for a trial; for a fleet, give each agent its own login and use the site's broker/acl"
            return Finding("access", "warning", "the broker lets this agent use others' topics", fix)
    return Finding("access", "ok", "others' topics are closed to it")


async def _round_trip(config: AgentConfig, inbox: Inbox) -> AsyncIterator[Finding]:
    if config.role == "operator":
        for role, status in (await Inquirer(config, inbox).ask()).items():
            yield Finding("round trip", "ok", f"the {role} answers") if status else _silent(role)
    if not (coordinator := COORDINATOR.get(config.role)):
        return
    codec, hello, began = (
        config.identity.codec(),
        Hello(nonce=os.urandom(16), versions=[limits.VERSION]),
        time.monotonic(),
    )
    inbox.publish(config.topics().to(coordinator), codec.sign(hello))
    while arrived := await inbox.next(began + WAIT_S - time.monotonic()):
        try:
            answer = codec.open(arrived[1]).messages[0]
        except Violation:
            continue
        if isinstance(answer, Notice) and answer.code in ("revoked", "version"):
            fix = "enroll it again" if answer.code == "revoked" else "upgrade hushmatch"
            yield Finding("round trip", "failed", f"the {coordinator} refuses this agent: {answer.code}", fix)
            return
        if isinstance(answer, Welcome) and answer.nonce == hello.nonce:
            yield Finding(
                "round trip", "ok", f"the {coordinator} answers in {1000 * (time.monotonic() - began):.1f} ms"
            )
            if (apart_s := abs(time.time() - answer.time_ms / 1000)) > CLOCK_TOLERANCE_S:
                yield Finding(
                    "clock",
                    "warning",
                    f"{apart_s:,.0f} s from the {coordinator}'s, so receipts will be misdated",
                    SET_CLOCK,
                )
            return
    yield _silent(coordinator)


def _silent(coordinator: str) -> Finding:
    fix = f"start it with `hushmatch run SITE/agents/{coordinator}.toml`"
    return Finding("round trip", "failed", f"the {coordinator} does not answer", fix)

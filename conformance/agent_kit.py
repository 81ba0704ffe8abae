"""Examines one agent: makes a site, writes the subject a config, starts it and plays its role's script."""

import asyncio
import contextlib
import math
import os
import secrets
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from hushmatch.agents import BrokerUnreachable
from hushmatch.agents.config.file import load_config
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import embedded_broker, free_port
from hushmatch.broker.inbox import attach
from hushmatch.conformance.buyer_script import BuyerScript
from hushmatch.conformance.device_script import CONTEXT, IN_FLIGHT, LARGE_TEXT, LONG_NOTE, TEXT, DeviceScript
from hushmatch.conformance.link_checks import StampWatch
from hushmatch.conformance.manager_script import ManagerScript
from hushmatch.conformance.platform_script import PlatformScript
from hushmatch.conformance.report import Failed, Report
from hushmatch.conformance.seller_script import LINES, SellerScript
from hushmatch.conformance.stage import ANSWER_S, START_S, Halted, Stage
from hushmatch.conformance.supplier_script import SupplierScript
from hushmatch.protocol import limits
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.messages import Hello
from hushmatch.protocol.topics import COORDINATOR

SCRIPTS: dict[str, Callable[[Stage], Any]] = {
    "device": DeviceScript,
    "supplier": SupplierScript,
    "manager": ManagerScript,
    "buyer": BuyerScript,
    "seller": SellerScript,
    "platform": PlatformScript,
}

SETTINGS: dict[str, dict[str, object]] = {
    "device": {
        "daily_budget": math.inf,
        "lifetime_budget": 1_000_000,
        "context": CONTEXT,
        "attempts": 2,
        "deadline_s": 120,
    },
    "supplier": {
        "handlers": {"echo": ["cat"], "random": ["head", "-c", "16", "/dev/urandom"], "count": ["xargs", "seq"]}
    },
    "seller": {"collectors": {name: ["seq", str(count)] for name, count in LINES.items()}},
}
TABLES = {
    "device": f'\n[[jobs]]\nkind = "echo"\ntext = "{TEXT.decode()}"\nevery_s = 0\nin_flight = {IN_FLIGHT}\n'
    f'\n[[jobs]]\nkind = "large"\nevery_s = 3600\ntext = "{LARGE_TEXT.decode()}"\n'
    f'params = {{ note = "{LONG_NOTE}" }}\n',
    "buyer": '\n[[tasks]]\nname = "first"\nscorer = ["cat"]\nprice = 1\nmax_spend = 4\n',
}
OUTPUT_SHOWN_BYTES = 1500

Launch = Callable[[Path], AbstractAsyncContextManager[asyncio.Future[Any]]]


async def examine(
    role: str, launch: Launch, broker: Mapping[str, Any], subject_url: str | None = None, host: Host | None = None
) -> Report:
    """`launch(config)` runs the subject until its block ends, then kills it, and yields a future for its exit."""
    report = Report(role)
    with tempfile.TemporaryDirectory(prefix="hushmatch-") as folder:
        prefix = f"{broker.get('prefix', 'hushmatch')}/kit-{secrets.token_hex(4)}"
        table = {**broker, "prefix": prefix, "max_message_bytes": limits.LEAST_PACKET_BYTES}
        site = Site.create(Path(folder, "site"), table, round_interval_s=0.2, own_broker=True)
        path = (
            site.path(role)
            if role in ("manager", "platform")
            else site.enroll(role, ["subject"], SETTINGS.get(role))[0]
        )
        subject = load_config(path)
        text = path.read_text("utf-8") + TABLES.get(role, "")
        path.write_text(text.replace(subject.broker.urls[0], subject_url) if subject_url else text, "utf-8")
        async with contextlib.AsyncExitStack() as stack:
            try:
                link = (host or Host()).link(subject.broker, load_config(site.path("operator")).topics())
                inbox = await stack.enter_async_context(attach(link, [f"{prefix}/#"]))
            except ConnectionError as error:
                raise BrokerUnreachable(f"the kit cannot reach the broker: {error}") from None
            stage = Stage(site, subject, inbox, report)
            script = SCRIPTS[role](stage)
            listening = asyncio.create_task(stage.listen())
            stack.callback(listening.cancel)
            with contextlib.suppress(Halted):
                if role in COORDINATOR:
                    await _check_will(stage, launch(path))
                StampWatch(stage)
                async with launch(path) as exited:
                    exited.add_done_callback(stage.subject_exited)
                    await script.run()
            if listening.done():
                listening.result()
    return report


async def _check_will(stage: Stage, first_run: AbstractAsyncContextManager[asyncio.Future[Any]]) -> None:
    """This takes a run of its own, since the script ends with a fork, after which the subject may leave cleanly."""
    async with first_run as exited:
        exited.add_done_callback(stage.subject_exited)
        with stage.checking("SES-1", vital=True):
            await stage.expect(0, Hello, "a Hello")
        exited.remove_done_callback(stage.subject_exited)
    with stage.checking("SES-12"):
        try:
            await asyncio.wait_for(stage.will_came.wait(), ANSWER_S)
        except TimeoutError:
            raise Failed(f"it was killed, and no will came to the {COORDINATOR[stage.role]}") from None
    stage.heard.clear()
    stage.patience_s = START_S


async def check_command(
    role: str, command: Sequence[str], broker: Mapping[str, Any], websocket: bool = False
) -> Report:
    with tempfile.TemporaryFile() as output:

        @contextlib.asynccontextmanager
        async def launch(config: Path) -> AsyncIterator[asyncio.Future[Any]]:
            words = [str(config) if word == "{}" else word.replace("{config}", str(config)) for word in command]
            words += [str(config)] * (words == list(command))
            try:
                process = await asyncio.create_subprocess_exec(
                    *words,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                    env=os.environ | {"HUSHMATCH_CONFIG": str(config)},
                )
            except OSError as error:
                raise HushmatchError(f"cannot start {words[0]}: {error.strerror}") from None
            exited = asyncio.create_task(process.wait())
            try:
                yield exited
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await exited

        if "urls" in broker:
            report = await examine(role, launch, broker)
        else:
            urls = [f"mqtt://127.0.0.1:{free_port()}", *[f"ws://127.0.0.1:{free_port()}"] * websocket]
            async with embedded_broker(*urls):
                report = await examine(role, launch, {**broker, "urls": urls[:1]}, urls[-1])
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_SHOWN_BYTES))
        if printed := output.read().decode(errors="replace").splitlines():
            report.add_to_first_failure(["the subject's last output:", *printed])
    return report

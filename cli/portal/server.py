"""The portal's routes. Its page may load nothing from anywhere else."""

import asyncio
import contextlib
import gzip
import hashlib
import mimetypes
import ssl
from collections.abc import AsyncIterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site import Site
from hushmatch.broker.settings import load_certificate
from hushmatch.cli.portal.desk import Desk
from hushmatch.cli.portal.gateway import Gateway
from hushmatch.cli.portal.renewing import Renewing
from hushmatch.cli.web import listening

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}
RELOAD_EVERY_S = 3600.0


def _page(file: Traversable) -> Route:
    data = file.read_bytes()
    zipped, kind = gzip.compress(data), mimetypes.guess_file_type(file.name)[0]
    headers = HEADERS | {"ETag": f'W/"{hashlib.sha256(data).hexdigest()[:16]}"'}

    async def serve(request: Request) -> Response:
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(None, 304, headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return Response(zipped, 200, headers | {"Content-Encoding": "gzip"}, kind)
        return Response(data, 200, headers, kind)

    return Route("/" if file.name == "index.html" else f"/{file.name}", serve)


@contextlib.asynccontextmanager
async def serving(
    site: Site,
    host: str,
    port: int,
    certificate: Path | None = None,
    key: Path | None = None,
    proxy: str = "127.0.0.1,::1",
) -> AsyncIterator[int]:
    """Yields the port. `proxy` has the addresses whose X-Forwarded-For is believed."""
    gateway, tls = Gateway(site), _Tls(certificate, key) if certificate else None
    pages = [_page(file) for file in files("hushmatch.cli.portal").joinpath("page").iterdir() if file.is_file()]
    app = Starlette(
        routes=[Route("/join", Desk(site).apply, methods=["POST"]), WebSocketRoute("/mqtt", gateway.serve), *pages]
    )
    options: dict[str, Any] = {
        "ws": "websockets-sansio",
        "ws_ping_interval": None,  # MQTT has its own keepalive, and sealed data does not compress.
        "ws_max_size": 2**20,
        "ws_per_message_deflate": False,
        "forwarded_allow_ips": proxy,
        "ssl_context_factory": tls and (lambda *_: tls.context),
    }
    async with listening("portal", app, host, port, **options) as port, asyncio.TaskGroup() as group:
        work = [gateway.cut_off_the_revoked(), Renewing(site).run(), *([tls.keep_loading()] if tls else [])]
        tasks = [group.create_task(each) for each in work]
        try:
            yield port
        finally:
            for task in tasks:
                task.cancel()


class _Tls:
    """The operator's certificate. Its files are read again now and then, since something else renews them."""

    def __init__(self, certificate: Path, key: Path | None) -> None:
        self._files, self.context = (certificate, key), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            load_certificate(self.context, *self._files)
        except OSError as error:
            raise ConfigError(str(error)) from None

    async def keep_loading(self) -> None:
        while True:
            await asyncio.sleep(RELOAD_EVERY_S)
            with contextlib.suppress(OSError):  # A failed load would spoil the context, so the files are tried first.
                load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), *self._files)
                load_certificate(self.context, *self._files)

"""The dashboard's server. It listens on loopback, and its page may load nothing from anywhere else."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hushmatch.agents.site import Site
from hushmatch.cli.site_status import watching
from hushmatch.cli.web import listening

FRESH_S = 0.5
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
PAGES = {
    "/": ("dashboard.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
}


@contextlib.asynccontextmanager
async def serving(site: Site, port: int, seller_link: str | None = None) -> AsyncIterator[str]:
    latest: tuple[float, dict[str, Any]] = -FRESH_S, {}
    asking = asyncio.Lock()

    async def page(request: Request) -> Response:
        name, media_type = PAGES[request.url.path]
        return Response(
            files("hushmatch.cli.dashboard").joinpath(name).read_bytes(), headers=HEADERS, media_type=media_type
        )

    async def status(request: Request) -> Response:
        nonlocal latest
        async with asking:  # However many pages are open, the coordinators are asked once.
            if time.monotonic() - latest[0] >= FRESH_S:
                seen = await picture()
                latest = time.monotonic(), seen | {"seller_link": seller_link}
        return JSONResponse(latest[1], headers=HEADERS)

    app = Starlette(
        routes=[Route("/status.json", status), *(Route(path, page) for path in PAGES)],
        # This guards against DNS rebinding.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    )
    async with watching(site) as picture, listening("dashboard", app, "127.0.0.1", port, ws="none") as port:
        yield f"http://127.0.0.1:{port}/"

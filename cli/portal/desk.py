"""Takes applications over HTTP, one at a time."""

import asyncio
import logging
import math

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from hushmatch.agents.site import Site, admission
from hushmatch.cli.portal.rate import RateLimit
from hushmatch.protocol.errors import HushmatchError, Violation
from hushmatch.protocol.joining import MAX_APPLICATION_BYTES, Answer, Application, Refused

BURST, PER_S = 120, 2.0  # A join is two requests, and a room full of phones may share one address.
MOST_WAITING, READ_S = 64, 20.0

log = logging.getLogger("hushmatch.portal")


class Desk:
    def __init__(self, site: Site) -> None:
        self._site, self._rate = site, RateLimit(BURST, PER_S)
        self._turn, self._waiting = asyncio.Lock(), 0

    async def apply(self, request: Request) -> Response:
        if wait_s := self._rate.wait_s(request):
            return _busy(wait_s)
        try:
            application = Application.read(signed := await _body(request))
            if self._waiting >= MOST_WAITING:
                return _busy(5)
            answer = await self._in_turn(application)
        except Violation as violation:
            return PlainTextResponse(str(violation), 400)
        except (HushmatchError, OSError) as error:
            log.error("the portal cannot admit anyone: %s", error)
            return PlainTextResponse("the site cannot be changed now", 503)
        return Response(answer.signed(signed, self._site.signer), media_type="application/octet-stream")

    async def _in_turn(self, application: Application) -> Answer:
        id, self._waiting = application.invitation.hex()[:8], self._waiting + 1
        try:
            async with self._turn:
                answer = await asyncio.to_thread(admission.answer, self._site, application)
        except Refused as refusal:
            log.info("the portal refuses a use of invitation %s: %s", id, refusal)
            return Answer(refusal=refusal.code, reason=str(refusal))
        finally:
            self._waiting -= 1
        if application.applicant:
            log.info("the %s %s has joined by invitation %s", answer.role, application.applicant.name, id)
        return answer


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(READ_S):
            async for piece in request.stream():
                if len(body := body + piece) > MAX_APPLICATION_BYTES:
                    raise Violation("malformed", f"an application has at most {MAX_APPLICATION_BYTES} bytes")
    except TimeoutError, ClientDisconnect:
        raise Violation("malformed", "the application did not arrive whole") from None
    return body


def _busy(wait_s: float) -> Response:
    return PlainTextResponse("too many tries; wait a moment", 429, {"Retry-After": str(math.ceil(wait_s))})

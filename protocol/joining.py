"""An invitation's link, and the signed exchange that redeems it. The link's secret never travels."""

import base64
import re
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from hushmatch.protocol.errors import HushmatchError, Violation
from hushmatch.protocol.hashing import digest
from hushmatch.protocol.identity import SIGNATURE_BYTES, Signer, detach
from hushmatch.protocol.values import Name, Role

FORMAT = 1
SECRET_BYTES = 18
MAX_APPLICATION_BYTES, MAX_ANSWER_BYTES = 4096, 2**20

Refusal = Literal["unknown", "spent", "expired", "withdrawn", "name", "role"]
Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Table = dict[str, JsonValue]


class JoinError(HushmatchError):
    """A link cannot be used. The message never holds its secret."""


class Refused(JoinError):
    def __init__(self, code: Refusal, reason: str) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True)
class Link:
    """All that matters follows the #, which browsers keep from servers, and so from their logs."""

    portal: str
    site_key: bytes
    secret: bytes = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"(https?://[^\s#]+)#(.*)", text.strip().strip("<>"), re.I | re.S)):
            raise JoinError("that is not an invitation's link, which starts with https:// or http:// and holds a #")
        if re.fullmatch(r"[\w-]{72}", token := "".join(found[2].split()), re.ASCII):  # Mail may wrap a long line.
            data = base64.urlsafe_b64decode(token)
            if (link := cls(found[1].rstrip("/"), data[:32], data[32 : 32 + SECRET_BYTES]))._token() == token:
                return link
        raise JoinError("this link has been altered or cut short, or is from a newer release; copy all of it again")

    @property
    def signer(self) -> Signer:
        """The site keeps only this key's public half, so its files give no link away."""
        return Signer(digest("invitation", self.secret))

    def text(self) -> str:
        return f"{self.portal}/#{self._token()}"

    def _token(self) -> str:
        data = self.site_key + self.secret
        return base64.urlsafe_b64encode(data + digest("link", data)[:3] + bytes([FORMAT])).decode()


class _Json(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64", ser_json_bytes="base64", hide_input_in_errors=True)


class Applicant(_Json):
    """A browser has no `tls_key`."""

    name: Annotated[str, Field(max_length=200)]
    sign_key: Key
    box_key: Key
    tls_key: Annotated[str, Field(max_length=400)] = ""


class Application(_Json):
    """With no applicant it only asks what the invitation offers."""

    invitation: Key
    nonce: Annotated[str, Field(max_length=64)]
    applicant: Applicant | None = None

    def signed(self, link: Link) -> bytes:
        return link.signer.attach("join", self.model_dump_json().encode())

    @classmethod
    def read(cls, signed: bytes) -> Self:
        try:
            application = cls.model_validate_json(signed[SIGNATURE_BYTES:])
        except ValidationError:
            raise Violation("malformed", "not an application") from None
        detach(application.invitation, "join", signed)
        return application


class Answer(BaseModel):
    """`request` is the hash of the application. Nothing here is secret."""

    request: str = ""
    refusal: Refusal | None = None
    reason: str = ""
    role: Role = "seller"
    zone: Name = "main"
    settings: Table = {}
    broker: Table = {}
    edge_tls: dict[str, str] = {}
    credential: str | None = None

    def signed(self, application: bytes, site: Signer) -> bytes:
        answer = self.model_copy(update={"request": digest("join", application).hex()})
        return site.attach("admission", answer.model_dump_json().encode())

    @classmethod
    def read(cls, signed: bytes, application: bytes, link: Link) -> Self:
        try:
            answer = cls.model_validate_json(detach(link.site_key, "admission", signed))
        except Violation:
            raise JoinError(f"what answers at {link.portal} is not the site that made this link") from None
        except ValidationError:
            raise JoinError("the site's answer is not understood; upgrade hushmatch on both machines") from None
        if answer.request != digest("join", application).hex():
            raise JoinError(f"what answers at {link.portal} is repeating an old answer of the site's")
        if answer.refusal:
            raise Refused(answer.refusal, "".join(filter(str.isprintable, answer.reason)))
        return answer
